"""Contracts with the private state of a running Ray."""

import gc
import io
import os
import weakref
from urllib.parse import urlsplit

import pytest
import ray
from ray import tune
from rich.console import Console

from orchestrator.cluster import ray_compat
from orchestrator.cluster.capacity import AutoscalerLimits, Node
from orchestrator.cluster.connection import connect_to_cluster
from orchestrator.cluster.lookup import query_ray
from orchestrator.cluster.resources import count_available_gpus
from orchestrator.results.store import ResultStore
from orchestrator.sweep.plan import plan_sweep
from orchestrator.tuning.runner import run_trials
from tests.nodes import find_free_port, start_cluster

NODE_TYPE = {"resources": {"CPU": 3, "GPU": 1}, "max_workers": 2}


@pytest.fixture(scope="module")
def nodes():
    """A head with a dashboard, and a worker with one CPU and a GPU that does not exist."""
    with start_cluster(
        include_dashboard=True, dashboard_port=find_free_port(), object_store_memory=2 * 10**8
    ) as nodes:
        nodes.worker = nodes.add(num_cpus=1, num_gpus=1, object_store_memory=10**8)
        yield nodes


def test_fetch_autoscaler_limits_reads_the_cluster_file_of_the_monitor():
    with start_cluster(worker_type=NODE_TYPE, include_dashboard=False) as nodes:
        try:
            ray.init(address=nodes.address)
            expected = AutoscalerLimits([Node(3, 1)] * 2, max_workers=2)
            assert ray_compat.fetch_autoscaler_limits(60) == expected
            nodes.cluster.head_node.kill_monitor()
            assert ray_compat.fetch_autoscaler_limits(60).crash_log.endswith("/logs/monitor.err")
        finally:
            ray.shutdown()


def test_list_local_node_heads_reads_the_raylet_command_line(nodes):
    assert nodes.address in ray_compat.list_local_node_heads()


def test_temporary_directory_option_identifies_the_agents(nodes):
    prefix = f"{ray_compat.TEMPORARY_DIRECTORY_OPTION}{nodes.ray_environment.home}/"
    commands = [" ".join(process.cmdline()) for process in nodes.list_processes(nodes.worker)]
    assert sum(prefix in command for command in commands) >= 1


def test_fetch_dashboard_url_returns_the_dashboard_port(nodes):
    port = urlsplit(query_ray("dashboard", nodes.address)).port
    assert port == urlsplit(f"//{nodes.cluster.webui_url}").port


def test_list_live_nodes_identifies_the_head(nodes):
    with connect_to_cluster(nodes.address, "cpu", []) as connection:
        assert connection.capacity.limits == AutoscalerLimits()
        assert set(ray_compat.list_live_nodes()) == {
            Node(0, 0, nodes.cluster.head_node.node_id, is_head=True, object_store_bytes=2 * 10**8),
            Node(1, 1, nodes.worker.node_id, object_store_bytes=10**8),
        }


def test_read_trial_error_returns_the_cause_of_a_dead_actor(nodes, tmp_path):
    errors = []

    class ErrorRecorder(tune.Callback):
        def on_trial_error(self, iteration, trials, trial, **_):
            errors.append(ray_compat.read_trial_error(trial))

    with connect_to_cluster(nodes.address, "cpu", []):
        options = {"storage_path": str(tmp_path), "raise_on_failed_trial": False, "verbose": 0}
        tune.run(lambda _: os._exit(1), callbacks=[ErrorRecorder()], **options)
    assert ["The actor died" in error for error in errors] == [True]


@pytest.mark.skipif(count_available_gpus(), reason="needs a GPU that torch cannot use")
def test_discard_finished_trials_releases_them_after_one_warning_about_the_gpu(
    nodes, working_directory, caplog
):
    class TrialRecorder(tune.Callback):
        def __init__(self):
            self.references, self.epochs, self.retained_counts = [], [], []

        def on_trial_complete(self, iteration, trials, trial, **_):
            gc.collect()
            self.retained_counts.append(sum(ref() is not None for ref in self.references))
            self.references.append(weakref.ref(trial))
            self.epochs.append(trial.last_result.get("epoch"))

    (working_directory / "s.yaml").write_text(
        "dataset: data.arrow\ngrid: {seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}\n"
        "training: {capacity: 8x1, max_epochs: 2}"
    )
    plan, store, recorder = plan_sweep("s.yaml"), ResultStore("results"), TrialRecorder()
    with store.acquire_lock():
        console = Console(file=io.StringIO())
        run_trials(plan, plan.trials, store, nodes.address, console, callbacks=[recorder])
    assert not store.get_pending_trials(plan)
    assert caplog.text.count("torch cannot use the GPU") == 1
    assert recorder.epochs[-10:] == [2] * 10, "the earlier attempts were on the GPU"
    assert max(recorder.retained_counts[-9:]) <= 2
