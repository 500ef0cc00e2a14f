"""The part of embedding that runs on a cluster's workers."""

import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import ray

from chainsets.common.parallel import map_in_threads
from chainsets.errors import InputError
from orchestrator.cluster.resources import count_available_cpus
from trainables.backends.cuda.device import (
    describe_unusable_gpu,
    is_gpu_usable,
)
from trainables.embeddings.cache import EmbeddingArray, EmbeddingCache
from trainables.embeddings.columns import EmbeddingFunction, load_embedder
from trainables.embeddings.copies import prefer_copy, write_copy_file
from trainables.embeddings.revisions import MODEL_FILES, LanguageModel, fetch_file
from trainables.steps import SIMULATED_GPU_VARIABLE

STORAGE_THREAD_COUNT = 16
"""Concurrent cache reads or writes, which hide the latency of S3."""


class MissingModelError(InputError):
    """A node can neither read nor download the language model."""


class EmbeddedShard(NamedTuple):
    """A worker's result for one shard of sequences."""

    arrays: Mapping[str, EmbeddingArray]
    """The embeddings by sequence. Empty if the worker has written them to the storage."""
    warning: str | None = None


@dataclass
class EmbeddingTask:
    """The shared data of an embedding map. A worker loads the model at its first shard."""

    model: LanguageModel
    storage: str | None
    model_files: Mapping[str, Any] = field(default_factory=dict)
    """An `ObjectRef` to each of `MODEL_FILES`, once a node has failed to obtain them."""

    def embed_shard(self, sequences: list[str]) -> EmbeddedShard:
        """Embed `sequences` on this worker's GPU or cores."""
        embed, warning = self._embedder
        arrays = dict(zip(sequences, embed(sequences), strict=True))
        if self.storage:
            cache = EmbeddingCache(self.model, self.storage)
            items, arrays = list(arrays.items()), {}
            list(map_in_threads(lambda item: cache.store(*item), items, STORAGE_THREAD_COUNT))
        return EmbeddedShard(arrays, warning)

    @cached_property
    def _embedder(self) -> tuple[EmbeddingFunction, str | None]:
        model = self._obtain_model()
        resources = ray.get_runtime_context().get_assigned_resources()
        thread_count, warning = int(resources.get("CPU", 1)), None
        if not resources.get("GPU"):  # A worker that requested no GPU can still see all of them.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        elif not os.environ.get(SIMULATED_GPU_VARIABLE) and not is_gpu_usable():
            thread_count = count_available_cpus()
            warning = f"warning: {describe_unusable_gpu()}. Embedding on its CPUs."
        import torch

        torch.set_num_threads(thread_count)
        return load_embedder(model), warning

    def _obtain_model(self) -> LanguageModel:
        try:
            return _check_model(prefer_copy(self.model))
        except MissingModelError:
            if not self.model_files:
                raise
        for file_name, reference in self.model_files.items():
            write_copy_file(self.model, file_name, [ray.get(reference)])
        return _check_model(prefer_copy(self.model))


def _check_model(model: LanguageModel) -> LanguageModel:
    try:
        model.check_revision()
        for file_name in MODEL_FILES:
            fetch_file(model.name, file_name)
    except InputError as error:
        raise MissingModelError(f"node {platform.node()}: {error}") from error
    return model
