"""Embeddings as a network input: a zero-copy view of the column that `Embeddings` adds."""

from functools import cache
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainables.embeddings.revisions import LanguageModel, resolve_language_model
from trainables.inputs import Input, RowIndices
from trainables.settings import Settings


class EmbeddingInput(Input):
    """A language model's last hidden state, stored as float16."""

    whole_chain = True
    model: ClassVar[LanguageModel]

    def __init__(self, table: pa.Table) -> None:
        if self.model.column not in table.column_names:
            raise ValueError(f"table has no column {self.model.column!r}; call Embeddings.add")
        # The chunks are separate objects in Ray's store, and combining them would copy them.
        self._chunk_values, bounds = [], [np.empty((0, 3), np.int64)]
        for index, chunk in enumerate(table[self.model.column].chunks):
            _, offsets, content = chunk.buffers()
            ends = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset) // 2
            self._chunk_values.append(np.frombuffer(content, np.float16, ends[-1]))
            bounds.append(np.column_stack([np.full(len(chunk), index), ends[:-1], ends[1:]]))
        self._bounds = np.concatenate(bounds)
        """For each row, its chunk and the start and end of its values."""

    def check(self) -> None:
        """Skip validation: the constructor fixes the shape, and `pack` fixes the dtype."""

    def pack(self, rows: RowIndices, lengths: NDArray[np.int64]) -> NDArray[Any]:
        import torch  # torch converts float16 to float32 several times faster than numpy.

        chains = zip(self._bounds[rows].tolist(), lengths.tolist(), strict=True)
        parts = [
            self._chunk_values[index][start:end][: length * self.channels]
            for (index, start, end), length in chains
        ]
        return torch.from_numpy(np.concatenate(parts).reshape(-1, self.channels)).float().numpy()


def get_embedding_input(name: str) -> type[EmbeddingInput]:
    """Return the input type for a value of the setting `language_model`."""
    return _create_input_type(resolve_language_model(name))


def get_language_model(settings: Settings) -> LanguageModel | None:
    """Return the language model whose embeddings a trial uses, or None."""
    parts = settings.input_type.parts
    return next((part.model for part in parts if issubclass(part, EmbeddingInput)), None)


@cache
def _create_input_type(model: LanguageModel) -> type[EmbeddingInput]:
    return type("EmbeddingInput", (EmbeddingInput,), {"model": model, "channels": model.channels})
