"""The build pipeline: read chains, add profiles, labels and splits, and write the dataset."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from chainsets.building.cache import compute_code_version, get_stat_signature, try_create_directory
from chainsets.building.chains import (
    SelectedChain,
    build_chain_table,
    build_vector_column,
    select_chains,
)
from chainsets.building.labels import build_label_columns, read_labels
from chainsets.building.log import Log
from chainsets.building.recipe import DIRECTORY_KEYS, FILE_KEYS, Recipe, load_recipe
from chainsets.building.sources import collect_entries
from chainsets.common import filesystem
from chainsets.common.arrays import from_strings
from chainsets.common.filesystem import escape_file_name
from chainsets.common.overwrite import check_output_file
from chainsets.errors import InputError
from chainsets.schema import PROFILE_COLUMNS, SCHEMA
from chainsets.similarity.mmseqs import require_mmseqs
from chainsets.splits.leakage import cache_family_relatives
from chainsets.table import Info, dataset_info, read_dataset, with_info, write_dataset

if TYPE_CHECKING:
    import pandas as pd

DATASET_SUFFIXES = (".arrow", ".feather", ".parquet")
MAX_PRINTED_FAILURES = 20

Sources = str | Path | Sequence[str | Path]


@dataclass(frozen=True, repr=False)
class BuildResult:
    """The result of `build`.

    Attributes:
        path: The file that was written. It is `NAME.partial.arrow` if replacing an existing
            `NAME.arrow` would have lost data because of new failures.
        failed: The reason for each requested file, entry or profile that could not be used.
    """

    path: Path
    failed: dict[str, str]

    def __repr__(self) -> str:
        return f"<BuildResult {self.path}: {len(self.failed)} failed inputs>"

    def to_pandas(self) -> "pd.DataFrame":
        """Read the built dataset, with one row per chain."""
        return read_dataset(self.path).to_pandas()


def build(
    sources: Sources,
    out: str | Path,
    *,
    workers: int | None = None,
    quiet: bool = False,
    **keys: Any,
) -> BuildResult:
    """Build a dataset whose splits share no sequence family, and write it to `out`.

    Args:
        sources: One or more structure files, directories, tar archives, chain lists, PDB ids,
            angle-label files or recipes.
        out: The output file, `NAME.arrow` or `NAME.parquet`.
        workers: The number of cores to use. Defaults to all.
        quiet: If True, print no progress or notes to stderr.
        **keys: Fields of `Recipe`, which override those of any recipe in `sources`.

    Returns:
        The path that was written, and the inputs that failed.

    Raises:
        InputError: If a source or key is invalid, no chain remains, or `out` is an existing file
            that `build` did not write.
    """
    return build_recipe(load_sources(sources, keys), Path(out), workers=workers, quiet=quiet)


def build_recipe(
    recipe: Recipe, out: Path, *, workers: int | None = None, quiet: bool = False
) -> BuildResult:
    """Run `build` on a loaded `recipe`."""
    if out.suffix.lower() not in DATASET_SUFFIXES or out.is_dir():
        raise InputError(f"{out}: `out` must be a file named NAME.arrow or NAME.parquet")
    check_output_file(out, "build", _is_built_dataset, list_recipe_inputs(recipe))
    log = Log(quiet)
    table = _build_table(recipe, out, workers, log)
    if log.failed and _is_data_lost(out, table, log):
        existing, out = out, out.with_suffix(f".partial{out.suffix}")
        check_output_file(out, "build", _is_built_dataset, list_recipe_inputs(recipe))
        log.warn(f"Kept {existing}, which holds chains that failed in this build; writing {out}")
    write_dataset(table, out)
    return BuildResult(out, log.failed)


def read_structures(
    sources: Sources, *, workers: int | None = None, log: Log | None = None, **keys: Any
) -> pa.Table:
    """Return the table that `build` would write, without splits, clusters or a homology search.

    Args:
        sources: One or more structure files, directories, tar archives, chain lists, PDB ids,
            angle-label files or recipes.
        workers: The number of cores to use. Defaults to all.
        log: Shows progress and collects failures. By default nothing is printed.
        **keys: Fields of `Recipe`, which override those of any recipe in `sources`.

    Returns:
        One row per chain. `phi` and `psi` have a value per residue of `sequence`, in degrees in
        (−180, 180], and are NaN where the angle is undefined.

    Raises:
        InputError: If a source or key is invalid, or no chain remains.
    """
    recipe, log = load_sources(sources, keys), log or Log(quiet=True)
    _, table, origins = _read_chains(recipe, workers, log)
    return _finalize_table(table, recipe, origins, log)


def build_cached_dataset(recipe_file: Path, log: Log | None = None) -> Path:
    """Return the path of a recipe's cached dataset, building it if any input has changed."""
    recipe = load_recipe([recipe_file], {})
    paths = _list_input_files(recipe)
    signatures = [(str(path.absolute()), get_stat_signature(path)) for path in paths]
    key = _compute_digest((compute_code_version(), recipe.model_dump_json(), signatures))
    path = filesystem.get_cache_directory() / "datasets" / f"{key}.arrow"
    log = log or Log()
    if path.exists():
        info = dataset_info(path)
        _print_messages(info, log)
    else:
        filesystem.require_writable_cache(path.parent, f"the dataset of {recipe_file}")
        build_log = Log(log.quiet)
        table = _build_table(recipe, recipe_file, None, build_log)
        if build_log.has_transient_failure:  # Miss the cache next time, to retry.
            path = path.with_suffix(".partial.arrow")
        write_dataset(table, path)
        info = dataset_info(path)
    log.failed |= info.failed
    return path


def _compute_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _is_built_dataset(path: Path) -> bool:
    info = dataset_info(path)
    return "sources" in info.recipe and info.writer in (None, "build")


def list_recipe_inputs(recipe: Recipe) -> Iterator[Path]:
    """Yield each file and directory that a recipe names."""
    paths = [*recipe.sources, *(getattr(recipe, key) for key in DIRECTORY_KEYS + FILE_KEYS)]
    return map(Path, filter(None, paths))


def _list_input_files(recipe: Recipe) -> Iterator[Path]:
    for path in list_recipe_inputs(recipe):
        yield from filesystem.walk_files(path) if path.is_dir() else [path]


def load_sources(sources: Sources, keys: dict[str, Any]) -> Recipe:
    """Return the recipe of one source or several, with `keys` overriding its fields."""
    return load_recipe([sources] if isinstance(sources, str | os.PathLike) else list(sources), keys)


def _read_chains(
    recipe: Recipe, workers: int | None, log: Log, on_submit: Callable[[], object] | None = None
) -> tuple[list[SelectedChain], pa.Table, dict[str, str]]:
    labels = read_labels(recipe.labels) if recipe.labels else None
    chains = select_chains(collect_entries(recipe, workers, log, on_submit), recipe, log)
    _require_chains(len(chains), recipe, log)
    table, origins = build_chain_table(chains, recipe)
    if recipe.dssp and (missing := [c.id for c in chains if not any(c.polymer.residues["ss8"])]):
        log.notes.append(f"Chains without DSSP states: {len(missing)}, such as {missing[0]}.")
    columns = build_label_columns(labels, chains, log) if labels else {}
    if recipe.profiles:
        columns |= _build_profile_columns(recipe.profiles, chains, workers, log)
    for name, column in columns.items():
        table = table.append_column(name, column)
    return chains, table, origins


def _build_profile_columns(
    directory: Path, chains: list[SelectedChain], workers: int | None, log: Log
) -> dict[str, pa.Array]:
    from chainsets.profiles.matching import find_profiles

    sequences = {chain.id: chain.sequence for chain in chains}
    with log.report_progress("Reading profiles") as progress:
        matches = find_profiles(directory, sequences, workers=workers, progress=progress)
    log.failed |= matches.unreadable | matches.refused
    if missing := [name for name in sequences if name not in matches.columns["profile"]]:
        log.notes.append(f"Chains without a profile: {len(missing)}, such as {missing[0]}.")
    ids = list(sequences)
    columns = matches.columns.items()
    return {name: build_vector_column(name, ids, values) for name, values in columns if values}


def _build_table(recipe: Recipe, cache_key: Path, workers: int | None, log: Log) -> pa.Table:
    """Return the table with its splits. The search is cached under the path `cache_key`."""
    if recipe.search == "mmseqs":
        require_mmseqs()
    # Importing the search takes as long as starting the readers, so the two overlap.
    chains, table, origins = _read_chains(
        recipe, workers, log, on_submit=lambda: import_module("chainsets.splits.assign")
    )
    from chainsets.splits.assign import Chain, assign_splits

    inputs = [
        Chain(c.id, *c.entry_and_chain, c.sequence, c.polymer.entity, c.entry.resolution)
        for c in chains
    ]
    digest = _compute_digest(cache_key.absolute())
    cache = try_create_directory(filesystem.get_cache_directory() / "searches" / digest)
    with log.report_progress("Searching for related chains") as progress:
        assignment = assign_splits(inputs, recipe, workers=workers, cache=cache, progress=progress)
    log.left_out |= assignment.left_out
    log.notes += assignment.notes
    _require_chains(len(assignment.split), recipe, log)
    for name, values in (("split", assignment.split), ("cluster", assignment.cluster)):
        table = table.append_column(name, from_strings(values.get(chain.id) for chain in chains))
    if assignment.left_out:
        table = table.filter(table["split"].is_valid())
    # The chains of a cluster file are not searched against each other, and MMseqs2 misses pairs.
    if not recipe.clusters and recipe.search == "phmmer":
        cache_family_relatives(table)
    return _finalize_table(table, recipe, origins, log)


def _print_messages(info: Info, log: Log) -> None:
    for name, reason in sorted(info.failed.items())[:MAX_PRINTED_FAILURES]:
        log.warn(f"failed: {name}: {reason}")
    if len(info.failed) > MAX_PRINTED_FAILURES:
        log.warn(f"failed: {len(info.failed) - MAX_PRINTED_FAILURES} more, which `inspect` lists")
    for note in info.notes:
        log.warn(f"note: {note}")


def _finalize_table(table: pa.Table, recipe: Recipe, classes: dict[str, str], log: Log) -> pa.Table:
    names = table.column_names
    order = [name for name in dict.fromkeys(SCHEMA.names + names) if name in names]
    failed = {escape_file_name(name): escape_file_name(text) for name, text in log.failed.items()}
    keys, left_out = recipe.model_dump(mode="json"), log.group_by_reason()
    info = Info(None, keys, classes, left_out, log.notes, failed=failed, writer="build")
    _print_messages(info, log)
    return with_info(table.select(order), info)


def _require_chains(chain_count: int, recipe: Recipe, log: Log) -> None:
    if not chain_count:
        reasons = [
            f"\n  {reason}: {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
            for reason, names in list(log.group_by_reason().items())[:MAX_PRINTED_FAILURES]
        ]
        raise InputError(
            f"{recipe.sources[0]}: no protein chain to keep, so nothing was written"
            + ("".join(reasons) or "; no .cif, .bcif, .pdb or .ent file was found")
        )


def _is_data_lost(out: Path, table: pa.Table, log: Log) -> bool:
    """Return True if there is a new failure and `out` holds data that `table` lacks."""
    columns = ["id", "ss8", *PROFILE_COLUMNS]
    try:
        known_failures = {name for names in dataset_info(out).left_out.values() for name in names}
        if known_failures >= log.failed.keys():
            return False
        previous = read_dataset(out, columns)
    except InputError:
        return False

    def get_ids_with(chains: pa.Table, name: str) -> set[str]:
        present = name in chains.column_names
        return set(chains["id"].filter(chains[name].is_valid()).to_pylist() if present else ())

    return any(get_ids_with(previous, name) - get_ids_with(table, name) for name in columns)
