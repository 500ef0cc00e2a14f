"""Progress reporting: a live table on a terminal, and plain log lines elsewhere."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from orchestrator.sweep.plan import PlannedTrial

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 30.0
_MAX_LOGGED_TRIALS = 4


def print_message(console: Console, message: str) -> None:
    """Print `message` without wrapping it or parsing it as markup."""
    console.print(Text(message), soft_wrap=True)


@dataclass(frozen=True)
class TrialProgress:
    """The state of a running trial."""

    id: str
    label: str
    epoch: int
    max_epochs: int
    bits: float | None
    """Validation bits per residue in the last epoch."""
    speed: float | None = None
    """Training residues per second in the last epoch."""
    epoch_fraction: float = 0.0
    """The trained fraction of the next epoch, if that lasts longer than a second."""

    def format_epoch(self) -> str:
        """Return the completed epochs, as `3/10`, or `3.40/10` within a long epoch."""
        decimals = f".{int(100 * self.epoch_fraction):02}" if self.epoch_fraction else ""
        return f"{self.epoch}{decimals}/{self.max_epochs}"


@dataclass(frozen=True)
class ProgressSnapshot:
    """The state of a run at one point in time."""

    headline: str
    running: list[TrialProgress]
    finished_ids: Sequence[str]
    """The ids of the done, pruned and failed trials, in order of completion."""


class ProgressDisplay:
    """A context manager that renders progress snapshots to a console."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._last_log_time = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show(self, snapshot: ProgressSnapshot) -> None:
        """Redraw the live table or, without a terminal, log the progress at intervals."""
        if self._live.is_started:
            self._live.update(self._render_table(snapshot), refresh=True)
        elif time.monotonic() - self._last_log_time >= _LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            print_message(self._console, snapshot.headline)
            for trial in snapshot.running[:_MAX_LOGGED_TRIALS]:
                print_message(self._console, f"  {trial.label}: {trial.format_epoch()} epochs")

    def _render_table(self, snapshot: ProgressSnapshot) -> RenderableType:
        number_columns = [Column(name, justify="right") for name in ("epoch", "validation bits")]
        table = Table("trial", "", *number_columns, box=None, pad_edge=False)
        for trial in snapshot.running[: max(1, self._console.height - 4)]:
            bits = "" if trial.bits is None else f"{trial.bits:.3f}"
            bar = ProgressBar(trial.max_epochs, trial.epoch + trial.epoch_fraction, width=16)
            table.add_row(Text(trial.label), bar, trial.format_epoch(), bits)
        return Group(table, Text(snapshot.headline, style="bold"))


class _RunningTrial(NamedTuple):
    trial: PlannedTrial
    epoch: float = 0
    bits: float | None = None
    seconds: float = 0.0
    speed: float | None = None


class ProgressTracker:
    """Prints trial events to `console`, and passes snapshots of the run to `show`."""

    def __init__(
        self,
        trials: Sequence[PlannedTrial],
        console: Console,
        show: Callable[[ProgressSnapshot], None],
    ) -> None:
        self._console, self._show = console, show
        self._trial_count = len(trials)
        self._finished_ids: list[str] = []
        self._logged_messages: set[str] = set()
        self._running: dict[str, _RunningTrial] = {}
        self._unfinished_cost = sum(trial.max_total_cost for trial in trials)
        self._completed_cost = self._training_seconds = 0.0
        self._used_epochs = self._allowed_epochs = 0
        self._peak_running_count = self._slot_count = 1

    def start_trial(self, trial: PlannedTrial) -> None:
        """Record that a worker has started `trial`."""
        self._running[trial.id] = _RunningTrial(trial)
        self._peak_running_count = max(self._peak_running_count, len(self._running))

    def update_trial(
        self, trial: PlannedTrial, epoch: int, bits: float, seconds: float, speed: float
    ) -> None:
        """Record that `trial` has finished `epoch` after a total of `seconds`."""
        self._replace_state(_RunningTrial(trial, epoch, bits, seconds, speed))

    def advance_trial(self, trial_id: str, epoch: float, seconds: float) -> None:
        """Record a fractional `epoch` of a running trial, unless it is already further."""
        if (state := self._running.get(trial_id)) and epoch > state.epoch:
            self._replace_state(state._replace(epoch=epoch, seconds=seconds))

    def replace_trials(self, old: Sequence[PlannedTrial], new: Sequence[PlannedTrial]) -> None:
        """Record that the run trains `new` instead of `old`, none of which has started."""
        self._trial_count += len(new) - len(old)
        self._unfinished_cost += sum(trial.max_total_cost for trial in new)
        self._unfinished_cost -= sum(trial.max_total_cost for trial in old)

    def retry_trial(self, trial: PlannedTrial, message: str | None) -> None:
        """Record that `trial` is back in the queue, and print `message` if there is one."""
        self._running.pop(trial.id, None)
        if message:
            print_message(self._console, f"{trial.label}: {message}")

    def finish_trial(self, trial: PlannedTrial, best_bits: float, *, pruned: bool = False) -> None:
        """Record that `trial` is stored, with `best_bits` on validation at its best epoch."""
        state = self._running[trial.id]
        self._used_epochs += int(state.epoch)
        self._allowed_epochs += trial.settings.max_epochs
        message = f"{best_bits:.3f} validation bits by epoch {state.epoch}, {state.seconds:.1f} s"
        self._mark_finished(trial, f"pruned at {message}" if pruned else message)

    def fail_trial(self, trial: PlannedTrial, cause: str) -> None:
        """Record that `trial` has failed and will not be retried in this run."""
        self._mark_finished(trial, f"failed: {cause}")

    def warn_once(self, message: str) -> None:
        """Log `message` as a warning unless it has already been logged in this run."""
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            logger.warning(message)

    def estimate_remaining_seconds(self) -> float | None:
        """Extrapolate from the speed so far and the fraction of `max_epochs` that trials use."""
        if not self._completed_cost:
            return None
        seconds_per_cost = self._training_seconds / self._completed_cost
        epoch_fraction = self._used_epochs / self._allowed_epochs if self._allowed_epochs else 1
        states = self._running.values()
        waiting_cost = self._unfinished_cost - sum(state.trial.max_total_cost for state in states)
        running_seconds = [
            max(epoch_fraction * trial.settings.max_epochs - epoch, 1 - epoch % 1)
            * (seconds / epoch if epoch else trial.epoch_cost * seconds_per_cost)
            for trial, epoch, _, seconds, _ in states
        ]
        total_seconds = epoch_fraction * waiting_cost * seconds_per_cost + sum(running_seconds)
        return max([total_seconds / self._slot_count, *running_seconds])

    def publish_snapshot(self) -> ProgressSnapshot:
        """Pass the current state to `show`, and return it."""
        # Use the peak since the last snapshot, because workers are briefly idle between trials.
        self._slot_count = max(1, self._peak_running_count)
        self._peak_running_count = len(self._running)
        running = [
            TrialProgress(
                trial.id, trial.label, int(epoch), trial.settings.max_epochs, bits, speed, epoch % 1
            )
            for trial, epoch, bits, _, speed in self._running.values()
        ]
        snapshot = ProgressSnapshot(self._format_headline(), running, self._finished_ids)
        self._show(snapshot)
        return snapshot

    def _replace_state(self, state: _RunningTrial) -> None:
        previous = self._running[state.trial.id]
        self._completed_cost += (state.epoch - previous.epoch) * state.trial.epoch_cost
        self._training_seconds += state.seconds - previous.seconds
        self._running[state.trial.id] = state

    def _mark_finished(self, trial: PlannedTrial, message: str) -> None:
        self._running.pop(trial.id, None)
        self._unfinished_cost -= trial.max_total_cost
        self._finished_ids.append(trial.id)
        counter = f"[{len(self._finished_ids)}/{self._trial_count}]"
        print_message(self._console, f"{counter} {trial.label}: {message}")

    def _format_headline(self) -> str:
        headline = f"{len(self._finished_ids)} of {self._trial_count} finished"
        if not self._running:
            is_waiting = len(self._finished_ids) < self._trial_count
            return f"{headline}, waiting for a worker" if is_waiting else headline
        seconds = self.estimate_remaining_seconds()
        estimate = "" if seconds is None else f", about {timedelta(seconds=round(seconds))} left"
        return f"{headline}, {len(self._running)} running{estimate}"
