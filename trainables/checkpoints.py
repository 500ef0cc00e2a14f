"""Checkpoints of running trials, in a directory or S3 bucket that all nodes share."""

import hashlib
import json
import multiprocessing
import platform
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import safetensors.numpy

from chainsets.common.storage import open_filesystem
from chainsets.errors import InputError

CHECK_TIMEOUT_SECONDS = 15

_SUFFIX = "v1.safetensors"
"""Includes the format version, so that other versions ignore the file."""


@dataclass(frozen=True)
class Checkpoint:
    """The state of a trial at the end of an epoch."""

    state: bytes
    """The result of `Trainer.serialize_state`."""
    seconds: float
    devices: list[str]
    """The device types that the trial has trained on."""


def _generate_marker_name() -> str:
    return f"{secrets.token_hex(8)}.marker"


@dataclass(frozen=True)
class CheckpointStore:
    """One file per trial, named by the trial's id so that any later run or node can find it."""

    storage: str
    """An absolute path or an `s3://` URI."""
    marker_name: str = field(default_factory=_generate_marker_name)

    def save(self, trial_id: str, checkpoint: Checkpoint) -> None:
        """Replace the trial's checkpoint atomically."""
        metadata = json.dumps([checkpoint.seconds, checkpoint.devices]).encode()
        digest = _compute_digest(checkpoint.state, metadata)
        parts = {"state": checkpoint.state, "facts": metadata, "digest": digest}
        arrays = {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}
        self._write_file(f"{trial_id}.{_SUFFIX}", safetensors.numpy.save(arrays))

    def load(self, trial_id: str) -> Checkpoint | None:
        """Return the trial's checkpoint, or None if it is missing or corrupt."""
        filesystem, root = open_filesystem(self.storage)
        with suppress(FileNotFoundError, KeyError, safetensors.SafetensorError):
            with filesystem.open_input_stream(f"{root}/{trial_id}.{_SUFFIX}") as file:
                arrays = safetensors.numpy.load(file.read())
            state, metadata = arrays["state"].tobytes(), arrays["facts"].tobytes()
            if arrays["digest"].tobytes() == _compute_digest(state, metadata):
                return Checkpoint(state, *json.loads(metadata))
        return None

    def discard(self, trial_id: str) -> None:
        """Delete the trial's checkpoint, if it has one."""
        self._delete_file(f"{trial_id}.{_SUFFIX}")

    @contextmanager
    def create_marker(self) -> Iterator[None]:
        """Keep this run's marker file in the storage during the block, or raise `InputError`."""

        def write_marker() -> None:
            if self.storage.startswith("/"):
                Path(self.storage).mkdir(parents=True, exist_ok=True)
            self._write_file(self.marker_name, b"")

        self._run_access_check(write_marker)
        try:
            yield
        finally:
            with suppress(OSError):
                self._delete_file(self.marker_name)

    def check(self) -> None:
        """Raise `InputError` unless this node sees the driver's marker and can write next to it."""

        def probe_storage() -> None:
            filesystem, root = open_filesystem(self.storage)
            if not filesystem.get_file_info(f"{root}/{self.marker_name}").is_file:
                raise OSError("the driver's marker file is not visible")
            self._write_file(probe_name := _generate_marker_name(), b"")
            self._delete_file(probe_name)
            # Without s3:ListBucket, S3 returns 403 instead of 404 for a missing key.
            self.load(probe_name)

        self._run_access_check(probe_storage)

    def _run_access_check(self, operation: Callable[[], None]) -> None:
        # A stale mount or a firewall blocks forever, and only a daemon thread can be abandoned.
        with ThreadPool(1) as pool:
            try:
                pool.apply_async(operation).get(CHECK_TIMEOUT_SECONDS)
            except (OSError, multiprocessing.TimeoutError) as error:
                reason = getattr(error, "strerror", None) or str(error) or "timed out"
                raise InputError(
                    f"storage: {platform.node()} cannot use {self.storage}: {reason.rstrip('.')}; "
                    "use a directory or bucket that every node can write to"
                ) from None

    def _delete_file(self, name: str) -> None:
        filesystem, root = open_filesystem(self.storage)
        with suppress(FileNotFoundError):
            filesystem.delete_file(f"{root}/{name}")

    def _write_file(self, name: str, content: bytes) -> None:
        filesystem, root = open_filesystem(self.storage)
        path = f"{root}/{name}"
        # An S3 upload is already atomic.
        temporary_path = f"{path}.part" if filesystem.type_name == "local" else path
        with filesystem.open_output_stream(temporary_path) as file:
            file.write(content)
        if temporary_path != path:
            filesystem.move(temporary_path, path)


def _compute_digest(state: bytes, metadata: bytes) -> bytes:
    return hashlib.sha256(state + metadata).digest()
