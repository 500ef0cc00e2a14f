"""Tune's steps, run on a worker's `TrialGroup`. Importing this module does not import torch."""

import json
import os
import platform
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from chainsets.errors import InputError
from chainsets.trial_result import EpochMetrics
from trainables.backends.cuda.device import (
    GpuFullError,
    describe_unusable_gpu,
    is_gpu_usable,
    request_hardware_queues,
)
from trainables.checkpoints import Checkpoint, CheckpointStore
from trainables.settings import parse_settings
from trainables.user_sources import check_source_digests

if TYPE_CHECKING:
    from trainables.group import TrialEvent, TrialGroup

MIN_STEP_SECONDS = 1.0
"""The minimum duration of a step, since a trial is idle during each round trip to Tune."""

PROGRESS_INTERVAL_SECONDS = 1.0
"""The interval between progress reports within an epoch. A shorter epoch sends none."""

SIMULATED_GPU_VARIABLE = "TORSWEEP_SIMULATE_GPUS"
"""If set on a node, each of its logical GPUs trains its group on the CPU. For tests."""


@dataclass(frozen=True)
class TrainableConfig:
    """The configuration that all trials of a run share."""

    checkpoints: CheckpointStore | None
    checkpoint_seconds: float
    rungs: Sequence[int]
    """The epochs after which the scheduler may prune a trial."""
    publish_progress: Callable[[str, bytes], None] | None = None
    """Sends the driver an attempt's `[epochs, seconds]` as JSON, keyed by its id, during a step."""


@dataclass(frozen=True)
class StepResult:
    """The state of a trial after one Tune step."""

    new_epochs: Sequence[EpochMetrics]
    """The epochs since the attempt's previous step. Its first includes those of a checkpoint."""
    checkpoint_epoch: int
    """The epoch of the trial's last checkpoint, or 0 if it has none."""
    execution: dict[str, Any]
    """The fields of `TrialSummary` that describe where and when the trial ran."""
    messages: Sequence[str]
    curve: Sequence[EpochMetrics]
    """The learning curve if `epoch` is a rung, otherwise empty."""
    result: Any
    """After the last epoch, the `TrialResult`. The driver receives an `ObjectRef` to it, which is
    lost if the worker dies."""


@dataclass(frozen=True)
class StepFailure:
    """An error in a step. It is returned, because Tune stops the actor of a step that raises."""

    kind: Literal["trial", "worker", "gpu", "node"]
    """What cannot continue: the trial, this process, any process on its GPU, or the node."""
    cause: str
    traceback: str = ""


class TrialAttempt:
    """One attempt at the trial of a Tune `config`, resumed from its checkpoint if it has one."""

    def __init__(self, config: dict[str, Any], run_config: TrainableConfig) -> None:
        self.config, self.run_config = config, run_config
        self.has_joined = self._is_resuming = False
        self._reported_epoch = 0
        self._previous_seconds, self._checkpoint_epoch = 0.0, 0
        self._messages: list[str] = []

    def join_group(self, group: "TrialGroup", device: str) -> None:
        """Add the trial to `group`, whose device has the name `device`."""
        config, checkpoints = self.config, self.run_config.checkpoints
        self._start_time = self._checkpoint_time = self._progress_time = time.time()
        self._devices = [device]
        self.log_message(f"starting on {device} with {json.dumps(config['settings'])}")
        advice = "give every node the same source, and do not edit it during a run"
        check_source_digests(config["source_digests"], f"trial {config['id']}", advice)
        settings = parse_settings(config["settings"])
        if checkpoint := checkpoints.load(config["id"]) if checkpoints else None:
            self._devices = sorted({device, *checkpoint.devices})
            self._previous_seconds, self._is_resuming = checkpoint.seconds, True
        state = checkpoint.state if checkpoint else None
        group.add_trial(self, settings, state, self._report_progress)
        self.has_joined = True

    def record_epoch(self, group: "TrialGroup", event: "TrialEvent") -> bool:
        """Log and checkpoint an epoch. Return whether it is the last one or a rung."""
        epoch, metrics = len(event.curve), event.curve[-1]
        self._progress_time = time.time()
        self._messages += [f"warning: {warning}" for warning in event.warnings]
        if self._is_resuming:
            self._is_resuming, self._checkpoint_epoch = False, epoch - 1
            self._messages.append(f"{self.config['label']}: resuming from epoch {epoch - 1}")
            self.log_message(f"resuming from epoch {epoch - 1}")
        bits, seconds = metrics["valid_bits"], metrics["train_seconds"]
        self.log_message(f"epoch {epoch}: {bits:.4f} validation bits, {seconds:.3g} s")
        # No checkpoint at a rung: a trial resumed from it would skip that pruning decision.
        if event.result or epoch in self.run_config.rungs:
            return True
        self._save_checkpoint_if_due(group, epoch)
        return False

    def build_step_result(self, event: "TrialEvent") -> StepResult:
        """Return the result of a step that ends with `event`."""
        execution = {
            "started": self._start_time,
            "seconds": self._total_seconds,
            "device": " + ".join(self._devices),
            "threads": 1,
            "node": platform.node(),
        }
        messages, self._messages = self._messages, []
        new_epochs, self._reported_epoch = event.curve[self._reported_epoch :], len(event.curve)
        return StepResult(
            new_epochs=new_epochs,
            checkpoint_epoch=self._checkpoint_epoch,
            execution=execution,
            messages=messages,
            curve=event.curve if len(event.curve) in self.run_config.rungs else [],
            result=event.result,
        )

    def build_step_failure(self, error: Exception) -> StepFailure:
        """Log `error`, and return it as the trial's failure."""
        self.log_message(details := "".join(traceback.format_exception(error)))
        return StepFailure("trial", f"{type(error).__name__}: {error}", details)

    def log_message(self, message: str) -> None:
        """Write to the worker's log, which the dashboard shows. A full disk is not an error."""
        with suppress(OSError):
            print(f"{self.config['label']}: {message}", flush=True)

    @property
    def _total_seconds(self) -> float:
        return self._previous_seconds + time.time() - self._start_time

    def _report_progress(self, epoch_count: int, fraction: float) -> None:
        is_due = time.time() - self._progress_time >= PROGRESS_INTERVAL_SECONDS
        if is_due and (publish := self.run_config.publish_progress):
            self._progress_time = time.time()
            progress = [epoch_count + fraction, self._total_seconds]
            publish(self.config["attempt_id"], json.dumps(progress).encode())

    def _save_checkpoint_if_due(self, group: "TrialGroup", epoch: int) -> None:
        checkpoints, interval = self.run_config.checkpoints, self.run_config.checkpoint_seconds
        if checkpoints and time.time() - self._checkpoint_time >= interval:
            try:
                state = group.serialize_state(self)
                checkpoint = Checkpoint(state, self._total_seconds, self._devices)
                checkpoints.save(self.config["id"], checkpoint)
                self._checkpoint_epoch = epoch
            except OSError as error:
                # The driver prints each distinct message once, so only the log has the details.
                message = f"Failed to write a checkpoint to storage={checkpoints.storage!r}"
                self._messages.append(f"warning: {message}. Training continues.")
                self.log_message(f"{message}: {error}")
            self._checkpoint_time = time.time()


class StepRunner:
    """Trains the attempts of one worker in a `TrialGroup`, a step at a time.

    A step lasts until the trial ends, reaches a rung or has used `MIN_STEP_SECONDS`. On a GPU, many
    threads wait for steps, and one further thread makes all calls to torch.
    """

    def __init__(self, table: pa.Table, run_config: TrainableConfig, *, has_gpu: bool) -> None:
        self._table, self._run_config, self._has_gpu = table, run_config, has_gpu
        self._commands = SimpleQueue[Callable[[], None]]()
        self._steps: dict[TrialAttempt, tuple[Future[StepResult | StepFailure], float]] = {}
        """The future and the deadline of each step in progress."""
        self._group: TrialGroup | None = None
        self._failure: StepFailure | None = None
        if has_gpu:
            threading.Thread(target=self._run_until, args=[Future()], daemon=True).start()

    def run_step(self, attempt: TrialAttempt) -> StepResult | StepFailure:
        """Block until the next step of `attempt` is complete."""
        future = Future[StepResult | StepFailure]()
        self._commands.put(partial(self._begin_step, attempt, future))
        if not self._has_gpu:
            self._run_until(future)
        return future.result()

    def discard_attempt(self, attempt: TrialAttempt) -> None:
        """Remove `attempt` from the group before the next epoch."""
        self._commands.put(partial(self._remove_attempt, attempt))

    def _run_until(self, future: Future[Any]) -> None:
        while not future.done():
            try:
                group = self._group if self._commands.empty() else None
                if group and (event := group.wait_for_event()):
                    self._handle_event(group, event)
                else:
                    self._commands.get()()
            except GpuFullError as error:
                self._fail_worker(StepFailure("gpu", str(error)))
            except BaseException as error:  # Even `SystemExit` must not leave a step waiting.
                self._fail_worker(StepFailure("worker", "".join(traceback.format_exception(error))))

    def _begin_step(self, attempt: TrialAttempt, future: Future[StepResult | StepFailure]) -> None:
        self._steps[attempt] = future, 0
        if not (self._group or self._failure):
            self._failure = self._create_group()
        if self._failure:
            self._fail_worker(self._failure)
        elif self._group:
            self._steps[attempt] = future, time.monotonic() + MIN_STEP_SECONDS
            try:
                if not attempt.has_joined:
                    attempt.join_group(self._group, self._device_name)
                self._group.resume_trial(attempt)
            except Exception as error:
                self._end_step(attempt, attempt.build_step_failure(error))

    def _handle_event(self, group: "TrialGroup", event: "TrialEvent") -> None:
        attempt: TrialAttempt = event.key
        try:
            if event.error:
                raise event.error
            if attempt.record_epoch(group, event) or time.monotonic() >= self._steps[attempt][1]:
                if not event.result:
                    group.pause_trial(attempt)
                self._end_step(attempt, attempt.build_step_result(event))
        except Exception as error:
            group.remove_trial(attempt)
            self._end_step(attempt, attempt.build_step_failure(error))

    def _end_step(self, attempt: TrialAttempt, step: StepResult | StepFailure) -> None:
        if attempt in self._steps:
            self._steps.pop(attempt)[0].set_result(step)

    def _remove_attempt(self, attempt: TrialAttempt) -> None:
        self._end_step(attempt, StepFailure("trial", "stopped"))
        if self._group:
            self._group.remove_trial(attempt)

    def _fail_worker(self, failure: StepFailure) -> None:
        self._group, self._failure = None, failure
        for attempt in list(self._steps):
            self._end_step(attempt, failure)

    def _create_group(self) -> StepFailure | None:
        """Initialize this process, outside any trial's timing."""
        try:
            if self._run_config.checkpoints:
                self._run_config.checkpoints.check()
            import torch

            from trainables.group import TrialGroup
            from trainables.trainer import warm_up
        except InputError as error:
            return StepFailure("node", str(error))
        except ImportError as error:
            cause = f"node {platform.node()} cannot train: {error}; install torsweep on it"
            return StepFailure("node", cause)
        torch.set_num_threads(1)
        # A trial that requested no GPU can still see all GPUs of its node.
        if self._has_gpu and not os.environ.get(SIMULATED_GPU_VARIABLE):
            request_hardware_queues()
            if not is_gpu_usable():
                return StepFailure("gpu", describe_unusable_gpu())
            self._device_name, device = torch.cuda.get_device_name(), "cuda"
        else:
            warm_up()
            self._device_name = device = "cpu"
        self._group = TrialGroup(self._table, device)
        return None
