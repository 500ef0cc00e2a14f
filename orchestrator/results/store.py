"""Read and write the trial files of a results directory."""

import json
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from filelock import FileLock, Timeout
from pydantic import BaseModel, TypeAdapter, ValidationError

from chainsets.common.checksums import compute_checksum, has_checksum
from chainsets.common.filesystem import write_atomically
from chainsets.common.overwrite import (
    PAGE_NAMES,
    check_not_input,
    check_output_directory,
    read_published_names,
)
from chainsets.errors import InputError
from chainsets.trial_result import EpochMetrics, TrialResult, TrialSummary
from orchestrator.results.manifest import (
    MANIFEST_FILE,
    DrawnSample,
    Manifest,
    build_manifest,
    insert_sample,
    read_manifest,
)
from orchestrator.sweep.plan import Plan, PlannedTrial, apply_samples

WEIGHTS_FILE = "weights.safetensors"
MARGINALS_FILE = "marginals.safetensors"
SCORES_FILE = "scores.parquet"
RECORD_FILE = "trial.json"
TRIAL_TABLE_FILE = "trials.csv"
REPORT_LOCK_FILE = ".report.lock"

_LOCK_FILE = ".lock"
_RUNNING_FILE = ".running.json"
_DATA_FILES = (WEIGHTS_FILE, MARGINALS_FILE, SCORES_FILE)
_TRIAL_DIRECTORIES = ("trials", "pruned", "failures")
_OUTPUT_NAMES = (MANIFEST_FILE, *_TRIAL_DIRECTORIES, TRIAL_TABLE_FILE, *PAGE_NAMES)
_LIBRARIES = ("torsweep", "torch", "numba", "numpy", "pyarrow", "ray")
_RUNNING_UPDATE_SECONDS = 2.0
_EPOCHS_ADAPTER = TypeAdapter(dict[str, int])


class TrialHistory(BaseModel):
    """A trial's settings and metrics, which is all that is stored for a pruned trial."""

    settings: dict[str, Any]
    summary: TrialSummary
    curve: list[EpochMetrics]


class TrialRecord(TrialHistory):
    """The contents of a finished trial's `RECORD_FILE`."""

    versions: dict[str, str]
    sizes: dict[str, int]
    """The size in bytes of each data file, to detect a truncated copy."""
    checksums: dict[str, str] = {}
    """The checksum of each data file. Empty for trials stored by torsweep 0.1.0."""
    source_digests: dict[str, str] = {}
    """The digest of each user module that the trial ran."""


class ResultStore:
    """A results directory. Writers must hold `acquire_lock`; readers need no lock."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._versions = {"python": python_version()} | {name: version(name) for name in _LIBRARIES}
        self._running_update_time = -_RUNNING_UPDATE_SECONDS
        self._verified: set[tuple[object, ...]] = set()

    @property
    def has_manifest(self) -> bool:
        """False before the first run, and for a job's directory on a head node."""
        return (self.path / MANIFEST_FILE).exists()

    def read_manifest(self) -> Manifest:
        """Read the manifest of the sweep that was last run in the directory."""
        return read_manifest(self.path)

    def get_trial_path(self, trial_id: str, name: str) -> Path:
        """Return the path of a finished trial's file `name`, such as `WEIGHTS_FILE`."""
        return self.path / "trials" / trial_id / name

    def get_pruned_path(self, trial_id: str) -> Path:
        """Return the path of a pruned trial's history."""
        return self.path / "pruned" / f"{trial_id}.json"

    def list_trial_files(self, trial_id: str) -> list[Path]:
        """Return the existing files of a finished, failed or pruned trial."""
        finished = self.path.glob(f"trials/{trial_id}/[!.]*")
        paths = [*finished, self._get_failure_path(trial_id), self.get_pruned_path(trial_id)]
        return [path for path in paths if path.is_file()]

    def read_record(self, trial_id: str) -> TrialRecord | None:
        """Return a finished trial's record, or None if any of its files is missing or damaged."""
        try:
            content = self.get_trial_path(trial_id, RECORD_FILE).read_bytes()
            record = TrialRecord.model_validate_json(content)
            is_intact = all(self._is_intact(trial_id, name, record) for name in _DATA_FILES)
        except FileNotFoundError, NotADirectoryError, ValidationError:
            return None
        return record if is_intact else None

    def is_damaged(self, trial_id: str) -> bool:
        """Return whether a trial was stored, but one of its files is missing or damaged."""
        return (self.path / "trials" / trial_id).is_dir() and not self.read_record(trial_id)

    def _is_intact(self, trial_id: str, name: str, record: TrialRecord) -> bool:
        """Return whether a trial's file has the size and checksum stored in `record`."""
        file, checksum = self.get_trial_path(trial_id, name), record.checksums.get(name)
        stat = file.stat()
        if stat.st_size != record.sizes.get(name):
            return False
        state = (trial_id, name, stat.st_ctime_ns, checksum)
        if checksum and state not in self._verified and not has_checksum(file, checksum):
            return False
        self._verified.add(state)
        return True

    def read_pruned_history(self, trial_id: str) -> TrialHistory | None:
        """Return a pruned trial's history, or None if the trial was not pruned."""
        try:
            return TrialHistory.model_validate_json(self.get_pruned_path(trial_id).read_bytes())
        except FileNotFoundError, NotADirectoryError, ValidationError:
            return None

    def read_history(self, trial_id: str, *, include_pruned: bool) -> TrialHistory | None:
        """Return the history of a finished trial or, with `include_pruned`, of a pruned one."""
        record = self.read_record(trial_id)
        return record or (self.read_pruned_history(trial_id) if include_pruned else None)

    def read_samples(self) -> list[DrawnSample]:
        """Return the samples that searches have drawn here. A damaged one is drawn again."""
        samples = []
        for path in sorted(self.path.glob("samples/[!.]*.json")):
            with suppress(ValidationError):
                samples.append(DrawnSample.model_validate_json(path.read_bytes()))
        return samples

    def restore_samples(self, plan: Plan) -> Plan:
        """Return `plan` with the samples that its searches have drawn here."""
        return apply_samples(plan, {sample.id: sample.values for sample in self.read_samples()})

    def get_pending_trials(self, plan: Plan) -> list[PlannedTrial]:
        """Return the trials that running `plan` would train."""
        return [
            trial
            for trial in plan.trials
            if not self.read_history(trial.id, include_pruned=plan.uses_pruning)
        ]

    def read_failure(self, trial_id: str) -> str | None:
        """Return the one-line cause of the trial's last failure, or None."""
        file = self._get_failure_path(trial_id)
        return file.read_text("utf-8", "replace").partition("\n")[0] if file.is_file() else None

    def read_running_epochs(self) -> dict[str, int]:
        """Return the current epoch of each running trial, by trial id."""
        try:
            epochs = _EPOCHS_ADAPTER.validate_json((self.path / _RUNNING_FILE).read_bytes())
            # The file is stale if no process holds the lock, as after a driver was killed.
            with FileLock(self.path / _LOCK_FILE, timeout=0):
                return {}
        except Timeout:
            return epochs
        except OSError, ValidationError:
            return {}

    def check_writable(self, inputs: Iterable[Path] = ()) -> None:
        """Raise `InputError` if a run here would replace `inputs`, or files that no run wrote."""
        check_output_directory(self.path, "run", (*_OUTPUT_NAMES, "cache"), _is_results_directory)
        if self.has_manifest:
            self.read_manifest()  # Raises for a newer format version.
        check_not_input([self.path / name for name in read_published_names(self.path)], inputs)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the exclusive write lock, which the OS releases if the process dies."""
        lock = FileLock(self.path / _LOCK_FILE)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.3)  # `read_running_epochs` holds it briefly.
        except Timeout as error:
            raise InputError(
                f"{self.path}: another run is using this directory; wait, or choose another `out`"
            ) from error
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}; choose another `out`") from error
        try:
            # Remove the temporary files of a killed driver.
            (self.path / _RUNNING_FILE).unlink(missing_ok=True)
            for staging_directory in self.path.glob("trials/*.partial"):
                shutil.rmtree(staging_directory)
            yield
        finally:
            (self.path / _RUNNING_FILE).unlink(missing_ok=True)
            lock.release()

    def write_manifest(self, plan: Plan) -> None:
        """Replace the manifest, so that `status` and `report` show the trials of `plan`."""
        self._replace_manifest(build_manifest(plan, self.path, self._versions))

    def write_sample(self, sample: DrawnSample) -> None:
        """Store a sample of a search, and list its trials in the manifest if there is one."""
        _write_file(self.path / "samples" / f"{sample.id}.json", sample.model_dump_json().encode())
        if self.has_manifest:
            self._replace_manifest(insert_sample(self.read_manifest(), sample))

    def write_trial(
        self,
        trial_id: str,
        settings: dict[str, Any],
        result: TrialResult,
        execution: Mapping[str, Any],
        source_digests: Mapping[str, str] | None = None,
    ) -> None:
        """Store a finished trial atomically. `execution` is merged into its summary."""
        scores = pa.BufferOutputStream()
        pq.write_table(result.scores, scores, compression="zstd", write_page_checksum=True)
        files = {
            WEIGHTS_FILE: result.weights,
            MARGINALS_FILE: safetensors.numpy.save(result.marginals),
            SCORES_FILE: scores.getvalue().to_pybytes(),
        }
        record = {
            "settings": settings,
            "summary": {**result.summary.model_dump(), **execution},
            "curve": result.curve,
            "versions": self._versions,
            "sizes": {name: len(content) for name, content in files.items()},
            "checksums": {name: compute_checksum(content) for name, content in files.items()},
            "source_digests": dict(source_digests or {}),
        }
        files[RECORD_FILE] = json.dumps(record).encode()

        directory = self.path / "trials" / trial_id
        staging_directory = directory.with_suffix(".partial")
        try:
            for name, content in files.items():
                _write_file(staging_directory / name, content)
            shutil.rmtree(directory, ignore_errors=True)  # Exists only if it was damaged.
            staging_directory.rename(directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)

    def write_pruned_history(self, trial_id: str, history: TrialHistory) -> None:
        """Store the history of a trial that the scheduler pruned."""
        _write_file(self.get_pruned_path(trial_id), history.model_dump_json().encode())

    def write_failure(self, trial_id: str, cause: str, details: str) -> None:
        """Store a failure's `cause` on one line, followed by `details` such as a traceback."""
        text = f"{' '.join(cause.split())}\n\n{details}"
        _write_file(self._get_failure_path(trial_id), text.encode())

    def clear_failure(self, trial_id: str) -> None:
        """Delete a trial's stored failure before it is retried."""
        self._get_failure_path(trial_id).unlink(missing_ok=True)

    def write_running_epochs(self, epochs: Mapping[str, int]) -> None:
        """Publish `epochs` to `read_running_epochs`, at most every `_RUNNING_UPDATE_SECONDS`."""
        if time.monotonic() - self._running_update_time >= _RUNNING_UPDATE_SECONDS:
            self._running_update_time = time.monotonic()
            _write_file(self.path / _RUNNING_FILE, json.dumps(epochs).encode())

    def _replace_manifest(self, manifest: Manifest) -> None:
        _write_file(self.path / MANIFEST_FILE, manifest.model_dump_json(indent=1).encode())

    def _get_failure_path(self, trial_id: str) -> Path:
        return self.path / "failures" / f"{trial_id}.txt"


def get_default_directory(name: str) -> Path:
    """Return `results/NAME`, with characters that could escape it replaced by hyphens."""
    return Path("results", re.sub(r"[^\w.+ -]|^\.", "-", name))


def check_report_directory(directory: Path, sources: Sequence[Path]) -> None:
    """Raise `InputError` unless `directory` may hold the report of the results in `sources`."""

    def is_earlier_output(path: Path) -> bool:
        if _is_results_directory(path):
            return len(sources) == 1 and path.samefile(sources[0])
        return TRIAL_TABLE_FILE in read_published_names(path)

    verb = f"report {' '.join(map(str, sources))}"
    check_output_directory(directory, verb, _OUTPUT_NAMES, is_earlier_output)


def _is_results_directory(path: Path) -> bool:
    """Return whether a run wrote `path`, even if its damaged manifest has since been deleted."""
    has_trials = any((path / name).is_dir() for name in _TRIAL_DIRECTORIES)
    return (path / MANIFEST_FILE).exists() or (has_trials and (path / _LOCK_FILE).exists())


def _write_file(path: Path, content: bytes) -> None:
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except OSError as error:  # ENOSPC from a write has no filename.
        raise OSError(error.errno, error.strerror, str(path)) from error
