"""The leaderboard and the headline of a tuning sweep."""

from collections.abc import Iterator

from analysis.estimators.estimate import Estimate
from analysis.experiments.leaderboard import LeaderboardEntry, find_best_entries, rank_trials
from analysis.experiments.naming import describe_configuration
from analysis.experiments.series import Configuration
from analysis.experiments.study import Study
from analysis.formatting import format_number
from analysis.report.blocks import Cell, Column, Section, Table
from analysis.trials import Trial

_GROUP_SETTINGS = ("angle", "resolution", "where", "require", "validation")


def build_leaderboard_sections(study: Study) -> Iterator[Section]:
    """Yield one table of all trials, ranked within each group whose bits are comparable."""
    if not study.is_tuning:
        return
    rows: list[list[Cell]] = [
        [_describe_group(study, entries[0]), *_get_cells(study, rank, entry)]
        for entries in rank_trials(study)
        for rank, entry in enumerate(entries, 1)
    ]
    columns = [Column("Setting"), Column("Rank", "d"), Column("Trial"), Column("Status")]
    columns += [Column("Epochs", "d"), Column("Validation bits", ".3f")]
    columns += [Column("Unfiltered", ".3f"), Column("Test bits", ".3f")]
    caption = (
        "All trials by validation bits; the best score is optimistic. It is the maximum of many on "
        "the same chains, so quote that trial's test bits."
    )
    if any(trial.status == "pruned" for trial in study.results.trials):
        caption += " A pruned trial has its best score before it was stopped, and no test score."
    table = Table("leaderboard", caption, columns, rows, "terminal")
    yield Section("Leaderboard", [table.drop_empty_columns()])


def summarize_best_trials(study: Study) -> tuple[str, Table]:
    """Return a sentence on the first group's best finished trial, and a table of each group's."""
    entries = find_best_entries(study)
    rows: list[list[Cell]] = [
        [_describe_group(study, e), format_varying_settings(study, e.trial), _get_bits(study, e)]
        for e in entries
    ]
    columns = [Column("Target"), Column("Trial"), Column("Test bits", ".3f")]
    bits = format_number(_get_bits(study, entries[0]).value)
    sentence = f"The best trial on validation scores {bits} test bits for {rows[0][0]}."
    return sentence, Table("summary", "The best finished trial on validation.", columns, rows)


def format_varying_settings(study: Study, trial: Trial) -> str:
    """Return `key=value` for each setting that varies in the sweep, or else the trial's id."""
    others = [other.settings for other in study.results.trials]
    keys = [k for k, value in trial.settings.items() if any(s.get(k) != value for s in others)]
    return " ".join(f"{key}={trial.settings[key]}" for key in keys) or trial.id


def _describe_group(study: Study, entry: LeaderboardEntry) -> str:
    return describe_configuration(study, entry.configuration, *study.axes.keys() - _GROUP_SETTINGS)


def _get_cells(study: Study, rank: int, entry: LeaderboardEntry) -> list[Cell]:
    trial = entry.trial
    return [
        None if entry.valid_bits is None else rank,
        format_varying_settings(study, trial),
        trial.status,
        trial.summary.epochs or None,
        entry.valid_bits,
        trial.unfiltered_valid_bits if study.excluded_counts["valid"] else None,
        _get_bits(study, entry) if trial.status == "done" else None,
    ]


def _get_bits(study: Study, entry: LeaderboardEntry) -> Estimate:
    """Return the test bits of the entry's trial, without the other seeds of its configuration."""
    return study.bits(Configuration(entry.configuration.settings, (entry.trial,)))
