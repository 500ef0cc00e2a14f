"""Sweeps on real Ray nodes that report to a real MLflow server, offline W&B and TensorBoard."""

import os
import signal
import sys
from pathlib import Path

import pytest
from ray import tune

from orchestrator.cluster.connection import connect_to_cluster
from orchestrator.cluster.key_value import KeyValueStore
from orchestrator.results.store import ResultStore
from orchestrator.run import run_sweep
from orchestrator.status import status
from tests import tracking
from tests.nodes import find_free_port, start_cluster
from tests.runs import start_driver, wait_until
from trainables.steps import SIMULATED_GPU_VARIABLE

API_KEY = "0123456789abcdef" * 2 + "01234567"
SEARCH = """
dataset: data.arrow
searcher: optuna
tracking: mlflow
samples: 3
concurrent_samples: 1
model: mine:Pausable
grid: {learning_rate: {log_uniform: [1e-3, 1e-1]}}
training: {capacity: 8x1, max_epochs: 4}
"""


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """The workers' `TEST_FLAGS` directory."""
    directory = tmp_path_factory.mktemp("flags")
    variables = tracking.NO_TELEMETRY_VARIABLES | {
        "TEST_FLAGS": str(directory),
        SIMULATED_GPU_VARIABLE: "1",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield directory


@pytest.fixture(scope="module")
def mlflow_uri(flags):
    with tracking.start_mlflow_server(flags) as uri:
        yield uri


@pytest.fixture(scope="module")
def nodes(flags):
    """A head that accepts jobs, and a worker with a logical GPU."""
    port = find_free_port()
    with start_cluster(include_dashboard=True, dashboard_port=port) as nodes:
        nodes.directory = Path(nodes.add(num_cpus=1, num_gpus=1).get_temp_dir_path())
        (nodes.directory / "ray_current_cluster").write_text(nodes.address)
        nodes.url = f"http://127.0.0.1:{port}"
        yield nodes


def read_stored_curves(results):
    """Return the `valid_bits` by epoch of each finished trial, by its label."""
    store = ResultStore(results)
    records = {trial.label: store.read_record(trial.id) for trial in status(results).trials}
    return {
        label: {row["epoch"]: row["valid_bits"] for row in record.curve}
        for label, record in records.items()
        if record
    }


def assert_tensorboard_matches(results, expected):
    curves = tracking.read_tensorboard_curves(results)
    assert sorted(name[:-7] for name in curves) == sorted(expected)
    for name, curve in curves.items():
        assert curve == [
            (epoch, pytest.approx(bits)) for epoch, bits in expected[name[:-7]].items()
        ]


def find_files_with_key(*directories):
    files = (path for directory in directories for path in directory.rglob("*") if path.is_file())
    return [path for path in files if API_KEY.encode() in path.read_bytes()]


def test_run_sweep_sends_a_gpu_group_to_every_tracker(
    nodes, mlflow_uri, working_directory, monkeypatch, caplog
):
    class RaisingCallback(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **_):
            results.append(result)
            raise RuntimeError("a bug")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_uri)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    grids = [{"radius": [0, 1], "capacity": "8x1", "max_epochs": 3}, {"input": "mine:TooLarge"}]
    sweep = {
        "dataset": "data.arrow",
        "device": "gpu",
        "tracking": ["mlflow", "wandb"],
        "grid": grids,
    }
    results = []
    directory = run_sweep(sweep, address=nodes.address, callbacks=[RaisingCallback()]).folder
    expected = read_stored_curves(directory)
    assert [len(curve) for curve in expected.values()] == [3, 3]
    assert [message for message in caplog.messages if "warning" in message] == [
        "warning: RaisingCallback.on_trial_result raised RuntimeError: a bug. Training continues."
    ]
    assert all(result.keys() >= {"epoch", "valid_bits", "train_loss"} for result in results)
    assert_tensorboard_matches(directory, expected)
    runs = tracking.read_mlflow_runs(mlflow_uri, "sweep")
    assert {run.info.run_name: curve for run, curve in runs if curve} == expected
    assert sorted((run.data.params["radius"], run.info.status) for run, _ in runs) == [
        ("0", "FINISHED"),
        ("1", "FINISHED"),
        ("8", "FAILED"),
    ]
    assert {k: v for k, v in tracking.read_wandb_curves(directory).items() if v} == expected
    assert not find_files_with_key(directory, nodes.directory / "session_latest/logs")


def test_run_sweep_finishes_while_mlflow_is_down(nodes, working_directory, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:{API_KEY}@127.0.0.1:{find_free_port()}")
    sweep = {
        "dataset": "data.arrow",
        "tracking": "mlflow",
        "grid": {"seed": [0, 1], "max_epochs": 2},
    }
    assert run_sweep(sweep, address=nodes.address).count("done") == 2
    assert "mlflow did not receive 2 of 2 runs" in caplog.text
    assert API_KEY not in caplog.text


def test_job_returns_the_samples_and_event_files_of_a_search(
    nodes, mlflow_uri, flags, working_directory, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_uri)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", API_KEY)
    (working_directory / "s.yaml").write_text(SEARCH)
    results = working_directory / "results/s"
    (flags / "hold").touch()
    with start_driver(working_directory, "--address", nodes.url) as driver:
        wait_until(lambda: list(results.glob("samples/*.json")), driver)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) == 130
    first, *others = status(results).trials
    assert [trial.label for trial in others] == [f"sample={i} learning_rate=?" for i in (2, 3)]
    (flags / "hold").unlink()
    finished = run_sweep("s.yaml", address=nodes.url)
    assert (finished.count("done"), finished.trials[0].id) == (3, first.id)
    assert_tensorboard_matches(results, expected := read_stored_curves(results))
    runs = tracking.read_mlflow_runs(mlflow_uri, "s")
    assert {run.info.run_name: curve for run, curve in runs} == expected
    assert not find_files_with_key(results, nodes.directory / "session_latest/logs")


def test_key_value_store_keeps_instances_apart(nodes):
    with connect_to_cluster(nodes.address, "cpu", []):
        store, other = KeyValueStore(), KeyValueStore()
        store.set_value("a", b"1")
        other.set_value("b", b"2")
        assert store.get_values(["a", "b"]) == {"a": b"1"}
        store.clear()
        assert (store.get_values(["a"]), other.get_values(["b"])) == ({}, {"b": b"2"})
