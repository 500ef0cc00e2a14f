"""Optuna's search on a known objective, with no training and no Ray cluster."""

import io
import math
import sys
from statistics import fmean
from unittest.mock import patch

import pytest
from ray.tune.search.optuna import OptunaSearch
from rich.console import Console

from chainsets.errors import InputError
from chainsets.trial_result import summarize_curve
from orchestrator.cluster.capacity import ClusterCapacity, Node
from orchestrator.jobs.record import compute_plan_digest
from orchestrator.report import load_results
from orchestrator.results.store import ResultStore, TrialHistory
from orchestrator.run import run_sweep
from orchestrator.status import status
from orchestrator.sweep.plan import plan_sweep
from orchestrator.tuning.adaptive import AdaptiveSearch
from orchestrator.tuning.progress import ProgressTracker
from orchestrator.tuning.trial_queue import TrialQueue

SWEEP = {
    "dataset": "data.arrow",
    "searcher": "optuna",
    "scheduler": "asha",
    "samples": 24,
    "grid": {"learning_rate": {"log_uniform": [1e-6, 1]}},
}


def compute_bits(trial):
    """Return minus the distance, in decades, from the best learning rate."""
    return -abs(math.log10(trial.settings.learning_rate / 1e-2))


def run_search(sweep, max_trial_count=1000):
    """Finish up to `max_trial_count` trials on one GPU. Return them and the peak concurrency."""
    store, finished, running, peak_count = ResultStore("results"), [], [], 0
    store.write_manifest(plan := store.restore_samples(plan_sweep(sweep)))
    pending = store.get_pending_trials(plan)
    drawn = [trial for trial in pending if not trial.undrawn_sample_id]
    queue = TrialQueue(drawn, ClusterCapacity("gpu", [Node(2, 1)]), longest_first=False)
    progress = ProgressTracker(pending, Console(file=io.StringIO()), print)
    search = AdaptiveSearch(plan, pending, store, queue, progress)
    while len(finished) < max_trial_count:
        while dispatched := search.fill_queue() or queue.dequeue_trial():
            running.append(dispatched[0])
        if not running:
            break
        peak_count = max(peak_count, len(running))
        finished.append(trial := running.pop(0))
        curve = [
            {"epoch": 1, "valid_bits": compute_bits(trial), "train_loss": 1, "train_seconds": 1}
        ]
        history = TrialHistory(settings={}, summary=summarize_curve(curve), curve=curve)
        store.write_pruned_history(trial.id, history)
        queue.mark_finished(trial.id)
        search.record_score(trial.id, compute_bits(trial))
    return finished, peak_count


def test_adaptive_search_resumes_with_its_history(working_directory):
    digest = compute_plan_digest(plan_sweep(SWEEP))
    first, peak_count = run_search(SWEEP, max_trial_count=10)
    assert peak_count == 6
    interrupted = status("results")
    assert (interrupted.count("pruned"), interrupted.count("pending")) == (10, 14)
    assert interrupted.trials[-1].label == "sample=24 learning_rate=?"
    assert len(load_results("results").trials) == 16
    assert compute_plan_digest(ResultStore("results").restore_samples(plan_sweep(SWEEP))) == digest

    add_point = OptunaSearch.add_evaluated_point
    with patch.object(
        OptunaSearch, add_point.__name__, autospec=True, side_effect=add_point
    ) as spy:
        second, _ = run_search(SWEEP | {"samples": 26})
    assert [call.args[1:] for call in spy.mock_calls] == [
        ({"learning_rate": trial.settings.learning_rate}, compute_bits(trial))
        for trial in first + second[:6]
    ]
    assert [trial.id for trial in second[:6]] == [trial.id for trial in interrupted.trials[10:16]]
    assert [t.id for t in first + second] == [t.id for t in status("results").trials]
    # A random sample is 1.67 decades away on average, and a new study would start with ten.
    assert fmean(map(compute_bits, second[6:])) > -1.2


def test_adaptive_search_trains_repeated_samples_once_with_each_list_value(working_directory):
    grid = {"radius": {"integer": [0, 1]}, "seed": [0, 1]}
    trials, _ = run_search(SWEEP | {"grid": grid, "samples": 10})
    pairs = sorted((trial.settings.radius, trial.settings.seed) for trial in trials)
    assert pairs == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [trial.state for trial in status("results").trials] == ["pruned"] * 4


def test_plan_sweep_refuses_a_search_whose_scores_are_not_comparable(working_directory):
    with pytest.raises(InputError, match=r"grid\.resolution: cannot be a range with `searcher"):
        plan_sweep(SWEEP | {"grid": {"resolution": {"choice": [5, 10]}}})


@pytest.mark.parametrize(
    ("key", "name"), [("searcher", "optuna"), ("tracking", "mlflow"), ("tracking", "wandb")]
)
def test_run_sweep_names_a_missing_extra_before_any_work(working_directory, monkeypatch, key, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=rf"{key}: {name}: .*pip install '\.\[{name}\]'"):
        run_sweep(SWEEP | {key: name}, address="local")
    assert not (working_directory / "results").exists()
