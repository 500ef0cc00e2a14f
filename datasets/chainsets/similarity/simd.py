"""SIMD Smith–Waterman scoring, with one query in each lane of a 64-byte vector."""

# mypy: allow-untyped-decorators

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from chainsets.common.jit import compile_cached
from chainsets.residues import UNKNOWN_TYPE, encode_sequence
from chainsets.similarity.alignment import GAP_PENALTIES, load_blosum62, pack_sequences
from chainsets.similarity.vectors import (
    add,
    allocate_aligned,
    define_load,
    store,
    subtract,
    take_maximum,
)

VECTOR_BYTES = 64

_MAX_INT16_QUERY_LENGTH = 600
"""For longer queries, K times the score of an unrelated pair overflows int16."""

_load = define_load(VECTOR_BYTES)


@numba.njit(inline="always")
def _update_cell(match: Any, row_gap: Any, column_gap: Any, best: Any, costs: Any) -> Any:
    """Apply Gotoh's recurrence. Return the cell, both outgoing gap scores and the maximum."""
    zero, opening, extension = costs
    # Adjacent gaps score the same in either order, so no gap has to open from `column_gap`.
    score = take_maximum(take_maximum(match, zero), row_gap)
    opened = subtract(score, opening)
    return (
        take_maximum(score, column_gap),
        take_maximum(subtract(row_gap, extension), opened),
        take_maximum(subtract(column_gap, extension), opened),
        take_maximum(best, score),
    )


@compile_cached()
def _fill_best_scores(
    profile: Any, residues: Any, offsets: Any, constants: Any, column: Any, out: Any
) -> None:
    """Write each target's best scores to `out`. Two residues per pass halve loads and stores."""
    costs = _load(constants, 0), _load(constants, 1), _load(constants, 2)
    zero, rows, padding = costs[0], profile.shape[1], len(profile) - 1
    for target in range(len(out)):
        for row in range(2 * rows):
            store(column, row, zero)
        best, end = zero, offsets[target + 1]
        for position in range(offsets[target], end, 2):
            first = rows * residues[position]
            second = rows * (residues[position + 1] if position + 1 < end else padding)
            diagonal1 = diagonal2 = gap1 = gap2 = zero
            for row in range(rows):
                match1 = add(diagonal1, _load(profile, first + row))
                match2 = add(diagonal2, _load(profile, second + row))
                diagonal1, row_gap = _load(column, 2 * row), _load(column, 2 * row + 1)
                diagonal2, row_gap, gap1, best = _update_cell(match1, row_gap, gap1, best, costs)
                cell, row_gap, gap2, best = _update_cell(match2, row_gap, gap2, best, costs)
                store(column, 2 * row, cell)
                store(column, 2 * row + 1, row_gap)
        store(out, target, best)


def count_lanes(dtype: type[np.signedinteger[Any]]) -> int:
    """Return the maximum number of queries per call of `compute_local_scores`."""
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def compute_local_scores(
    queries: Sequence[str],
    residues: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    matrix: NDArray[np.int64],
    gaps: tuple[int, int],
    dtype: type[np.signedinteger[Any]],
) -> NDArray[np.float64]:
    """Compute the exact local alignment score of every query with every target.

    Args:
        queries: At most `count_lanes(dtype)` sequences.
        residues: The concatenated residue types of the targets.
        offsets: Target i is `residues[offsets[i]:offsets[i + 1]]`.
        matrix: Substitution scores by residue type.
        gaps: The penalty for the first residue of a gap, and for each further residue.
        dtype: The integer type of a lane.

    Returns:
        Scores of shape (queries, targets); infinity where `dtype` may have overflowed.
    """
    lanes, rows, padding = count_lanes(dtype), max(map(len, queries)), len(matrix)
    padded = np.full((rows, lanes), padding, np.uint8)
    for lane, query in enumerate(queries):
        padded[: len(query), lane] = encode_sequence(query)
    profile = allocate_aligned((padding + 1, rows, lanes), dtype)
    np.take(np.pad(matrix, (0, 1)).astype(dtype), padded, axis=1, out=profile)
    # Bias scores toward the minimum of `dtype`, which doubles their range.
    zero = np.iinfo(dtype).min + max(sum(gaps), -int(matrix.min()))
    constants = np.repeat(np.array([[zero], [gaps[0]], [gaps[1]]], dtype), lanes, axis=1)
    best = np.empty((len(offsets) - 1, lanes), dtype)
    column = allocate_aligned((2 * rows, lanes), dtype)
    _fill_best_scores(profile, residues, offsets, constants, column, best)
    best = best.T[: len(queries)]
    # A sum can overflow only after a cell exceeds this bound.
    return np.where(best > np.iinfo(dtype).max - matrix.max(), np.inf, best - np.float64(zero))


def compute_scores_and_identities(
    queries: Sequence[str], targets: Sequence[str]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each pair's best score, and the most identities of an alignment with that score.

    Multiplying scores by K and adding 1 per identity makes one pass compute K × score + identities,
    which `divmod` separates if K exceeds the query length.

    Returns:
        Two arrays of shape (queries, targets). Identities are infinite where that sum overflows.
    """
    scale = max(map(len, queries)) + 1
    matrix = scale * load_blosum62() + np.diag(np.arange(UNKNOWN_TYPE + 1) != UNKNOWN_TYPE)
    gaps = scale * GAP_PENALTIES[0], scale * GAP_PENALTIES[1]
    dtype = np.int16 if scale <= _MAX_INT16_QUERY_LENGTH else np.int32
    lane_count, results = count_lanes(dtype), []
    for start in range(0, len(queries), lane_count):
        batch = queries[start : start + lane_count]
        totals = compute_local_scores(batch, *pack_sequences(targets), matrix, gaps, dtype)
        overflowed = np.isinf(totals)
        scores, identities = np.divmod(np.where(overflowed, 0, totals), scale)
        if len(columns := np.flatnonzero(overflowed.any(axis=0))):
            packed = pack_sequences([targets[column] for column in columns.tolist()])
            scores[:, columns] = compute_local_scores(
                batch, *packed, load_blosum62(), GAP_PENALTIES, dtype
            )
        results.append((scores, np.where(overflowed, np.inf, identities)))
    scores, identities = np.concatenate(results, axis=1)
    return scores, identities
