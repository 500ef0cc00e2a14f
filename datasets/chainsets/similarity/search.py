"""Find the related pairs among sequences, or between two sets of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from chainsets.common.progress import ProgressCallback, split_progress
from chainsets.similarity.database import (
    MINIMUM_NATS,
    RELATED_NATS,
    Block,
    Indices,
    Pairs,
    SequenceDatabase,
)

VERSION = 3
"""Part of cache keys. Increment it whenever the result of a search may change."""


def expand_pairs(pairs: Pairs, row_groups: Indices, column_groups: Indices) -> Pairs:
    """Return the sorted (i, j) for which (`row_groups[i]`, `column_groups[j]`) is in `pairs`."""
    size = 1 + max(array.max(initial=0) for array in (pairs, row_groups, column_groups))
    matrix: Any = csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(size, size))
    return np.column_stack(matrix[row_groups][:, column_groups].sorted_indices().nonzero()).astype(
        np.int32
    )


def related_pairs(
    sequences: Sequence[str],
    others: Sequence[str] | None = None,
    *,
    minimum_nats: float = MINIMUM_NATS,
    workers: int | None = None,
    progress: ProgressCallback | None = None,
) -> NDArray[np.int32]:
    """Find the pairs of related sequences, ignoring expression tags.

    Two sequences are related if their alignment is significant (phmmer E ≤ 0.001 in a database of
    10,000 sequences), or if at least 80% of the shorter one, and 7 residues, are identical.

    Args:
        sequences: Protein sequences in upper case.
        others: If given, compare `sequences` with these instead of with each other.
        minimum_nats: Pairs whose Smith–Waterman score λS − ln(mn) is lower are not passed to
            phmmer. A higher value is faster, and omits remote homologs.
        workers: The number of threads; all cores by default.
        progress: Called with the completed and the total number of steps.

    Returns:
        Sorted index pairs (i, j), of shape (pairs, 2). Both index `sequences`, with i < j, unless
        `others` is given, which j then indexes.
    """
    database = SequenceDatabase([*sequences, *(() if others is None else others)])
    rows = database.indices[: len(sequences)]
    columns = rows if others is None else database.indices[len(sequences) :]
    blocks = [Block(np.unique(rows), np.unique(columns))]
    if others is not None:
        blocks.append(Block(blocks[0].targets, blocks[0].queries))
    stages = split_progress(progress, 1, 1)
    related, candidates, _ = database.run_prefilter(blocks, workers=workers, progress=stages[0])
    verified = database.verify_candidates(candidates, minimum_nats, workers, stages[1])
    pairs = np.concatenate([related, verified])
    pairs = expand_pairs(np.concatenate([pairs, pairs[:, ::-1]]), rows, columns)
    return pairs[pairs[:, 0] < pairs[:, 1]] if others is None else pairs


def find_closest_relatives(
    queries: Sequence[str], targets: Sequence[str], *, progress: ProgressCallback | None = None
) -> list[list[int]]:
    """Return, for each query, the indices of some related targets, including the closest.

    This suits few queries and many targets. Unlike `related_pairs`, it never uses a target as the
    phmmer query, which needs a profile per target, so results near the threshold may differ.
    """
    database = SequenceDatabase([*queries, *targets])
    rows, columns = np.split(database.indices, [len(queries)])
    stages = split_progress(progress, 2, 1)
    related, candidates, _ = database.run_prefilter(
        [Block(np.unique(rows), np.unique(columns))], all_targets=True, progress=stages[0]
    )
    # A query with a relative above `RELATED_NATS` cannot have its closest one below.
    has_relative = np.isin(candidates[:, 0], related[:, 0])
    close = database.verify_candidates(candidates[has_relative], RELATED_NATS)
    remote = database.verify_candidates(candidates[~has_relative], progress=stages[1])
    relatives: list[list[int]] = [[] for _ in queries]
    for query, target in expand_pairs(np.concatenate([related, close, remote]), rows, columns):
        relatives[query].append(int(target))
    return relatives
