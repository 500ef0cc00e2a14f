"""Add embedding columns to a table, from the cache or from the language model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from chainsets.common.progress import ProgressCallback
from trainables.backends.cuda.device import release_gpu_memory
from trainables.embeddings.cache import EmbeddingArray, EmbeddingCache
from trainables.embeddings.inputs import get_language_model
from trainables.embeddings.revisions import LanguageModel
from trainables.selection import ChainSelector
from trainables.settings import Settings

EmbeddingFunction = Callable[[Sequence[str]], Iterator[EmbeddingArray]]
"""Yields the embeddings of each sequence in order."""


class Embeddings:
    """Compute the language-model embeddings that trials with the input `esm2` require.

    The cache is always read. A language model is loaded at the first cache miss, and then stays in
    memory. If no trial uses a language model, tables are returned unchanged.

    Args:
        trials: The settings of the trials.
        keep: Whether to write computed embeddings to the cache.
        model_directory: A directory to load the language model from, instead of the name in
            `trials`. It must contain the same revision.
        storage: A sweep's `storage`, as an absolute path or an `s3://` URI. Its cache is read
            too, and is the one that `keep` writes to.

    Attributes:
        models: The distinct language models that `trials` use.
    """

    def __init__(
        self,
        trials: Iterable[Settings],
        *,
        keep: bool = False,
        model_directory: str | Path | None = None,
        storage: str | None = None,
    ) -> None:
        self._trials = [(model, trial) for trial in trials if (model := get_language_model(trial))]
        self._keep, self._storage = keep, storage
        self._embedders: dict[LanguageModel, EmbeddingFunction] = {}
        self.models = list({model.revision: model for model, _ in self._trials}.values())
        if model_directory:
            name = str(Path(model_directory).absolute())
            self.models = [model._replace(name=name) for model in self.models]

    def __repr__(self) -> str:
        return f"Embeddings({list(map(str, self.models))}, keep={self._keep})"

    def check(self) -> None:
        """Raise `InputError` if transformers is missing, or a model has the wrong revision."""
        for model in self.models:
            model.check_revision()

    def add(self, table: pa.Table, progress: ProgressCallback | None = None) -> pa.Table:
        """Return `table` with the embeddings of every chain.

        Args:
            table: One row per chain, with a `sequence` column.
            progress: Called with the finished and total numbers of uncached residues.

        Returns:
            The table with one binary column per model, named `esm2 REVISION`. Each cell holds a
            float16 array of shape (residue_count, channel_count).

        Raises:
            InputError: If a model cannot be loaded, or the cache has too little disk space.
        """
        for model in self.models:
            table = self._add_column(table, model, table["sequence"].to_pylist(), progress)
        return table

    def add_used(self, table: pa.Table, progress: ProgressCallback | None = None) -> pa.Table:
        """Return `table` with the embeddings of the chains that the trials train on or score.

        The models are unloaded afterwards, which frees the GPU for the trials.

        Args:
            table: A dataset.
            progress: Called with the finished and total numbers of uncached residues.

        Returns:
            The table with the same columns as from `add`, which are null for unused chains.
        """
        for model, sequences in self.select_used_sequences(table).items():
            table = self._add_column(table, model, sequences, progress)
        self._embedders.clear()
        release_gpu_memory()
        return table

    def select_used_sequences(self, table: pa.Table) -> dict[LanguageModel, list[str | None]]:
        """Return, for each model, every row's sequence, or None if no trial uses the row."""
        sequences = {}
        for model in self.models:
            selector, mask = ChainSelector(table), np.zeros(len(table), dtype=bool)
            for trial_model, trial in self._trials:
                if trial_model.revision == model.revision:
                    mask[np.concatenate(list(selector.select_rows(trial).values()))] = True
            rows = zip(table["sequence"].to_pylist(), mask.tolist(), strict=True)
            sequences[model] = [sequence if is_used else None for sequence, is_used in rows]
        return sequences

    def _add_column(
        self,
        table: pa.Table,
        model: LanguageModel,
        sequences: Sequence[str | None],
        progress: ProgressCallback | None,
    ) -> pa.Table:
        distinct = dict.fromkeys(sequence for sequence in sequences if sequence is not None)
        embeddings = self._iterate_embeddings(model, distinct, progress)
        return table.append_column(model.column, build_column(model, sequences, embeddings))

    def _iterate_embeddings(
        self, model: LanguageModel, sequences: Iterable[str], progress: ProgressCallback | None
    ) -> Iterator[tuple[str, EmbeddingArray]]:
        """Yield each sequence with its embeddings, cache hits first."""
        cache, missing = EmbeddingCache(model, self._storage), []
        for sequence in sequences:
            if (embeddings := cache.load(sequence)) is None:
                missing.append(sequence)
            else:
                yield sequence, embeddings
        if not missing:
            return
        done_count, total_count = 0, sum(map(len, missing))
        if self._keep:
            cache.check_free_space(total_count)
        if model not in self._embedders:
            self._embedders[model] = load_embedder(model)
        for sequence, embeddings in zip(missing, self._embedders[model](missing), strict=True):
            if self._keep:
                cache.store(sequence, embeddings)
            done_count += len(sequence)
            if progress:
                progress(done_count, total_count)
            yield sequence, embeddings


def load_embedder(model: LanguageModel) -> EmbeddingFunction:
    """Check the revision of `model`, and load it."""
    model.check_revision()
    from trainables.embeddings.embedder import Embedder

    return Embedder(model.name).embed_all


def build_column(
    model: LanguageModel,
    sequences: Sequence[str | None],
    embeddings: Iterable[tuple[str, EmbeddingArray]],
) -> pa.Array:
    """Return a binary column with each sequence's `embeddings`, and null for None."""
    offsets = np.cumsum([0, *(len(sequence or "") for sequence in sequences)], dtype=np.int64)
    starts_by_sequence: dict[str | None, list[int]] = {}
    for sequence, start in zip(sequences, offsets[:-1].tolist(), strict=True):
        starts_by_sequence.setdefault(sequence, []).append(start)
    values = np.empty((offsets[-1], model.channels), dtype=np.float16)
    for sequence, array in embeddings:
        for start in starts_by_sequence[sequence]:
            values[start : start + len(sequence)] = array
    is_valid = np.array([sequence is not None for sequence in sequences], dtype=bool)
    # The column is binary because Arrow IPC rejects a list column of more than 2³¹ values.
    parts = np.packbits(is_valid, bitorder="little"), offsets * 2 * model.channels, values.ravel()
    return pa.Array.from_buffers(pa.large_binary(), len(sequences), [*map(pa.py_buffer, parts)])
