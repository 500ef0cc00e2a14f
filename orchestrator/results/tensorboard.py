"""TensorBoard event files, one run per trial. They are derived from the stored learning curves.

The records are framed here, because importing the writer of tensorboardX or of torch imports torch
into the driver, and each of their runs starts a thread.
"""

import logging
import re
import struct
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from chainsets.trial_result import EpochMetrics
from orchestrator.results.manifest import ManifestTrial
from orchestrator.results.store import RECORD_FILE, ResultStore

logger = logging.getLogger(__name__)

TENSORBOARD_DIRECTORY = "tensorboard"
_FILE_PREFIX = "events.out.tfevents."
_MAX_LABEL_BYTES = 200


def create_event_file(
    store: ResultStore, trial_id: str, label: str, settings: Mapping[str, Any]
) -> Path:
    """Start a trial's run with `settings` as hyperparameters, replacing an earlier attempt's."""
    directory = _get_run_directory(store, trial_id, label)
    directory.mkdir(parents=True, exist_ok=True)
    for path in directory.glob(f"{_FILE_PREFIX}*.{trial_id}"):
        path.unlink()
    # A TensorBoard that is running only notices a replaced file if it has a later name.
    path = directory / f"{_FILE_PREFIX}{time.time_ns()}.{trial_id}"
    header = Event(wall_time=time.time(), file_version="brain.Event:2")
    path.write_bytes(_serialize_events([header, _build_settings_event(directory.name, settings)]))
    return path


def append_epochs(path: Path, epochs: Sequence[EpochMetrics], end_time: float) -> None:
    """Append the metrics of `epochs`, the last of which ended at the Unix time `end_time`."""
    events = []
    for metrics in reversed(epochs):
        events.append(event := Event(wall_time=end_time, step=metrics["epoch"]))
        for tag in ("valid_bits", "train_loss", "train_seconds"):
            event.summary.value.add(tag=tag, simple_value=metrics[tag])
        end_time -= metrics["train_seconds"]
    with path.open("ab") as file:
        file.write(_serialize_events(reversed(events)))


def update_event_files(store: ResultStore) -> None:
    """Give each stored trial of the manifest one complete run under its current label.

    This covers trials that were fetched from a cluster, copied in, or relabeled by a change to the
    sweep. The runs of trials that have left the sweep are deleted. An `OSError` is only a warning.
    """
    try:
        _update_event_files(store)
    except OSError as error:
        logger.warning("warning: failed to write TensorBoard's event files: %s", error)


def _update_event_files(store: ResultStore) -> None:
    files = defaultdict[str, list[Path]](list)
    for path in store.path.glob(f"{TENSORBOARD_DIRECTORY}/*/{_FILE_PREFIX}*.{'[0-9a-f]' * 16}"):
        files[path.suffix[1:]].append(path)
    trials = {trial.id: trial for trial in store.read_manifest().trials}
    for trial_id, paths in files.items():
        trial = trials.get(trial_id)
        directory = _get_run_directory(store, trial_id, trial.label) if trial else None
        for path in [path for path in paths if path.parent != directory]:
            paths.remove(path)
            path.unlink()
            with suppress(OSError):  # The directory also holds a user's files.
                path.parent.rmdir()
    for trial in trials.values():
        if _is_outdated(store, trial, files[trial.id]) and (
            history := store.read_history(trial.id, include_pruned=bool(trial.contest))
        ):
            path = create_event_file(store, trial.id, trial.label, trial.settings)
            append_epochs(path, history.curve, history.summary.started + history.summary.seconds)


def _is_outdated(store: ResultStore, trial: ManifestTrial, paths: Sequence[Path]) -> bool:
    """Return whether the trial was stored after its event file was last written."""
    if not paths:
        return True
    sources = store.get_trial_path(trial.id, RECORD_FILE), store.get_pruned_path(trial.id)
    write_time = paths[0].stat().st_mtime_ns
    return any(path.is_file() and path.stat().st_mtime_ns > write_time for path in sources)


def _get_run_directory(store: ResultStore, trial_id: str, label: str) -> Path:
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", label).encode()[:_MAX_LABEL_BYTES]
    return store.path / TENSORBOARD_DIRECTORY / f"{name.decode(errors='ignore')} {trial_id[:6]}"


def _build_settings_event(run_name: str, settings: Mapping[str, Any]) -> Any:
    data = HParamsPluginData()
    data.session_start_info.group_name = run_name
    for name, value in settings.items():
        if type(value) in (int, float):
            data.session_start_info.hparams[name].number_value = value
        elif value is not None:
            data.session_start_info.hparams[name].string_value = str(value)
    event = Event(wall_time=time.time())
    plugin = event.summary.value.add(tag="_hparams_/session_start_info").metadata.plugin_data
    plugin.plugin_name, plugin.content = "hparams", data.SerializeToString()
    return event


def _serialize_events(events: Iterable[Any]) -> bytes:
    """Return TFRecords: each event's length and bytes, both followed by a masked CRC-32C."""
    parts = []
    for event in events:
        content = event.SerializeToString()
        for part in (struct.pack("<Q", len(content)), content):
            crc = google_crc32c.value(part)
            parts += [part, struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)]
    return b"".join(parts)
