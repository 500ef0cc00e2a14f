"""Fault tolerance on real Ray nodes: lost workers, nodes and drivers, and a full disk."""

import json
import logging
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from moto.server import ThreadedMotoServer
from prometheus_client.parser import text_string_to_metric_families
from ray import tune

from orchestrator.cluster.local import override_environment
from orchestrator.results.store import ResultStore
from orchestrator.run import run_sweep
from orchestrator.status import status
from tests.nodes import find_free_port, start_cluster
from tests.runs import (
    RUN_COMMAND,
    SWEEP,
    is_process_alive,
    read_trial_rows,
    read_trial_weights,
    run_driver,
    start_driver,
    wait_until,
)
from trainables.steps import SIMULATED_GPU_VARIABLE

STEPS_PER_EPOCH = 5
WORKER_OPTIONS = ({"num_cpus": 2, "num_gpus": 1}, {"num_cpus": 1})
BLOCKING_LABELS = ("model=mine:Pausable radius=0", "model=mine:Pausable radius=1")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """The directory of flag files with which tests and workers synchronize."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_FLAGS", str(directory := tmp_path_factory.mktemp("flags")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv(SIMULATED_GPU_VARIABLE, "1")
        yield directory


@pytest.fixture(scope="module")
def nodes(flags, sweep_template_directory, tmp_path_factory):
    """A head, a worker with two CPUs and a logical GPU, and a worker with one CPU."""
    options = {"include_dashboard": True, "dashboard_host": "127.0.0.1"}
    with start_cluster(dashboard_port=find_free_port(), **options) as nodes:
        directory = shutil.copytree(
            sweep_template_directory, tmp_path_factory.mktemp("early") / "work"
        )
        (directory / "s.yaml").write_text(SWEEP)
        nodes.head_only_run = run_driver(directory, "--address", nodes.address)
        nodes.workers = {
            nodes.add(**worker_options): worker_options for worker_options in WORKER_OPTIONS
        }
        yield nodes


@pytest.fixture(scope="module")
def bucket(flags):
    """A bucket on a mock S3 server: its `storage` URI and a `list_keys` function."""
    server = ThreadedMotoServer("127.0.0.1", port := find_free_port(), verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    url = f"http://127.0.0.1:{port}/bucket"
    httpx.put(url, trust_env=False).raise_for_status()
    with override_environment(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test"):
        yield SimpleNamespace(
            storage=f"s3://bucket/run?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1",
            list_keys=lambda: re.findall("<Key>run/([^<]+)<", httpx.get(url, trust_env=False).text),
        )
    server.stop()


def fetch_url(address, **parameters):
    token = os.environ.get("RAY_AUTH_TOKEN") or Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()
    return httpx.get(
        f"http://{address}",
        params=parameters,
        headers={"Authorization": f"Bearer {token.strip()}"},
        timeout=30,
        trust_env=False,
    ).raise_for_status()


@pytest.fixture(scope="module")
def faulty_run(sweep_template_directory, tmp_path_factory, nodes, flags, bucket):
    """A run whose worker, node and driver were killed in turn, with its dashboard's state."""
    directory = shutil.copytree(
        sweep_template_directory, tmp_path_factory.mktemp("faulty_run") / "work"
    )
    (directory / "s.yaml").write_text(f"{SWEEP}storage: {bucket.storage}\ncheckpoint_seconds: 0")
    (flags / "hold").touch()
    killed_pids = []

    def find_blocked_workers():
        pids = [int(flag.name.removeprefix("held-")) for flag in flags.glob("held-*")]
        workers = [psutil.Process(pid) for pid in set(pids) - set(killed_pids)]
        return len(workers) == 2 and status(directory / "results/s").count("done") == 2 and workers

    with start_driver(directory, "--address", nodes.address) as driver:
        worker = wait_until(find_blocked_workers, driver)[0]
        dashboard_state = wait_until(lambda: fetch_dashboard_state(nodes), driver)
        killed_pids.append(worker.pid)
        worker.kill()

        worker = wait_until(find_blocked_workers, driver)[0]
        (node,) = (node for node in nodes.workers if worker in nodes.list_processes(node))
        killed_pids += [process.pid for process in nodes.list_processes(node)]
        nodes.kill(node)
        worker_options = nodes.workers.pop(node)
        nodes.workers[nodes.add(**worker_options)] = worker_options

        workers = wait_until(find_blocked_workers, driver)
        driver.kill()
    wait_until(lambda: not any(map(is_process_alive, workers)))
    (flags / "hold").unlink()
    return SimpleNamespace(
        directory=directory, log=(directory / "log").read_text(), **dashboard_state
    )


def fetch_dashboard_state(nodes):
    """Return the workers' logs and the trials' metrics, or None until both trials have metrics."""
    exported = fetch_url(f"127.0.0.1:{nodes.cluster.head_node.metrics_export_port}/metrics").text
    metrics = {
        (sample.name, sample.labels["trial"]): sample.value
        for family in text_string_to_metric_families(exported)
        for sample in family.samples
        if sample.name.startswith("ray_torsweep")
    }
    if not all(metrics.get(("ray_torsweep_epoch", label)) for label in BLOCKING_LABELS):
        return None
    api = f"{nodes.cluster.webui_url}/api/v0"
    actors = fetch_url(f"{api}/actors").json()["data"]["result"]["result"]
    worker_logs = "".join(
        fetch_url(f"{api}/logs/file", actor_id=actor["actor_id"]).text
        for actor in actors
        if actor["state"] == "ALIVE"
    )
    return {"worker_logs": worker_logs, "metrics": metrics}


def test_dashboard_shows_the_log_and_metrics_of_each_trial(faulty_run, finished_sweep_directory):
    store = ResultStore(finished_sweep_directory / "results/s")
    trial_ids = {trial.label: trial.id for trial in store.read_manifest().trials}
    for label in BLOCKING_LABELS:
        epoch = int(faulty_run.metrics["ray_torsweep_epoch", label])
        assert epoch in (1, 2)
        bits = store.read_record(trial_ids[label]).curve[epoch - 1]["valid_bits"]
        assert f"{label}: epoch {epoch}: {bits:.4f} validation bits" in faulty_run.worker_logs
        assert faulty_run.metrics["ray_torsweep_valid_bits", label] == pytest.approx(bits)
        # An epoch has about 4,500 residues, and the network sleeps for one second in it.
        assert 0 < faulty_run.metrics["ray_torsweep_residues_per_second", label] < 4600


def test_run_resumes_from_s3_checkpoints_after_losing_a_worker_node_and_driver(
    faulty_run, finished_sweep_directory, nodes, flags, bucket
):
    loss_count = faulty_run.log.count("lost its worker")
    assert loss_count in (2, 3), "both trials may have been on the killed node"
    assert sum(key.endswith(".safetensors") for key in bucket.list_keys()) == 2
    code, log = run_driver(faulty_run.directory, "--address", nodes.address)
    assert code == 0, log
    assert "running 2 of 4 trials" in log
    assert log.count("resuming from epoch") == 2
    assert read_trial_rows(faulty_run.directory / "results/s") == read_trial_rows(
        finished_sweep_directory / "results/s"
    )
    assert read_trial_weights(faulty_run.directory / "results/s") == read_trial_weights(
        finished_sweep_directory / "results/s"
    )
    # Each loss repeats two steps since the checkpoint. Killing the driver loses two trials.
    steps = sum(len(file.read_text()) for file in flags.glob("steps-*"))
    assert steps == 2 * 40 * STEPS_PER_EPOCH + 2 * (loss_count + 2)
    assert not any(key.endswith(".safetensors") for key in bucket.list_keys())


def test_run_keeps_finished_trials_on_a_full_disk_and_resumes(
    finished_sweep_directory, nodes, working_directory
):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call(
        [*unshare, "mount", "-ttmpfs", "x", working_directory]
    ):
        pytest.skip("this user may not mount a tmpfs")
    (working_directory / "s.yaml").write_text(SWEEP)
    (working_directory / "results").mkdir()
    pages = [
        -(-path.stat().st_size // 4096)
        for path in finished_sweep_directory.glob("results/s/trials/*/*")
    ]
    free_bytes = 4096 * (sum(pages) // 2 + 4)
    script = f"""
        mount -t tmpfs -o size=16M small results
        head -c {2**24 - free_bytes} /dev/zero > results/full
        "$@"; echo "exit $?" >&2
        rm results/full; "$@" && cp -r results/s kept
    """
    code, log = run_driver(
        working_directory,
        "--address",
        nodes.address,
        command=[*unshare, "sh", "-c", script, "-", *RUN_COMMAND],
    )
    first, second = log.split("exit 1\n")
    assert re.search(r"error: results/s/\S+: No space left on device", first)
    assert "Traceback" not in log
    assert 0 < (stored_count := first.count("validation bits by epoch")) < 4
    assert f"running {4 - stored_count} of 4 trials" in second
    assert code == 0, log
    assert read_trial_rows(working_directory / "kept") == read_trial_rows(
        finished_sweep_directory / "results/s"
    )


def test_run_groups_gpu_trials_in_one_process_and_shows_each_to_callbacks(
    finished_sweep_directory, nodes, working_directory
):
    results, running_counts = {}, []

    class ResultRecorder(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **_):
            running_counts.append(sum(other.status == "RUNNING" for other in trials))

        def on_trial_complete(self, iteration, trials, trial, **_):
            results[trial.config["id"]] = trial.last_result

    (working_directory / "s.yaml").write_text(f"{SWEEP}storage: saved\ncheckpoint_seconds: 0")
    overrides = {"device": "gpu", "model": "window", "grid.radius": [2, 3, 4, 5]}
    summary = run_sweep(
        "s.yaml", overrides=overrides, address=nodes.address, callbacks=[ResultRecorder()]
    )
    assert set(results) == {trial.id for trial in summary.trials}
    assert [result["epoch"] for result in results.values()] == [40] * 4
    assert len({result["pid"] for result in results.values()}) == 1
    assert max(running_counts) == 4, "the node has two cores"
    weights = read_trial_weights(working_directory / "results/s")
    expected = read_trial_weights(finished_sweep_directory / "results/s")
    assert len(weights.items() & expected.items()) == 2, "radius 2 and 3 are in both sweeps"


def test_run_isolates_failed_trials_of_a_gpu_group(nodes, flags, working_directory):
    # The GPU's group loses its worker twice, and then each of its trials runs alone.
    (working_directory / "s.yaml").write_text(
        """
        dataset: data.arrow
        grid:
          - {input: "mine:Crashes", max_epochs: 4}
          - {input: [sequence, "mine:CrashesOnce", "mine:TooLarge"]}
          - {learning_rate: 1e38, activation: relu}
        training: {capacity: 16x2, max_epochs: 3}
        """
    )
    code, log = run_driver(working_directory, "--address", nodes.address)
    dies, plain, retried, large, diverged = status(working_directory / "results/s").trials
    assert code == 1, log
    assert "using 1 GPU and 1 CPU on workers without one" in log
    assert plain.state == retried.state == "done"
    assert dies.state == large.state == diverged.state == "failed"
    assert "its worker died 4 times" in dies.detail
    (failure_path,) = (working_directory / "results/s").glob(f"*/{dies.id}.*")
    assert "The actor died" in failure_path.read_text()
    assert "MemoryError" in large.detail
    assert "diverged" in diverged.detail
    assert all(trial.detail in log for trial in (dies, large, diverged))
    assert [row["status"] for row in read_trial_rows(working_directory / "results/s")].count(
        "failed"
    ) == 3

    assert (flags / "died").exists()
    weights = read_trial_weights(working_directory / "results/s")
    assert weights[plain.id] == weights[retried.id]


def test_run_moves_pending_trials_to_cpus_when_the_last_gpu_node_is_lost(
    nodes, flags, working_directory
):
    (working_directory / "s.yaml").write_text(
        "dataset: data.arrow\nmodel: mine:Pausable\n"
        "grid: [{seed: [0, 1, 2, 3, 4]}, {input: 'mine:RecordsWorker', train_chains: 8}]\n"
        "training: {radius: 2, capacity: 16x2, max_epochs: 4}"
    )
    for flag in flags.glob("held-*"):
        flag.unlink()
    (flags / "hold").touch()
    (gpu_node,) = (node for node, options in nodes.workers.items() if "num_gpus" in options)
    with start_driver(working_directory, "--address", nodes.address) as driver:
        # One trial has the GPU, one the other node's CPU, and a third is pending for the GPU.
        wait_until(lambda: len(list(flags.glob("held-*"))) == 2, driver)
        nodes.kill(gpu_node)
        (flags / "hold").unlink()
        code = driver.wait(200)
    options = nodes.workers.pop(gpu_node)
    nodes.workers[nodes.add(**options)] = options
    assert code == 0, (working_directory / "log").read_text()
    assert status(working_directory / "results/s").count("done") == 6
    worker = json.loads((flags / "observed").read_text())
    assert worker == {"private": False, "threads": 1, "GPU": 0}, "the shortest trial runs on a CPU"


def test_run_rejects_a_head_without_cpus_or_an_autoscaler(nodes):
    code, log = nodes.head_only_run
    assert code == 2
    assert log.endswith("has no node with a CPU; start a worker\n")


def test_run_rejects_unshared_storage_before_training(nodes, working_directory):
    # This path resolves to a different directory in each process.
    (working_directory / "s.yaml").write_text(f"{SWEEP}storage: /proc/self/cwd/checkpoints")
    code, log = run_driver(working_directory, "--address", nodes.address)
    assert code == 2
    assert "cannot use /proc/self/cwd/checkpoints: the driver's marker file is not visible" in log
    assert not (working_directory / "results/s/trials").exists()
    assert not list((working_directory / "checkpoints").iterdir())


@pytest.mark.parametrize("problem", ["file", "bucket", "timeout"])
def test_run_rejects_unwritable_storage_before_ray_starts(
    working_directory, torsweep, bucket, monkeypatch, problem
):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        storage = {
            "file": "data.arrow/checkpoints",
            "bucket": bucket.storage.replace("//bucket", "//absent"),
            "timeout": re.sub(r":\d+", f":{unresponsive_server.getsockname()[1]}", bucket.storage),
        }[problem]
        if problem == "timeout":
            monkeypatch.setattr("trainables.checkpoints.CHECK_TIMEOUT_SECONDS", 0.3)
        (working_directory / "s.yaml").write_text(f"{SWEEP}storage: {storage}")
        code, _, errors = torsweep("run", "s.yaml", "--address", "local")
    assert code == 2
    assert re.fullmatch("error: storage: .* cannot use .*", errors.splitlines()[-1])
    assert "using" not in errors
