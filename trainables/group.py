"""Many trials on one device, driven by one thread. It does not depend on Ray."""

import time
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from warnings import warn

import pyarrow as pa

from chainsets.trial_result import EpochMetrics, TrialResult
from trainables.backends.cuda.device import (
    STREAM_COUNT,
    GpuFullError,
    GpuLostError,
    is_out_of_memory,
)
from trainables.backends.devices import open_device
from trainables.settings import Settings
from trainables.trainer import Trainer

MIN_FREE_BYTES = 2**29
"""The free memory that a further trial needs at least. With less and no trial, a GPU is full."""

_POLL_SECONDS = 2e-4


class TrialEvent(NamedTuple):
    """The end of an epoch, or a failure.

    Attributes:
        key: The key that the trial was added with.
        curve: The metrics of its epochs so far. Empty after a failure.
        result: Set after the last epoch. The trial has then left the group.
        error: Set if the trial has failed. It has then left the group.
        warnings: The trainer's `warnings`, in the trial's first event.
    """

    key: Any
    curve: Sequence[EpochMetrics] = ()
    result: TrialResult | None = None
    error: Exception | None = None
    warnings: Sequence[str] = ()


@dataclass(eq=False)
class _Member:
    key: Hashable
    settings: Settings
    state: bytes | None
    on_progress: Callable[[int, float], None] | None
    trainer: Trainer | None = None
    stream: Any = None
    is_paused: bool = False
    reported_epoch: int = 0
    eviction_count: int = 0
    was_alone: bool = True
    """Whether no other trial has run since this one last started."""
    initial_free_bytes: float = 0
    memory_bytes: float = 0
    """The decrease in free memory while the trial was created and enqueued its first epoch."""

    @property
    def is_exclusive(self) -> bool:
        return self.eviction_count >= 2


class TrialGroup:
    """Trains many trials concurrently, each on its own CUDA stream, over one copy of the data.

    A waiting trial starts once fewer than `max_size` are running and the device has enough free
    memory. A trial that still runs out of memory restarts after another has left, and the second
    time it restarts alone. Its numbers are those of a `Trainer` on the same device, whatever else
    is in the group. On a CPU, the trials take turns. Use a group from one thread only.

    Args:
        table: The dataset, sorted by `id`, as returned by `read_dataset`.
        device: A torch device name, such as "cuda" or "cpu".
        max_size: The maximum number of concurrent trials, at most 32.

    Attributes:
        peak_size: The largest number of concurrent trials so far.
    """

    def __init__(self, table: pa.Table, device: str = "cuda", max_size: int = STREAM_COUNT) -> None:
        if not 1 <= max_size <= STREAM_COUNT:  # More trials would share torch's streams.
            raise ValueError(f"`max_size={max_size}` must be between 1 and {STREAM_COUNT}")
        self._table, self._device_name, self._max_size = table, device, max_size
        self._device = open_device(device)
        self.peak_size = 0
        self._members: dict[Hashable, _Member] = {}
        self._waiting = deque[_Member]()
        self._running: list[_Member] = []
        self._enqueued: dict[_Member, Trainer] = {}
        self._failures = deque[TrialEvent]()
        self._is_out_of_memory = False
        """Whether no trial can start until a running one leaves."""

    def train(self, trials: Iterable[Settings]) -> Iterator[tuple[int, TrialResult | Exception]]:
        """Train `trials` to the end, in an otherwise empty group.

        Yields:
            Each trial's index and its result or exception, in order of completion.

        Raises:
            GpuFullError: Other processes hold the GPU's memory.
            GpuLostError: This process can no longer use the GPU.
        """
        for index, settings in enumerate(trials):
            self.add_trial(index, settings)
        while event := self.wait_for_event():
            for message in event.warnings:
                warn(message, RuntimeWarning, stacklevel=2)
            if outcome := event.result or event.error:
                yield event.key, outcome

    def add_trial(
        self,
        key: Hashable,
        settings: Settings,
        state: bytes | None = None,
        on_progress: Callable[[int, float], None] | None = None,
    ) -> None:
        """Queue a trial.

        Args:
            key: A unique key, which identifies the trial in events.
            settings: The trial's settings.
            state: A `Trainer.serialize_state` to resume from.
            on_progress: Called between batches with the number of completed epochs and the trained
                fraction of the next. Epochs that replay CUDA graphs do not call it.
        """
        if key in self._members:
            raise ValueError(f"`key={key!r}` is already in the group")
        self._members[key] = _Member(key, settings, state, on_progress)
        self._waiting.append(self._members[key])

    def pause_trial(self, key: Hashable) -> None:
        """Start no further epoch of a trial until `resume_trial`. It keeps its memory."""
        self._members[key].is_paused = True

    def resume_trial(self, key: Hashable) -> None:
        """Continue a paused trial."""
        self._members[key].is_paused = False

    def serialize_state(self, key: Hashable) -> bytes:
        """Return the `Trainer.serialize_state` of the running trial of the last event."""
        if not (trainer := self._members[key].trainer) or self._members[key] in self._enqueued:
            raise ValueError(f"`key={key!r}` is not between two epochs")
        return trainer.serialize_state()

    def remove_trial(self, key: Hashable) -> None:
        """Discard a trial, unless it has already left the group."""
        if member := self._members.pop(key, None):
            if member in self._waiting:
                self._waiting.remove(member)
            else:
                self._stop_member(member)
                self._is_out_of_memory = False

    def wait_for_event(self) -> TrialEvent | None:
        """Train until a trial completes an epoch or fails. Raise as `train` does.

        Returns:
            The event, or None if every trial is paused or waits for a paused one.
        """
        with self._detect_device_loss():
            while not self._failures:
                for member in list(self._running):
                    if member.trainer and not (member.is_paused or member in self._enqueued):
                        with self._isolate_failure(member):
                            self._start_epoch(member, member.trainer)
                # Creating a trial takes longer than an epoch, so collect epochs in between.
                has_started = self._start_next_member()
                if ready := next(
                    (m for m, t in self._enqueued.items() if t.is_epoch_ready()), None
                ):
                    with self._isolate_failure(ready):
                        if event := self._finish_epoch(ready, self._enqueued.pop(ready)):
                            return event
                elif self._enqueued:
                    time.sleep(_POLL_SECONDS)
                elif not (has_started or self._failures):
                    return None
        return self._failures.popleft()

    def _start_next_member(self) -> bool:
        if not self._waiting or not self._has_capacity(self._waiting[0]):
            return False
        self._running.append(member := self._waiting.popleft())
        member.initial_free_bytes = free_bytes = self._device.get_free_bytes()
        for other in self._running:
            other.was_alone = len(self._running) == 1
        with self._isolate_failure(member):
            member.stream = self._device.acquire_stream()
            with self._device.use_stream(member.stream):
                member.trainer = Trainer(member.settings, self._table, self._device_name)
            if member.state:
                member.trainer.load_state(member.state)
            self._start_epoch(member, member.trainer)
            if (remaining_bytes := self._device.get_free_bytes()) < free_bytes:
                member.memory_bytes = free_bytes - remaining_bytes
            self.peak_size = max(self.peak_size, len(self._running))
        return True

    def _has_capacity(self, candidate: _Member) -> bool:
        if not self._running:
            self._device.release_cached_memory()
            return True
        is_exclusive = candidate.is_exclusive or self._running[0].is_exclusive
        if is_exclusive or self._is_out_of_memory or len(self._running) >= self._max_size:
            return False
        # Allow for a trial like the largest one, and as much again for scoring and later epochs.
        required_bytes = max(MIN_FREE_BYTES, *(2 * m.memory_bytes for m in self._running))
        if self._device.get_free_bytes() < required_bytes:
            self._device.release_cached_memory()
            self._is_out_of_memory = self._device.get_free_bytes() < required_bytes
        return not self._is_out_of_memory

    def _start_epoch(self, member: _Member, trainer: Trainer) -> None:
        if member.on_progress:
            trainer.backend.on_progress = partial(member.on_progress, len(trainer.curve))
        trainer.start_epoch()
        self._enqueued[member] = trainer

    def _finish_epoch(self, member: _Member, trainer: Trainer) -> TrialEvent | None:
        epoch = trainer.finish_epoch()["epoch"]
        warnings = () if member.reported_epoch else trainer.warnings
        if trainer.done:
            result = trainer.outcome()
            self.remove_trial(member.key)
            return TrialEvent(member.key, result.curve, result, warnings=warnings)
        if epoch > member.reported_epoch:  # An evicted trial repeats epochs.
            member.reported_epoch = epoch
            return TrialEvent(member.key, list(trainer.curve), warnings=warnings)
        return None

    def _stop_member(self, member: _Member) -> None:
        if member.stream is not None:
            self._device.release_stream(member.stream)
        self._running.remove(member)
        self._enqueued.pop(member, None)
        member.trainer = member.stream = None

    @contextmanager
    def _isolate_failure(self, member: _Member) -> Iterator[None]:
        """Turn an exception in the block into the eviction or the failure of `member`.

        The caller must have no variable for the trainer, which the traceback would keep alive.
        After torch 2.11, destroying a graph frees its stream's cuBLAS workspace, which the graphs
        of the stream's next trial would still use.
        """
        try:
            yield
        except Exception as error:
            if self._device.find_fault():
                raise
            traceback.clear_frames(error.__traceback__)  # Their variables hold device memory.
            if is_out_of_memory(error) and not member.was_alone:
                self._stop_member(member)
                self._waiting.appendleft(member)
                member.eviction_count += 1
                self._is_out_of_memory = True
                return
            self.remove_trial(member.key)
            failure = (
                self._explain_memory_error(member, error) if is_out_of_memory(error) else error
            )
            self._failures.append(TrialEvent(member.key, error=failure))

    def _explain_memory_error(self, member: _Member, error: Exception) -> MemoryError:
        """Return the failure of a trial that was alone, or raise `GpuFullError`."""
        free_memory = f"{member.initial_free_bytes / 1e9:.1f} GB"
        if member.initial_free_bytes < MIN_FREE_BYTES:
            raise GpuFullError(
                f"{self._device} is full, with {free_memory} free; stop the other processes that "
                "`nvidia-smi` lists"
            ) from error
        failure = MemoryError(
            f"the trial does not fit in the {free_memory} that are free on {self._device}; "
            "lower `batch_chains` or the size of the network"
        )
        failure.__cause__ = error
        return failure

    @contextmanager
    def _detect_device_loss(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if fault := self._device.find_fault():
                raise GpuLostError(f"lost {self._device}: {fault}") from error
            raise
