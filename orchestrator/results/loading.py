"""Load a results directory into the `Results` that the analyses take."""

import logging
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from analysis.trials import ResidueScorer, Results, Trial, TrialSettings
from chainsets.common.filesystem import get_cache_directory
from chainsets.common.progress import report_progress
from chainsets.errors import InputError
from chainsets.fingerprint import compute_column_digest
from chainsets.schema import PROFILE_COLUMNS
from chainsets.splits.folds import assign_fold_splits, find_fold_relatives, replace_splits
from chainsets.splits.leakage import find_close_relatives
from chainsets.table import read_dataset, read_dataset_columns, resolve_dataset_path
from orchestrator.results.manifest import (
    Manifest,
    ManifestTrial,
    compute_file_fingerprint,
    list_dataset_sources,
)
from orchestrator.results.store import (
    MARGINALS_FILE,
    RECORD_FILE,
    SCORES_FILE,
    WEIGHTS_FILE,
    ResultStore,
    TrialRecord,
)
from orchestrator.sweep.plan import add_working_directory_to_path
from trainables.embeddings.cache import EmbeddingCache
from trainables.embeddings.columns import Embeddings
from trainables.embeddings.inputs import get_language_model

logger = logging.getLogger(__name__)

_UNUSED_BY_ANALYSES = {*PROFILE_COLUMNS, "number", "icode"}


def read_results(store: ResultStore, *, with_records: bool = True) -> Results:
    """Return the manifest's trials, with the dataset if it can be found unchanged.

    Without `with_records`, finished trials are not read, and count as missing.
    """
    manifest = store.read_manifest()
    dataset, table = _find_dataset(store, manifest)
    entries = [trial for trial in manifest.trials if not trial.undrawn_sample_id]
    trials = entries if with_records else []
    records = {trial.id: record for trial in trials if (record := store.read_record(trial.id))}
    for trial in trials:
        if trial.id not in records and store.is_damaged(trial.id):
            logger.warning(
                "warning: %s: a file is missing or damaged, so the trial counts as not run; "
                "run its sweep again",
                store.path / "trials" / trial.id,
            )
    relatives = manifest.close_relatives
    if table is not None:
        fold_count = next((trial.settings.get("folds") for trial in manifest.trials), None)
        relatives = find_fold_relatives(table, fold_count, find_close_relatives)
        if fold_count:  # The file's own splits are unused, and may be empty.
            table = replace_splits(table, assign_fold_splits(table, fold_count)[0])
    return Results(
        name=manifest.name,
        trials=[_load_trial(store, trial, records.get(trial.id)) for trial in entries],
        dataset=table,
        dataset_name=manifest.dataset_name,
        fingerprint=compute_file_fingerprint(dataset) if dataset else manifest.fingerprint,
        versions=manifest.versions | _merge_versions(records.values()),
        cache=get_cache_directory() / "analyses",
        close_relatives=relatives,
        residue_scorer=_create_residue_scorer(store, manifest, dataset, records),
        replication=manifest.replication,
        effect_size=manifest.effect_size,
    )


def _load_trial(store: ResultStore, trial: ManifestTrial, record: TrialRecord | None) -> Trial:
    create_trial = partial(
        Trial,
        trial.id,
        TrialSettings(trial.settings),
        weights=trial.weights,
        reach=trial.reach,
        comparison_group=trial.contest,
    )
    if record:
        get_path = partial(store.get_trial_path, trial.id)
        return create_trial(
            "done",
            summary=record.summary,
            curve=record.curve,
            scores=partial(_read_scores, get_path(SCORES_FILE)),
            marginals=partial(safetensors.numpy.load_file, get_path(MARGINALS_FILE)),
        )
    if trial.contest and (history := store.read_pruned_history(trial.id)):
        return create_trial("pruned", summary=history.summary, curve=history.curve)
    error = store.read_failure(trial.id)
    return create_trial("missing" if error is None else "failed", error=error)


def _merge_versions(records: Iterable[TrialRecord]) -> dict[str, str]:
    versions: dict[str, set[str]] = {}
    for record in records:
        for library, version in record.versions.items():
            versions.setdefault(library, set()).add(version)
    return {library: ", ".join(sorted(used)) for library, used in versions.items()}


def _create_residue_scorer(
    store: ResultStore, manifest: Manifest, dataset: Path | None, records: Mapping[str, TrialRecord]
) -> ResidueScorer:
    @cache
    def read_columns(columns: tuple[str, ...]) -> pa.Table:
        if dataset and _matches_digests(table := read_dataset(dataset, columns), manifest, columns):
            return table
        raise InputError(f"{store.path}: its dataset has moved or changed; run the sweep again")

    def score_residues(trial: Trial) -> pa.Table:
        from trainables.inference.serialization import parse_stored_settings, read_verified
        from trainables.scoring import compute_residue_scores

        add_working_directory_to_path()
        record, get_path = records[trial.id], partial(store.get_trial_path, trial.id)
        settings = parse_stored_settings(
            trial.settings, get_path(RECORD_FILE), record.source_digests, trust_code=True
        )
        weights = read_verified(get_path(WEIGHTS_FILE), record.checksums)
        # The storage of a run on a cluster may not be reachable from this machine.
        model = get_language_model(settings)
        has_storage = model and EmbeddingCache(model, manifest.storage).has_entries()
        storage = manifest.storage if has_storage else None
        embeddings = Embeddings([settings], keep=True, storage=storage)
        with report_progress("Embedding residues") as progress:
            table = embeddings.add_used(read_columns(settings.columns), progress)
        return compute_residue_scores(settings, weights, table)

    return score_residues


def _read_scores(file: Path) -> pa.Table:
    try:
        with pq.ParquetFile(file, page_checksum_verification=True) as parquet:
            return parquet.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file}: damaged; delete its directory and rerun the sweep") from error


def _find_dataset(store: ResultStore, manifest: Manifest) -> tuple[Path | None, pa.Table | None]:
    """Return the first file that matches the manifest's digests, and the columns to analyze."""
    for source in list_dataset_sources(store.path, manifest):
        try:
            columns = sorted(set(read_dataset_columns(source)) - _UNUSED_BY_ANALYSES)
            table = read_dataset(source, columns)
        except InputError:
            continue
        if _matches_digests(table, manifest, sorted(manifest.digests.keys() - _UNUSED_BY_ANALYSES)):
            return resolve_dataset_path(source), table
    return None, None


def _matches_digests(table: pa.Table, manifest: Manifest, columns: Iterable[str]) -> bool:
    return all(compute_column_digest(table, name) == manifest.digests[name] for name in columns)
