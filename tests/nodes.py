"""A cluster of real Ray nodes on loopback, for tests and benchmarks.

Ray's `AutoscalingCluster` is unsuitable: it runs `ray stop`, which kills every Ray on the machine.
"""

import json
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from orchestrator.cluster.local import isolate_local_ray, override_environment


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LoopbackCluster:
    """A head without CPUs, and the workers that a test adds."""

    def __init__(self, cluster, ray_environment):
        self.cluster, self.ray_environment = cluster, ray_environment

    @property
    def address(self):
        return self.cluster.address

    def add(self, **options):
        with self.ray_environment.prepare_node_startup() as directory:
            return self.cluster.add_node(temp_dir=directory, node_ip_address="127.0.0.1", **options)

    def enable_jobs(self):
        """Write the address file of `ray start`. Without it, a job may join another local Ray."""
        directory = self.cluster.head_node.get_temp_dir_path()
        Path(directory, "ray_current_cluster").write_text(self.address)

    def list_processes(self, node):
        """Return the raylet, workers and agents of `node`."""
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return [raylet, *raylet.children(recursive=True)]

    def kill(self, node):
        """Kill all processes of `node`, as a power failure would."""
        for process in self.list_processes(node):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def count_live_workers(self):
        return sum(node["Alive"] for node in self.cluster.global_state.node_table()) - 1


@contextmanager
def start_cluster(*, worker_type=None, **head_options):
    """Start a head. With `worker_type`, a cluster file's node type, also run the autoscaler."""
    with isolate_local_ray() as ray_environment:
        from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
        from ray.cluster_utils import Cluster

        port, head_variables = find_free_port(), {}
        if worker_type:
            head_options["autoscaling_config"] = config_path = ray_environment.home / "cluster.json"
            config_path.write_text(
                json.dumps(_build_cluster_config(worker_type, port, FAKE_HEAD_NODE_ID))
            )
            head_variables = {
                "RAY_FAKE_CLUSTER": "1",
                "RAY_enable_autoscaler_v2": "1",
                "AUTOSCALER_UPDATE_INTERVAL_S": "1",
                "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
                "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
            }
        variables = {
            # Ray writes the head's address here, and other runs would join it from /tmp.
            "RAY_TMPDIR": str(ray_environment.home),
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{find_free_port()}",
            "RAY_health_check_period_ms": "500",
            "RAY_metrics_report_interval_ms": "2000",
        }
        (ray_environment.home / "ray").mkdir()
        with override_environment(**variables):
            nodes = LoopbackCluster(Cluster(), ray_environment)
            try:
                with override_environment(**head_variables):
                    nodes.add(num_cpus=0, gcs_server_port=port, **head_options)
                yield nodes
            finally:
                ray_environment.register_processes()
                for node in nodes.cluster.list_all_nodes():
                    node.kill_all_processes(check_alive=False, allow_graceful=False)
                nodes.cluster.shutdown()


def _build_cluster_config(worker_type, port, head_id):
    return {
        "cluster_name": "test",
        "max_workers": worker_type["max_workers"],
        "idle_timeout_minutes": 0.03,
        "provider": {
            # For the type `fake_multinode`, Ray loads a defaults file that its wheel omits.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": head_id,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "cluster_synced_files": [],
        "file_mounts": {},
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"node_config": {}, "min_workers": 0, **worker_type},
        },
    }
