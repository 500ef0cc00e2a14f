"""The capacity of clusters that are described but not started."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from chainsets.errors import InputError
from chainsets.table import read_dataset
from orchestrator.cluster.capacity import AutoscalerLimits, ClusterCapacity, Node, ResourceRequest

HEAD, CPU_NODE = Node(0, 0, "head", is_head=True), Node(2, 0, "cpu")


def test_capacity_counts_the_gpus_of_the_aws_cluster_file_before_launch():
    config = YAML(typ="safe").load(Path(__file__).parents[3] / "cluster.yaml")
    capacity = ClusterCapacity("auto", [HEAD], AutoscalerLimits.from_config(config))
    assert capacity.create_request(32) == ResourceRequest(32)
    assert capacity.count_slots(ResourceRequest(1)) == config["max_workers"]


def test_aws_cluster_file_holds_pdb_nr_with_default_embeddings():
    config = YAML(typ="safe").load(Path(__file__).parents[3] / "cluster.yaml")
    resources = config["available_node_types"]["head"]["resources"]
    head, limits = Node.from_resources(resources, "head"), AutoscalerLimits.from_config(config)
    table = read_dataset("pdb-nr")
    dataset_bytes = table.nbytes + 2 * 1280 * sum(map(len, table["sequence"].to_pylist()))
    capacity = ClusterCapacity("auto", [head], limits)
    assert capacity.find_small_object_store(dataset_bytes, "head") is None
    assert capacity.find_small_object_store(2 * dataset_bytes, "head") == head
    assert capacity.find_small_object_store(2 * dataset_bytes, "other") == limits.workers[0]


@pytest.mark.parametrize(("device", "expected_id"), [("gpu", None), ("auto", "cpu")])
def test_find_small_object_store_ignores_nodes_that_train_nothing(device, expected_id):
    nodes = [
        Node(0, 0, "head", True, 50),
        Node(4, 1, "gpu", False, 200),
        Node(2, 0, "cpu", False, 50),
    ]
    node = ClusterCapacity(device, nodes).find_small_object_store(100, "gpu")
    assert (node and node.id) == expected_id


def test_list_launchable_nodes_omits_running_workers():
    limits = AutoscalerLimits([Node(1, 0), Node(4, 0), Node(4, 0)], 3)
    capacity = ClusterCapacity("cpu", [HEAD, CPU_NODE], limits)
    assert capacity.list_launchable_nodes() == [Node(4, 0)] * 2


def test_count_slots_applies_max_workers_across_node_types():
    node_types = {"a": {"resources": {"CPU": 4}, "max_workers": 2}, "b": {"resources": {"CPU": 1}}}
    limits = AutoscalerLimits.from_config({"max_workers": 3, "available_node_types": node_types})
    assert ClusterCapacity("auto", [HEAD], limits).count_slots(ResourceRequest()) == 4 + 4 + 1


def test_exclude_gpu_persists_and_stops_launches_once_no_running_gpu_is_usable():
    nodes, limits = [HEAD, Node(4, 2, "gpu")], AutoscalerLimits([Node(4, 2)] * 3, 3)
    capacity = ClusterCapacity("auto", nodes, limits).exclude_gpu("gpu").replace_nodes(nodes)
    assert capacity.count_slots(ResourceRequest(32)) == 5 * 32
    assert capacity.exclude_gpu("gpu").create_request(32) == ResourceRequest()


def test_replace_nodes_waits_for_unknown_hosts_only_until_all_have_joined():
    config = {"max_workers": 1, "available_node_types": {"host": {"resources": {}}}}
    capacity = ClusterCapacity("gpu", [HEAD], AutoscalerLimits.from_config(config))
    capacity = capacity.replace_nodes([HEAD])
    with pytest.raises(InputError, match="no GPU"):
        capacity.replace_nodes([HEAD, CPU_NODE])


@pytest.mark.parametrize(
    ("capacity", "message"),
    [
        (ClusterCapacity("auto", [HEAD]), "no node with a CPU; start a worker"),
        (ClusterCapacity("gpu", [HEAD, CPU_NODE]), "no GPU that torch can use; set device=cpu"),
        (
            ClusterCapacity("gpu", [HEAD], AutoscalerLimits([CPU_NODE], 1)),
            "no GPU that torch can use, and cannot launch one",
        ),
    ],
)
def test_check_usable_rejects_resources_that_no_node_can_have(capacity, message):
    with pytest.raises(InputError, match=message):
        capacity.check_usable("the cluster")
