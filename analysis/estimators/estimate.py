"""A point estimate with its bootstrap distribution and caveats."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from math import ceil, inf, nan

import numpy as np
from numpy.typing import NDArray

from analysis.estimators.sampling_error import SamplingError

TAIL_PROBABILITY = 0.025
"""The probability beyond each bound of a 95% interval."""


class Caveat(Enum):
    """A limitation of an estimate, printed as a symbol beside it in every table."""

    ONE_SEED = "*", "single-seed configuration: its CI and P cover chain sampling only"
    HIT_CAP = "†", "a trial reached max_epochs before it converged"
    UNFINISHED = "‡", "a seed failed, was pruned or has not run"
    MIXED_DEVICES = "§", "the trials ran on different device types"
    FEW_CHAINS = "¶", "fewer than 20 unrelated chains: the CI is unreliable, and omitted below 5"

    def __init__(self, symbol: str, meaning: str) -> None:
        self.symbol, self.meaning = symbol, meaning


@dataclass(frozen=True, eq=False)
class Estimate:
    """A point estimate and its bootstrap draws.

    Estimates can be added, subtracted and scaled. Arithmetic is draw by draw, so the difference of
    two estimates on the same chains is paired.

    Attributes:
        value: The point estimate.
        draws: Shape (resamples,), with NaN where a resample has no data; (1,) for a constant.
        flags: The caveats of the underlying trials.
        devices: The device types on which those trials ran.
        upper_margin: How much `value` could increase if trials that reached `max_epochs` were
            trained to convergence, or single-seed configurations were rerun with another seed.
        lower_margin: How much `value` could decrease for the same reasons.
        sampling_error: The source of `draws` for a linear function of multi-seed means. Set it to
            None when replacing `draws`.
    """

    value: float
    draws: NDArray[np.float64]
    flags: frozenset[Caveat] = frozenset()
    devices: frozenset[str] = frozenset()
    upper_margin: float = 0
    lower_margin: float = 0
    sampling_error: SamplingError | None = None

    @classmethod
    def from_constant(cls, value: float) -> Estimate:
        """Return an estimate of `value` that has no sampling error."""
        return cls(value, np.array([value], dtype=np.float64))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The central 95% of `draws`; NaNs where there is none.

        The lower bound is positive if and only if `p_not_positive` < `TAIL_PROBABILITY`.
        """
        draws = self.draws[~np.isnan(self.draws)]
        if not len(draws):
            return nan, nan
        tail = ceil(TAIL_PROBABILITY * len(draws)) - 1
        # numpy vectorizes the selection of one index, but not of several.
        low, high = (float(np.partition(draws, index)[index]) for index in (tail, -1 - tail))
        return low, high

    @property
    def with_margins(self) -> Estimate:
        """This estimate with `interval` extended by `lower_margin` and `upper_margin`."""
        if not self.upper_margin and not self.lower_margin:
            return self
        is_lower_half = self.draws < sum(self.interval) / 2
        draws = self.draws + np.where(is_lower_half, -self.lower_margin, self.upper_margin)
        return Estimate(self.value, draws, self.flags, self.devices)

    @property
    def p_not_positive(self) -> float:
        """The fraction of draws at or below zero; 0 means less than 1 / `len(draws)`."""
        draws = self.draws[~np.isnan(self.draws)]
        return float(np.mean(draws <= 0)) if len(draws) else nan

    @cached_property
    def caveats(self) -> list[Caveat]:
        """All caveats that apply, in print order."""
        flags = self.flags | ({Caveat.MIXED_DEVICES} if len(self.devices) > 1 else set())
        return [caveat for caveat in Caveat if caveat in flags]

    @property
    def sign(self) -> int:
        """+1 or −1 if `interval` is above or below 0; 0 if it spans 0 or has too few chains."""
        if Caveat.FEW_CHAINS in self.flags:
            return 0
        low, high = self.interval
        return int(low > 0) - int(high < 0)

    @property
    def is_fragile(self) -> bool:
        """Whether `interval` excludes 0, but that of `with_margins` does not."""
        return self.sign != self.with_margins.sign

    def __add__(self, other: Estimate | float) -> Estimate:
        other = to_estimate(other)
        value, error = self.value + other.value, None
        if self.sampling_error or other.sampling_error:
            error = _get_sampling_error(self) + _get_sampling_error(other)
        return Estimate(
            value,
            value + error.draw_errors() if error else self.draws + other.draws,
            self.flags | other.flags,
            self.devices | other.devices,
            self.upper_margin + other.upper_margin,
            self.lower_margin + other.lower_margin,
            error,
        )

    def __mul__(self, factor: float) -> Estimate:
        upper, lower = self.upper_margin, self.lower_margin
        if factor <= 0:
            upper, lower = lower, upper
        return replace(
            self,
            value=factor * self.value,
            draws=factor * self.draws,
            upper_margin=abs(factor) * upper,
            lower_margin=abs(factor) * lower,
            sampling_error=self.sampling_error and self.sampling_error * factor,
        )

    def __neg__(self) -> Estimate:
        return self * -1

    def __sub__(self, other: Estimate | float) -> Estimate:
        return self + -other

    def __truediv__(self, divisor: float) -> Estimate:
        return self * (1 / divisor)

    def __repr__(self) -> str:
        return f"Estimate({self.value:.4f}, 95% {self.interval[0]:.4f} to {self.interval[1]:.4f})"


def compute_maximum(estimates: Iterable[Estimate]) -> Estimate:
    """Return the maximum of `estimates`, selected separately in every resample."""
    estimates = list(estimates)
    value = max(item.value for item in estimates)
    # An estimate that is not the maximum in any resample contributes no caveats.
    lower_draws = np.broadcast_arrays(*(item.draws - item.lower_margin for item in estimates))
    threshold = np.max(lower_draws, axis=0)
    contenders = [e for e in estimates if not np.all(e.draws + e.upper_margin < threshold)]
    return Estimate(
        value,
        np.max(np.broadcast_arrays(*(item.draws for item in estimates)), axis=0),
        frozenset().union(*(item.flags for item in contenders)),
        frozenset().union(*(item.devices for item in estimates)),
        upper_margin=max(item.value + item.upper_margin for item in estimates) - value,
        lower_margin=value - max(item.value - item.lower_margin for item in estimates),
    )


def compute_minimum(estimates: Iterable[Estimate]) -> Estimate:
    """Return the minimum of `estimates`, selected separately in every resample."""
    return -compute_maximum(-estimate for estimate in estimates)


def compute_best_difference(
    candidates: Iterable[Estimate], baselines: Iterable[Estimate]
) -> Estimate:
    """Return the best of `candidates` minus the best of `baselines`, in every resample.

    Subtracting first gives each pair the pooled seed variance of its own paired difference.
    """
    baselines = list(baselines)
    return compute_maximum(
        compute_minimum(candidate - baseline for baseline in baselines) for candidate in candidates
    )


def compute_ratio(numerator: Estimate, denominator: Estimate) -> Estimate:
    """Return `numerator` / `denominator`, with NaN draws where `denominator` is not positive."""
    value = numerator.value / denominator.value
    residual = numerator - denominator * value
    min_numerator = numerator.value - numerator.lower_margin
    max_numerator = numerator.value + numerator.upper_margin
    min_denominator = denominator.value - denominator.lower_margin
    return replace(
        residual,
        value=value,
        draws=value + residual.draws / np.where(denominator.draws > 0, denominator.draws, nan),
        upper_margin=max_numerator / min_denominator - value if min_denominator > 0 else inf,
        lower_margin=value - min_numerator / (denominator.value + denominator.upper_margin),
        sampling_error=None,
    )


def _get_sampling_error(estimate: Estimate) -> SamplingError:
    return estimate.sampling_error or SamplingError(estimate.draws - estimate.value, {})


def to_estimate(number: Estimate | float) -> Estimate:
    """Return `number` as an estimate. A float has no sampling error."""
    return number if isinstance(number, Estimate) else Estimate.from_constant(number)
