"""Progress reporting for long computations."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

ProgressCallback = Callable[[int, int], None]
"""Called with the number of completed steps and the total number of steps."""

_BAR_INTERVAL_SECONDS = 0.1
_LINE_INTERVAL_SECONDS = 10


@contextmanager
def report_progress(title: str, quiet: bool = False) -> Iterator[ProgressCallback]:
    """Yield a callback that shows progress on stderr: a bar on a terminal, else periodic lines.

    Args:
        title: The label of the bar, or the prefix of each line.
        quiet: If True, the callback prints nothing.
    """

    def print_line(completed: int, total: int) -> None:
        if not quiet:
            print(f"{title}: {completed} of {total}", file=sys.stderr, flush=True)

    if quiet or not sys.stderr.isatty():
        yield _throttle(print_line, _LINE_INTERVAL_SECONDS)
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task(title, total=None)
        yield _throttle(
            lambda done, total: bar.update(task, completed=done, total=total, refresh=True),
            _BAR_INTERVAL_SECONDS,
        )


def split_progress(
    progress: ProgressCallback | None, *weights: int
) -> list[ProgressCallback | None]:
    """Return a callback for each of consecutive stages, which fill shares of 100 steps.

    Args:
        progress: The callback of the whole computation.
        *weights: The relative duration of each stage.
    """
    if progress is None:
        return [None] * len(weights)

    def report_stage(stage: int, completed: int, total: int) -> None:
        completed_weight = sum(weights[:stage]) + weights[stage] * completed / total
        progress(int(100 * completed_weight / sum(weights)), 100)

    return [partial(report_stage, stage) for stage in range(len(weights))]


def _throttle(callback: ProgressCallback, interval_seconds: float) -> ProgressCallback:
    """Limit `callback` to one call per interval, plus the call for the final step."""
    last_call = time.monotonic()

    def call_if_due(completed: int, total: int) -> None:
        nonlocal last_call
        if completed == total or time.monotonic() - last_call >= interval_seconds:
            last_call = time.monotonic()
            callback(completed, total)

    return call_if_due
