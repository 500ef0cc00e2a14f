"""The progress display and the estimate of the remaining time."""

import io
import time

import pytest
from rich.console import Console

from orchestrator.sweep.plan import PlannedTrial
from orchestrator.tuning.progress import ProgressDisplay, ProgressTracker
from trainables.networks.stack_settings import WindowSettings

TRIALS = [PlannedTrial(f"{i}", WindowSettings(max_epochs=20), f"[red]{i}", 1000) for i in range(5)]


def start_two_trials(console, show):
    progress = ProgressTracker(TRIALS, console, show)
    assert progress.publish_snapshot().headline == "0 of 5 finished, waiting for a worker"
    progress.start_trial(TRIALS[0])
    progress.start_trial(TRIALS[1])
    assert progress.estimate_remaining_seconds() is None
    progress.update_trial(TRIALS[0], 10, 0.321, seconds=30, speed=1e6)
    return progress


def test_progress_tracker_estimates_time_from_speed_and_used_epochs():
    progress = start_two_trials(Console(file=io.StringIO()), show=lambda snapshot: None)
    progress.publish_snapshot()
    assert progress.estimate_remaining_seconds() == pytest.approx((10 + 4 * 20) * 3 / 2)
    progress.finish_trial(TRIALS[0], 0.1)
    assert progress.publish_snapshot().finished_ids == ["0"]
    assert progress.estimate_remaining_seconds() == pytest.approx(4 * 10 * 3 / 2)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_display_renders_a_table_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    console = Console(file=stream, force_terminal=terminal, force_interactive=terminal, _environ={})
    with ProgressDisplay(console) as display:
        progress = start_two_trials(console, display.show)
        later = time.monotonic() + 60
        monkeypatch.setattr(time, "monotonic", lambda: later)
        progress.publish_snapshot()
    output = stream.getvalue()
    assert "0 of 5 finished, 2 running, about 0:02:15 left" in output
    assert [part in output for part in ("[red]0", "10/20")] == [True] * 2
    assert [part in output for part in ("0.321", "\x1b")] == [terminal] * 2


def test_progress_tracker_estimates_time_within_the_first_epoch():
    progress = ProgressTracker(TRIALS[:1], Console(file=io.StringIO()), lambda snapshot: None)
    progress.start_trial(TRIALS[0])
    progress.advance_trial("0", 0.25, seconds=15)
    snapshot = progress.publish_snapshot()
    assert snapshot.headline == "0 of 1 finished, 1 running, about 0:19:45 left"
    assert snapshot.running[0].format_epoch() == "0.25/20"
    progress.update_trial(TRIALS[0], 1, 0.1, seconds=60, speed=1e6)
    progress.advance_trial("0", 0.75, seconds=45)  # The last report stays in the store.
    assert progress.publish_snapshot().running[0].format_epoch() == "1/20"
