"""A benchmark case, and the timing of its Python function and baselines."""

import io
import os
import tempfile
from collections.abc import Callable
from contextlib import chdir, contextmanager, redirect_stderr
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from unittest.mock import patch

from orchestrator.cluster.resources import count_available_cpus
from tests.benchmarks.measuring import measure_usage

SIZES = ("tiny", "usual", "tenfold")
MAX_REPEAT_COUNT, REPEAT_SECONDS = 5, 1
"""A function and each baseline are repeated until either limit, and the fastest run counts."""

_warmed_up_verbs = set()


class Baseline(NamedTuple):
    function: Callable[[], object]
    scale: float = 1
    """The size of the full input divided by that of the sample which `function` processes."""
    parallel: bool = False
    """Whether it is parallelizable. It runs on one core, and a linear speedup is assumed."""


class Case(NamedTuple):
    """One verb on one input. Relative paths are outputs, in each timing's empty directory."""

    description: str
    arguments: list
    function: Callable[[], object]
    baselines: dict[str, Baseline]
    cache: Path | None = None
    """A cache directory to keep between timings, if typical use has a warm cache."""


class Timing(NamedTuple):
    description: str
    arguments: list
    cache: Path | None
    seconds: float
    baselines: dict[str, float]


def get_input_size(size, tiny, usual):
    return dict(zip(SIZES, (tiny, usual, 10 * usual), strict=True))[size]


@contextmanager
def use_empty_directories(parent, cache=None):
    """Change to an empty working directory, with an empty cache unless `cache` is given."""
    with (
        tempfile.TemporaryDirectory(dir=parent) as directory,
        chdir(directory),
        patch.dict(os.environ, XDG_CACHE_HOME=str(cache or Path(directory, "cache"))),
    ):
        yield


def time_in_python(verb, size, options):
    """Return the `Timing` of a verb, after a warm-up on the tiny input that does all imports."""
    make_case = resolve_name(f"tests.benchmarks.verbs.{verb}")
    with redirect_stderr(io.StringIO()):
        if verb not in _warmed_up_verbs:
            _warmed_up_verbs.add(verb)
            _time_case(make_case("tiny", options), options)
        return _time_case(make_case(size, options), options)


def _time_case(case, options):
    def measure_seconds(function, scale=1, parallel=False):
        timings = []
        while len(timings) < MAX_REPEAT_COUNT and sum(timings) < REPEAT_SECONDS:
            with use_empty_directories(options.temporary_directory, case.cache):
                timings.append(getattr(measure_usage(function), options.clock))
        elapsed = scale * min(timings)
        return elapsed / count_available_cpus() if parallel and options.clock == "wall" else elapsed

    function_seconds = measure_seconds(case.function)
    baseline_seconds = {
        name: measure_seconds(*baseline) for name, baseline in case.baselines.items()
    }
    return Timing(case.description, case.arguments, case.cache, function_seconds, baseline_seconds)
