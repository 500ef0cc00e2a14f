"""Ray's MLflow and W&B loggers, each adapted to log one trial at a time from a thread.

The subclasses use private attributes of Ray's. `tests/orchestrator/tracking` runs both against the
real libraries.
"""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, cast

import ray

from chainsets.trial_result import EpochMetrics

_MLFLOW_DEFAULT_VARIABLES = {
    # By default, a request to a server that is down is retried for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_MLFLOW_SETUP_LOCK = threading.Lock()
"""Keeps two threads from both creating the experiment."""


@dataclass(frozen=True, eq=False)
class TrackedRun:
    """One attempt at a trial. It has the attributes of Tune's `Trial` that the loggers read."""

    trial_id: str
    label: str
    config: dict[str, Any]
    local_path: str

    def __str__(self) -> str:
        return self.label


class RunLogger(Protocol):
    """Sends one run at a time to a tracker. Its methods block, and raise if the tracker fails."""

    def start_run(self, run: TrackedRun) -> None: ...
    def log_epochs(self, epochs: Sequence[EpochMetrics]) -> None: ...
    def end_run(self, *, failed: bool) -> None: ...
    def close(self) -> None:
        """Stop using Ray. Another thread calls this, possibly during one of the other calls."""


class MlflowLogger:
    """`MLflowLoggerCallback`, with batches in place of its request for each value."""

    def __init__(self, sweep_name: str, directory: Path) -> None:
        for name, value in _MLFLOW_DEFAULT_VARIABLES.items():
            os.environ.setdefault(name, value)
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or sweep_name
        self._callback = MLflowLoggerCallback(
            os.environ["MLFLOW_TRACKING_URI"], experiment_name=name
        )
        self._client: Any = None

    def start_run(self, run: TrackedRun) -> None:
        from mlflow.entities import Param

        if not self._client:
            with _MLFLOW_SETUP_LOCK:
                self._callback.setup()
            self._client = self._callback.mlflow_util._get_client()
        self._callback.log_trial_start(unconfigured := replace(run, config={}))  # type: ignore[arg-type]
        self._run_id = self._callback._trial_runs.pop(unconfigured)
        self._unsent_parameters = [Param(name, str(value)) for name, value in run.config.items()]

    def log_epochs(self, epochs: Sequence[EpochMetrics]) -> None:
        from mlflow.entities import Metric

        timestamp = time.time_ns() // 10**6
        metrics = [
            Metric(name, cast(float, value), timestamp, row["epoch"])
            for row in epochs
            for name, value in row.items()
        ]
        parameters, self._unsent_parameters = self._unsent_parameters, []
        if metrics or parameters:
            self._client.log_batch(self._run_id, metrics, parameters)

    def end_run(self, *, failed: bool) -> None:
        self._client.set_terminated(self._run_id, "FAILED" if failed else "FINISHED")

    def close(self) -> None:
        """Do nothing: a request that is still open ends with its daemon thread."""


class WandbLogger:
    """`WandbLoggerCallback`, without the API key in the runtime environment, which Ray logs."""

    def __init__(self, sweep_name: str, directory: Path) -> None:
        from ray.air.integrations.wandb import WandbLoggerCallback

        variables = {k: v for k, v in os.environ.items() if k.startswith("WANDB_")}
        variables.setdefault("WANDB_DIR", str(directory))
        variables["WANDB_DIR"] = str(Path(variables["WANDB_DIR"]).absolute())
        project = variables.get("WANDB_PROJECT", "torsweep")
        self._callback: Any = WandbLoggerCallback(project, group=sweep_name, variables=variables)
        self._callback.setup()
        self._callback._remote_logger_class = _create_wandb_actor_class()
        self._lock, self._is_closed = threading.Lock(), False

    def start_run(self, run: TrackedRun) -> None:
        with self._use_ray():
            self._run = run
            self._callback.log_trial_start(self._run)

    def log_epochs(self, epochs: Sequence[EpochMetrics]) -> None:
        with self._use_ray():
            for row in epochs:
                result = {**row, "training_iteration": row["epoch"]}
                self._callback.log_trial_result(0, self._run, result)

    def end_run(self, *, failed: bool) -> None:
        with self._use_ray():
            future = self._callback._trial_logging_futures[self._run]
            self._callback.log_trial_end(self._run, failed)
            ray.get(future)  # Ray's logger would ignore its actor's errors.
            self._stop_actors()

    def close(self) -> None:
        self._is_closed = True
        while not self._lock.acquire(timeout=0.1):  # A call is waiting for one of the actors.
            queue_actors = [queue.actor for queue in list(self._callback._trial_queues.values())]
            for actor in [*queue_actors, *self._callback._trial_logging_actors.values()]:
                ray.kill(actor)
        self._stop_actors()
        self._lock.release()

    @contextmanager
    def _use_ray(self) -> Iterator[None]:
        """Keep `close` from returning meanwhile: after shutdown, a call would start a new Ray."""
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the logger is closed")
            try:
                yield
            except Exception:
                self._stop_actors()
                raise

    def _stop_actors(self) -> None:
        self._callback._cleanup_logging_actors(kill_on_timeout=True)


def _create_wandb_actor_class() -> Any:
    from ray.air.integrations.wandb import _WandbLoggingActor

    class WandbActor(_WandbLoggingActor):
        def __init__(self, variables: Mapping[str, str], **options: Any) -> None:
            os.environ.update(variables)  # A cluster's workers do not inherit the driver's.
            super().__init__(**options)

    selector = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=selector)(WandbActor)
