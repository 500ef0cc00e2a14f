"""A sweep's configurations and series, with paired bootstrap estimates of their scores."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from itertools import product
from math import sqrt
from statistics import fmean
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from analysis.estimators.bootstrap import RESAMPLE_COUNT, Bootstrap
from analysis.estimators.estimate import Caveat, Estimate
from analysis.estimators.peak import estimate_remaining_gain
from analysis.estimators.sums import ChainSums, select, stack_seeds, sum_by_chain
from analysis.experiments.folds import pool_folds
from analysis.experiments.series import Configuration, Series, find_series, group_configurations
from analysis.trials import Results, Trial

if TYPE_CHECKING:
    import pandas as pd

INCOMPARABLE_AXES = ("angle", "resolution")
"""Bits are not comparable along these axes, because each value has a different H₀."""

_SCREENED_SPLITS = ("valid", "test")

_SCORE_CACHE_SIZE = 4
"""The number of score tables kept in memory: about one configuration's seeds."""


class Study:
    """Statistical analysis of one sweep.

    Estimates on the same chains share their resamples, so their differences are paired. All scores
    exclude the leaked evaluation chains in `results.close_relatives`; see `unfiltered`.

    Args:
        results: The sweep's trials, from `load_results`.
        resamples: The number of bootstrap resamples.

    Attributes:
        configurations: The trials, grouped by all settings except `seed`. The folds of a
            cross-validation are pooled into one trial per seed, whose test split is every chain.
        finished: The configurations that have at least one finished trial.
        preferred: `finished`, with those most similar to the paper's main configuration first.
        has_predictors: Whether any configuration `is_predictor`.
        is_tuning: Whether the sweep prunes trials or draws them adaptively.
    """

    def __init__(self, results: Results, *, resamples: int = RESAMPLE_COUNT) -> None:
        self.results = results
        self.resamples = resamples
        self.configurations = group_configurations(pool_folds(results.trials))
        self.finished = [c for c in self.configurations if c.done]
        self.preferred = sorted(self.finished, key=lambda c: c.preference_key)
        self.has_predictors = any(c.is_predictor for c in self.configurations)
        self.is_tuning = any(trial.comparison_group for trial in results.trials)
        self._get_trial_scores = lru_cache(_SCORE_CACHE_SIZE)(self._read_trial_scores)
        self._get_evaluation_sums = cache(self._sum_evaluation_splits)
        self._interned_chains: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._get_bits = cache(self._estimate_bits)
        self.get_defined_series = cache(partial(find_series, configurations=self.configurations))
        self.get_bootstrap = cache(self._create_bootstrap)
        self.result_cache: dict[object, Any] = {}

    @property
    def dataset(self) -> pa.Table:
        """The dataset. Raises `InputError` if its file is missing or changed."""
        return self.results.require_dataset()

    @cached_property
    def unfiltered(self) -> Study:
        """The same trials, scored on all evaluation chains."""
        if not self.results.close_relatives:
            return self
        return Study(replace(self.results, close_relatives={}), resamples=self.resamples)

    @cached_property
    def screening_failure(self) -> str | None:
        """The reason, if any, that leaked chains cannot be excluded and scores are unfiltered."""
        relatives = self.results.close_relatives
        if relatives is None:
            return "the dataset is missing or changed, and the results record no leakage screen"
        for split, config in product(_SCREENED_SPLITS, self.finished if relatives else ()):
            if relatives.keys() >= set(self.unfiltered.get_gain_sums(config, split).chains):
                return f"every scored {split} chain has a close relative in an earlier split"
        return None

    @cached_property
    def excluded_counts(self) -> dict[str, int]:
        """For `valid` and `test`, the number of scored chains that are excluded as leaks."""
        counts = dict.fromkeys(_SCREENED_SPLITS, 0)
        if (relatives := self.results.close_relatives) and not self.screening_failure:
            for split in counts:
                chain_sets = {self.unfiltered.get_gain_sums(c, split).chains for c in self.finished}
                counts[split] = len(relatives.keys() & set().union(*chain_sets))
        return counts

    def drop_leaks(self, scores: pa.Table) -> pa.Table:
        """Return `scores` without the rows whose `id` is an excluded chain."""
        if not self.results.close_relatives or self.screening_failure:
            return scores
        return scores.filter(~pc.field("id").isin(list(self.results.close_relatives)))

    @cached_property
    def axes(self) -> dict[str, Counter[Any]]:
        """For each setting, the number of configurations with each value."""
        counts: dict[str, Counter[Any]] = {}
        for config in self.configurations:
            for key, value in config.settings.items():
                counts.setdefault(key, Counter())[value] += 1
        return counts

    @cached_property
    def clusters(self) -> dict[str, str | None]:
        """The cluster of each chain id; empty if the dataset is unavailable or has no clusters."""
        dataset = self.results.dataset
        if dataset is None or "cluster" not in dataset.column_names:
            return {}
        return dict(zip(dataset["id"].to_pylist(), dataset["cluster"].to_pylist(), strict=True))

    @cached_property
    def seed_std(self) -> float:
        """The pooled standard deviation of test bits between seeds; 0 if none is repeated."""
        repeated = [self.get_gain_sums(config) for config in self.finished if len(config.done) > 1]
        variances = [sums.by_seed.var(ddof=1) for sums in repeated]
        return sqrt(fmean(variances)) if variances else 0

    def series(self, axis: str) -> list[Series]:
        """Return the series along one setting that have a finished trial, longest first.

        Args:
            axis: The name of a setting, such as `radius`.
        """
        return [series for series in self.get_defined_series(axis) if series.finished]

    def get_scores(
        self, config: Configuration, split: str, angle: str | None = None
    ) -> list[pa.Table]:
        """Return each finished seed's rows of `chainsets.scores.SCORES`. Arguments as in `bits`."""
        angle = angle or config.settings.angle
        tables = map(self._get_trial_scores, config.done)
        return [select(scores, split=split, angle=angle) for scores in tables]

    def get_gain_sums(
        self, config: Configuration, split: str = "test", angle: str | None = None
    ) -> ChainSums:
        """Return the information gain in bits, summed by seed and chain. Arguments as in `bits`."""
        if split == "train":
            return sum_by_chain(self.get_scores(config, split, angle))
        key = split, angle or config.settings.angle
        return stack_seeds([self._get_evaluation_sums(trial)[key] for trial in config.done])

    def bits(
        self, config: Configuration, split: str = "test", angle: str | None = None
    ) -> Estimate:
        """Estimate the bits per residue beyond the training marginal, averaged over seeds.

        Args:
            config: An element of `finished`.
            split: `train`, `valid`, `holdout` or `test`.
            angle: For a joint configuration, `phi`, `psi` or `joint`. Defaults to its `angle`.
        """
        return self._get_bits(config, split, angle or config.settings.angle)

    def get_valid_bits(self, config: Configuration) -> float:
        """Return the mean validation bits, the criterion for selecting among configurations."""
        return self.get_gain_sums(config, "valid").mean

    def select_best(self, configurations: Iterable[Configuration]) -> Configuration:
        """Return the one of `configurations` with the most validation bits."""
        return max(configurations, key=self.get_valid_bits)

    def estimate(self, config: Configuration, sums: ChainSums, seed_std: float = 0) -> Estimate:
        """Estimate a mean per residue, with the caveats and margins of a configuration's trials.

        Args:
            config: An element of `finished`.
            sums: Per-chain sums of a quantity in bits, for its finished seeds.
            seed_std: The quantity's standard deviation between seeds, if it is known to exceed the
                study's `seed_std`.
        """
        stream = zlib.crc32(" ".join(trial.id for trial in config.done).encode())
        mean = self.get_bootstrap(sums.chains).estimate_mean(sums, stream)
        caveats = {
            Caveat.ONE_SEED: len(config.done) == 1,
            Caveat.HIT_CAP: any(trial.summary.hit_cap for trial in config.done),
            Caveat.UNFINISHED: len(config.done) < len(config.trials),
        }
        seed_margin = max(seed_std, self.seed_std) if len(config.done) == 1 else 0
        return replace(
            mean,
            flags=mean.flags | {caveat for caveat, applies in caveats.items() if applies},
            devices=frozenset(trial.summary.device for trial in config.done),
            upper_margin=seed_margin + fmean(_estimate_cap_margin(trial) for trial in config.done),
            lower_margin=seed_margin,
        )

    def estimate_without_margins(self, config: Configuration, sums: ChainSums) -> Estimate:
        """Return `estimate` without the margins, for a quantity that is not in bits."""
        return replace(self.estimate(config, sums), upper_margin=0, lower_margin=0)

    def is_comparable(self, series: Series) -> bool:
        """Return whether all points of `series` have the same residues and H₀."""
        sums = [self.get_gain_sums(config) for config in series.finished.values()]
        is_paired = all(other.is_paired_with(sums[0]) for other in sums)
        return is_paired and series.axis not in INCOMPARABLE_AXES

    def to_pandas(self) -> pd.DataFrame:
        """Return one row per configuration, with scores averaged over its finished seeds.

        The columns are the settings, `parameters`, `seeds`, `valid_bits`, `test_bits`, its 95% CI
        (`test_low`, `test_high`) and `caveats`. The scores are NaN without a finished seed.
        """
        import pandas as pd

        rows = []
        for c in self.configurations:
            row = {**c.settings, "parameters": c.trials[0].weights, "seeds": len(c.done)}
            if c.done:
                bits = self.bits(c)
                row |= {"valid_bits": self.get_valid_bits(c), "test_bits": bits.value}
                row["test_low"], row["test_high"] = bits.interval
                row["caveats"] = " ".join(caveat.name.lower() for caveat in bits.caveats)
            rows.append(row)
        scores = ["valid_bits", "test_bits", "test_low", "test_high", "caveats"]
        return pd.DataFrame(rows, columns=[*self.axes, "parameters", "seeds", *scores])

    def __repr__(self) -> str:
        axes = [axis for axis, values in self.axes.items() if len(values) > 1]
        counts = f"{len(self.finished)}/{len(self.configurations)}"
        return f"Study(name={self.results.name!r}, finished={counts}, axes={axes})"

    def _read_trial_scores(self, trial: Trial) -> pa.Table:
        assert trial.scores is not None
        return self.drop_leaks(trial.scores())

    def _sum_evaluation_splits(self, trial: Trial) -> dict[tuple[str, str], ChainSums]:
        scores, by_key = self._get_trial_scores(trial), {}
        scores = scores.drop_columns("histogram").filter(pc.not_equal(scores["split"], "train"))
        splits, angles = (scores[key].unique().to_pylist() for key in ("split", "angle"))
        for split, angle in product(splits, angles):
            sums = sum_by_chain([select(scores, split=split, angle=angle)])
            # Trials on the same chains share one tuple of ids, to save memory.
            chains = self._interned_chains.setdefault(sums.chains, sums.chains)
            by_key[split, angle] = replace(sums, chains=chains)
        return by_key

    def _estimate_bits(self, config: Configuration, split: str, angle: str) -> Estimate:
        return self.estimate(config, self.get_gain_sums(config, split, angle))

    def _create_bootstrap(self, chains: tuple[str, ...]) -> Bootstrap:
        # The seed depends only on the chains, so adding trials does not change an interval.
        seed = zlib.crc32(" ".join(chains).encode())
        return Bootstrap(chains, self.clusters, resamples=self.resamples, seed=seed)


def _estimate_cap_margin(trial: Trial) -> float:
    if trial.folds:
        return fmean(map(_estimate_cap_margin, trial.folds))
    if not trial.summary.hit_cap:
        return 0
    return estimate_remaining_gain([row["valid_bits"] for row in trial.curve])
