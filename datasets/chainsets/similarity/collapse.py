"""Collapse near-identical sequences, such as point mutants and truncations, with a k-mer index."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chainsets.common.jit import compile_cached
from chainsets.residues import UNKNOWN_TYPE
from chainsets.similarity.alignment import pack_sequences

MIN_COLLAPSED_LENGTH = 64

_MAX_DIFFERENCE_FRACTION, _MAX_DIFFERENCE_COUNT = 0.05, 10
"""The count is too low for a sequence to have a domain that its representative lacks."""

_KMER_LENGTH = 12
"""A sequence within these limits shares one of its representative's non-overlapping k-mers."""

_MAX_HITS_PER_KMER = 64
"""Bounds the cost of conserved k-mers. A sequence without a match only stays a representative."""


@compile_cached()
def _hash_kmer(residues: Any, start: int) -> int:
    code = 0
    for position in range(start, start + _KMER_LENGTH):
        code = code * 31 + residues[position]
    return code


@compile_cached()
def _is_near_identical(sequence: Any, representative: Any, shift: int) -> bool:
    """Return whether `sequence[i]` equals `representative[i + shift]` for nearly all i."""
    remaining = min(_MAX_DIFFERENCE_COUNT, int(_MAX_DIFFERENCE_FRACTION * len(sequence)))
    for position, residue in enumerate(sequence):
        is_inside = 0 <= position + shift < len(representative)
        if not is_inside or residue != representative[position + shift] or residue == UNKNOWN_TYPE:
            remaining -= 1
            if remaining < 0:
                return False
    return True


@compile_cached()
def _fill_representatives(residues: Any, offsets: Any, order: Any, heads: Any, out: Any) -> None:
    """Match each sequence in `order` to an earlier representative, or add it to the index.

    The index is a chained hash table. `heads` holds the last entry of each bucket, and an entry is
    a sequence, a position in it, and the bucket's previous entry or -1.
    """
    entries, entry_count = np.empty((len(residues) // _KMER_LENGTH, 3), np.int32), 0
    for index in order:
        sequence = residues[offsets[index] : offsets[index + 1]]
        for position in range(len(sequence) - _KMER_LENGTH + 1):
            entry = heads[_hash_kmer(sequence, position) % len(heads)]
            for _ in range(_MAX_HITS_PER_KMER):
                if entry < 0 or out[index] != index:
                    break
                other, other_position, entry = entries[entry]
                candidate = residues[offsets[other] : offsets[other + 1]]
                if len(candidate) <= 2 * len(sequence) and _is_near_identical(
                    sequence, candidate, other_position - position
                ):
                    out[index] = other
        if out[index] == index:
            for position in range(0, len(sequence) - _KMER_LENGTH + 1, _KMER_LENGTH):
                bucket = _hash_kmer(sequence, position) % len(heads)
                entries[entry_count, 0], entries[entry_count, 1] = index, position
                entries[entry_count, 2], heads[bucket] = heads[bucket], entry_count
                entry_count += 1


def find_representatives(sequences: Sequence[str]) -> NDArray[np.intp]:
    """Return the index of each sequence's representative, which is its own if it has none.

    A sequence of at least `MIN_COLLAPSED_LENGTH` residues is represented by one of 1 to 2 times its
    length that contains it, without gaps, with at most 5% and at most 10 residues different.
    """
    residues, offsets = pack_sequences(sequences)
    lengths = np.diff(offsets)
    order = np.argsort(-lengths, kind="stable")
    representatives = np.arange(len(sequences))
    heads = np.full(len(residues) // 2 | 1, -1, np.int32)
    order = order[lengths[order] >= MIN_COLLAPSED_LENGTH]
    _fill_representatives(residues, offsets, order, heads, representatives)
    return representatives
