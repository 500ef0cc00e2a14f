"""Reading structure files on the nodes of a cluster, which need not see the driver's files."""

import platform
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from chainsets.common.filesystem import MIB
from chainsets.common.processes import map_in_processes
from chainsets.common.sharding import map_shards
from chainsets.errors import InputError
from chainsets.structures.entry import DsspSource, Entry
from chainsets.structures.file_names import find_dssp_file
from chainsets.structures.reading import try_read_entry

Source = tuple[Path, str]
"""The path of a structure file, and its original name."""

_SHARD_BYTES, _MAX_SHARD_FILE_COUNT = 2 * MIB, 32
_MAX_SHIPPED_BYTES = 64 * MIB


class _FileCopy(NamedTuple):
    source: Source
    contents: dict[str, bytes]
    """The structure and any DSSP file, by file name. Empty if the driver must read it itself."""


class _FileShards(Sequence[list[_FileCopy]]):
    """Groups of files, each of which is loaded only when it is sent to a worker."""

    def __init__(self, sources: Sequence[Source], dssp: DsspSource | None) -> None:
        self._dssp, self._groups = dssp, list[list[Source]]()
        group_bytes = _SHARD_BYTES
        for source in sources:
            if group_bytes >= _SHARD_BYTES or len(self._groups[-1]) == _MAX_SHARD_FILE_COUNT:
                self._groups.append([])
                group_bytes = 0
            self._groups[-1].append(source)
            with suppress(OSError):
                group_bytes += source[0].stat().st_size

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, index: Any) -> Any:
        return list(map(self._copy_file, self._groups[index]))

    def _copy_file(self, source: Source) -> _FileCopy:
        with suppress(OSError):
            dssp_path = find_dssp_file(source[0]) if self._dssp == "files" else None
            paths = [source[0], dssp_path] if dssp_path else [source[0]]
            if sum(path.stat().st_size for path in paths) <= _MAX_SHIPPED_BYTES:
                return _FileCopy(source, {path.name: path.read_bytes() for path in paths})
        return _FileCopy(source, {})


def read_on_cluster(sources: Sequence[Source], dssp: DsspSource | None) -> Iterator[Entry | None]:
    """Yield each source's entry, or None if it failed or is too large to send."""
    return chain.from_iterable(map_shards(_read_copies, dssp, _FileShards(sources, dssp)))


def _read_copies(dssp: DsspSource | None, copies: list[_FileCopy]) -> list[Entry | None]:
    if dssp == "mkdssp" and not shutil.which("mkdssp"):
        raise InputError(
            f"dssp: mkdssp is not on the PATH of node {platform.node()}; install `dssp` on every "
            "node, or pass `address='local'`"
        )
    with TemporaryDirectory(prefix="torsweep-") as root:
        sources = {}
        for index, ((path, original_name), contents) in enumerate(copies):
            (directory := Path(root, str(index))).mkdir()
            for name, content in contents.items():
                (directory / name).write_bytes(content)
                sources[index] = directory / path.name, original_name
        # A subprocess, so that a file that crashes gemmi does not take the worker with it.
        results = map_in_processes(partial(try_read_entry, dssp=dssp), list(sources.values()), 1)
        entries = dict(zip(sources, results, strict=True))
    # A failure's message may name the copy, so the driver repeats the read.
    valid_entries = {index: entry for index, entry in entries.items() if entry and not entry.error}
    return list(map(valid_entries.get, range(len(copies))))
