"""The worker pool, and `build` and `cull` through it, on two real one-core Ray nodes."""

import os
import sys
import tarfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import ray

from chainsets.building import reader
from chainsets.common import sharding
from chainsets.errors import InputError
from chainsets.table import write_dataset
from orchestrator.build import build
from orchestrator.cluster.executor import connect_executor
from orchestrator.cull import cull
from tests.backbones import build_backbone, format_dssp, write_structure
from tests.nodes import find_free_port, start_cluster
from tests.runs import wait_until
from tests.sequences import generate_protein, mutate_sequence
from tests.synthetic import make_planted_dataset


@pytest.fixture(scope="module")
def nodes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        with start_cluster(
            include_dashboard=True, dashboard_port=(port := find_free_port())
        ) as nodes:
            nodes.workers = [nodes.add(num_cpus=1) for _ in range(2)]
            nodes.enable_jobs()
            nodes.url = f"http://127.0.0.1:{port}"
            yield nodes


@pytest.fixture
def forbid_local_work(monkeypatch, tmp_path):
    """A function that empties the cache, and makes any local map of several shards fail."""

    def apply_patch():
        def map_one_shard(function, shards, *_):
            assert len(shards) < 2, "the shards did not run on the cluster"
            return map(function, shards)

        monkeypatch.setattr(sharding, "map_in_threads", map_one_shard)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second-cache"))

    return apply_patch


def test_build_on_cluster_writes_the_same_file(nodes, tmp_path, monkeypatch, forbid_local_work):
    rng, directory = np.random.default_rng(0), tmp_path / "pdb"
    families = [generate_protein(rng, 70) for _ in range(40)]
    for index in range(80):
        model = build_backbone(seed=index, sequence=mutate_sequence(rng, families[index % 40], 0.7))
        write_structure(model, directory / f"1a{index:02}.{('cif', 'pdb.gz')[index % 2]}")
    states = [(number, letter, "H", 10) for number, letter in enumerate(model.sequence, 1)]
    (directory / "1a79.dssp").write_text(format_dssp(states))
    (directory / "2bad.cif.gz").write_bytes(b"\x1f\x8b truncated")
    with tarfile.open(directory / "more.tar", "w") as archive:
        archive.add(write_structure(build_backbone(60, seed=99), tmp_path / "3tar.cif"), "3tar.cif")
    expected = build(directory, tmp_path / "local.arrow", dssp="files", address="local")

    local_names, map_in_processes = [], reader.map_in_processes

    def record_local_reads(function, sources, *arguments):
        local_names.extend(name for _, name in sources)
        return map_in_processes(function, sources, *arguments)

    monkeypatch.setattr(reader, "map_in_processes", record_local_reads)
    forbid_local_work()
    actual = build(directory, tmp_path / "cluster.arrow", dssp="files", address=nodes.address)
    assert actual.path.read_bytes() == expected.path.read_bytes()
    assert (len(actual.to_pandas()), actual.to_pandas()["ss8"].count()) == (81, 1)
    assert (list(actual.failed), local_names) == ([str(directory / "2bad.cif.gz")], ["2bad.cif.gz"])


def test_cull_through_jobs_prints_the_same_table(nodes, tmp_path, torsweep, forbid_local_work):
    write_dataset(make_planted_dataset(chains=400), dataset := tmp_path / "data.arrow")
    cull(dataset, tmp_path / "local.csv", address="local")
    forbid_local_work()
    exit_status, _, errors = torsweep(
        "cull", dataset, "--address", nodes.url, "--out", tmp_path / "cluster.csv"
    )
    assert (exit_status, f"using the cluster at {nodes.url}" in errors) == (0, True), errors
    assert (tmp_path / "cluster.csv").read_text() == (tmp_path / "local.csv").read_text()
    runs = nodes.ray_environment.home / ".cache/torsweep/head/runs"
    wait_until(lambda: not list(runs.iterdir()))


def test_worker_pool_keeps_order_and_survives_errors_and_a_lost_node(nodes, tmp_path):
    def record_call(calls, shard):
        (tmp_path / (node_id := ray.get_runtime_context().get_node_id())).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.05)
        calls.append(shard)
        return shard, node_id, len(calls)

    def raise_error(message, shard):
        raise InputError(message)

    with connect_executor(nodes.address, None) as pool:
        with pytest.raises(InputError, match=r"^planted$"):
            list(pool.map(raise_error, "planted", range(5)))
        shards, node_ids, call_counts = zip(*pool.map(record_call, [], range(20)), strict=True)
        assert shards == tuple(range(20))
        assert set(node_ids) == {node.node_id for node in nodes.workers}
        # Each worker deserialized the shared list once.
        assert dict(zip(node_ids, call_counts, strict=True)) == Counter(node_ids)

        results = pool.map(lambda _, shard: time.sleep(0.05) or shard, None, range(40))
        assert next(results) == 0
        nodes.kill(nodes.workers[0])
        assert list(results) == list(range(1, 40))
        with pytest.raises(OSError, match="workers died on the same shard"):
            list(pool.map(lambda *_: os._exit(1), None, [0]))
