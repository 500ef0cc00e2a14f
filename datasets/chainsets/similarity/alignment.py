"""Pairwise Smith–Waterman alignment with parasail, and the scoring scheme of all searches."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chainsets.residues import AMINO_ACIDS, UNKNOWN_TYPE, encode_sequence

GAP_PENALTIES = (11, 1)
"""The penalty for the first residue of a gap, and for each further residue."""

REDUNDANT_IDENTITY = 0.4
REDUNDANT_COVERAGE = 0.6

_LINKER = "LVPRGS(?:HM)?|ENLYFQ|LEVLFQGP|LEAQTQGPGS|DDDDK|IEGR|ASMTGGQQMGR"
_EXPRESSION_TAGS = re.compile(
    rf"^.{{0,20}}H{{5,}}(?:.{{0,25}}(?:{_LINKER}))?"
    rf"|(?:(?:{_LINKER}).{{0,15}})?(?:K?L?AAA)?(?:LE)?H{{5,}}.{{0,15}}$"
)


@dataclass(frozen=True)
class Alignment:
    """The best local alignment of a query with a target.

    Attributes:
        score: The Smith–Waterman score.
        identities: The number of identical standard residues.
        identity: `identities` as a fraction of the alignment's columns, including gaps.
        coverage: The fraction of the query that the alignment spans.
        query_positions: The 0-based query index of each aligned residue pair.
        target_positions: The 0-based target index of each aligned residue pair.
    """

    score: int
    identities: int
    identity: float
    coverage: float
    query_positions: NDArray[np.intp]
    target_positions: NDArray[np.intp]


@cache
def load_blosum62() -> NDArray[np.int64]:
    """Return BLOSUM62 by residue type, of shape (21, 21). `UNKNOWN_TYPE` always scores −1."""
    import parasail

    rows = parasail.blosum62.mapper[list(AMINO_ACIDS.encode())]
    matrix = np.full((UNKNOWN_TYPE + 1, UNKNOWN_TYPE + 1), -1)
    matrix[:UNKNOWN_TYPE, :UNKNOWN_TYPE] = parasail.blosum62.matrix[np.ix_(rows, rows)]
    return matrix


@cache
def _create_parasail_matrix() -> Any:
    import parasail

    # parasail adds a last row and column for letters outside the alphabet.
    matrix = parasail.matrix_create(AMINO_ACIDS, 1, -1)
    for (row, column), score in np.ndenumerate(load_blosum62()):
        matrix.set_value(row, column, int(score))
    return matrix


def compute_alignment_score(query: str, target: str) -> int:
    """Return the score of `align_sequences` without a traceback. It saturates at int16."""
    import parasail

    return int(parasail.sw_scan_16(query, target, *GAP_PENALTIES, _create_parasail_matrix()).score)


def align_sequences(query: str, target: str) -> Alignment:
    """Return the best local alignment of two non-empty sequences."""
    import parasail

    fits_int16 = load_blosum62().max() * min(len(query), len(target)) < np.iinfo(np.int16).max
    trace = parasail.sw_trace_scan_16 if fits_int16 else parasail.sw_trace_scan_32
    result = trace(query, target, *GAP_PENALTIES, _create_parasail_matrix())
    if result.score <= 0:
        return Alignment(0, 0, 0.0, 0.0, np.empty(0, np.intp), np.empty(0, np.intp))
    rows = result.traceback.query, result.traceback.ref
    in_query, in_target = (np.frombuffer(row.encode(), np.uint8) != ord("-") for row in rows)
    query_types, target_types = map(encode_sequence, rows)
    identical = (query_types == target_types) & (query_types != UNKNOWN_TYPE)
    span, paired = in_query.sum(), in_query & in_target
    return Alignment(
        score=result.score,
        identities=int(identical.sum()),
        identity=float(identical.mean()),
        coverage=float(span / len(query)),
        query_positions=(result.end_query - span + in_query.cumsum())[paired],
        target_positions=(result.end_ref - in_target.sum() + in_target.cumsum())[paired],
    )


def is_redundant(alignment: Alignment) -> bool:
    """Return whether `alignment` meets both thresholds that make its query redundant."""
    return alignment.identity > REDUNDANT_IDENTITY and alignment.coverage >= REDUNDANT_COVERAGE


def pack_sequences(sequences: Sequence[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the concatenated residue types, and offsets of shape (sequences + 1,) into them."""
    return encode_sequence("".join(sequences)), np.cumsum([0, *map(len, sequences)], dtype=np.int64)


def strip_expression_tags(sequence: str) -> str:
    """Remove terminal histidine tags and their linkers, which make unrelated proteins align."""
    return _EXPRESSION_TAGS.sub("", sequence) or sequence
