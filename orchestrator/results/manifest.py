"""The manifest of a results directory: its sweep's trials and the location of their dataset."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from chainsets.errors import InputError, check_format_version
from chainsets.fingerprint import compute_fingerprint
from chainsets.table import BUNDLED_DATASETS, BUNDLED_DIRECTORY, dataset_info, read_dataset
from orchestrator.sweep.plan import Plan, PlannedTrial

FORMAT_VERSION = 1
"""The format version of the whole results directory."""

MANIFEST_FILE = "torsweep.json"


class ManifestTrial(BaseModel):
    """A trial's entry, which lets a report describe it without importing its model."""

    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    label: str
    settings: dict[str, Any]
    weights: int
    reach: int | None
    contest: str | None = None
    """In a tuning sweep, `PlannedTrial.comparison_group` under its stored key."""
    undrawn_sample_id: str | None = None


class DrawnSample(BaseModel):
    """A sample of an adaptive search."""

    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}-[0-9]+$")]
    values: dict[str, Any]
    trials: list[ManifestTrial]
    """The entries that replace its placeholders in the manifest."""


class Manifest(BaseModel):
    """The sweep as it was last run."""

    format_version: int = FORMAT_VERSION
    name: str
    dataset_name: str
    dataset_paths: list[str]
    """The dataset's path relative to the directory, then its absolute path. Empty if bundled."""
    fingerprint: str
    digests: dict[str, str]
    versions: dict[str, str]
    trials: list[ManifestTrial]
    close_relatives: Mapping[str, str] | None = None
    """The leaked evaluation chains, for reports without the dataset. None if never screened."""
    replication: bool = False
    """The sweep's `replication` key. Manifests written by 0.1.0 lack it."""
    effect_size: float | None = None
    storage: str | None = None
    """The sweep's `storage`, where a report may find cached embeddings."""


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of `directory`. Raises `InputError` if it is missing or damaged."""
    file = directory / MANIFEST_FILE
    if not file.is_file():
        raise InputError(f"{directory}: not a results directory; run a sweep to create one")
    try:
        stored = json.loads(file.read_bytes())
        check_format_version(file, "results", stored["format_version"], FORMAT_VERSION)
        return Manifest.model_validate(stored)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file}: damaged; delete it and run the sweep again") from error


def build_manifest(plan: Plan, directory: Path, versions: dict[str, str]) -> Manifest:
    """Return the manifest for running `plan` in `directory` with the library `versions`."""
    dataset, is_bundled = plan.dataset.resolve(), plan.dataset_name in BUNDLED_DATASETS
    paths = [os.path.relpath(dataset, directory.resolve()), str(dataset)]
    return Manifest(
        name=plan.name,
        dataset_name=plan.dataset_name,
        dataset_paths=[] if is_bundled else paths,
        fingerprint=compute_file_fingerprint(plan.dataset),
        digests=dict(plan.digests),
        versions=versions,
        close_relatives=plan.close_relatives,
        replication=plan.replication,
        effect_size=plan.effect_size,
        storage=plan.execution.storage,
        trials=describe_trials(plan, plan.trials),
    )


def describe_trials(plan: Plan, trials: Iterable[PlannedTrial]) -> list[ManifestTrial]:
    """Return the manifest's entries for some `trials` of `plan`."""
    return [
        ManifestTrial(
            id=trial.id,
            label=trial.label,
            settings=trial.settings.model_dump(mode="json"),
            weights=trial.settings.parameter_count,
            reach=trial.settings.reach,
            contest=trial.comparison_group if plan.is_tuning else None,
            undrawn_sample_id=trial.undrawn_sample_id,
        )
        for trial in trials
    ]


def insert_sample(manifest: Manifest, sample: DrawnSample) -> Manifest:
    """Return `manifest` with the trials of `sample` in place of its placeholders."""
    trials: dict[str, ManifestTrial] = {}
    for entry in manifest.trials:
        for trial in sample.trials if entry.undrawn_sample_id == sample.id else [entry]:
            trials.setdefault(trial.id, trial)
    return manifest.model_copy(update={"trials": list(trials.values())})


def list_dataset_sources(directory: Path, manifest: Manifest) -> list[str | Path]:
    """Return the dataset's candidate paths in search order, or else its bundled name."""
    paths: list[str | Path] = [directory.resolve() / path for path in manifest.dataset_paths]
    return paths or [manifest.dataset_name]


def compute_file_fingerprint(dataset: Path) -> str:
    """Hash a dataset's current values. Its stored fingerprint is stale after a pyarrow edit."""
    stored = dataset_info(dataset).fingerprint if dataset.parent == BUNDLED_DIRECTORY else None
    return stored or compute_fingerprint(read_dataset(dataset))
