"""Copies of a language model's files, on cluster nodes that cannot read or download it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from chainsets.common.filesystem import get_cache_directory, write_atomically
from trainables.embeddings.revisions import MODEL_FILES, LanguageModel


def prefer_copy(model: LanguageModel) -> LanguageModel:
    """Return this machine's copy of `model` if it is complete, and otherwise `model`."""
    directory = _get_copy_directory(model)
    has_copy = all((directory / file_name).is_file() for file_name in MODEL_FILES)
    return model._replace(name=str(directory)) if has_copy else model


def write_copy_file(model: LanguageModel, file_name: str, chunks: Iterable[Any]) -> None:
    """Write one of the `MODEL_FILES` of the copy from buffers, unless it exists."""
    if not (path := _get_copy_directory(model) / file_name).is_file():
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(chunks)


def _get_copy_directory(model: LanguageModel) -> Path:
    return get_cache_directory() / "language-models" / model.revision
