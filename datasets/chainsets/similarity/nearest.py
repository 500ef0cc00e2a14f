"""Find each query's nearest target by Smith–Waterman, without aligning every pair.

The prefilter ranks the representatives of near-identical targets. An exact SIMD pass then counts
the identities of the best-ranked ones. A redundant pair needs more than identity × coverage ×
length identities, so only pairs that reach this count need a traceback.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from chainsets.common.progress import ProgressCallback
from chainsets.common.sharding import map_shards
from chainsets.similarity.alignment import (
    REDUNDANT_COVERAGE,
    REDUNDANT_IDENTITY,
    Alignment,
    align_sequences,
    is_redundant,
    strip_expression_tags,
)
from chainsets.similarity.collapse import find_representatives
from chainsets.similarity.prefilter import LANE_COUNT, Prefilter
from chainsets.similarity.simd import compute_scores_and_identities

MIN_PREFILTERED_LENGTH = 120
"""A shorter query can be redundant by chance, at any score, so it is aligned with every target."""

_TOP_TARGET_COUNT, _MIN_PREFILTER_SCORE = 32, 55
"""A query is aligned with this many best-ranked representatives, and all that reach this score."""


class TargetIndex:
    """The targets, and the prefilter of their representatives."""

    def __init__(self, sequences: Sequence[str]) -> None:
        self.sequences = sequences
        indices, self._groups = np.unique(find_representatives(sequences), return_inverse=True)
        self._prefilter = Prefilter([sequences[index] for index in indices])

    def select_candidates(self, queries: Sequence[str]) -> NDArray[np.bool_]:
        """Return a mask of shape (queries, targets) of each query's possible nearest targets."""
        count = len(self._prefilter.lengths)
        is_selected = np.ones((len(queries), count), bool)
        rows = [row for row, query in enumerate(queries) if len(query) >= MIN_PREFILTERED_LENGTH]
        if rows and count > _TOP_TARGET_COUNT:
            scores = self._prefilter.compute_lower_bounds(
                [queries[row] for row in rows], np.arange(count)
            )
            cutoffs = np.sort(scores, kind="stable")[:, [-_TOP_TARGET_COUNT]]
            is_selected[rows] = scores >= np.minimum(cutoffs, _MIN_PREFILTER_SCORE)
        return is_selected[:, self._groups]


def _find_batch_nearest(
    targets: TargetIndex, queries: Sequence[str]
) -> list[tuple[int, Alignment]]:
    is_candidate = targets.select_candidates(queries)
    indices = np.flatnonzero(is_candidate.any(axis=0))
    sequences = [targets.sequences[index] for index in indices.tolist()]
    # Ignoring the candidates of other queries keeps each result independent of its batch.
    values = np.where(
        is_candidate[:, indices], compute_scores_and_identities(queries, sequences), -1
    )
    rows = zip(queries, *values, strict=True)
    nearest = (_select_nearest_target(query, sequences, *row) for query, *row in rows)
    return [(int(indices[column]), alignment) for column, alignment in nearest]


def _select_nearest_target(
    query: str, targets: Sequence[str], scores: NDArray[np.float64], identities: NDArray[np.float64]
) -> tuple[int, Alignment]:
    candidates = np.flatnonzero(identities >= REDUNDANT_IDENTITY * REDUNDANT_COVERAGE * len(query))
    for index in candidates[np.argsort(-scores[candidates], kind="stable")]:
        if is_redundant(alignment := align_sequences(query, targets[index])):
            return int(index), alignment
    best = int(scores.argmax())
    return best, align_sequences(query, targets[best])


def find_nearest_targets(
    queries: Sequence[str],
    targets: Sequence[str],
    *,
    workers: int | None = None,
    progress: ProgressCallback | None = None,
) -> list[tuple[int, Alignment]]:
    """Find each query's best-scoring target, preferring targets that make it redundant.

    Ties go to the first target. For a query of `MIN_PREFILTERED_LENGTH` residues or more whose
    alignments are all due to chance, the result may be another than the best-scoring one.

    Args:
        queries: Non-empty sequences.
        targets: Non-empty sequences; at least one.
        workers: The number of threads; all cores by default.
        progress: Called after each batch of queries.

    Returns:
        For each query, the index of the target and the alignment with it.
    """
    # A tagged query's candidates include all targets with its tag, so such queries share batches.
    distinct = sorted(set(queries), key=lambda q: (strip_expression_tags(q) == q, -len(q), q))
    batches = [
        distinct[start : start + LANE_COUNT] for start in range(0, len(distinct), LANE_COUNT)
    ]
    results = map_shards(_find_batch_nearest, TargetIndex(targets), batches, workers, progress)
    nearest = dict(zip(distinct, (match for result in results for match in result), strict=True))
    return [nearest[query] for query in queries]
