"""Find the evaluation chains that have a close relative in an earlier split."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from chainsets.common.filesystem import get_cache_directory
from chainsets.common.progress import report_progress
from chainsets.splits.cache import get_cache_key, load_or_compute_table, select_chain_columns

FORMAT_VERSION = 2
"""Part of the cached file's name. Increment it with `chainsets.similarity.search.VERSION`."""

CRITERION = (
    "Two chains are close relatives if they share a cluster, if their alignment is significant "
    "by both its Smith–Waterman score and phmmer (E ≤ 0.001), or if at least 80% of the shorter "
    "one is identical."
)

_MINIMUM_NATS = 10.0
"""The lowest λS − ln(mn) that is passed to phmmer. `build` uses 3 to find remote homologs too."""

_MINIMUM_PAIRS_FOR_PROGRESS = 100_000
"""A smaller search takes about a second, and prints nothing."""

_EARLIER_SPLITS = {"valid": ["train"], "test": ["train", "valid"]}
_SCHEMA = pa.schema({"id": pa.string(), "relative": pa.string()})
_Rows = list[dict[str, str]]


def find_close_relatives(dataset: pa.Table, cache_directory: Path | None = None) -> dict[str, str]:
    """Map the id of each leaked evaluation chain to the id of one relative in an earlier split.

    Args:
        dataset: Has the columns `id`, `split`, `sequence` and, optionally, `cluster`.
        cache_directory: Stores the result under the fingerprint of those columns. Defaults to
            the cache of `cull`. The result for a bundled dataset ships with the package.
    """
    return _load_relatives(dataset, cache_directory, compute_close_relatives)


def cache_family_relatives(dataset: pa.Table) -> None:
    """Cache `find_close_relatives` without a search, if `cluster` comes from an all-pairs search.

    That search accepts every pair that the screen does, so all relatives share a cluster.
    """
    _load_relatives(dataset, None, partial(compute_close_relatives, align=False))


def find_exact_relatives(dataset: pa.Table) -> dict[str, str]:
    """Return those of `find_close_relatives` that share a cluster or an identical sequence."""
    return _find_relatives(select_chain_columns(dataset).to_pylist(), align=False)


def compute_close_relatives(chains: pa.Table, *, align: bool = True) -> pa.Table:
    """Return the columns `id` and `relative`, uncached, for `chains` in id order."""
    relatives = _find_relatives(chains.to_pylist(), align=align)
    rows = [{"id": chain_id, "relative": relatives[chain_id]} for chain_id in sorted(relatives)]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _load_relatives(
    dataset: pa.Table, cache_directory: Path | None, compute: Callable[[pa.Table], pa.Table]
) -> dict[str, str]:
    chains = select_chain_columns(dataset)
    name = f"leakage-{FORMAT_VERSION}-{get_cache_key(chains)}.parquet"
    cache = cache_directory or get_cache_directory() / "cull"
    table = load_or_compute_table(name, cache, partial(compute, chains))
    return dict(zip(table["id"].to_pylist(), table["relative"].to_pylist(), strict=True))


def _find_relatives(chains: _Rows, *, align: bool) -> dict[str, str]:
    relatives: dict[str, str] = {}
    for split, earlier_splits in _EARLIER_SPLITS.items():
        queries = [chain for chain in chains if chain["split"] == split]
        targets = [chain for chain in chains if chain["split"] in earlier_splits]
        relatives |= _match_column(queries, targets, "cluster")
        relatives |= _match_column(queries, targets, "sequence")
        queries = [chain for chain in queries if chain["id"] not in relatives]
        if align and queries and targets:
            relatives |= _search_homologs(queries, targets, split)
    return relatives


def _match_column(queries: _Rows, targets: _Rows, column: str) -> dict[str, str]:
    """Map each query's id to the first target with the same non-empty value of `column`."""
    ids = {target[column]: target["id"] for target in reversed(targets) if target.get(column)}
    return {query["id"]: ids[query[column]] for query in queries if query.get(column) in ids}


def _search_homologs(queries: _Rows, targets: _Rows, split: str) -> dict[str, str]:
    """Map each query's id to the first target with which it has a significant alignment."""
    from chainsets.similarity.search import related_pairs

    quiet = len(queries) * len(targets) < _MINIMUM_PAIRS_FOR_PROGRESS
    title = f"Searching earlier splits for relatives of {split} chains"
    # Copies of a sequence would multiply the pairs, so only the first target of each is searched.
    target_ids: dict[str, str] = {}
    for target in targets:
        target_ids.setdefault(target["sequence"], target["id"])
    sequences, others = list({query["sequence"] for query in queries}), list(target_ids)
    with report_progress(title, quiet) as progress:
        pairs = related_pairs(sequences, others, minimum_nats=_MINIMUM_NATS, progress=progress)
    first_pairs = pairs[np.unique(pairs[:, 0], return_index=True)[1]]
    relatives = {sequences[query]: target_ids[others[target]] for query, target in first_pairs}
    return {q["id"]: relatives[q["sequence"]] for q in queries if q["sequence"] in relatives}
