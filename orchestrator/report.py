"""The verb `report`, and loading results for analysis in Python."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from rich.console import Group, RenderableType
from rich.jupyter import JupyterMixin
from rich.text import Text

from analysis.trials import Results
from chainsets.errors import InputError
from orchestrator.results.loading import read_results
from orchestrator.results.manifest import read_manifest
from orchestrator.results.store import (
    REPORT_LOCK_FILE,
    TRIAL_TABLE_FILE,
    ResultStore,
    check_report_directory,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Report(JupyterMixin):
    """A written report. `rich.print` and notebooks display its summary.

    Attributes:
        path: The HTML page. Its tables and figures are in the same directory.
        summary: The main tables, as a `rich` renderable.
    """

    path: Path
    summary: RenderableType = field(repr=False)

    def to_pandas(self) -> pd.DataFrame:
        """Return the report's `trials.csv`: one row per trial, with its settings and scores."""
        import pandas as pd

        return pd.read_csv(self.path.with_name(TRIAL_TABLE_FILE), dtype={"id": str})

    def __rich__(self) -> RenderableType:
        return self.summary


def report(folders: str | Path | Sequence[str | Path], out: str | Path | None = None) -> Report:
    """Write the HTML page, tables and figures of one or more sweeps from their stored scores.

    Args:
        folders: A results directory, or several to compare.
        out: The output directory. Defaults to the results directory if there is one, and to
            `results/comparison` if there are several.

    Raises:
        InputError: A source is not a results directory, or `out` holds unrelated files.
    """
    sources = list(map(Path, [folders] if isinstance(folders, str | Path) else folders))
    output_directory = Path(out or (sources[0] if len(sources) == 1 else "results/comparison"))
    for source in sources:
        read_manifest(source)  # Report an invalid source before an invalid `out`.
    check_report_directory(output_directory, sources)
    results = [load_results(source) for source in sources]
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output_directory}: {error.strerror}; choose another `out`") from error

    from analysis.report import write_report

    # A concurrent run of the sweep also writes this report when it ends.
    with FileLock(output_directory / REPORT_LOCK_FILE):
        summary = write_report(results, output_directory)
    page = output_directory / "report.html"
    lines = [line for sweep in results for line in _describe_best_settings(sweep)]
    texts = (Text(line, no_wrap=True, overflow="ignore") for line in [*lines, f"report: {page}"])
    return Report(page, Group(summary, *texts))


def load_results(path: str | Path) -> Results:
    """Load the trials of the sweep that was last run in a results directory.

    Args:
        path: The results directory.

    Returns:
        The input of `Study`. Its `dataset` is None if the dataset file is missing or has changed.
    """
    return read_results(ResultStore(path))


def _describe_best_settings(results: Results) -> Iterator[str]:
    """For a tuning sweep, yield the best settings of each leaderboard group."""
    from analysis.experiments.leaderboard import find_best_entries
    from analysis.experiments.study import Study
    from analysis.report.sections.leaderboard import format_varying_settings

    study = Study(results)
    for entry in find_best_entries(study) if study.is_tuning else ():
        settings = format_varying_settings(study, entry.trial)
        yield f"best on validation, with {entry.valid_bits:.3f} bits (optimistic): {settings}"
