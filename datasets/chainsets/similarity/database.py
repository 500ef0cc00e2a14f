"""The two stages of the homology search: the prefilter, then exact alignment and phmmer.

The result for a pair depends only on its two sequences: the shorter one is the query, and E-values
assume a fixed database size. It is independent of order, sharding and other sequences.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from chainsets.common.progress import ProgressCallback
from chainsets.common.sharding import map_shards
from chainsets.similarity.alignment import (
    align_sequences,
    compute_alignment_score,
    strip_expression_tags,
)
from chainsets.similarity.phmmer import find_significant_targets
from chainsets.similarity.prefilter import LANE_COUNT, Prefilter
from chainsets.similarity.simd import compute_scores_and_identities

NEAR_COPY_IDENTITY, NEAR_COPY_MIN_LENGTH = 0.8, 7
"""Peptides are too short for a low E-value, so this identical fraction and count also suffice."""

# An identity scores at least 4, and the one mismatch allowed per four identities costs at most 4.
_MIN_SCORE_PER_IDENTITY = 3

# Scores are compared as Karlin and Altschul's λS − ln(mn), in nats. The prefilter scores of 99.7%
# of unrelated pairs are below `_CANDIDATE_NATS`. phmmer rarely accepts a pair whose exact score is
# below `MINIMUM_NATS`. `RELATED_NATS` is an E-value 1,000 times below phmmer's threshold.
_LAMBDA = 0.243
_CANDIDATE_NATS, MINIMUM_NATS, RELATED_NATS = 1.0, 3.0, 20.0

type Indices = NDArray[np.signedinteger[Any]]
type Pairs = NDArray[np.int32]
"""Rows of a query index and a target index."""

NO_PAIRS: Pairs = np.empty((0, 2), np.int32)


class Block(NamedTuple):
    """Queries and the targets to compare them with, as increasing indices."""

    queries: Indices
    targets: Indices


class PrefilterResult(NamedTuple):
    """The pairs that are `related`, and the undecided `candidates` with their `candidate_nats`."""

    related: Pairs
    candidates: Pairs
    candidate_nats: NDArray[np.float32]


def label_components(node_count: int, *edges: Pairs) -> Indices:
    """Return the smallest node of each node's connected component."""
    rows, columns = np.concatenate(edges).T
    graph = coo_array((np.ones(len(rows), bool), (rows, columns)), shape=(node_count,) * 2)
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def convert_labels_to_edges(labels: Indices) -> Pairs:
    """Return an edge from each node to its label, if they differ."""
    nodes = np.flatnonzero(labels != np.arange(len(labels)))
    return np.column_stack([nodes, labels[nodes]]).astype(np.int32)


class SequenceDatabase:
    """Distinct sequences without expression tags, by increasing length.

    Attributes:
        sequences: These sequences.
        indices: The index in `sequences` of each sequence that was passed.
        lengths: The length of each of `sequences`.
    """

    def __init__(self, sequences: Sequence[str]) -> None:
        stripped = {sequence: strip_expression_tags(sequence) for sequence in set(sequences)}
        self.sequences = sorted(sorted(set(stripped.values())), key=len)
        index = {sequence: position for position, sequence in enumerate(self.sequences)}
        self.indices = np.array([index[stripped[sequence]] for sequence in sequences], np.intp)
        self._prefilter = Prefilter(self.sequences)
        self.lengths = self._prefilter.lengths

    def select(self, indices: Indices | Iterable[int]) -> list[str]:
        """Return the sequences at `indices`."""
        return [self.sequences[index] for index in indices]

    def run_prefilter(
        self,
        blocks: Sequence[Block],
        *,
        all_targets: bool = False,
        spanning: bool = False,
        workers: int | None = None,
        progress: ProgressCallback | None = None,
    ) -> PrefilterResult:
        """Compare each block's queries with those of its targets that do not sort before them.

        Args:
            blocks: The pairs to compare.
            all_targets: Also compare a query with the targets that sort before it.
            spanning: Replace the related pairs by fewer edges with the same connected components.
            workers: The number of threads; all cores by default.
            progress: Called after each shard.
        """
        shards = [
            (index, block.queries[start : start + LANE_COUNT])
            for index, block in enumerate(blocks)
            for start in range(0, len(block.queries) if len(block.targets) else 0, LANE_COUNT)
        ]
        function = partial(_score_shard, all_targets=all_targets, spanning=spanning)
        empty = PrefilterResult(NO_PAIRS, NO_PAIRS, np.empty(0, np.float32))
        results = map_shards(function, (self, blocks), shards, workers, progress) if shards else ()
        return PrefilterResult(*map(np.concatenate, zip(empty, *results, strict=True)))

    def verify_candidates(
        self,
        candidates: Pairs,
        minimum_nats: float = MINIMUM_NATS,
        workers: int | None = None,
        progress: ProgressCallback | None = None,
    ) -> Pairs:
        """Return the `candidates` that are related and whose exact score reaches `minimum_nats`."""
        if len(candidates) == 0:
            if progress:
                progress(1, 1)
            return NO_PAIRS
        candidates = candidates[np.argsort(-candidates[:, 0], kind="stable")]
        query_starts = np.flatnonzero(np.diff(candidates[:, 0], prepend=-1))
        shards = np.split(candidates, query_starts[LANE_COUNT::LANE_COUNT])
        function = partial(_verify_shard, minimum_nats=minimum_nats)
        return np.concatenate(list(map_shards(function, self, shards, workers, progress)))

    def _convert_to_nats(
        self, scores: NDArray[np.number], queries: Indices, targets: Indices
    ) -> NDArray[np.float32]:
        """Convert `scores` of shape (queries, targets)."""
        nats = _LAMBDA * scores.astype(np.float32)
        nats -= np.log(self.lengths[queries, None]).astype(np.float32)
        nats -= np.log(self.lengths[targets]).astype(np.float32)
        return nats

    def _find_near_copies(
        self, queries: Indices, targets: Indices, scores: NDArray[np.uint8], mask: NDArray[np.bool_]
    ) -> list[tuple[int, int]]:
        """Return the (row, column) positions in `mask` that meet `NEAR_COPY_IDENTITY`."""
        required = np.maximum(NEAR_COPY_MIN_LENGTH, NEAR_COPY_IDENTITY * self.lengths[queries])
        mask = mask & (scores >= _MIN_SCORE_PER_IDENTITY * required[:, None])
        columns = np.flatnonzero(mask.any(axis=0))
        if len(columns) == 0:
            return []
        peptides, others = self.select(queries), self.select(targets[columns])
        identities = compute_scores_and_identities(peptides, others)[1]
        return [
            (row, columns[index])
            for row, index in np.argwhere(mask[:, columns] & (identities >= required[:, None]))
            if align_sequences(peptides[row], others[index]).identities >= required[row]
        ]


def _score_shard(
    shared: tuple[SequenceDatabase, Sequence[Block]],
    shard: tuple[int, Indices],
    *,
    all_targets: bool,
    spanning: bool,
) -> PrefilterResult:
    (database, blocks), (block_index, queries) = shared, shard
    first_targets = np.zeros_like(queries) if all_targets else queries
    targets = blocks[block_index].targets
    targets = targets[targets >= first_targets[0]]
    is_compared = targets >= first_targets[:, None]
    scores = database._prefilter.compute_lower_bounds(database.select(queries), targets)
    nats = database._convert_to_nats(scores, queries, targets)
    is_related = is_compared & ((nats >= RELATED_NATS) | (targets == queries[:, None]))
    for pair in database._find_near_copies(queries, targets, scores, is_compared & ~is_related):
        is_related[pair] = True
    is_candidate = is_compared & ~is_related & (nats >= _CANDIDATE_NATS)
    related, candidates = (
        np.column_stack([queries[rows], targets[columns]]).astype(np.int32)
        for rows, columns in (is_related.nonzero(), is_candidate.nonzero())
    )
    if spanning:
        related = convert_labels_to_edges(label_components(len(database.sequences), related))
    return PrefilterResult(related, candidates, nats[is_candidate])


def _verify_shard(database: SequenceDatabase, candidates: Pairs, *, minimum_nats: float) -> Pairs:
    related = []
    for pairs in np.split(candidates, np.flatnonzero(np.diff(candidates[:, 0])) + 1):
        query, targets = database.sequences[pairs[0, 0]], database.select(pairs[:, 1])
        scores = np.array([[compute_alignment_score(query, target) for target in targets]])
        (nats,) = database._convert_to_nats(scores, pairs[:1, 0], pairs[:, 1])
        related.append(pairs[nats >= RELATED_NATS])
        if len(undecided := pairs[(nats >= minimum_nats) & (nats < RELATED_NATS)]):
            significant = find_significant_targets(query, database.select(undecided[:, 1]))
            related.append(undecided[significant])
    return np.concatenate(related)
