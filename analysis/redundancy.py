"""Similarity of validation and test chains to the training chains, or to external sequences."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from chainsets.common.progress import ProgressCallback
from chainsets.fasta import FastaRecord, read_fasta
from chainsets.similarity.alignment import REDUNDANT_COVERAGE, REDUNDANT_IDENTITY, is_redundant
from chainsets.similarity.kmers import KMER_LENGTH, REDUNDANT_KMER_FRACTION, find_kmer_neighbors
from chainsets.splits.cache import get_cache_key, load_or_compute_table, select_chain_columns

FORMAT_VERSION = 2
"""Part of the cache file name. Increment it when a criterion changes."""

CRITERIA = {
    "kmer": f"one other chain has over {REDUNDANT_KMER_FRACTION:.0%} of its {KMER_LENGTH}-mers",
    "alignment": (
        f"a Smith–Waterman alignment has over {REDUNDANT_IDENTITY:.0%} identity "
        f"and covers at least {REDUNDANT_COVERAGE:.0%} of it"
    ),
    "cluster": "it shares a cluster with a training chain",
}
"""The condition under which each criterion removes a chain."""

REDUNDANCY_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "split": pa.string(),
        "length": pa.int32(),
        "kmer": pa.bool_(),
        "alignment": pa.bool_(),
        "cluster": pa.bool_(),
        "nearest": pa.string(),
        "score": pa.int32(),
        "identity": pa.float32(),
        "coverage": pa.float32(),
        "shared_kmers": pa.float32(),
    }
)
"""A row per validation and test chain, in id order.

- `kmer`, `alignment`, `cluster`: whether that criterion removes it. `cluster` is null where the
  chain has none, and against external sequences.
- `nearest`: the best-scoring chain that meets the alignment criterion, or else the best-scoring
  chain. `score`, `identity` and `coverage` are those of its alignment.
"""


def redundancy(
    dataset: pa.Table,
    cache: Path | None = None,
    *,
    against: Path | None = None,
    progress: ProgressCallback | None = None,
) -> pa.Table:
    """Compare each validation and test chain with the training chains.

    Args:
        dataset: A dataset table with the columns `id`, `split`, `sequence` and, optionally,
            `cluster`.
        cache: A directory in which to store the result, keyed by the values that it depends on. The
            results for bundled datasets are precomputed.
        against: A FASTA file to compare with instead of the training chains.
        progress: A callback for the progress of the alignments.

    Returns:
        One row per validation and test chain, in id order. The boolean columns `kmer`, `alignment`
        and `cluster` state whether each criterion removes the chain; `nearest`, `score`,
        `identity`, `coverage` and `shared_kmers` describe its closest match.
    """
    chains = select_chain_columns(dataset)
    records = sorted(read_fasta(against)) if against else None
    name = f"redundancy-{FORMAT_VERSION}-{get_cache_key(chains, records)}.parquet"
    return load_or_compute_table(name, cache, lambda: compute_redundancy(chains, records, progress))


def compute_redundancy(
    chains: pa.Table,
    external_records: Sequence[FastaRecord] | None = None,
    progress: ProgressCallback | None = None,
) -> pa.Table:
    """Compute `redundancy` without the cache, for `chains` in id order."""
    from chainsets.similarity.nearest import find_nearest_targets

    training_rows = chains.filter(pc.field("split") == "train").to_pylist()
    rows = chains.filter(pc.field("split").isin(["valid", "test"])).to_pylist()
    clusters = {chain.get("cluster") for chain in training_rows}
    for row in rows:
        has_cluster = external_records is None and row.get("cluster") is not None
        row["cluster"] = row["cluster"] in clusters if has_cluster else None
        row |= {"length": len(row["sequence"]), "kmer": False, "alignment": False}
    records = external_records or [FastaRecord(row["id"], row["sequence"]) for row in training_rows]
    # Align each distinct sequence once, under the first of its names.
    names: dict[str, str] = {}
    for name, sequence in records:
        names.setdefault(sequence, name)
    if rows and names:
        queries, targets = [row["sequence"] for row in rows], list(names)
        nearest = find_nearest_targets(queries, targets, progress=progress)
        _, fractions = find_kmer_neighbors(queries, targets)
        for row, (target, alignment), kmer_fraction in zip(rows, nearest, fractions, strict=True):
            row |= {
                "kmer": kmer_fraction > REDUNDANT_KMER_FRACTION,
                "alignment": is_redundant(alignment),
                "nearest": names[targets[target]],
                "score": alignment.score,
                "identity": alignment.identity,
                "coverage": alignment.coverage,
                "shared_kmers": kmer_fraction,
            }
    return pa.Table.from_pylist(rows, REDUNDANCY_SCHEMA)


def format_removed_counts(table: pa.Table) -> list[str]:
    """Return one line per applicable criterion, with the chains that it removes from each split."""
    splits = {name: table.filter(pc.field("split") == name) for name in ("valid", "test")}
    lines = []
    for criterion, meaning in CRITERIA.items():
        if table[criterion].null_count < len(table):
            counts = [f"{len(t.filter(t[criterion]))} of {len(t)} {s}" for s, t in splits.items()]
            lines.append(f"{criterion}: {', '.join(counts)} ({meaning})")
    return lines
