"""Export a dataset as a per-residue table, FASTA, Parquet or Arrow IPC."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from chainsets import residues
from chainsets.common.arrays import combine_chunks, from_letters, from_numpy
from chainsets.common.filesystem import get_cache_directory, write_atomically
from chainsets.common.overwrite import check_output_file
from chainsets.common.parallel import map_in_threads
from chainsets.errors import InputError
from chainsets.fingerprint import compute_fingerprint
from chainsets.outputs.delimited import SEPARATORS, encode_rows, format_header, read_column_names
from chainsets.schema import PROFILE_COLUMNS, SPLITS
from chainsets.table import (
    dataset_info,
    get_table_info,
    read_dataset,
    read_dataset_columns,
    resolve_dataset_path,
    with_info,
    write_dataset,
)
from chainsets.targets import ANGLE_NAMES

_RESIDUE_COLUMNS = ("entry", "chain", "number", "icode", "residue")
LEADING_COLUMNS = (*_RESIDUE_COLUMNS, "phi", "psi", "ss3", "split", "id", "position")
"""The first columns of every per-residue table. `position` is 1-based."""

CHAINS_PER_BATCH = 400

_FASTA_SUFFIXES = (".fasta", ".fa")


def export(dataset: str | Path, out: str | Path, *, split: str | None = None) -> None:
    """Export a dataset, or one split of it, in the format of the suffix of `out`.

    Args:
        dataset: The name of a bundled dataset, or a dataset file.
        out: The output file. `.tsv` and `.csv` have one row per residue, with angles in degrees and
            empty cells where undefined. `.fasta` has the sequences. `.parquet` and `.arrow` are
            datasets, with one row per chain. An existing file must be an earlier export.
        split: `train`, `valid` or `test`. By default, all chains are exported.

    Raises:
        InputError: If the dataset, the suffix or `split` is invalid, or `out` is protected.
    """
    out = Path(out)
    suffix = out.suffix.lower()
    if suffix in SEPARATORS:
        columns = [name for name in read_dataset_columns(dataset) if name not in PROFILE_COLUMNS]
    elif suffix in _FASTA_SUFFIXES:
        columns = ["id", "split", "sequence"]
    elif suffix in (".parquet", ".arrow"):
        columns = None
    else:
        raise InputError(f"{out}: unsupported suffix; use .tsv, .csv, .fasta, .parquet or .arrow")
    source = resolve_dataset_path(dataset)
    check_output_file(out, "export", partial(_is_export, source), [source])
    if split not in (None, *SPLITS):
        raise InputError(f"`split` is {split!r}; use {', '.join(SPLITS)}")
    table = read_dataset(dataset, columns)
    if split:
        table = _select_split(table, split)
    if columns is None:
        write_dataset(with_info(table, replace(get_table_info(table), writer="export")), out)
        return
    separator = SEPARATORS.get(suffix)
    lines = _encode_residue_table(table, separator) if separator else _encode_fasta(table)
    with write_atomically(out) as path, path.open("wb") as file:
        file.writelines(lines)
    if suffix in _FASTA_SUFFIXES:
        with suppress(OSError):  # Without the marker, `_is_export` compares the records.
            (marker := _get_fasta_marker(out)).parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _select_split(table: pa.Table, split: str) -> pa.Table:
    return table.filter(from_numpy(residues.compute_split_mask(table, split)))


def _is_export(dataset: Path, path: Path) -> bool:
    """Return whether `export` wrote `path`, or else would write the same content from `dataset`."""
    suffix = path.suffix.lower()
    if suffix in SEPARATORS:
        return tuple(read_column_names(path)[: len(LEADING_COLUMNS)]) == LEADING_COLUMNS
    is_fasta = suffix in _FASTA_SUFFIXES
    if is_fasta and _get_fasta_marker(path).exists():
        return True
    if not is_fasta and (writer := dataset_info(path).writer):
        return writer == "export"
    table = read_dataset(dataset, ["id", "split", "sequence"] if is_fasta else None)
    exports = (_select_split(table, split) if split else table for split in (None, *SPLITS))
    if is_fasta:
        return path.read_text("utf-8").encode() in (
            b"".join(_encode_fasta(part)) for part in exports
        )
    return compute_fingerprint(read_dataset(path)) in map(compute_fingerprint, exports)


def _get_fasta_marker(path: Path) -> Path:
    """Return the cache file that marks a FASTA file as exported, since FASTA has no metadata."""
    with path.open("rb") as file:
        return get_cache_directory() / "exports" / hashlib.file_digest(file, "sha256").hexdigest()


def _encode_fasta(table: pa.Table) -> Iterator[bytes]:
    for chain in table.to_pylist():
        # FASTA readers end the name at the first space.
        yield f">{'_'.join(chain['id'].split())}\n{chain['sequence']}\n".encode()


def _encode_residue_table(table: pa.Table, separator: str) -> Iterator[bytes]:
    names = [name for name in table.column_names if name not in (*LEADING_COLUMNS, "sequence")]
    # The optional angles come last, so that the other columns' indices do not depend on them.
    names = [*LEADING_COLUMNS, *sorted(names, key=lambda name: name in ANGLE_NAMES)]

    def encode_batch(start: int) -> bytes:
        batch = table.slice(start, CHAINS_PER_BATCH)
        return encode_rows(_iter_residue_columns(batch, names), separator)

    yield format_header(names, separator).encode()
    yield from map_in_threads(encode_batch, range(0, len(table), CHAINS_PER_BATCH))


def _iter_residue_columns(table: pa.Table, names: Sequence[str]) -> Iterator[pa.Array]:
    rows = residues.compute_chain_indices(table)
    for name in names:
        if name == "residue":
            yield from_letters("".join(table["sequence"].to_pylist()))
        elif name == "position":
            starts = residues.compute_chain_offsets(table)[rows]
            yield from_numpy(np.arange(1, len(rows) + 1) - starts)
        elif name in table.column_names and not pa.types.is_list(table[name].type):
            # Dictionary encoding formats each per-chain value only once.
            yield pa.DictionaryArray.from_arrays(from_numpy(rows), combine_chunks(table[name]))
        else:
            yield combine_chunks(residues.flatten_column(table, name))
