"""Compute a sweep's embeddings on the cluster, and put them in the object store in chunks.

The workers fill the cache. The driver then copies it into the object store a chunk at a time, so
it holds the embeddings once, and losing a worker loses none.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import ray

from chainsets.common.filesystem import MIB
from chainsets.common.parallel import map_in_threads
from chainsets.common.progress import ProgressCallback
from orchestrator.cluster import ray_compat
from orchestrator.cluster.capacity import ClusterCapacity, ResourceRequest
from orchestrator.cluster.embedding_worker import (
    STORAGE_THREAD_COUNT,
    EmbeddingTask,
    MissingModelError,
)
from orchestrator.cluster.pool import WorkerPool, WorkerResources
from trainables.backends.cuda.device import release_gpu_memory
from trainables.embeddings.cache import EmbeddingCache
from trainables.embeddings.columns import build_column, load_embedder
from trainables.embeddings.copies import prefer_copy
from trainables.embeddings.revisions import MODEL_FILES, LanguageModel, fetch_file

logger = logging.getLogger(__name__)

CHUNK_BYTES = 32 * MIB
_CPU_SHARD_RESIDUE_COUNT, _GPU_SHARD_RESIDUE_COUNT = 4096, 8192


@dataclass(frozen=True)
class ClusterEmbedder:
    """Computes the embeddings of one run, on the Ray that this process is connected to."""

    capacity: ClusterCapacity
    is_local: bool
    storage: str | None
    variables: Mapping[str, str]
    """The environment variables with which workers access `storage`."""
    check_nodes: Callable[[ClusterCapacity], None]
    """Called repeatedly while workers run, to refuse a node that has just joined."""
    log: Callable[[str], None]
    progress: ProgressCallback

    def put_column(self, model: LanguageModel, sequences: Sequence[str | None]) -> list[Any]:
        """Return an `ObjectRef` to each chunk of the column for rows with these `sequences`."""
        cache = EmbeddingCache(model, self.storage)
        self._fill_cache(model, cache, cache.find_missing(_get_distinct(sequences)))
        chunks = _split_by_length(sequences, CHUNK_BYTES // (2 * model.channels))
        references, corrupt = dict[int, Any](), list[str]()
        for is_retry in (False, True):
            self._fill_cache(model, cache, _get_distinct(corrupt))
            for index in sorted(set(range(len(chunks))) - references.keys()):
                distinct = _get_distinct(chunks[index])
                arrays = map_in_threads(cache.load, distinct, STORAGE_THREAD_COUNT)
                loaded = {s: a for s, a in zip(distinct, arrays, strict=True) if a is not None}
                if len(loaded) == len(distinct):
                    references[index] = ray.put(build_column(model, chunks[index], loaded.items()))
                elif is_retry:
                    raise OSError(f"cannot read embeddings from {self.storage or 'the cache'}")
                else:
                    corrupt += [sequence for sequence in distinct if sequence not in loaded]
        return [references[index] for index in range(len(chunks))]

    def _fill_cache(self, model: LanguageModel, cache: EmbeddingCache, missing: list[str]) -> None:
        if not (total_count := sum(map(len, missing))):
            return
        cache.check_free_space(total_count)
        missing = sorted(missing, key=len, reverse=True)  # Similar lengths batch well.
        gpu_count = self._get_embedding_capacity(self.capacity).count_slots(ResourceRequest(1))
        # One worker would gain nothing, and a local Ray for `device: cpu` has hidden the GPU.
        embed = self._embed_here if self.is_local and gpu_count < 2 else self._embed_on_workers
        done_count = 0
        for residue_count in embed(model, cache, missing):
            done_count += residue_count
            self.progress(done_count, total_count)
        release_gpu_memory()

    def _embed_here(
        self, model: LanguageModel, cache: EmbeddingCache, sequences: list[str]
    ) -> Iterator[int]:
        for sequence, array in zip(sequences, load_embedder(model)(sequences), strict=True):
            cache.store(sequence, array)
            yield len(sequence)

    def _embed_on_workers(
        self, model: LanguageModel, cache: EmbeddingCache, sequences: list[str]
    ) -> Iterator[int]:
        """Yield the residue count of each shard once it is in the cache."""
        uses_gpus = self._get_embedding_capacity(self.capacity).uses_gpus
        shard_size = _GPU_SHARD_RESIDUE_COUNT if uses_gpus else _CPU_SHARD_RESIDUE_COUNT
        shards = _split_by_length(sequences, shard_size)
        count = f"{len(sequences):,} sequence{'s' * (len(sequences) > 1)}"
        self.log(f"embedding {count} on the {'GPUs' if uses_gpus else 'CPUs'}")
        task, warnings = EmbeddingTask(model, self.storage), set[str | None]([None])
        with WorkerPool(self._plan_workers, self.variables) as pool:
            while shards:
                try:
                    for result in pool.map(EmbeddingTask.embed_shard, task, list(shards)):
                        for sequence, array in result.arrays.items():
                            cache.store(sequence, array)
                        if result.warning not in warnings:
                            warnings.add(result.warning)
                            logger.warning(result.warning)
                        yield sum(map(len, shards.pop(0)))
                except MissingModelError:
                    if task.model_files:
                        raise
                    self.log(f"sending {model.name} to the workers")
                    task = replace(task, model_files=_put_model_files(prefer_copy(model)))

    def _plan_workers(self) -> list[WorkerResources]:
        """Return a worker for each GPU or, without GPUs, for each node, to load the model once."""
        capacity = self.capacity.replace_nodes(ray_compat.list_live_nodes())
        self.check_nodes(capacity)
        if (capacity := self._get_embedding_capacity(capacity)).uses_gpus:
            return [WorkerResources(num_gpus=1)] * capacity.count_slots(ResourceRequest(1))
        nodes = [*capacity.nodes, *capacity.list_launchable_nodes()]
        return [WorkerResources(num_cpus=node.cpus) for node in nodes if node.cpus]

    @staticmethod
    def _get_embedding_capacity(capacity: ClusterCapacity) -> ClusterCapacity:
        """Embedding uses GPUs even if the trials do not."""
        return replace(capacity, device="auto") if capacity.device == "cpu" else capacity


def _get_distinct(sequences: Sequence[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, sequences)))


def _split_by_length[Item: str | None](items: Sequence[Item], length: int) -> list[list[Item]]:
    """Split sequences into consecutive groups of about `length` residues."""
    sequences: Sequence[str | None] = items
    starts = np.cumsum([0, *(len(sequence or "") for sequence in sequences)])
    groups = groupby(range(len(items)), lambda index: starts[index] // length)
    return [[items[index] for index in indices] for _, indices in groups]


def _put_model_files(model: LanguageModel) -> dict[str, Any]:
    paths = {file_name: fetch_file(model.name, file_name) for file_name in MODEL_FILES}
    return {name: ray.put(np.asarray(np.memmap(path, mode="r"))) for name, path in paths.items()}
