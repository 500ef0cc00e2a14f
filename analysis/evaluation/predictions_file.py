"""Read files and directories of predictions, from `predict` or from another predictor."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from analysis.evaluation.inputs import CLASS_TARGETS, LABEL_NAMES
from analysis.evaluation.native_formats import (
    LABEL_ALIASES,
    NumberedRows,
    parse_native_table,
    parse_netsurfp_name,
)
from chainsets.common.filesystem import escape_file_name, read_prefix, read_text, walk_files
from chainsets.entries.tables import TextTable, find_table
from chainsets.errors import InputError
from chainsets.fasta import MAX_SEQUENCE_LENGTH
from chainsets.profiles.alignments import get_format_suffix
from chainsets.targets import PHI_PSI

VALUE_COLUMNS = (*PHI_PSI, *(f"{angle}_error" for angle in PHI_PSI), *LABEL_NAMES)

NO_LETTER = ord("?")
"""The value of `PredictionRows.letters` for a format without a residue column."""

_KEY_COLUMNS = ("id", "position", "residue")
_COLUMNS = (*_KEY_COLUMNS, "record", *VALUE_COLUMNS)
_FORMAT_HINT = "`id position residue phi psi`, as in the output of predict"
_CHUNK_ROW_COUNT = 500
_MISSING_VALUES = frozenset({"", "-", "–", "—", "x", "na", "n/a", "#n/a", "none", "null"})
_COIL_ALIASES = "LP-"
"""Loop, polyproline and DSSP's unassigned state."""
_NUMBER_TRANSLATION = str.maketrans({",": ".", "−": "-", "–": "-", "°": " "})
_SUFFIXES = (".csv", ".tsv", ".json", ".parquet", ".opus", ".pred")
_ANGLE_KEY = re.compile(r'"(p[hs]i|[φψ])[^"]*"\s*:', re.IGNORECASE)
_THOUSANDS = re.compile(r"[0-9]{1,3}[, '’][0-9]{3}")

Columns = Mapping[str, Sequence[Any]]
RowDescriber = Callable[[int], str]
"""Maps a row index to its location in the file, such as `line 3`."""


class PredictionRows(NamedTuple):
    """One row per predicted residue. Each array has shape (row_count,)."""

    source: str
    describe_row: RowDescriber
    names: list[str]
    """The id of each record. Ids may repeat."""
    records: NDArray[np.intp]
    """Indices into `names`."""
    positions: NDArray[np.intp]
    """Zero-based."""
    letters: NDArray[np.uint8]
    """Uppercase ASCII codes, or `NO_LETTER`."""
    values: dict[str, NDArray[np.float64]]
    """Each of `VALUE_COLUMNS` that has at least one value. Missing values are NaN."""


def read_predictions(path: Path) -> PredictionRows:
    """Read TSV, CSV or Parquet with one row per residue, or JSON with one object per chain."""
    magic = read_prefix(path, 4)
    if magic == b"PAR1":
        try:
            with pq.ParquetFile(path) as parquet:
                names = parquet.schema_arrow.names
                table = parquet.read(
                    [name for name in names if _normalize_heading(name) in _COLUMNS]
                )
            table.validate(full=True)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"{path}: is truncated or not valid Parquet; write it again"
            ) from error
        return parse_arrow_table(table, str(path))
    if magic == b"PK\x03\x04":
        raise InputError(f"{path}: is a workbook or a ZIP archive; save the table as CSV")
    text = read_text(path)
    if path.suffix.lower() == ".json" or re.match(r'\s*(\[\s*[{\]]|\{\s*")', text):
        return _parse_json(text, path)
    return _parse_text(text, path)


def read_prediction_directory(directory: Path) -> PredictionRows:
    """Concatenate the prediction files at any depth. Logs and other file types are ignored."""
    unreadable: dict[str, str] = {}
    paths = list(filter(_is_prediction_file, walk_files(directory, unreadable)))
    for name, reason in unreadable.items():
        raise InputError(f"{name}: {reason}; check its permissions")
    if not paths:
        raise InputError(
            f"{directory}: contains no prediction file; expected names that end in "
            f"{', '.join(_SUFFIXES)}"
        )
    parts = [read_predictions(path) for path in paths]
    row_offsets = np.cumsum([0, *(len(part.records) for part in parts)])
    record_offsets = np.cumsum([0, *(len(part.names) for part in parts)])

    def describe_row(row: int) -> str:
        index = int(np.searchsorted(row_offsets, row, "right")) - 1
        name = escape_file_name(str(paths[index].relative_to(directory)))
        return f"{name}, {parts[index].describe_row(row - row_offsets[index])}"

    values = {
        column: np.concatenate(
            [part.values.get(column, np.full(len(part.records), np.nan)) for part in parts]
        )
        for column in VALUE_COLUMNS
        if any(column in part.values for part in parts)
    }
    return PredictionRows(
        str(directory),
        describe_row,
        [name for part in parts for name in part.names],
        np.concatenate([part.records + record_offsets[i] for i, part in enumerate(parts)]),
        np.concatenate([part.positions for part in parts]),
        np.concatenate([part.letters for part in parts]),
        values,
    )


def _is_prediction_file(path: Path) -> bool:
    file_type = get_format_suffix(path)
    # NetSurfP writes summary.json, which has no angles, beside its predictions.
    if file_type == ".json":
        return _ANGLE_KEY.search(read_text(path)) is not None
    return file_type in _SUFFIXES


def parse_arrow_table(table: pa.Table, source: str) -> PredictionRows:
    """Parse a table with the columns that `predict` returns. `source` names it in errors."""
    indices = _locate_columns(table.column_names, source)
    columns = {name: table.column(index) for name, index in indices.items()}
    for name, column in list(columns.items()):
        if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
            if name not in LABEL_NAMES:
                raise InputError(
                    f"{source}: {name} has type {column.type}; expected one value per row"
                )
            del columns[name]

    def iterate_blocks() -> Iterator[Columns]:
        for batch in pa.table(columns).to_batches(100 * _CHUNK_ROW_COUNT):
            yield {name: batch[name].to_numpy(zero_copy_only=False) for name in columns}

    return _build_rows(iterate_blocks(), source, lambda row: f"row {row + 1}")


def _parse_text(text: str, path: Path) -> PredictionRows:
    table = find_table(text, path)
    is_standard = table and set(_KEY_COLUMNS) <= set(map(_normalize_heading, table.header))
    if not is_standard and (native := parse_native_table(text, path)):
        columns = {name: index for index, name in enumerate(native.columns)}
        return _parse_rows(native.rows, columns, path)
    if not table:
        raise InputError(
            f"{path}: has no header; it needs the columns {_FORMAT_HINT}, or must be the output of "
            "NetSurfP, SPOT-1D-LM, SPOT-1D-Single, OPUS-TASS or DCMA"
        )
    columns = _locate_columns(table.header, str(path))
    return _parse_rows(_iterate_data_rows(table, path), columns, path)


def _iterate_data_rows(table: TextTable, path: Path) -> NumberedRows:
    width = len(table.header)
    for line, cells in table.rows:
        if len(cells) > width and any(cells[width:]):
            raise InputError(
                f"{path}: line {line}: has more cells than the header; "
                "write decimals with a point, and quote text that contains the separator"
            )
        if cells != table.header:  # Concatenated files repeat the header.
            yield line, cells


def _parse_rows(rows: NumberedRows, columns: Mapping[str, int], path: Path) -> PredictionRows:
    """Parse rows of text cells. `columns` maps each column name to its cell index."""
    lines: list[int] = []

    def iterate_blocks() -> Iterator[Columns]:
        while batch := list(islice(rows, _CHUNK_ROW_COUNT)):
            batch_lines, cells = zip(*batch, strict=True)
            lines.extend(batch_lines)
            block = list(zip(*cells, strict=False))
            yield {name: block[index] for name, index in columns.items()}

    return _build_rows(iterate_blocks(), str(path), lambda row: f"line {lines[row]}")


def _parse_json(text: str, path: Path) -> PredictionRows:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON ({error}); write it again") from error
    chains = parsed if isinstance(parsed, list) else [parsed]
    blocks = [_parse_json_chain(chain, number, path) for number, chain in enumerate(chains, 1)]
    ends = np.cumsum([len(block["id"]) for block in blocks])

    def describe_row(row: int) -> str:
        index = int(np.searchsorted(ends, row, "right"))
        return f"object {index + 1}, position {row - (ends[index - 1] if index else 0) + 1}"

    return _build_rows(iter(blocks), str(path), describe_row)


def _parse_json_chain(chain: Any, number: int, path: Path) -> Columns:
    fields = (
        {_normalize_heading(k): value for k, value in chain.items()}
        if isinstance(chain, dict)
        else {}
    )
    name, sequence = fields.get("id"), fields.get("sequence", fields.get("seq"))
    # NetSurfP prefixes `id` with a serial number, and keeps the FASTA header in `desc`.
    if "seq" in fields and isinstance(description := fields.get("desc"), str):
        name = parse_netsurfp_name(description) or name
    if not (isinstance(name, str | int) and isinstance(sequence, str) and sequence.strip()):
        raise InputError(
            f"{path}: object {number}: needs an id, a sequence, and phi and psi as lists, "
            "as in the output of predict"
        )
    length = len(sequence := sequence.strip())
    columns: dict[str, Sequence[Any]] = {"residue": sequence, "position": range(1, length + 1)}
    for key in VALUE_COLUMNS:
        values = [None] * length if fields.get(key) is None else fields[key]
        if key in LABEL_NAMES:  # Optional; NetSurfP writes its classes as one string.
            is_valid = isinstance(values, str | list) and len(values) == length
            values = list(values) if is_valid else [None] * length
        if not isinstance(values, list) or len(values) != length:
            raise InputError(f"{path}: {name}: {key} must be a list of {length} values")
        columns[key] = values
    return columns | {"id": [name] * length, "record": [number] * length}


def _normalize_heading(heading: str) -> str:
    """Return a column heading without case, spacing and unit."""
    key = re.sub(r"[(\[] ?(°|deg\w*) ?[)\]]|[\W_]", "", heading.lower())
    key = LABEL_ALIASES.get(key, key)
    return key.replace("φ", "phi").replace("ψ", "psi").replace("error", "_error")


def _locate_columns(header: Sequence[str], source: str) -> dict[str, int]:
    """Return the index in `header` of each recognized column."""
    keys = list(map(_normalize_heading, header))
    missing = [key for key in _KEY_COLUMNS if key not in keys]
    if missing or not set(PHI_PSI) & set(keys):
        raise InputError(f"{source}: has no column {[*missing, 'phi'][0]}; expected {_FORMAT_HINT}")
    if repeated := [key for key in _COLUMNS if keys.count(key) > 1 and key not in LABEL_NAMES]:
        raise InputError(f"{source}: two columns are named {repeated[0]}; rename one")
    return {key: keys.index(key) for key in _COLUMNS if keys.count(key) == 1}


def _build_rows(blocks: Iterator[Columns], source: str, describe: RowDescriber) -> PredictionRows:
    records: dict[tuple[str, str], int] = {}
    parts: dict[str, list[NDArray[Any]]] = {}
    row_count = 0
    for block in blocks:
        ids = list(map(str, block["id"]))
        keys = zip(ids, map(str, block["record"]) if "record" in block else ids, strict=True)
        parsed = {"record": np.array([records.setdefault(key, len(records)) for key in keys], int)}
        for name in ("position", "residue", *VALUE_COLUMNS):
            if name in block:
                parsed[name], hint = _parse_column(name, block[name])
                for row in np.flatnonzero(np.isinf(parsed[name]))[:1]:
                    cell = str(block[name][row])[:40]
                    location = describe(row_count + row)
                    raise InputError(f"{source}: {location}: {name} is {cell!r}; {hint}")
        for name, array in parsed.items():
            parts.setdefault(name, []).append(array)
        row_count += len(ids)
    columns = {name: np.concatenate(pieces) for name, pieces in parts.items()}
    values = {k: columns[k] for k in VALUE_COLUMNS if not np.isnan(columns.get(k, nan)).all()}
    if "rsa" in values and np.nanmedian(values["rsa"]) > 1:
        del values["rsa"]  # A percentage or an area is not comparable with the true fraction.
    if not values.keys() & PHI_PSI:
        raise InputError(f"{source}: has no angles; expected rows of {_FORMAT_HINT}")
    for angle in values.keys() & PHI_PSI:
        magnitudes = np.abs(values[angle])
        # Label files and several predictors write 360 for an undefined angle.
        values[angle][magnitudes == 360] = magnitudes[magnitudes == 360] = nan
        if np.count_nonzero(magnitudes > 0) >= 10 and np.nanmax(magnitudes) < 6.3:
            raise InputError(f"{source}: {angle} seems to be in radians; convert it to degrees")
    positions = columns["position"].astype(np.intp) - 1
    letters = columns.get("residue", np.full(len(positions), NO_LETTER)).astype(np.uint8)
    names = [name for name, _ in records]
    return PredictionRows(source, describe, names, columns["record"], positions, letters, values)


def _parse_column(name: str, cells: Sequence[Any]) -> tuple[NDArray[np.float64], str]:
    """Return a column as numbers, with infinity for invalid cells, and the hint for those cells."""
    if name == "residue":
        letters = list(map(str, cells))
        codes = {letter: _parse_letter(letter) for letter in set(letters)}
        return np.fromiter(map(codes.get, letters), float), "expected a one-letter code"
    if name in CLASS_TARGETS:
        # Labels are optional, so an unknown class is a missing value and not an error.
        indices = {letter: index for index, letter in enumerate(CLASS_TARGETS[name].classes)}
        indices |= dict.fromkeys(_COIL_ALIASES, indices["C"])
        return np.fromiter((indices.get(str(cell), nan) for cell in cells), float), ""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
        numbers = cells.astype(np.float64)
    else:
        parse = _parse_position if name == "position" else _parse_number
        numbers = np.fromiter(map(parse, cells), float)
    if name == "rsa":
        return np.where(np.isinf(numbers), nan, numbers), ""
    if name == "position":
        is_invalid = numbers != np.floor(numbers).clip(1, MAX_SEQUENCE_LENGTH)
        hint = f"expected a position in the full sequence, from 1 to {MAX_SEQUENCE_LENGTH:,}"
    elif name in PHI_PSI:
        is_invalid, hint = np.abs(numbers) > 360, "expected degrees, or an empty cell"
    else:
        is_invalid, hint = (numbers < 0) | (numbers > 180), "expected 0 to 180°, or an empty cell"
    return np.where(is_invalid, np.inf, numbers), hint


def _parse_letter(cell: str) -> float:
    return ord(cell.upper()) if re.fullmatch("[A-Za-z]", cell) else np.inf


def _parse_position(cell: Any) -> float:
    if isinstance(cell, str) and len(cell) > 4 and _THOUSANDS.fullmatch(cell):
        return float(cell[:-4] + cell[-3:])
    return _parse_number(cell)


def _parse_number(cell: Any) -> float:
    """Return a cell as a number: NaN if it is empty, and infinity if it is not numeric."""
    try:
        return np.inf if cell is True or cell is False else float(cell)
    except TypeError, ValueError, OverflowError:
        text = unicodedata.normalize("NFKC", str(cell)).strip(" '").lower()
    try:
        # Angles are below 1000, so a comma is always a decimal separator.
        return nan if text in _MISSING_VALUES else float(text.translate(_NUMBER_TRANSLATION))
    except ValueError:
        return np.inf
