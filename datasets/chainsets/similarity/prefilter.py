"""A lower bound on the Smith–Waterman score, at a third of its cost.

Gaps may open only after every eighth residue of either sequence. All other cells then need one
saturating addition, and a band of eight query rows stays in registers. Each of the 32 lanes of a
vector holds one query.
"""

# mypy: allow-untyped-decorators

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from chainsets.common.jit import compile_cached
from chainsets.residues import UNKNOWN_TYPE, encode_sequence
from chainsets.similarity.alignment import GAP_PENALTIES, load_blosum62
from chainsets.similarity.vectors import (
    add_saturating,
    allocate_aligned,
    define_load,
    store,
    take_maximum,
)

LANE_COUNT = 32
"""The maximum number of queries per call. Wider vectors would not fit AVX2's 16 registers."""

_GAP_PERIOD = 8
_PADDING_TYPE = UNKNOWN_TYPE + 1
_ZERO = -128
"""Scores are biased to the minimum of int8, so that saturation is the floor of a local score."""

_load = define_load(LANE_COUNT)


@numba.njit(inline="always")
def _apply_gap(cell: Any, gap: Any, opening: Any, extension: Any) -> Any:
    """Return the better of `cell` and the incoming `gap`, and the outgoing gap score."""
    outgoing = take_maximum(add_saturating(gap, extension), add_saturating(cell, opening))
    return take_maximum(cell, gap), outgoing


@compile_cached()
def _fill_lower_bounds(
    profile: Any, residues: Any, offsets: Any, targets: Any, constants: Any, rows: Any, out: Any
) -> None:
    """Write the best scores of each of `targets` to `out`.

    `rows[0]` holds the last row of the previous band, and `rows[1]` its outgoing gap scores.
    """
    zero, opening, extension = _load(constants, 0), _load(constants, 1), _load(constants, 2)
    last_row, column_gaps = rows[0], rows[1]
    for index, target in enumerate(targets):
        start = offsets[target]
        length = offsets[target + 1] - start
        for column in range(length):
            store(last_row, column, zero)
            store(column_gaps, column // _GAP_PERIOD, zero)
        best = zero
        for band in range(len(profile)):
            band_start = band * profile.shape[1] * _GAP_PERIOD
            above = row_gap = h0 = h1 = h2 = h3 = h4 = h5 = h6 = h7 = zero
            for block in range(length // _GAP_PERIOD):
                for step in range(_GAP_PERIOD):
                    column = block * _GAP_PERIOD + step
                    row = band_start + _GAP_PERIOD * residues[np.uintp(start + column)]
                    h7 = add_saturating(h6, _load(profile, row + 7))
                    h6 = add_saturating(h5, _load(profile, row + 6))
                    h5 = add_saturating(h4, _load(profile, row + 5))
                    h4 = add_saturating(h3, _load(profile, row + 4))
                    h3 = add_saturating(h2, _load(profile, row + 3))
                    h2 = add_saturating(h1, _load(profile, row + 2))
                    h1 = add_saturating(h0, _load(profile, row + 1))
                    h0 = add_saturating(above, _load(profile, row))
                    odd = take_maximum(take_maximum(h1, h3), take_maximum(h5, h7))
                    even = take_maximum(take_maximum(h0, h2), take_maximum(h4, h6))
                    best = take_maximum(best, take_maximum(odd, even))
                    above = _load(last_row, column)
                    cell, row_gap = _apply_gap(h7, row_gap, opening, extension)
                    store(last_row, column, cell)
                gap = _load(column_gaps, block)
                h0, gap = _apply_gap(h0, gap, opening, extension)
                h1, gap = _apply_gap(h1, gap, opening, extension)
                h2, gap = _apply_gap(h2, gap, opening, extension)
                h3, gap = _apply_gap(h3, gap, opening, extension)
                h4, gap = _apply_gap(h4, gap, opening, extension)
                h5, gap = _apply_gap(h5, gap, opening, extension)
                h6, gap = _apply_gap(h6, gap, opening, extension)
                cell, gap = _apply_gap(cell, gap, opening, extension)
                store(last_row, column, cell)
                store(column_gaps, block, gap)
        store(out, index, best)


class Prefilter:
    """Sequences, encoded as the targets of `compute_lower_bounds`."""

    def __init__(self, sequences: Sequence[str]) -> None:
        self.lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        padded_lengths = -(-self.lengths // _GAP_PERIOD) * _GAP_PERIOD
        self._offsets = np.concatenate([[0], padded_lengths.cumsum()])
        self._residues = np.full(self._offsets[-1], _PADDING_TYPE, np.uint8)
        for start, sequence in zip(self._offsets.tolist(), sequences, strict=False):
            self._residues[start : start + len(sequence)] = encode_sequence(sequence)

    def compute_lower_bounds(
        self, queries: Sequence[str], targets: NDArray[np.intp]
    ) -> NDArray[np.uint8]:
        """Return scores of shape (queries, targets), which saturate at 255.

        Args:
            queries: At most `LANE_COUNT` sequences.
            targets: Indices of this object's sequences.
        """
        band_count = -(-max(map(len, queries)) // _GAP_PERIOD)
        padded = np.full((band_count * _GAP_PERIOD, LANE_COUNT), _PADDING_TYPE, np.uint8)
        for lane, query in enumerate(queries):
            padded[: len(query), lane] = encode_sequence(query)
        matrix = np.pad(load_blosum62(), (0, 1), constant_values=_ZERO).astype(np.int8)
        profile = allocate_aligned((band_count, len(matrix), _GAP_PERIOD, LANE_COUNT), np.int8)
        profile[:] = matrix[:, padded.reshape(-1, _GAP_PERIOD, LANE_COUNT)].swapaxes(0, 1)
        constants = np.array([[_ZERO], *([-penalty] for penalty in GAP_PENALTIES)], np.int8)
        constants = constants.repeat(LANE_COUNT, axis=1)
        column_count = int(self.lengths.max(initial=0)) + _GAP_PERIOD
        rows = allocate_aligned((2, column_count, LANE_COUNT), np.int8)
        best = np.empty((len(targets), LANE_COUNT), np.int8)
        _fill_lower_bounds(profile, self._residues, self._offsets, targets, constants, rows, best)
        return best.T[: len(queries)].view(np.uint8) ^ np.uint8(-_ZERO)
