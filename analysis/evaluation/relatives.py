"""Find homologs among the chains of the ground truth, and between them and training chains."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from analysis.evaluation.inputs import GroundTruth
from chainsets.common.filesystem import write_atomically
from chainsets.common.progress import ProgressCallback
from chainsets.fasta import FastaRecord


class TrainingRelative(NamedTuple):
    """The best-aligning related training chain, `nearest`, of an evaluated `chain`."""

    chain: str
    nearest: str
    identity: float
    coverage: float


def assign_families(
    truth: GroundTruth,
    cache_directory: Path | None = None,
    progress: ProgressCallback | None = None,
) -> dict[str, str]:
    """Return each chain's family: its `cluster`, merged by a search if any chain has none."""
    clusters: list[Any] = [None] * len(truth.ids)
    if "cluster" in truth.table.column_names:
        clusters = truth.table["cluster"].to_pylist()
    if None not in clusters:
        return dict(zip(truth.ids, clusters, strict=True))
    from chainsets.splits.families import find_families
    from chainsets.splits.groups import find_components

    def search() -> Any:
        chains = {str(index): sequence for index, sequence in enumerate(truth.sequences)}
        families = find_families(chains, {}, progress=progress)
        return [(int(index), int(family)) for index, family in families.items()]

    pairs = _run_cached_search(search, truth.sequences, cache_directory)
    edges = [(truth.ids[i], truth.ids[j]) for i, j in pairs]
    edges += [(id, f"cluster {name}") for id, name in zip(truth.ids, clusters, strict=True) if name]
    return find_components(truth.ids, edges)


def find_training_relatives(
    truth: GroundTruth,
    training: Sequence[FastaRecord],
    cache_directory: Path | None = None,
    progress: ProgressCallback | None = None,
) -> list[TrainingRelative]:
    """Return the nearest chain in `training` for each chain of `truth` that has a relative."""
    from chainsets.similarity.alignment import align_sequences
    from chainsets.similarity.search import find_closest_relatives

    # Duplicate sequences are searched once, under the alphabetically first name.
    names = {sequence: name for name, sequence in sorted(training, reverse=True)}
    queries, targets = sorted(set(truth.sequences)), sorted(names)

    def search() -> Any:
        nearest = {}
        hits = find_closest_relatives(queries, targets, progress=progress)
        for query, indices in zip(queries, hits, strict=True):
            if indices:
                alignments = ((index, align_sequences(query, targets[index])) for index in indices)
                index, best = max(alignments, key=lambda pair: pair[1].score)
                nearest[query] = index, best.identity, best.coverage
        return nearest

    nearest = _run_cached_search(search, (queries, targets), cache_directory)
    return [
        TrainingRelative(chain, names[targets[nearest[sequence][0]]], *nearest[sequence][1:])
        for chain, sequence in zip(truth.ids, truth.sequences, strict=True)
        if sequence in nearest
    ]


def _run_cached_search(search: Callable[[], Any], sequences: object, directory: Path | None) -> Any:
    """Return the result of `search`, cached as JSON under a digest of its input `sequences`."""
    from chainsets.similarity.search import VERSION

    if directory is None:
        return search()
    path = directory / f"{VERSION}-{hashlib.sha256(repr(sequences).encode()).hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    result = search()
    with suppress(OSError), write_atomically(path) as temporary_path:  # The cache is optional.
        temporary_path.write_text(json.dumps(result))
    return result
