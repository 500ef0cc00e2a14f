"""Parallel, cached reading of structure files and archives."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa

from chainsets.building.archives import iterate_members
from chainsets.building.cache import EntryCache, get_source_signature
from chainsets.building.log import Log
from chainsets.building.shipping import Source, read_on_cluster
from chainsets.common.filesystem import MIB, escape_file_name
from chainsets.common.processes import map_in_processes
from chainsets.common.progress import ProgressCallback
from chainsets.common.sharding import get_executor
from chainsets.structures import file_names
from chainsets.structures.entry import DsspSource, Entry
from chainsets.structures.reading import try_read_entry

READER_CRASHED = "its reader crashed or ran out of memory"

BATCH_BYTES = 128 * MIB
"""The number of archive bytes that are extracted to the temporary directory per batch."""

# A worker reads about this much gzipped mmCIF in the time that another takes to start.
_BYTES_PER_WORKER = 2 * MIB


MAX_IN_PROCESS_BYTES = 512 * 1024
"""A build of at most this many bytes on disk takes less time than starting a worker."""


class _Job(NamedTuple):
    label: Path
    file: Path
    signature: str
    """Taken before the read, in case the file changes during it."""

    @property
    def source(self) -> Source:
        """The argument of `try_read_entry`."""
        return self.file, self.label.name


@dataclass(frozen=True)
class EntryReader:
    """Reads files and archives to entries. The entry of an unreadable file has `error` set."""

    dssp: DsspSource | None
    cache: EntryCache
    workers: int | None
    log: Log
    on_submit: Callable[[], object] | None = None
    """Runs while the reader processes start."""

    def read_files(self, paths: Sequence[Path], is_whole_build: bool) -> dict[Path, Entry]:
        """Return the entry of each path. `is_whole_build` is False if there are archives too."""
        entries, jobs = {}, []
        for path in paths:
            signature = get_source_signature(path, self.dssp)
            if entry := self.cache.load(path, signature):
                entries[path] = entry
            else:
                jobs.append(_Job(path, path.absolute(), signature))
        # Cached files count too: a file that crashes gemmi is never cached, so a rebuild reads only
        # that file, and without a worker it would abort the whole build.
        in_process = is_whole_build and _sum_file_sizes(paths) <= MAX_IN_PROCESS_BYTES
        with self.log.report_progress("Reading structures") as progress:
            return entries | self._run_jobs(jobs, progress, in_process and self.dssp != "mkdssp")

    def read_archive(self, path: Path) -> dict[Path, Entry]:
        """Return the entry of each structure in a tar archive, by `ARCHIVE/MEMBER`.

        Of several members with one name, the last is used, as by `tar -x`.
        """
        archive_signature = get_source_signature(path, None)
        entries: dict[Path, Entry] = {}
        jobs: dict[Path, _Job] = {}
        batch_bytes = 0

        def read_batch() -> None:
            entries.update(self._run_jobs(list(jobs.values())))
            for file in Path(directory).iterdir():
                file.unlink()
            jobs.clear()

        with (
            TemporaryDirectory(prefix="torsweep-") as directory,
            self.log.report_progress(f"Reading {escape_file_name(path.name)}, MiB") as progress,
        ):
            members = iterate_members(path, self.log.left_out, self.log.failed, progress)
            for label, offset, content in members:
                signature = f"{archive_signature} {offset}"
                jobs.pop(label, None)
                if entry := self.cache.load(label, signature):
                    entries[label] = entry
                    continue
                file = Path(directory, f"{offset}{file_names.get_structure_suffix(label)}")
                file.write_bytes(content)
                if not file_names.has_structure_content(file):
                    self.log.left_out[str(label)] = file_names.NOT_A_STRUCTURE
                    continue
                jobs[label] = _Job(label, file, signature)
                batch_bytes += len(content)
                if batch_bytes >= BATCH_BYTES:
                    read_batch()
                    batch_bytes = 0
            read_batch()
        return entries

    def _choose_worker_count(self, jobs: Sequence[_Job]) -> int:
        max_count: int = self.workers or pa.cpu_count()
        if self.dssp == "mkdssp":  # One mkdssp run takes longer than starting a worker.
            return max_count
        return min(max_count, 1 + _sum_file_sizes(job.file for job in jobs) // _BYTES_PER_WORKER)

    def _run_jobs(
        self, jobs: list[_Job], progress: ProgressCallback | None = None, in_process: bool = False
    ) -> dict[Path, Entry]:
        entries = {}
        for done_count, (job, result) in enumerate(self._read_jobs(jobs, in_process), 1):
            entry = entries[job.label] = result or Entry(error=READER_CRASHED)
            if not entry.error:
                self.cache.store(job.label, job.signature, entry)
            if progress:
                progress(done_count, len(jobs))
        return {job.label: entries[job.label] for job in jobs}

    def _read_jobs(self, jobs: list[_Job], in_process: bool) -> Iterator[tuple[_Job, Entry | None]]:
        """Yield each job with its entry, or with None if it crashes its reader."""
        read = partial(try_read_entry, dssp=self.dssp)
        # From outside a cluster, uploading a file takes longer than parsing it.
        if not in_process and (executor := get_executor()) and not executor.requires_upload:
            shipped, jobs = jobs, []
            remote_results = read_on_cluster([job.source for job in shipped], self.dssp)
            for job, entry in zip(shipped, remote_results, strict=True):
                if entry:
                    yield job, entry
                else:
                    jobs.append(job)
        sources = [job.source for job in jobs]
        results = (
            map(read, sources)
            if in_process
            else map_in_processes(read, sources, self._choose_worker_count(jobs), self.on_submit)
        )
        yield from zip(jobs, results, strict=True)


def _sum_file_sizes(paths: Iterable[Path]) -> int:
    total_bytes = 0
    for path in paths:
        with suppress(OSError):  # The reader reports it.
            total_bytes += path.stat().st_size
    return total_bytes
