"""Read tracked runs with each tracker's own reader, and run an MLflow server on loopback."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import psutil

from tests.nodes import find_free_port
from tests.runs import wait_until

NO_TELEMETRY_VARIABLES = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


@contextmanager
def start_mlflow_server(directory):
    """Yield the URI of a server whose database is in `directory`."""
    port = find_free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--port={port}"]
    command += ["--host=127.0.0.1", "--backend-store-uri=sqlite:///mlflow.db"]
    variables = NO_TELEMETRY_VARIABLES | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (directory / "mlflow.log").open("w") as log:
        options = {"stdout": log, "stderr": subprocess.STDOUT, "start_new_session": True}
        server = psutil.Popen(command, cwd=directory, env=os.environ | variables, **options)

    def is_healthy():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    try:
        wait_until(is_healthy, server)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def read_mlflow_runs(uri, experiment_name):
    """Return each run and its `valid_bits` by epoch."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(experiment_name).experiment_id])
    histories = (client.get_metric_history(run.info.run_id, "valid_bits") for run in runs)
    curves = [{metric.step: metric.value for metric in history} for history in histories]
    return list(zip(runs, curves, strict=True))


def read_wandb_curves(directory):
    """Return the `valid_bits` by epoch of each offline run, by its name."""
    from wandb.proto.wandb_internal_pb2 import Record

    curves = {}
    for path in directory.glob("wandb/offline-run-*/*.wandb"):
        for record in map(Record.FromString, _iter_leveldb_records(path.read_bytes())):
            if record.HasField("run"):
                curve = curves.setdefault(record.run.display_name, {})
            row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in record.history.item}
            if row:
                curve[row["_step"]] = row["valid_bits"]
    return curves


def read_tensorboard_curves(results, tag="valid_bits"):
    """Return the (epoch, value) pairs of each run, by its name."""
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

    runs = EventMultiplexer().AddRunsFromDirectory(str(results / "tensorboard")).Reload()
    return {name: [(e.step, e.value) for e in runs.Scalars(name, tag)] for name in runs.Runs()}


def _iter_leveldb_records(content):
    """Yield the records of W&B's log file, for which its Python package has no public reader."""
    offset, record = 7, b""
    while offset + 7 <= len(content):
        if (block_remainder := -offset % 32768) in range(1, 7):
            offset += block_remainder
        size, kind = int.from_bytes(content[offset + 4 : offset + 6], "little"), content[offset + 6]
        record += content[offset + 7 : (offset := offset + 7 + size)]
        if kind in (1, 4):  # A whole record, or its last fragment.
            yield record
            record = b""
