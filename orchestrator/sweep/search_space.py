"""Grids and ranges of settings: parse them, validate them per model, and expand them to trials."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from chainsets.common.config import (
    describe_unknown_key,
    describe_validation_error,
    normalize_keyword_case,
)
from chainsets.errors import InputError
from trainables.alphabets import is_group_list
from trainables.selection import ChainSelector
from trainables.settings import Settings, resolve_settings_class

MAX_TRIALS = 100_000
RANGE_KINDS = ("uniform", "log_uniform", "integer", "choice")
LIST_SETTINGS = ("mask_offsets", "alphabet")
"""The settings of which one value may be a list."""


class Axis(NamedTuple):
    """The values of one setting."""

    values: tuple[Any, ...]
    """The grid's values, a range's two inclusive bounds, or the options of a `choice` range."""
    location: str
    """The file and key that define the axis, for error messages."""
    range_kind: str | None = None
    """One of `RANGE_KINDS` if the setting is sampled."""

    def sample_value(self, seed: str) -> Any:
        """Return a value that depends only on `seed`, on every platform and Python version."""
        quantile = random.Random(seed).random()
        if self.range_kind == "choice":
            return self.values[int(quantile * len(self.values))]
        low, high = self.values
        if self.range_kind == "integer":
            return low + int(quantile * (high - low + 1))
        if self.range_kind == "uniform":
            return self.round_value(low + quantile * (high - low))
        return self.round_value(low * (high / low) ** quantile)

    def round_value(self, value: Any) -> Any:
        """Round a value of a continuous range to about four digits, within its bounds."""
        if self.range_kind in ("choice", "integer"):
            return value
        low, high = self.values
        if self.range_kind == "uniform":
            value = round(value, 3 - math.floor(math.log10(high - low)))
        else:
            value = float(f"{value:.4g}")
        return min(max(value, low), high)


@dataclass(frozen=True)
class GridFile:
    """The grids of one sweep file."""

    path: Path
    grids: list[dict[str, Axis]]
    defaults: dict[str, Axis]
    """The file's `model` and `training` keys, which a grid may override."""
    skip_without: tuple[str, ...]
    """Dataset columns without which the file is skipped. Empty unless the file is included."""
    sample_count: int
    sample_seed: int


@dataclass(frozen=True)
class Grid:
    """The axes of one model. Each combination of their values and range samples is a trial."""

    settings_class: type[Settings]
    axes: Mapping[str, Axis]
    file: GridFile

    @property
    def size(self) -> int:
        """The number of combinations."""
        lengths = [len(axis.values) for axis in self.axes.values() if not axis.range_kind]
        return math.prod(lengths) * (self.file.sample_count if len(lengths) < len(self.axes) else 1)

    @property
    def ranges(self) -> dict[str, Axis]:
        """The axes that are sampled."""
        return {key: axis for key, axis in self.axes.items() if axis.range_kind}

    def build_examples(self) -> list[Settings]:
        """Return settings that cover each value once, to validate without expanding the grid."""
        first = {key: axis.values[0] for key, axis in self.axes.items()}
        changes = [{key: value} for key, axis in self.axes.items() for value in axis.values[1:]]
        return [self._parse_settings(first | change) for change in [{}, *changes]]

    def expand(
        self, selector: ChainSelector, samples: Iterable[Mapping[str, Any]] | None = None
    ) -> Iterator[Settings]:
        """Yield the settings of every trial and fold, with `train_chains` resolved to a count.

        If `train_chains` is an axis, `max_epochs` and `patience` are scaled so that every training
        set gets as many optimizer steps as the largest. `samples` replaces `sample_ranges()`.
        """
        axes = {key: axis.values for key, axis in self.axes.items() if not axis.range_kind}
        sizes = [{"train_chains": size} for size in axes.pop("train_chains", ())] or [{}]
        for sampled, *values in itertools.product(samples or self.sample_ranges(), *axes.values()):
            common = {**sampled, **dict(zip(axes, values, strict=True))}
            parsed = (self._parse_settings(common | size) for size in sizes)
            trials = [self.resolve_train_chains(settings, selector) for settings in parsed]
            max_chain_count = max(int(trial.train_chains) for trial in trials)
            for trial in trials:
                yield from _expand_folds(_scale_epochs(trial, max_chain_count))

    def resolve_train_chains(self, settings: Settings, selector: ChainSelector) -> Settings:
        """Call `selector.resolve_train_chains`, and prefix its errors with the responsible key."""
        try:
            return selector.resolve_train_chains(settings)
        except InputError as error:
            if (key := str(error).partition("=")[0]) in ("angle", "target"):
                axis = self.axes.get("target") or self.axes.get(key)
                raise InputError(f"{axis.location if axis else self.file.path}: {error}") from error
            columns_by_key = {
                "input": settings.input_type.columns,
                "require": [settings.require],
                "where": [term.column for term in settings.filters],
                "folds": ["unrelated clusters"],
            }
            locations = (
                self.axes[key].location
                for key, columns in columns_by_key.items()
                if key in self.axes and any(f" {name}" in str(error) for name in columns)
            )
            raise InputError(f"{next(locations, self.file.path)}: {error}") from error

    def sample_ranges(self) -> list[dict[str, Any]]:
        """Return the random samples of `ranges`, or one empty sample if there is no range."""
        # One seed per value, so that adding samples or ranges changes no existing value.
        ranges, seed = self.ranges, self.file.sample_seed
        return [
            {key: axis.sample_value(f"{seed} {index} {key}") for key, axis in ranges.items()}
            for index in range(self.file.sample_count if ranges else 1)
        ]

    def _parse_settings(self, values: Mapping[str, Any]) -> Settings:
        if "input" in values:
            values = {**values, "input": _normalize_name(values["input"])}
        try:
            normalized = normalize_keyword_case(self.settings_class, values)
            return self.settings_class.model_validate(normalized)
        except ValidationError as error:
            key, reason = describe_validation_error(error)
            axis = self.axes.get(key)
            location = axis.location if axis else f"{self.file.path}: {key or 'grid'}"
            if "," in str(values.get(key)) and key not in LIST_SETTINGS:
                reason += "; a list needs brackets, as in [4, 8]"
            raise InputError(f"{location}: {reason}") from error


def parse_axis(key: str, value: Any, location: str) -> Axis:
    """Parse the setting `key`: a value, a list of values, or a range as `{kind: values}`."""
    if key == "fold":
        raise InputError(f"{location}: cannot be set to {value}; `folds: K` runs all K folds")
    if isinstance(value, dict):
        return _parse_range(value, location)
    values = value if isinstance(value, list) else [value]
    if not values:
        raise InputError(f"{location}: the list is empty; give a value or remove the key")
    if key == "alphabet" and is_group_list(values):
        values = [values]
    if any(isinstance(item, dict if key in LIST_SETTINGS else list | dict) for item in values):
        raise InputError(f"{location}: expected a value or a flat list of values, such as [4, 8]")
    return Axis(tuple(values), location)


def build_grids(files: Sequence[GridFile], overrides: Mapping[str, Axis]) -> list[Grid]:
    """Return one `Grid` per model of each grid in `files`, with `overrides` applied."""
    grids = [grid for file in files for grid in _build_file_grids(file, overrides)]
    _check_keys(overrides, (grid.settings_class for grid in grids))
    if (size := sum(grid.size for grid in grids)) > MAX_TRIALS:
        raise InputError(
            f"{max(grids, key=lambda grid: grid.size).file.path}: grid: {size:,} trials exceed "
            f"the limit of {MAX_TRIALS:,}; shorten an axis or split the sweep"
        )
    return grids


def _parse_range(mapping: Mapping[Any, Any], location: str) -> Axis:
    if len(mapping) != 1:
        raise InputError(f"{location}: expected one range, such as {{log_uniform: [1e-4, 1e-2]}}")
    ((kind, values),) = mapping.items()
    prefix, values = f"{location}: {kind}", values if isinstance(values, list) else []
    if kind not in RANGE_KINDS:
        raise InputError(f"{prefix}: {describe_unknown_key(kind, RANGE_KINDS)}")
    if kind == "choice":
        if not values or any(isinstance(value, list | dict) for value in values):
            raise InputError(f"{prefix}: expected a flat list of values, such as [4, 8]")
        return Axis(tuple(values), location, kind)
    types, type_name = ((int,), "integers") if kind == "integer" else ((int, float), "numbers")
    if len(values) != 2 or not all(type(bound) in types and abs(bound) < 1e30 for bound in values):
        raise InputError(f"{prefix}: expected two {type_name}, as [low, high]")
    if values[0] >= values[1]:
        raise InputError(f"{prefix}: low={values[0]} must be less than high={values[1]}")
    if kind == "log_uniform" and values[0] <= 0:
        raise InputError(f"{prefix}: low={values[0]} must be greater than 0")
    return Axis(tuple(values), location, kind)


def _build_file_grids(file: GridFile, overrides: Mapping[str, Axis]) -> list[Grid]:
    grids = []
    for grid_axes in file.grids:
        axes = {**file.defaults, **grid_axes, **overrides}
        models = axes.get("model", Axis(("window",), f"{file.path}: model"))
        if models.range_kind:
            raise InputError(f"{models.location}: cannot be a range; list the models")
        names = [str(_normalize_name(model)) for model in models.values]
        try:
            classes = {name: resolve_settings_class(name) for name in names}
        except ValueError as error:
            raise InputError(f"{models.location}: {error}") from error
        _check_keys(grid_axes, classes.values())
        for model, settings_class in classes.items():
            model_axes = {key: axes[key] for key in axes if key in settings_class.model_fields}
            model_axes["model"] = Axis((model,), models.location)
            grids.append(Grid(settings_class, model_axes, file))
    _check_keys(file.defaults, (grid.settings_class for grid in grids))
    return grids


def _normalize_name(name: Any) -> Any:
    """Lowercase a built-in name such as DCMA or PSSM. A `module:attribute` keeps its case."""
    return name.lower() if isinstance(name, str) and ":" not in name else name


def _check_keys(axes: Mapping[str, Axis], settings_classes: Iterable[type[Settings]]) -> None:
    """Raise `InputError` for a key that is a setting of none of the models."""
    known_keys = {key for model in settings_classes for key in model.model_fields}
    for key, axis in axes.items():
        if key not in known_keys:
            raise InputError(f"{axis.location}: {describe_unknown_key(key, known_keys)}")


def _expand_folds(settings: Settings) -> list[Settings]:
    if not settings.folds:
        return [settings]
    return [settings.model_copy(update={"fold": fold}) for fold in range(settings.folds)]


def _scale_epochs(settings: Settings, max_chain_count: int) -> Settings:
    chain_count = int(settings.train_chains)
    if chain_count == max_chain_count:
        return settings
    limits = {"max_epochs": settings.max_epochs, "patience": settings.patience}
    scaled = {key: math.ceil(limits[key] * max_chain_count / chain_count) for key in limits}
    return settings.model_copy(update=scaled)
