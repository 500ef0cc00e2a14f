"""A tuning sweep has one ranking of all its trials."""

import io
from dataclasses import replace

from rich.console import Console

from analysis.experiments.leaderboard import rank_trials
from analysis.experiments.study import Study
from analysis.report import write_report
from tests.analysis.report.printed import read_csv
from tests.analysis.simulated import create_results, create_simulated_trial, get_small_proteins

TABLE = get_small_proteins()


def create_trial(valid_bits, status="done", **settings):
    trial = create_simulated_trial(TABLE, valid_bits or 0.01, status=status, **settings)
    updates = {"valid_bits": valid_bits, "epochs": 3} if valid_bits else {}
    summary = trial.summary.model_copy(update=updates)
    return replace(trial, summary=summary, comparison_group=trial.settings.angle)


def create_trials():
    """Return six trials, of which the best belongs to no series along a single axis."""
    return [
        create_trial(0.062, radius=4, learning_rate=0.001),
        create_trial(0.050, radius=8, learning_rate=0.001),
        create_trial(0.123, radius=2, learning_rate=0.01),
        create_trial(0.055, "pruned", radius=16, learning_rate=0.001),
        create_trial(0.010, "pruned", radius=1, learning_rate=0.03),
        create_trial(None, "failed", radius=0, learning_rate=0.1),
    ]


def test_leaderboard_lists_every_trial_by_validation_bits(tmp_path):
    console = Console(file=io.StringIO(), width=200)
    console.print(write_report([create_results(None, create_trials(), tmp_path)], tmp_path))
    labels = [row["Trial"] for row in read_csv(tmp_path / "tables/leaderboard.csv")]
    assert [label.partition("radius=")[2].split()[0] for label in labels] == [
        str(radius) for radius in (2, 4, 16, 8, 1, 0)
    ]
    terminal = console.file.getvalue()
    for output in (terminal, (tmp_path / "report.html").read_text("utf-8")):
        assert sorted(labels, key=output.index) == labels
        assert "the best score is optimistic" in output
        assert "best − row" not in output
    best = read_csv(tmp_path / "tables/leaderboard.csv")[0]
    (summary,) = read_csv(tmp_path / "tables/summary.csv")
    assert (summary["Trial"], summary["Test bits"]) == (best["Trial"], best["Test bits"])
    assert f"best trial on validation scores {float(best['Test bits']):.3f} test bits" in terminal


def test_rank_trials_separates_scores_that_are_not_comparable(tmp_path):
    trials = [*create_trials(), create_trial(0.3, angle="psi")]
    results = replace(create_results(None, trials, tmp_path), close_relatives={"0003_A": "0000_A"})
    phi, psi = rank_trials(Study(results))
    assert [entry.trial.settings.radius for entry in phi] == [2, 4, 8, 16, 1, 0]
    assert [entry.valid_bits for entry in phi[3:]] == [None] * 3
    assert [entry.trial for entry in psi] == trials[-1:]
