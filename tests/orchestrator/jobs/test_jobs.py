"""Sweeps sent as jobs to a real Ray, through its dashboard's URL."""

import shutil
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from pydantic import ValidationError

from chainsets.errors import InputError
from chainsets.fingerprint import compute_fingerprint
from orchestrator.cluster.discovery import resolve_cluster
from orchestrator.jobs import client, payload
from orchestrator.jobs.events import JobEvent
from orchestrator.jobs.record import JobRecord
from orchestrator.jobs.submission import check_head
from orchestrator.results.store import ResultStore
from orchestrator.sweep.plan import plan_sweep
from tests.runs import SWEEP, read_trial_rows, read_trial_weights, run_driver, wait_until
from trainables.embeddings.copies import prefer_copy
from trainables.embeddings.inputs import get_language_model
from trainables.embeddings.revisions import MODEL_FILES


def test_job_results_are_fetched_once_and_dataset_is_uploaded_once(
    cluster, finished_sweep_directory, working_directory, torsweep
):
    url, _, nodes = cluster
    (working_directory / "s.yaml").write_text(SWEEP)
    results, runs = (
        working_directory / "results/s",
        nodes.ray_environment.home / ".cache/torsweep/head/runs",
    )
    record = JobRecord.create(plan_sweep("s.yaml"), resolve_cluster(url).option, None)
    record.write(results)
    shutil.copytree(
        finished_sweep_directory / "results/s/trials", runs / record.run / "results/trials"
    )

    dropped = runs / record.run / "results/trials" / ("0" * 16)
    shutil.copytree(next(dropped.parent.iterdir()), dropped)

    exit_status, _, errors = torsweep("run", "s.yaml")
    assert (exit_status, f"reattach with --address {url}" in errors) == (2, True)
    exit_status, _, errors = torsweep("run", "s.yaml", "--address", url)
    assert exit_status == 0, errors
    assert errors.startswith(f"s: running 4 of 4 trials on the cluster at {url}")
    assert "of the dataset" in errors
    assert read_trial_rows(results) == read_trial_rows(finished_sweep_directory / "results/s")
    assert ResultStore(results).read_record(dropped.name), "an earlier job's trial is lost"
    shutil.rmtree(results / "trials" / dropped.name)
    assert read_trial_weights(results) == read_trial_weights(finished_sweep_directory / "results/s")
    wait_until(lambda: not (runs / record.run).exists())

    # An InputError on the head is raised on the client.
    options = ["--address", url, "--set=grid.seed=1", "--set=device=gpu"]
    exit_status, _, errors = torsweep("run", "s.yaml", *options)
    assert (exit_status, "has no GPU" in errors, "of the dataset" in errors) == (2, True, False)
    assert not JobRecord.read(results)


def test_run_rejects_other_ray_version_wrong_token_and_timeout(
    cluster, working_directory, torsweep, monkeypatch
):
    def get_error(url):
        exit_status, _, errors = torsweep(
            "run", "quick", "--set=dataset=data.arrow", "--address", url
        )
        assert (exit_status, errors.count("\n"), Path("results").exists()) == (2, 1, False)
        return errors

    monkeypatch.setattr(client, "version", lambda _: "2.0.0")
    assert "and this machine has 2.0.0" in get_error(cluster[0])
    monkeypatch.setenv("RAY_AUTH_TOKEN", "another")
    assert "requires a valid token" in get_error(cluster[0])
    monkeypatch.setattr(client, "_HANDSHAKE_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        assert "does not respond" in get_error(f"http://127.0.0.1:{silent_server.getsockname()[1]}")


def test_run_rejects_node_with_other_python(cluster, working_directory):
    patch_version = (
        "import ray._private.utils as u; u.compute_version_info = lambda: (RAY, '3.99.0')"
    )
    script = f"RAY = {version('ray')!r}; {patch_version}; from orchestrator.cli import main; main()"
    (working_directory / "s.yaml").write_text(SWEEP)
    command = [sys.executable, "-c", script, "run", "s.yaml"]
    exit_status, log = run_driver(
        working_directory, "--address", cluster[2].address, command=command
    )
    assert (exit_status, "Python: 3.99.0" in log, "Traceback" in log) == (2, True, False)


@pytest.mark.parametrize(
    ("head", "cause"), [({"python": "3.13.2"}, "runs Python 3.13.2"), ({"ray": None}, "lacks Ray")]
)
def test_check_head_rejects_unusable_python(head, cause):
    valid_head = {"python": "3.14.0", "ray": version("ray"), "executable": "/usr/bin/python"}
    with pytest.raises(InputError, match=cause):
        check_head(valid_head | head, "the cluster")


def test_serialize_spec_round_trips_with_content_addressed_chunks(working_directory, monkeypatch):
    monkeypatch.setattr(payload, "CHUNK_BYTES", 1000)

    def serialize_plan(**overrides):
        plan = plan_sweep("quick", {"dataset": "data.arrow", **overrides})
        return plan, *payload.serialize_spec(payload.JobSpec(plan, plan.trials[:2], {}))

    plan, content, chunks = serialize_plan(**{"grid.input": "profile"})
    for name, chunk in chunks.items():
        (working_directory / name).write_bytes(chunk)
    restored = payload.deserialize_spec(content, working_directory)
    assert max(map(len, chunks.values())) == 1000
    assert compute_fingerprint(restored.plan.table) == compute_fingerprint(plan.table)
    assert (restored.plan.trials, restored.trials) == (plan.trials, plan.trials[:2])
    assert serialize_plan()[2].keys() < chunks.keys()


def test_serialize_spec_carries_language_model_directory_but_no_embeddings(working_directory):
    (directory := working_directory / "tiny").mkdir()
    contents = ['{"model_type": "esm", "hidden_size": 8}', "A C", "weights"]
    for name, text in zip(MODEL_FILES, contents, strict=True):
        (directory / name).write_text(text)
    grid = {"input": "esm2", "language_model": "tiny"}
    plan = plan_sweep({"dataset": "data.arrow", "grid": grid})
    content, chunks = payload.serialize_spec(payload.JobSpec(plan, plan.trials, {}))
    shutil.rmtree(directory)
    for name, chunk in chunks.items():
        (working_directory / name).write_bytes(chunk)
    restored = payload.deserialize_spec(content, working_directory)
    model = get_language_model(restored.trials[0].settings)
    prefer_copy(model).check_revision()
    assert model.column not in restored.plan.table.column_names


def test_job_event_rejects_path_outside_trials():
    with pytest.raises(ValidationError):
        JobEvent(number=0, files={"trials/0123456789abcdef/../../../s.yaml": 1})


def test_pack_code_ships_public_api(tmp_path):
    (archive := tmp_path / "code.zip").write_bytes(payload.pack_code([]))
    shutil.unpack_archive(archive, tmp_path)
    script = "import inspect, torsweep; print(torsweep.__file__, inspect.getfile(torsweep.Input))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == f"{tmp_path}/torsweep.py {tmp_path}/trainables/inputs.py\n"
