"""Draw a plan's samples with Tune's `OptunaSearch`, each from the scores of the earlier ones.

The results directory holds the history: each sample's values, and its trials' learning curves.
"""

import random
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import optuna
from optuna import distributions
from ray.tune.search.optuna import OptunaSearch

from chainsets.errors import InputError
from orchestrator.results.manifest import DrawnSample, describe_trials
from orchestrator.results.store import ResultStore
from orchestrator.sweep.plan import Plan, PlannedTrial, expand_sample
from orchestrator.sweep.search_space import Axis
from orchestrator.sweep.searches import SampleValues, Search
from orchestrator.tuning.progress import ProgressTracker
from orchestrator.tuning.trial_queue import TrialQueue
from trainables.selection import ChainSelector

MAX_DRAW_ATTEMPTS = 100
"""The draws for one sample, since values that are valid alone may be invalid together."""
_METRIC = "valid_bits"


@dataclass(eq=False)
class _OpenSample:
    """A sample with an unfinished trial."""

    values: SampleValues
    trial_ids: list[str]
    suggestion_id: str | None = None
    """Its id in `OptunaSearch`, or None if an earlier run drew it."""


class _Study:
    """The state of one `Search`."""

    def __init__(self, search: Search, undrawn_ids: Sequence[str]) -> None:
        self.search, self.undrawn_ids = search, deque(undrawn_ids)
        self.open_samples: list[_OpenSample] = []
        # With the same seed, a resumed search would repeat its first, random samples.
        seed = random.Random(f"{search.key} {undrawn_ids[0]}").getrandbits(32)
        sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        space = {name: _create_distribution(axis) for name, axis in search.grid.ranges.items()}
        self.searcher = OptunaSearch(space, _METRIC, "max", sampler=sampler)

    def close_samples(self, scores: Mapping[str, float | None]) -> None:
        """Report each sample whose trials all have `scores`. One that failed ranks last."""
        for sample in [s for s in self.open_samples if all(i in scores for i in s.trial_ids)]:
            self.open_samples.remove(sample)
            bits = [bits for i in sample.trial_ids if (bits := scores[i]) is not None]
            score: Any = fmean(bits) if len(bits) == len(sample.trial_ids) else None
            if sample.suggestion_id:
                self.searcher.on_trial_complete(sample.suggestion_id, {_METRIC: score})
            else:
                self.searcher.add_evaluated_point(dict(sample.values), score, pruned=score is None)


class AdaptiveSearch:
    """Replaces the placeholders among `pending` with drawn trials, as the queue runs empty."""

    def __init__(
        self,
        plan: Plan,
        pending: Sequence[PlannedTrial],
        store: ResultStore,
        queue: TrialQueue,
        progress: ProgressTracker,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._plan, self._store, self._queue, self._progress = plan, store, queue, progress
        self._selector = ChainSelector(plan.table)
        self._queued_ids = {trial.id for trial in pending}
        self._scores: dict[str, float | None] = {}
        """The best validation bits of each finished trial; None if it failed."""
        self._placeholders = defaultdict[str | None, list[PlannedTrial]](list)
        for trial in pending:
            self._placeholders[trial.undrawn_sample_id].append(trial)
        self._studies = []
        for search in plan.searches:
            if undrawn_ids := [name for name in search.sample_ids if name not in plan.samples]:
                self._studies.append(study := _Study(search, undrawn_ids))
                for sample_id in filter(plan.samples.__contains__, search.sample_ids):
                    values = plan.samples[sample_id]
                    trials = expand_sample(plan, search, sample_id, values, self._selector)
                    self._open_sample(study, values, trials)

    def record_score(self, trial_id: str, bits: float | None) -> None:
        """Record a finished or pruned trial's best validation bits, or None for a failed one."""
        self._scores[trial_id] = bits
        for study in self._studies:
            study.close_samples(self._scores)
        self.fill_queue()  # Before an idle GPU worker would be stopped.

    def fill_queue(self) -> None:
        """Draw samples until a trial is waiting, or each search has its limit of open samples."""
        while not self._queue.has_waiting_trials:
            studies = [s for s in self._studies if s.undrawn_ids and self._has_capacity(s)]
            if not studies:
                return
            self._draw_sample(min(studies, key=lambda study: len(study.open_samples)))

    def _has_capacity(self, study: _Study) -> bool:
        # If all samples started at once, as they could on a GPU, none would depend on a score.
        default_limit = max(4, study.search.grid.file.sample_count // 4)
        return len(study.open_samples) < (self._plan.concurrent_samples or default_limit)

    def _draw_sample(self, study: _Study) -> None:
        sample_id = study.undrawn_ids.popleft()
        suggestion_id, values, trials = self._suggest_valid_values(study, sample_id)
        entries = describe_trials(self._plan, trials)
        self._store.write_sample(DrawnSample(id=sample_id, values=dict(values), trials=entries))
        new_trials = self._open_sample(study, values, trials, suggestion_id)
        self._progress.replace_trials(self._placeholders.pop(sample_id), new_trials)
        self._queue.add_trials(new_trials)

    def _suggest_valid_values(
        self, study: _Study, sample_id: str
    ) -> tuple[str, SampleValues, list[PlannedTrial]]:
        ranges, attempt = study.search.grid.ranges, 0
        while True:
            attempt += 1
            suggestion = study.searcher.suggest(suggestion_id := f"{sample_id}-{attempt}") or {}
            values = {name: ranges[name].round_value(value) for name, value in suggestion.items()}
            try:
                trials = expand_sample(self._plan, study.search, sample_id, values, self._selector)
            except InputError:
                if attempt == MAX_DRAW_ATTEMPTS:
                    raise
                study.searcher.on_trial_complete(suggestion_id)
            else:
                return suggestion_id, values, trials

    def _open_sample(
        self,
        study: _Study,
        values: SampleValues,
        trials: Sequence[PlannedTrial],
        suggestion_id: str | None = None,
    ) -> list[PlannedTrial]:
        """Add a sample to `study`, and return its trials that are neither stored nor queued."""
        new_trials = []
        for trial in trials:
            if trial.id in self._queued_ids or trial.id in self._scores:
                continue
            if history := self._store.read_history(
                trial.id, include_pruned=self._plan.uses_pruning
            ):
                self._scores[trial.id] = history.summary.valid_bits
            else:
                self._queued_ids.add(trial.id)
                self._store.clear_failure(trial.id)
                new_trials.append(trial)
        study.open_samples.append(_OpenSample(values, [t.id for t in trials], suggestion_id))
        study.close_samples(self._scores)
        return new_trials


def _create_distribution(axis: Axis) -> distributions.BaseDistribution:
    if axis.range_kind == "choice":
        return distributions.CategoricalDistribution(axis.values)
    low, high = axis.values
    if axis.range_kind == "integer":
        return distributions.IntDistribution(low, high)
    return distributions.FloatDistribution(low, high, log=axis.range_kind == "log_uniform")
