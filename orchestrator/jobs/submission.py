"""Upload a sweep to a head node and submit it as a Ray job."""

import json
import logging
import platform
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from rich.console import Console
from rich.filesize import decimal

from chainsets.errors import InputError
from orchestrator.cluster.discovery import JobTarget
from orchestrator.cluster.user_modules import find_working_directory_modules
from orchestrator.jobs.client import JobClient
from orchestrator.jobs.events import SPEC_FILE
from orchestrator.jobs.job_directory import CHUNKS_DIRECTORY, HEAD_DIRECTORY, RUNS_DIRECTORY
from orchestrator.jobs.payload import CHUNK_BYTES, JobSpec, create_zip, pack_code, serialize_spec
from orchestrator.jobs.record import JobRecord, compute_plan_digest
from orchestrator.results.store import ResultStore
from orchestrator.sweep.plan import Plan
from orchestrator.tracking.environment import get_public_variables
from orchestrator.tuning.progress import print_message

logger = logging.getLogger(__name__)

_MIN_PYTHON_VERSION = (3, 14)
_UPLOAD_TIMEOUT_SECONDS = 120
# Equivalent to `python -P`, which an old Python would reject before reporting its version.
COMMAND_PREFIX = "PYTHONSAFEPATH=1 python -m orchestrator.jobs"
# By default Ray kills a stopped job after 3 s, before it can publish its finished trials.
_STOP_TIMEOUT_VARIABLES = {"RAY_JOB_STOP_WAIT_TIME_S": "30"}


def find_running_job(
    plan: Plan, store: ResultStore, target: JobTarget, client: JobClient
) -> JobRecord | None:
    """Return the record of the active job that is training `plan` for `store`, if any."""
    record = JobRecord.read(store.path)
    if not (record and (job := client.get_job(record.job)) and job.is_active):
        return None
    if record.sweep != compute_plan_digest(plan):
        raise InputError(
            f"{store.path}: {target.name} is still running another version of this sweep; end it "
            "with `stop_sweep`, which keeps its finished trials, or choose another `out`"
        )
    return record


def start_job(
    plan: Plan, store: ResultStore, target: JobTarget, client: JobClient, console: Console
) -> JobRecord:
    """Submit a job for the trials that are pending in `store`, and return its record."""
    trials, previous = store.get_pending_trials(plan), JobRecord.read(store.path)
    if previous and previous.option != target.option and not client.get_job(previous.job):
        logger.warning(previous.detach_message)
    record = JobRecord.create(plan, target.option, previous)
    record.write(store.path)  # Before submitting, so that no job runs without a record.
    histories = {
        trial.id: history
        for trial in (plan.trials if plan.is_tuning else ())
        if (history := store.read_history(trial.id, include_pruned=plan.uses_pruning))
    }
    try:
        _submit_spec(JobSpec(plan, trials, histories), record, client, target.name, console)
    except InputError:
        if not previous:
            JobRecord.delete(store.path)
        raise
    for trial in trials:
        store.clear_failure(trial.id)
    return record


def check_head(head: Mapping[str, Any], cluster_name: str) -> None:
    """Raise `InputError` unless the Python that `job_directory` described can run the job."""
    remote_version, local_version = head["python"], platform.python_version()
    if head["ray"] != version("ray"):
        raise InputError(
            f"{cluster_name}: its jobs run {head['executable']}, which lacks Ray {version('ray')}; "
            "activate torsweep's environment before `ray start`"
        )
    versions = f"{cluster_name} runs Python {remote_version} and this machine {local_version}"
    if _parse_minor_version(remote_version) < _MIN_PYTHON_VERSION:
        minimum = ".".join(map(str, _MIN_PYTHON_VERSION))
        raise InputError(f"{versions}; start its nodes with Python {minimum} or later")
    if _parse_minor_version(remote_version) != _parse_minor_version(local_version):
        logger.warning("note: %s", versions)


def _submit_spec(
    spec: JobSpec, record: JobRecord, client: JobClient, cluster_name: str, console: Console
) -> None:
    code = pack_code(find_working_directory_modules(trial.settings for trial in spec.plan.trials))
    content, chunks = serialize_spec(spec)
    spec_files = {f"{RUNS_DIRECTORY}/{record.run}/{record.job}/{SPEC_FILE}": content}
    head = upload_files(client, f"{record.job}-plan", code, spec_files, cluster_name)
    check_head(head, cluster_name)
    missing_keys = sorted(chunks.keys() - head["chunks"])
    missing = {f"{CHUNKS_DIRECTORY}/{key}": chunks[key] for key in missing_keys}
    if missing:
        size = decimal(sum(map(len, missing.values())))
        print_message(console, f"uploading {size} of the dataset")
    for index, batch in enumerate(split_into_batches(missing)):
        upload_files(client, f"{record.job}-data-{index}", code, batch, cluster_name)
    variables = _STOP_TIMEOUT_VARIABLES | get_public_variables(spec.plan.tracking)
    runtime_env = {"py_modules": [client.upload_package(code)], "env_vars": variables}
    command = f"{COMMAND_PREFIX}.entrypoint {record.run} {record.job}"
    client.submit_job(record.job, command, runtime_env)


def delete_run_directory(client: JobClient, job_id: str, run_id: str) -> None:
    """Request that the head delete the files of `run_id`, after the job `job_id`."""
    with suppress(ConnectionError):
        command = f"rm -rf {HEAD_DIRECTORY}/{RUNS_DIRECTORY}/{run_id}"
        client.submit_job(f"{job_id}-clear", command, {})


def split_into_batches(files: Mapping[str, bytes]) -> list[dict[str, bytes]]:
    """Group `files` into batches of less than twice `CHUNK_BYTES`."""
    batches: list[dict[str, bytes]] = []
    for name, content in files.items():
        if not batches or sum(map(len, batches[-1].values())) >= CHUNK_BYTES:
            batches.append({})
        batches[-1][name] = content
    return batches


def upload_files(
    client: JobClient, job_id: str, code: bytes, files: Mapping[str, bytes], cluster_name: str
) -> Any:
    """Copy `files` into the head's directory, and return the head's description.

    This uses a separate job, because every node would download a package of the sweep's job.
    """
    runtime_env = {
        "py_modules": [client.upload_package(code)],
        "working_dir": client.upload_package(create_zip(files)),
    }
    client.submit_job(job_id, f"{COMMAND_PREFIX}.job_directory", runtime_env)
    deadline = time.monotonic() + _UPLOAD_TIMEOUT_SECONDS
    while (job := client.get_job(job_id)) and job.is_active and time.monotonic() < deadline:
        time.sleep(0.2)
    if not job or job.status != "SUCCEEDED":
        cause = job.status_message if job else "Ray was restarted"
        raise InputError(f"{cluster_name}: failed to upload files to its head: {cause}")
    lines = client.get_job_output(job_id).splitlines()
    return json.loads(next(line for line in lines if line.startswith('{"python"')))


def _parse_minor_version(python_version: str) -> tuple[int, ...]:
    return tuple(map(int, python_version.split(".")[:2]))
