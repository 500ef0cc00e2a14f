"""Feed MLflow or W&B from background threads, so that a slow or failed server delays no trial."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, Queue, ShutDown, SimpleQueue
from typing import Any, Literal

from ray.tune.experiment import Trial
from ray.tune.logger import LoggerCallback

from chainsets.trial_result import EpochMetrics
from orchestrator.tracking.environment import describe_error
from orchestrator.tracking.loggers import MlflowLogger, RunLogger, TrackedRun, WandbLogger

logger = logging.getLogger(__name__)

LIVE_RUN_COUNT = 4
"""The runs that are sent while they train. Others wait: each W&B run takes three processes."""
BATCH_SECONDS = 5.0
"""A run's epochs of this interval are sent together."""
IDLE_TIMEOUT_SECONDS = 60.0
"""After the last trial, how long to wait for a tracker that completes no run."""
INTERRUPT_TIMEOUT_SECONDS = 3.0

_LOGGER_CLASSES: dict[str, Callable[[str, Path], RunLogger]] = {
    "mlflow": MlflowLogger,
    "wandb": WandbLogger,
}

type _Message = Sequence[EpochMetrics] | Literal["finished", "failed"]


class TrackerCallback(LoggerCallback):
    """Queues each attempt's epochs for one of `loggers`, each of which has a thread."""

    def __init__(self, name: str, loggers: Sequence[RunLogger], directory: Path) -> None:
        self._name, self._loggers, self._directory = name, loggers, str(directory)
        self._runs = Queue[tuple[TrackedRun, SimpleQueue[_Message]]]()
        self._messages: dict[str, SimpleQueue[_Message]] = {}
        self._condition = threading.Condition()
        self._run_count = self._sent_count = self._error_count = 0
        self._is_failing = False
        for run_logger in loggers:
            threading.Thread(target=self._send_runs, args=[run_logger], daemon=True).start()

    def log_trial_start(self, trial: Trial) -> None:
        config = {"trial_id": trial.config["id"], **trial.config["settings"]}
        run_id = f"{trial.config['id']}-{trial.trial_id}"
        self._messages[trial.trial_id] = messages = SimpleQueue[_Message]()
        self._runs.put(
            (TrackedRun(run_id, trial.config["label"], config, self._directory), messages)
        )
        self._run_count += 1

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        self._messages[trial.trial_id].put(result["new_epochs"])

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        if messages := self._messages.pop(trial.trial_id, None):  # A pending trial has none.
            messages.put("failed" if failed else "finished")

    def close(self, *, is_interrupted: bool) -> None:
        """End the open runs, and wait for the queued ones for as long as the tracker responds."""
        for messages in self._messages.values():
            messages.put("failed")
        try:
            self._wait_for_runs(is_interrupted=is_interrupted)
        finally:
            self._runs.shutdown(immediate=True)
            for run_logger in self._loggers:
                run_logger.close()
        if lost_count := self._run_count - self._sent_count:
            message = "warning: tracking: %s did not receive %d of %d runs"
            logger.warning(message, self._name, lost_count, self._run_count)

    def _wait_for_runs(self, *, is_interrupted: bool) -> None:
        if not (is_interrupted or self._is_failing or self._runs.empty()):
            logger.warning("note: waiting for %s to receive the last runs", self._name)
        deadline = time.monotonic() + INTERRUPT_TIMEOUT_SECONDS
        with self._condition:
            while self._sent_count + self._error_count < self._run_count:
                if is_interrupted or self._is_failing:
                    timeout = deadline - time.monotonic()
                else:
                    timeout = IDLE_TIMEOUT_SECONDS
                if timeout <= 0 or not self._condition.wait(timeout):
                    break

    def _send_runs(self, run_logger: RunLogger) -> None:
        while True:
            try:
                run, messages = self._runs.get()
            except ShutDown:
                return
            try:
                _send_run(run_logger, run, messages)
            except Exception as error:
                self._record_outcome(error)
            else:
                self._record_outcome(None)

    def _record_outcome(self, error: Exception | None) -> None:
        with self._condition:
            if error and not self._error_count and not self._runs.is_shutdown:
                _warn_about_error(self._name, error)
            self._is_failing = error is not None
            self._error_count += self._is_failing
            self._sent_count += not self._is_failing
            self._condition.notify()


@contextmanager
def open_tracker(name: str, sweep_name: str, directory: Path) -> Iterator[list[TrackerCallback]]:
    """Yield the callback of the tracker `name`, or none if it cannot start. Close it on exit."""
    directory = directory.absolute()
    try:
        loggers = [_LOGGER_CLASSES[name](sweep_name, directory) for _ in range(LIVE_RUN_COUNT)]
    except Exception as error:
        _warn_about_error(name, error)
        loggers = []
    callbacks, is_interrupted = [TrackerCallback(name, loggers, directory)] if loggers else [], True
    try:
        yield callbacks
        is_interrupted = False
    finally:
        for callback in callbacks:
            callback.close(is_interrupted=is_interrupted)


def _send_run(run_logger: RunLogger, run: TrackedRun, messages: SimpleQueue[_Message]) -> None:
    run_logger.start_run(run)
    message: _Message = ()
    while not isinstance(message, str):
        epochs: list[EpochMetrics] = []
        deadline = time.monotonic() + BATCH_SECONDS
        with suppress(Empty):
            while not isinstance(message, str):
                message = messages.get(timeout=max(0, deadline - time.monotonic()))
                epochs += () if isinstance(message, str) else message
        run_logger.log_epochs(epochs)
    run_logger.end_run(failed=message == "failed")


def _warn_about_error(name: str, error: Exception) -> None:
    logger.warning("warning: tracking: %s: %s. Training continues.", name, describe_error(error))
