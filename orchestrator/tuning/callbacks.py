"""Tune callbacks that store results, track the cluster's capacity and publish progress."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.tune import Callback
from ray.tune.experiment import Trial
from ray.util.metrics import Gauge

from chainsets.errors import InputError
from chainsets.trial_result import summarize_curve
from orchestrator.cluster import ray_compat
from orchestrator.cluster.key_value import KeyValueStore
from orchestrator.cluster.pool import NO_WORKER_WARNING, WORKER_WARNING_SECONDS
from orchestrator.results.store import ResultStore, TrialHistory
from orchestrator.sweep.plan import PlannedTrial
from orchestrator.tuning.asha import AshaPruner
from orchestrator.tuning.gpu_pool import GpuPool
from orchestrator.tuning.progress import ProgressTracker
from orchestrator.tuning.trial_queue import TrialQueue
from trainables.checkpoints import CheckpointStore
from trainables.steps import StepFailure, StepResult
from trainables.trainable import STEP_RESULT_KEY

MAX_ATTEMPTS = 3
"""A trial fails after losing this many workers with no new checkpoint in between."""
MAX_SHARED_ATTEMPTS = 2
"""After this many on a shared GPU, where another trial may be the cause, it gets as many alone."""
_POLL_INTERVAL_SECONDS = 1.0


class ResultCallback(Callback):
    """Stores each finished, pruned or failed trial, and requeues those that can be retried.

    An `OSError` of the store, or an `InputError` for a node that cannot train, ends the experiment.
    `on_finish` receives each trial's id and its best validation bits, or None if it failed.
    """

    def __init__(
        self,
        queue: TrialQueue,
        pool: GpuPool,
        store: ResultStore,
        progress: ProgressTracker,
        checkpoints: CheckpointStore | None,
        pruner: AshaPruner | None,
        on_finish: Callable[[str, float | None], None] | None = None,
    ) -> None:
        self._queue, self._pool, self._store, self._progress = queue, pool, store, progress
        self._checkpoints, self._pruner, self._on_finish = checkpoints, pruner, on_finish
        self._lost_worker_counts = Counter[str]()
        self._checkpoint_epochs: dict[str, int] = {}
        self._attempt_limits: dict[str, int] = {}
        self._gpu_faults: dict[str, str] = {}
        """For each node id, the last CUDA error that ended one of its workers."""
        self._fatal_error: OSError | InputError | None = None

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._queue.running_ids.add(trial.config["id"])
        self._progress.start_trial(self._queue[trial.config["id"]])

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        # Later callbacks and Tune's `last_result` get plain metrics, with no reference to weights.
        planned, step = self._queue[trial.config["id"]], result.pop(STEP_RESULT_KEY)
        with self._defer_fatal_error():
            if isinstance(step, StepFailure):
                self._handle_step_failure(planned, step)
            else:
                result["new_epochs"] = step.new_epochs
                self._handle_step_result(planned, step, is_last=result["done"])

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        with self._defer_fatal_error():
            details = ray_compat.read_trial_error(trial)
            self._handle_worker_failure(self._queue[trial.config["id"]], details)

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        if self._fatal_error:
            raise self._fatal_error

    @contextmanager
    def _defer_fatal_error(self) -> Iterator[None]:
        """Keep an error for `on_step_end`. Tune would wrap one from other hooks in `TuneError`."""
        try:
            yield
        except (OSError, InputError) as error:
            self._fatal_error = error

    def _handle_step_result(self, trial: PlannedTrial, step: StepResult, *, is_last: bool) -> None:
        for message in step.messages:
            self._progress.warn_once(message)
        if step.checkpoint_epoch > self._checkpoint_epochs.get(trial.id, 0):
            self._checkpoint_epochs[trial.id] = step.checkpoint_epoch
            del self._lost_worker_counts[trial.id]
        last = step.new_epochs[-1]
        seconds, speed = step.execution["seconds"], trial.train_residues / last["train_seconds"]
        self._progress.update_trial(trial, last["epoch"], last["valid_bits"], seconds, speed)
        if is_last:
            try:
                self._store_trial(trial, step)
            except ray.exceptions.RayError as error:  # The worker died before `ray.get`.
                self._handle_worker_failure(trial, str(error))

    def _handle_step_failure(self, trial: PlannedTrial, failure: StepFailure) -> None:
        if failure.kind == "node":
            raise InputError(failure.cause)
        if failure.kind == "gpu":
            self._exclude_gpu(trial, failure.cause)
        else:
            self._fail_trial(trial, failure.cause, failure.traceback)

    def _exclude_gpu(self, trial: PlannedTrial, cause: str) -> None:
        """Requeue a trial whose GPU is unusable. Report the GPU once, for its whole group."""
        self._retry_trial(trial, None)
        if self._pool.quarantine_worker(trial.id):
            node_id = self._pool.get_node_id(trial.id)
            cause = self._gpu_faults.get(node_id, cause)
            capacity = self._queue.capacity = self._queue.capacity.exclude_gpu(node_id)
            if not capacity.is_usable:
                raise InputError(f"device: {cause}. Use another GPU, or set device=cpu")
            self._progress.warn_once(f"warning: {cause}. Training continues without that GPU.")

    def _handle_worker_failure(self, trial: PlannedTrial, details: str) -> None:
        details = re.sub(r"\x1b\[[0-9;]*m", "", details)  # ANSI color codes.
        gpu_fault = re.search("GpuLostError: (.*)", details)
        message: str | None = "lost its worker; retrying"
        if group_size := self._queue.get_request(trial.id).group_size:
            is_first = self._pool.discard_worker(trial.id)
            message = "lost its GPU worker; retrying that worker's trials" if is_first else None
            if gpu_fault:
                self._gpu_faults[self._pool.get_node_id(trial.id)] = gpu_fault[1]
        self._lost_worker_counts[trial.id] += 1
        lost_count = self._lost_worker_counts[trial.id]
        if group_size > 1 and lost_count >= MAX_SHARED_ATTEMPTS:
            self._queue.isolate_trial(trial.id)
            self._attempt_limits[trial.id] = lost_count + MAX_SHARED_ATTEMPTS
        if lost_count < self._attempt_limits.get(trial.id, MAX_ATTEMPTS):
            self._retry_trial(trial, message)
        else:
            cause = gpu_fault[1] if gpu_fault else "the node may be out of memory"
            self._fail_trial(trial, f"its worker died {lost_count} times; {cause}", details)

    def _store_trial(self, trial: PlannedTrial, step: StepResult) -> None:
        settings = trial.settings.model_dump(mode="json")
        if step.result is None:
            summary = summarize_curve(step.curve, **step.execution)
            history = TrialHistory(settings=settings, summary=summary, curve=list(step.curve))
            self._store.write_pruned_history(trial.id, history)
        else:
            result = ray.get(step.result)
            summary = result.summary
            self._store.write_trial(
                trial.id, settings, result, step.execution, trial.source_digests
            )
            if self._pruner:
                self._pruner.record_curve(trial, result.curve)
        self._queue.mark_finished(trial.id)
        if self._checkpoints and self._checkpoint_epochs.pop(trial.id, 0):
            with suppress(OSError):  # A leftover checkpoint only wastes storage.
                self._checkpoints.discard(trial.id)
        self._progress.finish_trial(trial, summary.valid_bits, pruned=step.result is None)
        if self._on_finish:
            self._on_finish(trial.id, summary.valid_bits)

    def _retry_trial(self, trial: PlannedTrial, message: str | None) -> None:
        self._queue.requeue_trial(trial.id)
        self._progress.retry_trial(trial, message)

    def _fail_trial(self, trial: PlannedTrial, cause: str, details: str) -> None:
        self._store.write_failure(trial.id, cause, details)
        self._queue.mark_finished(trial.id)
        self._progress.fail_trial(trial, cause)
        if self._on_finish:
            self._on_finish(trial.id, None)


class _PollingCallback(Callback):
    """Calls `poll` at most once every `_POLL_INTERVAL_SECONDS`."""

    _last_poll_time = -_POLL_INTERVAL_SECONDS

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        if time.monotonic() - self._last_poll_time >= _POLL_INTERVAL_SECONDS:
            self._last_poll_time = time.monotonic()
            self.poll()

    def poll(self) -> None:
        raise NotImplementedError


class CapacityCallback(_PollingCallback):
    """Updates the queue's view of the cluster and the GPU workers, and warns if none starts."""

    def __init__(self, queue: TrialQueue, pool: GpuPool, progress: ProgressTracker) -> None:
        self._queue, self._pool, self._progress = queue, pool, progress
        self._last_active_time = time.monotonic()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._last_active_time = time.monotonic()

    def poll(self) -> None:
        self._queue.capacity = self._queue.capacity.replace_nodes(ray_compat.list_live_nodes())
        self._pool.scale_workers()
        if self._queue.running_ids:
            self._last_active_time = time.monotonic()
        elif time.monotonic() - self._last_active_time >= WORKER_WARNING_SECONDS:
            # Ray retries a refused launch forever, and reports the cause only in its own logs.
            self._progress.warn_once(NO_WORKER_WARNING)


class ProgressCallback(_PollingCallback):
    """Publishes running trials to the display, the results directory and Ray's metrics."""

    def __init__(
        self, progress: ProgressTracker, store: ResultStore, reports: KeyValueStore
    ) -> None:
        self._progress, self._store, self._reports = progress, store, reports
        self._trial_ids: dict[str, str] = {}
        """The trial id of each running attempt, by the attempt's id."""
        self._epoch_gauge, self._bits_gauge, self._speed_gauge = (
            Gauge(f"torsweep_{name}", description, tag_keys=("trial", "id"))
            for name, description in {
                "epoch": "Epochs that a trial has finished.",
                "valid_bits": "Validation bits per residue in the last epoch.",
                "residues_per_second": "Training residues per second in the last epoch.",
            }.items()
        )

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._trial_ids[trial.trial_id] = trial.config["id"]

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        self._trial_ids.pop(trial.trial_id, None)

    on_trial_error = on_trial_complete

    def on_experiment_end(self, trials: list[Trial], **_: Any) -> None:
        self._reports.clear()

    def poll(self) -> None:
        for attempt_id, report in self._reports.get_values(self._trial_ids).items():
            self._progress.advance_trial(self._trial_ids[attempt_id], *json.loads(report))
        running = self._progress.publish_snapshot().running
        self._store.write_running_epochs({trial.id: trial.epoch for trial in running})
        for trial in running:  # Ray clears a gauge after each export, so set it at every poll.
            tags = {"trial": trial.label, "id": trial.id}
            self._epoch_gauge.set(trial.epoch, tags)
            self._bits_gauge.set(trial.bits, tags)
            self._speed_gauge.set(trial.speed, tags)
