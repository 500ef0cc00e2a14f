"""Read a sweep: validate its top-level keys, resolve its includes, and apply overrides."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from chainsets.common.config import (
    describe_unknown_key,
    describe_validation_error,
    normalize_keyword_case,
    read_yaml_mapping,
)
from chainsets.common.filesystem import resolve_user_path
from chainsets.errors import InputError
from orchestrator.sweep.search_space import Axis, Grid, GridFile, build_grids, parse_axis
from trainables.registry import MODELS
from trainables.settings import FiniteFloat, FoldCount, StrictInteger, resolve_settings_class

Device = Literal["auto", "cpu", "gpu"]
Scheduler = Literal["none", "asha"]
Searcher = Literal["random", "optuna"]
Tracker = Literal["mlflow", "wandb"]
type SweepSource = str | Path | Mapping[str, Any]

OVERRIDE_PREFIX = "`overrides` "
"""Starts the location of an overridden key in error messages."""

# A wheel has the bundled sweeps inside this package; a checkout has them beside it.
_WHEEL_SWEEPS, _CHECKOUT_SWEEPS = (parent / "sweeps" for parent in Path(__file__).parents[1:3])
BUNDLED_SWEEP_DIRECTORY = _WHEEL_SWEEPS if _WHEEL_SWEEPS.is_dir() else _CHECKOUT_SWEEPS

_IN_MEMORY_PATH = Path("<sweep>")
"""Stands for a sweep given as a mapping: a file in the working directory."""


def _ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _list_trackers(value: Any) -> list[Any]:
    names = (name.lower() if isinstance(name, str) else name for name in _ensure_list(value))
    return [name for name in names if name not in (None, "none")]


def _coerce_to_string(value: Any) -> Any:
    # YAML parses a name such as 2024 or 2024-05-01 as a number or a date.
    return value if value is None or isinstance(value, list | dict) else str(value)


_Text = Annotated[str, BeforeValidator(_coerce_to_string)]
_Section = Annotated[dict[_Text, Any], BeforeValidator(lambda keys: {} if keys is None else keys)]
_Names = Annotated[list[_Text], BeforeValidator(_ensure_list)]


class SweepFileConfig(BaseModel):
    """The top-level keys of a sweep file."""

    model_config = ConfigDict(frozen=True, str_min_length=1)

    name: _Text | None = None
    """The report's title and the name of the default results directory."""
    dataset: _Text | None = None
    """A bundled dataset, a dataset file or a recipe."""
    device: Device = "auto"
    storage: _Text | None = None
    """The directory or `s3://` URI for checkpoints, which all nodes must share."""
    checkpoint_seconds: Annotated[FiniteFloat, Field(ge=0)] = 60
    scheduler: Scheduler = "none"
    """`asha` prunes trials with low validation scores. Use it for tuning, not for measurement."""
    grace_epochs: Annotated[StrictInteger, Field(ge=1)] = 5
    """With `asha`, the epoch of the first rung."""
    samples: Annotated[StrictInteger, Field(ge=1)] = 20
    """The number of samples from this file's ranges."""
    sample_seed: StrictInteger = 0
    searcher: Searcher = "random"
    """`optuna` draws each sample from the validation scores of the earlier ones."""
    concurrent_samples: Annotated[StrictInteger, Field(ge=1)] | None = None
    """With `optuna`, a grid's limit of unfinished samples. Default: `samples` / 4, at least 4."""
    tracking: Annotated[list[Tracker], BeforeValidator(_list_trackers)] = []
    """The experiment trackers that receive each trial's settings and learning curve."""
    folds: FoldCount | None = None
    """Cross-validate every trial, also those of included files, over this many folds."""
    model: _Names | None = None
    grid: Annotated[list[_Section], BeforeValidator(_ensure_list)] = []
    """Each combination of its values is a trial. A list of grids is their union."""
    training: _Section = {}
    """Default settings for every grid of this file."""
    include: _Names = []
    """Other sweeps whose trials are added to this one."""
    skip_without: _Names = []
    """Dataset columns without which a sweep that includes this file skips it."""
    replication: bool = False
    """Whether the report grades the claims of Harkiolakis 2026 and cites its tables and figures."""
    effect_size: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """The difference in bits for which the report computes sample sizes. The default is 0.005."""


_STRUCTURAL_KEYS = {"model", "grid", "training", "include", "skip_without"}
_OVERRIDABLE_KEYS = SweepFileConfig.model_fields.keys() - _STRUCTURAL_KEYS


@dataclass(frozen=True)
class ExecutionConfig:
    """How a sweep's trials are run. No field is part of a trial id."""

    device: Device
    storage: str | None
    """The checkpoint location: an absolute path or an `s3://` URI."""
    checkpoint_seconds: float
    scheduler: Scheduler
    grace_epochs: int


@dataclass(frozen=True)
class SweepConfig:
    """A sweep with its includes resolved and its overrides applied."""

    name: str
    dataset: str
    dataset_base: Path
    """The directory against which a relative `dataset` is resolved."""
    dataset_location: str
    """The file and key that name `dataset`, for error messages."""
    execution: ExecutionConfig
    grid_files: list[GridFile]
    overrides: dict[str, Axis]
    replication: bool
    effect_size: float | None
    searcher: Searcher
    concurrent_samples: int | None
    tracking: tuple[Tracker, ...]

    def build_grids(self) -> list[Grid]:
        """Return one `Grid` per model of each grid. This imports the user's models."""
        return build_grids(self.grid_files, self.overrides)


class _SweepFile(NamedTuple):
    path: Path
    config: SweepFileConfig
    skip_without: tuple[str, ...] = ()


def read_sweep(source: SweepSource, overrides: Mapping[str, Any]) -> SweepConfig:
    """Read a sweep file, a bundled sweep or a mapping, and apply `overrides`."""
    if isinstance(source, Mapping):
        path, keys = _IN_MEMORY_PATH, _convert_to_yaml_types(source)
    else:
        path = _find_sweep_file(str(source), Path(), "")
        keys = read_yaml_mapping(path)
    files = list(_walk_includes(_SweepFile(path, _validate_keys(keys, f"{path}: ")), (), set()))
    overridden, override_axes = _split_overrides(_convert_to_yaml_types(overrides))
    changes = overridden.model_dump(exclude_unset=True)
    files = [file._replace(config=file.config.model_copy(update=changes)) for file in files]
    root = files[0].config
    if root.folds:
        location = f"{OVERRIDE_PREFIX}folds" if overridden.folds else f"{path}: folds"
        override_axes.setdefault("folds", Axis((root.folds,), location))

    if overridden.dataset:
        dataset, base, location = overridden.dataset, Path(), f"{OVERRIDE_PREFIX}dataset"
    else:
        dataset, origin = _find_common_dataset(files[:1] if root.dataset else files)
        base, location = origin.parent, f"{origin}: dataset"
    storage: str | None
    if overridden.storage:
        storage = _resolve_storage(overridden.storage, Path(), f"{OVERRIDE_PREFIX}storage")
    else:
        storage = root.storage and _resolve_storage(root.storage, path.parent, f"{path}: storage")
    return SweepConfig(
        name=root.name or ("sweep" if path is _IN_MEMORY_PATH else path.stem),
        dataset=dataset,
        dataset_base=base,
        dataset_location=location,
        execution=ExecutionConfig(
            root.device, storage, root.checkpoint_seconds, root.scheduler, root.grace_epochs
        ),
        grid_files=[file for file in map(_parse_grid_file, files) if file.grids],
        overrides=override_axes,
        replication=root.replication,
        effect_size=root.effect_size,
        searcher=root.searcher,
        concurrent_samples=root.concurrent_samples,
        tracking=tuple(dict.fromkeys(root.tracking)),
    )


def _convert_to_yaml_types(value: Any) -> Any:
    """Recursively convert tuples, ranges, NumPy values and paths to what a YAML parser returns."""
    if isinstance(value, Mapping):
        return {key: _convert_to_yaml_types(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return list(map(_convert_to_yaml_types, value))
    return str(value) if isinstance(value, Path) else value


def _validate_keys(keys: Mapping[Any, Any], error_prefix: str) -> SweepFileConfig:
    for key in keys:
        if key not in SweepFileConfig.model_fields:
            reason = describe_unknown_key(key, SweepFileConfig.model_fields)
            if any(key in resolve_settings_class(model).model_fields for model in MODELS):
                reason = "unknown key; settings go under grid or training"
            raise InputError(f"{error_prefix}{key}: {reason}")
    try:
        return SweepFileConfig.model_validate(normalize_keyword_case(SweepFileConfig, keys))
    except ValidationError as error:
        raise InputError(error_prefix + ": ".join(describe_validation_error(error))) from error


def _walk_includes(
    file: _SweepFile, ancestors: tuple[Path, ...], visited: set[object]
) -> Iterator[_SweepFile]:
    """Yield `file` and its includes depth first. Included files inherit `skip_without`."""
    yield file
    ancestors = (*ancestors, file.path.resolve())
    for name in file.config.include:
        path = _find_sweep_file(name, file.path.parent, f"{file.path}: include: ")
        if path.resolve() in ancestors:
            raise InputError(f"{file.path}: include: {name} includes this file; remove the cycle")
        if (visit := (path.resolve(), file.skip_without)) not in visited:
            visited.add(visit)
            config = _validate_keys(read_yaml_mapping(path), f"{path}: ")
            skip_without = tuple(sorted({*file.skip_without, *config.skip_without}))
            yield from _walk_includes(_SweepFile(path, config, skip_without), ancestors, visited)


def _find_sweep_file(name: str, base: Path, include_prefix: str) -> Path:
    """Resolve a path or a bundled name. `include_prefix` is empty for the root sweep."""
    path = resolve_user_path(name, base)
    if path.exists() and not path.is_dir():
        return path
    if include_prefix and (sibling := base / f"{name}.yaml").is_file():
        return sibling
    # `sweeps/capacity.yaml` also works outside the checkout, as in a head node's home directory.
    stem = name if path.parent.is_dir() else name.removeprefix("sweeps/").removesuffix(".yaml")
    bundled = {file.stem: file for file in sorted(BUNDLED_SWEEP_DIRECTORY.glob("*.yaml"))}
    if stem in bundled:
        return bundled[stem]
    raise InputError(
        f"{include_prefix}{path} is neither a file nor a bundled sweep ({', '.join(bundled)})"
    )


def _split_overrides(overrides: Mapping[str, Any]) -> tuple[SweepFileConfig, dict[str, Axis]]:
    """Separate overrides of top-level keys from overrides of settings."""
    top_level, axes = {}, {}
    for key, value in overrides.items():
        section, _, setting = key.partition(".")
        if key == "model" or (setting and section in ("grid", "training")):
            axes[setting or key] = parse_axis(setting or key, value, f"{OVERRIDE_PREFIX}{key}")
        elif key in _OVERRIDABLE_KEYS:
            if value is None and key not in ("storage", "folds", "tracking", "concurrent_samples"):
                raise InputError(f"{OVERRIDE_PREFIX}{key}: has no value")
            top_level[key] = value
        else:
            known_keys = [*_OVERRIDABLE_KEYS, "model", f"grid.{setting or key}"]
            raise InputError(f"{OVERRIDE_PREFIX}{key}: {describe_unknown_key(key, known_keys)}")
    return _validate_keys(top_level, OVERRIDE_PREFIX), axes


def _resolve_storage(storage: str, base: Path, location: str) -> str:
    if "://" not in storage:
        return str(resolve_user_path(storage, base).absolute())
    if "@" in storage:
        raise InputError(
            f"{location}: contains credentials, which logs would expose; give the nodes an IAM role"
        )
    if not re.fullmatch(r"s3://[\w.-]+([/?][^\[]*)?", storage, re.ASCII):
        raise InputError(f"{location}: {storage} is neither s3://BUCKET/PREFIX nor a directory")
    return storage


def _find_common_dataset(files: list[_SweepFile]) -> tuple[str, Path]:
    """Return the one dataset that `files` name, and the first file that names it."""
    datasets: dict[object, tuple[str, Path]] = {}
    for path, config, _ in files:
        if name := config.dataset:
            resolved = resolve_user_path(name, path.parent)
            datasets.setdefault(resolved.resolve() if resolved.exists() else name, (name, path))
    if len(datasets) > 1:
        names = " and ".join(name for name, _ in datasets.values())
        raise InputError(f"{files[0].path}: dataset: the included files use {names}; name one here")
    return next(iter(datasets.values()), ("pdb-nr", files[0].path))


def _parse_grid_file(file: _SweepFile) -> GridFile:
    path, config, skip_without = file

    def parse_section(section: Mapping[str, Any], name: str) -> dict[str, Axis]:
        return {
            key: parse_axis(key, value, f"{path}: {name}.{key}") for key, value in section.items()
        }

    defaults = parse_section(config.training, "training")
    if config.model is not None:
        defaults.setdefault("model", parse_axis("model", config.model, f"{path}: model"))
    if config.include and defaults and not config.grid:
        raise InputError(
            f"{next(iter(defaults.values())).location}: does not apply to included files; "
            "change their settings with `overrides`, or add a grid to this file"
        )
    if config.folds:
        defaults["folds"] = Axis((config.folds,), f"{path}: folds")
    grids = [parse_section(grid, "grid") for grid in config.grid] or (
        [] if config.include else [{}]
    )
    return GridFile(path, grids, defaults, skip_without, config.samples, config.sample_seed)
