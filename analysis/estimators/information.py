"""Model-free mutual information between a target and the residue at each separation."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from analysis.estimators import bootstrap
from analysis.estimators.estimate import Caveat, Estimate
from chainsets.bins import UNDEFINED_BIN
from chainsets.common.parallel import map_in_threads
from chainsets.residues import (
    UNKNOWN_TYPE,
    compute_chain_indices,
    compute_chain_offsets,
    count_target_classes,
    encode_target,
    residue_types,
)
from chainsets.targets import Target, get_target

if TYPE_CHECKING:
    import pandas as pd

FOLD_COUNT = bootstrap.RELIABLE_UNIT_COUNT
"""The number of groups of chains that the jackknife leaves out in turn."""

_MAX_THREADS = 4
"""Each thread holds a copy of the bin indices."""


@dataclass(frozen=True, eq=False, repr=False)
class Information:
    """Mutual information in bits at each separation d, positive towards the C-terminus.

    Attributes:
        separations: The values of d in residues, of shape (separations,).
        observed: The plug-in estimate, which is biased upward, of shape (separations,).
        permuted: The plug-in estimate under the null, of shape (permutations, separations).
        jackknife: `observed` minus one permutation's estimate, with each fold of chains left out,
            of shape (folds, separations).
    """

    separations: NDArray[np.int64]
    observed: NDArray[np.float64]
    permuted: NDArray[np.float64]
    jackknife: NDArray[np.float64]

    @property
    def corrected(self) -> NDArray[np.float64]:
        """The plug-in estimate minus its mean under the null, of shape (separations,)."""
        return np.asarray(self.observed - self.permuted.mean(axis=0))

    def to_estimates(self, resamples: int = bootstrap.RESAMPLE_COUNT) -> dict[int, Estimate]:
        """Return `corrected` by separation, with normal draws of the jackknife's covariance."""
        fold_count = len(self.jackknife)
        deviations = (self.jackknife - self.jackknife.mean(axis=0)) * np.sqrt(1 - 1 / fold_count)
        draws = deviations.T @ np.random.default_rng(0).standard_normal((fold_count, resamples))
        draws += self.corrected[:, None]
        flags = frozenset([Caveat.FEW_CHAINS] if fold_count < FOLD_COUNT else [])
        rows = zip(self.separations.tolist(), self.corrected.tolist(), draws, strict=True)
        return {d: Estimate(value, row, flags) for d, value, row in rows}

    def to_pandas(self) -> pd.DataFrame:
        """Return one row per `separation`, with the `observed` and `corrected` bits."""
        columns = {"observed": self.observed, "corrected": self.corrected}
        return pa.table({"separation": self.separations, **columns}).to_pandas()

    def __repr__(self) -> str:
        return f"Information(reach={self.separations[-1]}, max_bits={self.corrected.max():.4f})"


def mutual_information(
    chains: pa.Table,
    angle: str = "phi",
    *,
    null: Literal["chain", "global"] = "chain",
    conditional: bool = False,
    reach: int = 40,
    resolution: float = 10,
    permutations: int = 20,
    seed: int = 0,
) -> Information:
    """Estimate I(residue at i + d; bin or class of the target at i) for d = −reach … reach.

    Args:
        chains: A dataset table with the columns `id` and `sequence`, and the target's. All rows are
            used. Masked residues and undefined values are skipped.
        angle: An angle such as `phi`, or `ss3`, `ss8`, `burial` or a per-residue label column.
        null: Whether to permute angles within each `chain` or across all chains (`global`). The
            global null counts chain composition as signal; it exists to measure that bias.
        conditional: Whether to condition on the residue type at i.
        reach: The largest separation, in residues.
        resolution: The bin width, in degrees.
        permutations: The number of permutations that estimate the bias.
        seed: The seed of the permutations.

    Returns:
        The observed, permuted and bias-corrected estimates, in bits.

    Raises:
        InputError: If `chains` lacks the target's column.
    """
    from analysis.estimators.pair_counts import TYPE_WORDS, count_pairs, shuffle_within_strata

    target = get_target(angle)
    class_count = count_target_classes(chains, target, resolution)
    width, condition_count = 2 * reach + 1, UNKNOWN_TYPE + 1 if conditional else 1
    types, chain_indices, starts, bins, fold_edges = _pack_chains(chains, target, resolution, reach)
    pa.default_memory_pool().release_unused()
    condition = types[starts + np.uint32(reach)] * np.uint8(conditional)
    groups = condition * np.uint16(class_count) + bins
    # Permute within each center residue type, or the null would include that type's information.
    chain_indices *= condition_count * (null == "chain")
    order, edges = _sort_strata(np.add(chain_indices, condition, out=chain_indices))
    del chain_indices, bins, condition
    words = TYPE_WORDS[types]

    def count_cells(groups: NDArray[Any], edges: NDArray[Any]) -> NDArray[np.int32]:
        """Return (parts, conditions, bins, types, separations) counts, split at `edges`."""
        shape = (len(edges) - 1, condition_count, class_count, UNKNOWN_TYPE, width)
        counts = np.zeros(shape, dtype=np.int32)
        for part, (start, stop) in zip(counts, pairwise(edges), strict=True):
            group_counts = part.reshape(-1, UNKNOWN_TYPE, width)
            count_pairs(words, starts[start:stop], groups[start:stop], group_counts)
        return counts

    def estimate_with_jackknife(groups: NDArray[Any]) -> NDArray[np.float64]:
        """Return (1 + folds, separations) bits: on all chains, then without each fold."""
        parts = count_cells(groups, fold_edges)
        total = parts.sum(axis=0, dtype=np.int32)
        bits_without_fold = [_compute_plug_in_bits(total - part) for part in parts]
        return np.array([_compute_plug_in_bits(total), *bits_without_fold])

    def shuffle_groups(rng: np.random.Generator) -> NDArray[Any]:
        shuffled_groups = np.array(groups)
        shuffle_within_strata(shuffled_groups, order, edges, rng)
        return shuffled_groups

    def estimate_permuted(rng: np.random.Generator) -> NDArray[np.float64]:
        return _compute_plug_in_bits(count_cells(shuffle_groups(rng), fold_edges[[0, -1]])[0])

    thread_count = min(_MAX_THREADS, pa.cpu_count())
    first_rng, *other_rngs = np.random.default_rng(seed).spawn(permutations)
    # A family with unusual composition raises both the estimate and the null, so jackknife both.
    observed, null_bits = map_in_threads(
        estimate_with_jackknife, [groups, shuffle_groups(first_rng)], thread_count
    )
    return Information(
        np.arange(-reach, reach + 1),
        observed[0],
        np.array([null_bits[0], *map_in_threads(estimate_permuted, other_rngs, thread_count)]),
        observed[1:] - null_bits[1:],
    )


def compute_pointwise_information(counts: NDArray[Any]) -> NDArray[np.float64]:
    """Return the pointwise mutual information, in bits, of each cell of a 2-D table of `counts`."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    ratios = np.divide(counts, expected, out=np.ones(counts.shape), where=counts > 0)
    return np.asarray(np.log2(ratios))


def _pack_chains(
    chains: pa.Table, target: Target, resolution: float, reach: int
) -> list[NDArray[Any]]:
    """Sort the chains by fold and return the arrays that `count_pairs` needs.

    The first array has the residue types, with `reach` padding residues between chains and one
    empty window in front. The next three have each scored residue's chain index, window start and
    bin. The last has the index at which each fold starts.
    """
    folds = _assign_folds(chains)
    columns = [
        name for name in chains.column_names if name in ("sequence", target.column, "masked")
    ]
    chains = chains.select(columns).take(np.argsort(folds, kind="stable"))
    bins = encode_target(chains, target, resolution)
    padding_indices = np.repeat(compute_chain_offsets(chains), reach)
    types = np.insert(residue_types(chains), padding_indices, UNKNOWN_TYPE)
    types = np.pad(types, (reach + 1, 0), constant_values=UNKNOWN_TYPE)
    is_scored = bins != UNDEFINED_BIN
    chain_indices = compute_chain_indices(chains)[is_scored]
    starts = np.arange(len(bins), dtype=np.uint32)[is_scored]
    starts += chain_indices.view(np.uint32) * np.uint32(reach) + np.uint32(reach + 1)
    fold_edges = np.searchsorted(chain_indices, np.cumsum([0, *np.bincount(folds)], dtype=np.int32))
    return [types, chain_indices, starts, bins[is_scored].astype(np.uint16), fold_edges]


def _sort_strata(labels: NDArray[np.int32]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """Return the indices that sort `labels`, and the boundaries of each label in that order."""
    edges = np.concatenate([[0], np.cumsum(np.bincount(labels))])
    return np.argsort(labels, kind="stable").astype(np.uint32), edges


def _compute_plug_in_bits(counts: NDArray[Any]) -> NDArray[np.float64]:
    """Return I(x; y | condition) in bits per table, from (conditions, x, y, tables) `counts`."""

    def sum_n_log_n(*axes: int) -> NDArray[np.float64]:
        cells = counts.sum(axis=axes, keepdims=True) if axes else counts
        return np.asarray((cells * np.log2(np.maximum(cells, 1))).sum(axis=(0, 1, 2)))

    total = np.maximum(counts.sum(axis=(0, 1, 2)), 1)
    return np.asarray((sum_n_log_n() - sum_n_log_n(1) - sum_n_log_n(2) + sum_n_log_n(1, 2)) / total)


def _assign_folds(chains: pa.Table) -> NDArray[np.uint8]:
    ids = chains["id"].to_pylist()
    clusters = chains["cluster"].to_pylist() if "cluster" in chains.column_names else ids
    unit_indices = bootstrap.assign_resampling_units(ids, dict(zip(ids, clusters, strict=True)))
    return (unit_indices % FOLD_COUNT).astype(np.uint8)
