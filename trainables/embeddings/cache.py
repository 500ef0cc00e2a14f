"""The embedding cache: one directory per model revision, and one file per sequence."""

import hashlib
import io
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chainsets.common.filesystem import get_cache_directory, write_atomically
from chainsets.common.storage import open_filesystem
from chainsets.errors import InputError
from trainables.embeddings.revisions import LanguageModel

EmbeddingArray = NDArray[np.float16]
"""The embeddings of one chain, with shape (residue_count, channel_count)."""


@dataclass(frozen=True)
class _Directory:
    path: Path
    relocation_hint: str

    def list_names(self) -> list[str]:
        return [path.name for path in self.path.glob("*.npy")]

    def read_array(self, name: str) -> EmbeddingArray:
        array: EmbeddingArray = np.load(self.path / name)
        return array

    def write_array(self, name: str, array: EmbeddingArray) -> None:
        try:
            with write_atomically(self.path / name) as path, path.open("wb") as file:
                np.save(file, array)
        except OSError as error:  # ENOSPC from a write carries no file name.
            raise OSError(error.errno, error.strerror or str(error), str(self.path)) from error

    def check_free_space(self, required_bytes: int) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"{self.path}: {error.strerror}; make it writable, {self.relocation_hint}"
            raise InputError(message) from error
        if required_bytes > (free_bytes := shutil.disk_usage(self.path).free):
            raise InputError(
                f"{self.path}: the embeddings need {required_bytes / 1e9:.1f} GB, but only "
                f"{free_bytes / 1e9:.1f} GB is free; free some space, {self.relocation_hint}"
            )


@dataclass(frozen=True)
class _Bucket:
    uri: str
    prefix: str

    def list_names(self) -> list[str]:
        from pyarrow.fs import FileSelector

        filesystem, root = open_filesystem(self.uri)
        selector = FileSelector(f"{root}/{self.prefix}", allow_not_found=True)
        return [info.base_name for info in filesystem.get_file_info(selector)]

    def read_array(self, name: str) -> EmbeddingArray:
        filesystem, root = open_filesystem(self.uri)
        with filesystem.open_input_stream(f"{root}/{self.prefix}/{name}") as file:
            array: EmbeddingArray = np.load(io.BytesIO(file.read()))
        return array

    def write_array(self, name: str, array: EmbeddingArray) -> None:
        filesystem, root = open_filesystem(self.uri)
        with filesystem.open_output_stream(f"{root}/{self.prefix}/{name}") as file:
            np.save(file, array)

    def check_free_space(self, required_bytes: int) -> None:
        """Do nothing: a bucket has no size."""


class EmbeddingCache:
    """The cache of one model revision. Writes are atomic, so concurrent runs can share it.

    With a sweep's `storage`, entries are written there, and also read from this machine's cache.
    """

    def __init__(self, model: LanguageModel, storage: str | None = None) -> None:
        self._channel_count, prefix = model.channels, f"embeddings/{model.revision}"
        hint = "or set XDG_CACHE_HOME to a directory on another disk"
        self._locations: list[_Directory | _Bucket] = [
            _Directory(get_cache_directory() / prefix, hint)
        ]
        if storage and storage.startswith("/"):
            self._locations.append(_Directory(Path(storage, prefix), "or change `storage`"))
        elif storage:
            self._locations.append(_Bucket(storage, prefix))

    def has_entries(self) -> bool:
        """Return whether the location that is written to is reachable and not empty."""
        with suppress(OSError):
            return bool(self._locations[-1].list_names())
        return False

    def find_missing(self, sequences: Iterable[str]) -> list[str]:
        """Return the sequences that have no file. No file is read, so others may be corrupt."""
        names = {name for location in self._locations for name in location.list_names()}
        return [sequence for sequence in sequences if _get_file_name(sequence) not in names]

    def load(self, sequence: str) -> EmbeddingArray | None:
        """Return the embeddings of `sequence`, or None if its file is missing or corrupt."""
        expected_shape = len(sequence), self._channel_count
        for location in self._locations:
            with suppress(OSError, ValueError, EOFError):
                array = location.read_array(_get_file_name(sequence))
                if array.dtype == np.float16 and array.shape == expected_shape:
                    return array
        return None

    def store(self, sequence: str, embeddings: EmbeddingArray) -> None:
        """Write the embeddings of `sequence`."""
        self._locations[-1].write_array(_get_file_name(sequence), embeddings)

    def check_free_space(self, residue_count: int) -> None:
        """Raise `InputError` unless the disk can hold `residue_count` more embeddings."""
        self._locations[-1].check_free_space(2 * self._channel_count * residue_count)


def _get_file_name(sequence: str) -> str:
    return f"{hashlib.sha256(sequence.encode()).hexdigest()}.npy"
