"""Expand a sweep into its trials, identify them, and validate them against the dataset."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainsets.building import list_dataset_inputs, resolve_dataset
from chainsets.building.log import Log
from chainsets.errors import InputError
from chainsets.fingerprint import compute_column_digest
from chainsets.splits.cache import CHAIN_COLUMNS
from chainsets.splits.folds import FOLD_COLUMNS, find_fold_relatives
from chainsets.splits.leakage import find_close_relatives, find_exact_relatives
from chainsets.table import read_dataset
from orchestrator.sweep.config import (
    OVERRIDE_PREFIX,
    Device,
    ExecutionConfig,
    SweepConfig,
    SweepSource,
    Tracker,
    read_sweep,
)
from orchestrator.sweep.labels import format_labels
from orchestrator.sweep.search_space import Grid
from orchestrator.sweep.searches import SampleValues, Search, compute_digest, create_searches
from trainables.embeddings.inputs import get_language_model
from trainables.networks.stack_settings import parse_offsets
from trainables.selection import ChainSelector
from trainables.settings import Settings
from trainables.user_sources import compute_source_digests, get_user_modules

_EARLIER_SPLITS = {"valid": "train", "test": "train or valid"}


@dataclass(frozen=True)
class PlannedTrial:
    """A trial before it runs."""

    id: str
    settings: Settings
    label: str
    """The settings that distinguish it from the sweep's other trials."""
    train_residues: int
    source_digests: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The digest of each user module that the trial runs."""
    is_searched: bool = False
    """Whether it belongs to a `Search`."""
    undrawn_sample_id: str | None = None
    """For a placeholder, the sample of a `Search` whose trials will replace it."""

    @property
    def epoch_cost(self) -> int:
        """Multiplications per epoch, which are roughly proportional to its duration."""
        return self.train_residues * self.settings.multiplies_per_residue

    @property
    def max_total_cost(self) -> int:
        """The cost of `max_epochs` epochs."""
        return self.epoch_cost * self.settings.max_epochs

    @property
    def comparison_group(self) -> str:
        """A key shared by trials whose validation bits use the same residues and bins."""
        settings = self.settings
        residues = settings.required_columns, settings.where, settings.validation
        fold = [settings.fold] if settings.folds else []
        return repr((settings.angle, float(settings.resolution), *residues, *fold))


@dataclass(frozen=True)
class Plan:
    """A sweep that has been validated against its dataset."""

    name: str
    execution: ExecutionConfig
    dataset: Path
    dataset_name: str
    table: pa.Table
    """Only the columns that the trials read."""
    digests: Mapping[str, str]
    """The digest of each column of `table`."""
    trials: Sequence[PlannedTrial]
    """The unique trials, in the order of the sweep's files."""
    notes: Sequence[str]
    failed_inputs: Mapping[str, str]
    """If the dataset is a recipe, the error message of each damaged or missing input."""
    close_relatives: Mapping[str, str] | None = None
    """The dataset's leaked evaluation chains. None until `screen_plan` has run."""
    input_paths: Sequence[str] = ()
    """The dataset file, or its recipe and the paths that the recipe names."""
    replication: bool = False
    """Whether the report grades the paper's claims."""
    effect_size: float | None = None
    searches: Sequence[Search] = ()
    samples: Mapping[str, SampleValues] = field(default_factory=dict)
    """The samples of `searches` that are drawn, by id. Empty until `apply_samples` has run."""
    concurrent_samples: int | None = None
    tracking: Sequence[Tracker] = ()

    @property
    def device(self) -> Device:
        """The sweep's `device` key."""
        return self.execution.device

    @property
    def uses_pruning(self) -> bool:
        """True with `scheduler: asha`. Otherwise, previously pruned trials count as pending."""
        return self.execution.scheduler == "asha"

    @property
    def is_tuning(self) -> bool:
        """True if validation scores decide which trials run, so that they measure no effect."""
        return self.uses_pruning or bool(self.searches)


def plan_sweep(source: SweepSource, overrides: Mapping[str, Any] | None = None) -> Plan:
    """Read a sweep and its dataset, and list its trials. Invalid input raises `InputError`."""
    add_working_directory_to_path()
    sweep = read_sweep(source, overrides or {})
    all_grids = map(_resolve_language_model_paths, sweep.build_grids())
    examples = [(grid, grid.build_examples()) for grid in all_grids]
    _validate_folds(sweep, examples)
    columns = {name for _, trials in examples for trial in trials for name in trial.columns}
    columns.update(name for grid, _ in examples for name in grid.file.skip_without)
    log = Log()
    try:
        dataset = resolve_dataset(sweep.dataset, sweep.dataset_base, log)
        table = read_dataset(dataset, sorted(columns))
    except InputError as error:
        raise InputError(f"{sweep.dataset_location}: {error}") from error

    selector, grids, notes = ChainSelector(table), [], []
    for grid, trials in examples:
        if missing := [name for name in grid.file.skip_without if not _has_values(table, name)]:
            notes.append(f"{grid.file.path} is skipped: the dataset has no {' or '.join(missing)}")
            continue
        grids.append(grid)
        for trial in trials:
            count = grid.resolve_train_chains(trial, selector).train_chains
            if isinstance(trial.train_chains, int) and count != trial.train_chains:
                notes.append(f"train_chains is capped at {count:,}, the number in the dataset")
    notes = list(dict.fromkeys(notes))
    if not grids:
        raise InputError(f"sweep {sweep.name!r} has no trials to run: {'; '.join(notes)}")

    searched = [grid for grid in grids if grid.ranges and sweep.searcher == "optuna"]
    if sweep.searcher == "optuna" and not searched:
        notes.append("searcher: optuna has no effect, because no setting is a range")
    expanded = [trial for grid in grids if grid not in searched for trial in grid.expand(selector)]
    # A drawn trial may read the columns of any value in its ranges.
    bounds = [trial for grid in searched for trial in grid.build_examples()]
    notes += _describe_unused_masks(grids, expanded + bounds)
    used_columns = sorted({name for settings in expanded + bounds for name in settings.columns})
    digests = {name: compute_column_digest(table, name) for name in used_columns}
    plan = Plan(
        name=sweep.name,
        execution=sweep.execution,
        dataset=dataset,
        dataset_name=Path(sweep.dataset).name,
        table=table.select([name for name in table.column_names if name in digests]),
        digests=digests,
        trials=_build_trials(expanded, digests, selector),
        notes=notes,
        failed_inputs=log.failed,
        input_paths=list(map(str, list_dataset_inputs(sweep.dataset, sweep.dataset_base))),
        replication=sweep.replication,
        effect_size=sweep.effect_size,
        searches=list(
            create_searches(searched, lambda s: _build_trials([s], digests, selector)[0].id)
        ),
        concurrent_samples=sweep.concurrent_samples,
        tracking=sweep.tracking,
    )
    placeholders = [
        trial for s in plan.searches for trial in _build_placeholders(plan, s, selector)
    ]
    return replace(plan, trials=[*plan.trials, *placeholders])


def apply_samples(plan: Plan, samples: Mapping[str, SampleValues]) -> Plan:
    """Return `plan` with the trials of the drawn `samples` in place of their placeholders."""
    if not plan.searches:
        return plan
    searches = {name: search for search in plan.searches for name in search.sample_ids}
    selector, drawn = ChainSelector(plan.table), dict(plan.samples)
    trials: dict[str, PlannedTrial] = {}
    for trial in plan.trials:
        if (name := trial.undrawn_sample_id or "") not in samples:
            trials.setdefault(trial.id, trial)
        elif name not in drawn:
            drawn[name] = samples[name]
            for new_trial in expand_sample(plan, searches[name], name, samples[name], selector):
                trials.setdefault(new_trial.id, new_trial)
    return replace(plan, trials=list(trials.values()), samples=drawn)


def expand_sample(
    plan: Plan, search: Search, sample_id: str, values: SampleValues, selector: ChainSelector
) -> list[PlannedTrial]:
    """Return the trials of a sample. Raises `InputError` if its `values` are invalid together."""
    trials = _build_trials(list(search.grid.expand(selector, [values])), plan.digests, selector)
    return [
        replace(trial, label=search.format_label(sample_id, trial.settings), is_searched=True)
        for trial in trials
    ]


def screen_plan(plan: Plan, *, align: bool) -> Plan:
    """Return `plan` with `close_relatives` set. Without `align`, the slow search is skipped.

    Raises `InputError` if excluding them leaves a trial without validation or test chains.
    """
    find_relatives = find_close_relatives if align else find_exact_relatives
    chains = read_dataset(plan.dataset, sorted({*CHAIN_COLUMNS, *FOLD_COLUMNS}))
    relatives = find_fold_relatives(chains, plan.trials[0].settings.folds, find_relatives)
    if relatives:
        _validate_remaining_chains(plan, relatives)
    return replace(plan, close_relatives=relatives)


def compute_trial_id(
    settings: Settings, digests: Mapping[str, str], source_digests: Mapping[str, str] | None = None
) -> str:
    """Hash the settings, the model's version, its columns' `digests` and the user's source files.

    Stored results are looked up by this id, so any change here retrains every user's trials. A
    setting declared with `added` is omitted while it has the value that reproduces older results.
    """
    values = settings.model_dump(mode="json")
    for key, legacy_value in _get_legacy_values(type(settings)).items():
        if values[key] == legacy_value:
            del values[key]
    # A language model is identified by its content, not its path, and only if the input uses it.
    del values["language_model"]
    if model := get_language_model(settings):
        values["language_model"] = model.revision
    identity = {
        "settings": {key: _normalize_number(value) for key, value in values.items()},
        "version": settings.version,
        "columns": {name: digests[name] for name in settings.columns},
    }
    if source_digests:
        identity["sources"] = dict(source_digests)
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def add_working_directory_to_path() -> None:
    """Append the working directory to `sys.path`, so that `module:attribute` can refer to it."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _resolve_language_model_paths(grid: Grid) -> Grid:
    """Make each `language_model` absolute that names a directory relative to the grid's file."""
    axis = grid.axes.get("language_model")
    if axis is None or axis.location.startswith(OVERRIDE_PREFIX):
        return grid

    def resolve_name(name: Any) -> Any:
        path = (grid.file.path.parent / str(name)).absolute()
        return str(path) if name and os.path.isdir(path) else name  # noqa: PTH112 (never raises)

    axis = axis._replace(values=tuple(map(resolve_name, axis.values)))
    return replace(grid, axes={**grid.axes, "language_model": axis})


def _validate_folds(sweep: SweepConfig, examples: Sequence[tuple[Grid, list[Settings]]]) -> None:
    """Raise `InputError` unless all trials have the same `folds`, and the sweep can pool them."""
    grids = {trial.folds: grid for grid, trials in examples for trial in trials}
    if not (fold_count := next(filter(None, grids), None)):
        return
    problems = {
        "differs from that of other trials; a sweep has one value": len(grids) > 1,
        "needs every fold to finish; remove `scheduler: asha`": sweep.execution.scheduler == "asha",
        "replaces the splits that the paper's claims need; remove `replication`": sweep.replication,
    }
    for problem, applies in problems.items():
        if applies:
            raise InputError(f"{grids[fold_count].axes['folds'].location}: {fold_count} {problem}")


def _describe_unused_masks(grids: Sequence[Grid], trials: Sequence[Settings]) -> Iterator[str]:
    """Yield a note if an offset of `mask_offsets` is outside the window of every trial."""
    axes = [grid.axes["mask_offsets"] for grid in grids if "mask_offsets" in grid.axes]
    unused = {offset for axis in axes for value in axis.values for offset in parse_offsets(value)}
    for mask in {getattr(trial, "mask_offsets", None) for trial in trials} if unused else ():
        unused -= set(parse_offsets(mask))
    if unused:
        offsets = ", ".join(map(str, sorted(unused)))
        yield f"mask_offsets {offsets}: outside the window, so there is nothing to hide"


def _has_values(table: pa.Table, column: str) -> bool:
    return column in table.column_names and bool(pc.count(table[column]).as_py())


def _build_placeholders(
    plan: Plan, search: Search, selector: ChainSelector
) -> Iterator[PlannedTrial]:
    for sample_id, values in zip(search.sample_ids, search.grid.sample_ranges(), strict=True):
        for trial in expand_sample(plan, search, sample_id, values, selector):
            label = search.format_label(sample_id, trial.settings, is_placeholder=True)
            trial_id = compute_digest(sample_id, trial.id)
            yield replace(trial, id=trial_id, label=label, undrawn_sample_id=sample_id)


def _build_trials(
    expanded: Sequence[Settings], digests: Mapping[str, str], selector: ChainSelector
) -> list[PlannedTrial]:
    get_sources = cache(compute_source_digests)
    unique = {
        compute_trial_id(settings, digests, get_sources(get_user_modules(settings))): settings
        for settings in expanded
    }
    labels = format_labels(list(unique.values()))
    residue_counts: dict[object, int] = {}
    trials = []
    for (trial_id, settings), label in zip(unique.items(), labels, strict=True):
        subset = settings.train_chains, settings.subset_seed, settings.fold
        selection = (settings.angle, settings.required_columns, settings.where, subset)
        if selection not in residue_counts:
            residue_counts[selection] = selector.count_train_residues(settings)
        sources = get_sources(get_user_modules(settings))
        trials.append(PlannedTrial(trial_id, settings, label, residue_counts[selection], sources))
    return trials


def _validate_remaining_chains(plan: Plan, relatives: dict[str, str]) -> None:
    chain_ids, selector = plan.table["id"].to_pylist(), ChainSelector(plan.table)
    is_leaked = np.array([chain_id in relatives for chain_id in chain_ids])
    for trial in {trial.comparison_group: trial for trial in plan.trials}.values():
        rows = selector.select_rows(trial.settings)
        for split, earlier_splits in _EARLIER_SPLITS.items():
            if is_leaked[rows[split]].all():
                example = chain_ids[rows[split][0]]
                raise InputError(
                    f"{plan.dataset}: all {len(rows[split]):,} {split} chains that trial "
                    f"{trial.label!r} would score have a close relative in {earlier_splits} (for "
                    f"example, {example} and {relatives[example]}), so no held-out estimate is "
                    "possible. Split the dataset by family, as `build` does by default."
                )


@cache
def _get_legacy_values(settings_class: type[Settings]) -> dict[str, Any]:
    return {
        key: field.json_schema_extra["before"]
        for key, field in settings_class.model_fields.items()
        if isinstance(field.json_schema_extra, dict) and "before" in field.json_schema_extra
    }


def _normalize_number(value: Any) -> Any:
    """Convert 10.0 to 10, so that both spellings hash alike."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
