"""Cluster chains into sequence families: the connected components of the related pairs.

Only the representatives of near-identical sequences are compared with each other, and a candidate
pair is not verified if other pairs already connect its sequences.
"""

import hashlib
import itertools
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chainsets.common.filesystem import write_atomically
from chainsets.common.progress import ProgressCallback, split_progress
from chainsets.similarity.collapse import MIN_COLLAPSED_LENGTH, find_representatives
from chainsets.similarity.database import (
    MINIMUM_NATS,
    NO_PAIRS,
    Block,
    Indices,
    Pairs,
    SequenceDatabase,
    convert_labels_to_edges,
    label_components,
)
from chainsets.similarity.mmseqs import find_mmseqs_pairs
from chainsets.similarity.search import VERSION, expand_pairs
from chainsets.splits.groups import find_components
from chainsets.splits.rules import SearchMethod

_PROBABLE_NATS = 8.0
"""Candidates with this prefilter score are verified first, because most are related."""

_BORDERLINE_NATS, _MEMBER_NATS = 2.0, 6.0
"""If unrelated representatives reach the first prefilter score, the sequences that they represent
are aligned too, and passed to phmmer if they reach the second."""

type _Mask = NDArray[np.bool_]


def find_families(
    chains: dict[str, str],
    clusters: dict[str, str],
    *,
    search: SearchMethod = "phmmer",
    workers: int | None = None,
    cache: Path | None = None,
    progress: ProgressCallback | None = None,
) -> dict[str, str]:
    """Map each chain id to its family, which is named after its smallest chain id.

    Args:
        chains: The sequence of each chain id.
        clusters: The known cluster of some chains. These are not searched against each other.
        search: The program that decides whether two sequences are related.
        workers: The number of threads; all cores by default.
        cache: A directory that stores the last `phmmer` search, to search only what has changed.
        progress: Called with the completed and the total number of steps.
    """
    database = SequenceDatabase(list(chains.values()))
    is_query = np.ones(len(database.sequences), bool)
    is_query[database.indices[np.array([name in clusters for name in chains], bool)]] = False
    queries, representatives = np.flatnonzero(is_query), np.arange(len(is_query))
    representatives[queries] = queries[find_representatives(database.select(queries))]
    graph = _FamilyGraph(database, is_query, representatives, workers)
    if len(queries) and search == "mmseqs":
        graph.add_mmseqs_hits()
    elif len(queries):
        stages = split_progress(progress, 9, 1)
        borderline = graph.add_representative_hits(cache, stages[0])
        graph.add_member_hits(borderline, stages[1])
    links = zip(chains, (f"family {i}" for i in graph.labels[database.indices]), strict=True)
    return find_components(chains, itertools.chain(clusters.items(), links))


@dataclass
class _FamilyGraph:
    """The components of the related pairs found so far, of which one side is in `is_query`."""

    database: SequenceDatabase
    is_query: _Mask
    representatives: Indices
    workers: int | None

    def __post_init__(self) -> None:
        self.labels = np.arange(len(self.is_query))
        self.is_representative = self.representatives == self.labels
        self._add_edges(convert_labels_to_edges(self.representatives))

    def add_mmseqs_hits(self) -> None:
        """Search the representatives with MMseqs2."""
        targets = np.flatnonzero(self.is_representative)
        queries = targets[self.is_query[targets]]
        select = self.database.select
        rows, columns = find_mmseqs_pairs(select(queries), select(targets), self.workers).T
        self._add_edges(np.column_stack([queries[rows], targets[columns]]))

    def add_representative_hits(
        self, cache: Path | None, progress: ProgressCallback | None
    ) -> Pairs:
        """Search the representatives, and return the borderline pairs of different families."""
        path = cache / f"search-{VERSION}.npz" if cache else None
        nodes = np.flatnonzero(self.is_representative)
        keys = (f"{self.is_query[node]} {self.database.sequences[node]}" for node in nodes)
        digests = np.zeros(len(self.labels), "S32")
        digests[nodes] = [hashlib.sha256(key.encode()).hexdigest()[:32] for key in keys]
        is_cached, is_intact, edges, cached_borderline = _load_cached_search(path, digests)
        self._add_edges(edges)

        # A family that lost a sequence may fall apart, but cannot merge with another old one.
        is_new, is_stale = self.is_representative & ~is_cached, is_cached & ~is_intact
        blocks = [
            Block(np.flatnonzero(rows & row_filter), np.flatnonzero(columns & column_filter))
            for rows, columns in (
                (is_new, self.is_representative),
                (is_stale, is_new | is_stale),
                (is_intact, is_new),
            )
            for row_filter, column_filter in (
                (self.is_query, True),
                (~self.is_query, self.is_query),
            )
        ]
        borderline = np.concatenate([cached_borderline, self._search_blocks(blocks, progress)])
        borderline = np.unique(borderline[self._is_unconnected(borderline)], axis=0)
        if path:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, digests=digests, labels=self.labels, borderline=borderline)
        return borderline

    def add_member_hits(self, borderline: Pairs, progress: ProgressCallback | None) -> None:
        """Find the pairs that are related although their representatives are not."""
        pairs = np.sort(expand_pairs(borderline, self.representatives, self.representatives))
        pairs = pairs[~self.is_representative[pairs].all(axis=1)]
        stages = split_progress(progress, 1, 1)
        self._verify_candidates(pairs, stages[0], _MEMBER_NATS)
        # One substitution can make a peptide a near copy, at a score that is not borderline.
        peptides = np.flatnonzero(self.database.lengths < MIN_COLLAPSED_LENGTH)
        self._search_blocks([Block(peptides, np.flatnonzero(~self.is_representative))], stages[1])

    def _search_blocks(self, blocks: list[Block], progress: ProgressCallback | None) -> Pairs:
        """Add the related pairs of `blocks`, and return the borderline candidates."""
        stages = split_progress(progress, 5, 1, 4)
        related, candidates, nats = self.database.run_prefilter(
            blocks, spanning=True, workers=self.workers, progress=stages[0]
        )
        self._add_edges(related)
        # Of the probable candidates, the best one between two components usually connects them.
        probable = np.flatnonzero((nats >= _PROBABLE_NATS) & self._is_unconnected(candidates))
        probable = probable[np.argsort(-nats[probable])]
        components = np.sort(self.labels[candidates[probable]])
        best = probable[np.unique(components, axis=0, return_index=True)[1]]
        self._verify_candidates(candidates[best], stages[1])
        self._verify_candidates(np.delete(candidates, best, axis=0), stages[2])
        return candidates[nats >= _BORDERLINE_NATS]

    def _verify_candidates(
        self,
        candidates: Pairs,
        progress: ProgressCallback | None,
        minimum_nats: float = MINIMUM_NATS,
    ) -> None:
        candidates = candidates[self._is_unconnected(candidates)]
        self._add_edges(
            self.database.verify_candidates(candidates, minimum_nats, self.workers, progress)
        )

    def _add_edges(self, edges: Pairs) -> None:
        known_edges = convert_labels_to_edges(self.labels)
        self.labels = label_components(len(self.labels), known_edges, edges)

    def _is_unconnected(self, pairs: Pairs) -> _Mask:
        return np.asarray(self.labels[pairs[:, 0]] != self.labels[pairs[:, 1]])


def _load_cached_search(
    path: Path | None, digests: NDArray[np.bytes_]
) -> tuple[_Mask, _Mask, Pairs, Pairs]:
    """Read a stored search. `digests` is empty for the sequences that are not representatives.

    Returns:
        Which of `digests` it includes, which of them are in a family that lost no representative,
        the edges of those families, and the borderline pairs.
    """
    is_cached, is_intact = np.zeros((2, len(digests)), bool)
    if not (path and zipfile.is_zipfile(path)):
        return is_cached, is_intact, NO_PAIRS, NO_PAIRS
    with np.load(path) as stored:
        cached, labels, borderline = stored["digests"], stored["labels"], stored["borderline"]
    index = {digest: position for position, digest in enumerate(digests) if digest}
    nodes = np.array([index.get(digest, -1) for digest in cached], np.int32)
    intact = (nodes >= 0) & ~np.isin(labels, labels[(nodes < 0) & (cached != b"")])
    is_cached[nodes[nodes >= 0]] = is_intact[nodes[intact]] = True
    _, first, inverse = np.unique(labels[intact], return_index=True, return_inverse=True)
    edges = np.column_stack([nodes[intact], nodes[intact][first][inverse]])
    return is_cached, is_intact, edges, nodes[borderline[(nodes[borderline] >= 0).all(axis=1)]]
