"""Format Arrow tables as CSV or TSV, with protection against spreadsheet formula injection."""

import csv
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from chainsets.common.arrays import (
    from_letters,
    from_numpy,
    from_strings,
    get_string_bytes,
    to_numpy,
)
from chainsets.common.filesystem import decode_text, read_prefix

SEPARATORS = {".tsv": "\t", ".csv": ","}

_ROWS_PER_BATCH = 100_000
_HEADER_BYTES = 1 << 16
_FORMULA = re.compile(r"[\t\r]|\s*([=@]|[+-](?![0-9.]*%?\Z))")
_PLAIN_BYTES = bytes(set(range(256)) - set(b'\t\r\n",;=@+-'))
_DECIMAL_COUNT = 4
_FRACTION_COUNT = 10**_DECIMAL_COUNT
_INTEGER_LIMIT = 1000
"""Below this magnitude, a float32 resolves all `_DECIMAL_COUNT` decimals."""
_MIN_ROWS_PER_MERGED_TOKEN = 16
"""Below this, building the merged tokens takes longer than they save."""


class _Tokens(NamedTuple):
    """A dictionary-encoded part of each line: row i has the text `texts[indices[i]]`."""

    texts: pa.Array
    indices: NDArray[Any]


def escape_formula(text: str) -> str:
    """Prefix `text` with `'` if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def format_header(names: Iterable[str], separator: str) -> str:
    """Return the header line for the column `names`."""
    return separator.join(_escape_cell(name, separator) for name in names) + "\n"


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Return CSV for rows of mixed Python values. Floats get six significant digits."""
    return "".join(",".join(map(_format_csv_value, row)) + "\n" for row in rows)


def encode_rows(columns: Iterable[pa.Array], separator: str) -> bytes:
    """Return one UTF-8 line per row of `columns`. Null and NaN become empty cells.

    Each distinct text is formatted once, as a token, and one `take` concatenates all tokens.
    """
    columns, parts = list(columns), list[_Tokens]()
    for number, column in enumerate(columns, 1):
        terminator = separator if number < len(columns) else "\n"
        for tokens in _tokenize_column(column, separator, terminator):
            if parts and (merged := _merge_tokens(parts[-1], tokens)):
                parts[-1] = merged
            else:
                parts.append(tokens)
    indices, offset = np.empty((len(columns[0]), len(parts)), np.int32), 0
    for index, part in enumerate(parts):
        np.add(part.indices, np.int32(offset), out=indices[:, index])
        offset += len(part.texts)
    texts = pa.concat_arrays([part.texts for part in parts]).take(from_numpy(indices.ravel()))
    return get_string_bytes(texts)[1].tobytes()


def format_delimited(table: pa.Table, separator: str) -> str:
    """Return the header and all rows of `table`."""
    rows = (encode_rows(batch.columns, separator) for batch in table.to_batches(_ROWS_PER_BATCH))
    return format_header(table.column_names, separator) + b"".join(rows).decode()


def read_column_names(path: Path) -> list[str]:
    """Return the column names of a `.csv`, `.tsv` or `.parquet` file."""
    if separator := SEPARATORS.get(path.suffix.lower()):
        header = decode_text(read_prefix(path, _HEADER_BYTES)).partition("\n")[0]
        return next(csv.reader([header], delimiter=separator))
    with pa.OSFile(str(path)) as file:
        return list(pq.read_schema(file).names)


def _format_csv_value(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.6g}"
    if isinstance(value, str):
        return _escape_cell(value, ",")
    return "" if value is None else str(value)


def _tokenize_column(values: pa.Array, separator: str, terminator: str) -> list[_Tokens]:
    """Return the tokens of each cell of `values`, the last of which ends with `terminator`."""
    if values.type == pa.float32() and (tokens := _tokenize_floats(to_numpy(values), terminator)):
        return tokens
    dictionary, indices = _encode_dictionary(values)
    texts = _format_column(dictionary, separator)
    return [_Tokens(_join_texts(texts, _get_scalar(terminator)), indices)]


def _encode_dictionary(values: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    """Return a superset of `values` and each value's index in it, avoiding hashing if possible."""
    if values.null_count == len(values):
        return pa.nulls(1, pa.string()), np.zeros(len(values), np.int32)
    if pa.types.is_integer(values.type) and not values.null_count:
        numbers = to_numpy(values)
        if 0 <= (low := int(numbers.min())) <= (high := int(numbers.max())) < low + len(numbers):
            return from_numpy(np.arange(low, high + 1)), (numbers - low).astype(np.int32)
    elif pa.types.is_string(values.type) and not values.null_count:
        lengths, codes = get_string_bytes(values)
        if (lengths == 1).all():
            letters = bytes(range(codes.min(), codes.max() + 1)).decode()
            return from_letters(letters), codes - codes.min()
    encoded = values.dictionary_encode()
    dictionary, indices = encoded.dictionary, encoded.indices
    if indices.null_count:
        indices = pc.coalesce(indices, from_numpy(np.array([len(dictionary)], np.int32))[0])
        dictionary = pa.concat_arrays([dictionary, pa.nulls(1, dictionary.type)])
    return dictionary, to_numpy(indices)


def _tokenize_floats(numbers: NDArray[np.float32], terminator: str) -> list[_Tokens] | None:
    """Return the integer parts and the fractions, or None if a number reaches `_INTEGER_LIMIT`."""
    is_missing = np.isnan(numbers)
    scaled = np.rint(np.abs(numbers, dtype=np.float64) * _FRACTION_COUNT)
    scaled[is_missing] = 0
    if scaled.max(initial=0) >= _INTEGER_LIMIT * _FRACTION_COUNT:
        return None
    fractions = scaled.astype(np.int32)
    integers = fractions // _FRACTION_COUNT
    fractions -= integers * _FRACTION_COUNT
    integers += np.signbit(numbers) * np.int32(_INTEGER_LIMIT)
    integers[is_missing] = 2 * _INTEGER_LIMIT
    return [
        _Tokens(_format_integers(), integers),
        _Tokens(_format_fractions(terminator), fractions),
    ]


@cache
def _format_integers() -> pa.Array:
    """Return 0 to 999, -0 to -999, and the empty text of a missing number."""
    return from_strings([*(f"{s}{n}" for s in ("", "-") for n in range(_INTEGER_LIMIT)), ""])


@cache
def _format_fractions(terminator: str) -> pa.Array:
    """Return the empty text and .0001 to .9999, without trailing zeros, each with `terminator`."""
    decimals = from_numpy(np.arange(_FRACTION_COUNT) / _FRACTION_COUNT).cast(pa.string())
    return _join_texts(pc.ascii_ltrim(decimals, "0"), _get_scalar(terminator))


def _merge_tokens(first: _Tokens, second: _Tokens) -> _Tokens | None:
    """Return the concatenation of two parts, or None if it would have too many distinct texts."""
    first_count, second_count = len(first.texts), len(second.texts)
    if max(first_count, second_count) * _MIN_ROWS_PER_MERGED_TOKEN >= len(first.indices):
        return None
    if first_count == second_count and np.array_equal(first.indices, second.indices):
        return _Tokens(_join_texts(first.texts, second.texts), first.indices)
    if first_count * second_count * _MIN_ROWS_PER_MERGED_TOKEN >= len(first.indices):
        return None
    pairs = map(from_numpy, divmod(np.arange(first_count * second_count), second_count))
    texts = _join_texts(*map(pc.take, (first.texts, second.texts), pairs))
    return _Tokens(texts, first.indices * np.int32(second_count) + second.indices)


def _join_texts(*texts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*texts, _get_scalar(""), null_handling="replace")


@cache
def _get_scalar(text: str) -> pa.Scalar:
    return from_strings([text])[0]


def _format_column(values: pa.Array, separator: str) -> pa.Array:
    """Convert `values` to escaped strings, with nulls for null and NaN."""
    if pa.types.is_floating(values.type):
        numbers = to_numpy(values)
        if values.type == pa.float32():
            numbers = numbers.astype(np.float64).round(_DECIMAL_COUNT).astype(np.float32)
        values = from_numpy(numbers, mask=np.isnan(numbers))
    elif pa.types.is_string(values.type) and _may_need_escaping(values):
        return from_strings(text and _escape_cell(text, separator) for text in values.to_pylist())
    return values.cast(pa.string())


def _may_need_escaping(strings: pa.Array) -> bool:
    """Return whether any string has a character that can start a formula or end a cell."""
    return bool(get_string_bytes(strings)[1].tobytes().translate(None, _PLAIN_BYTES))


def _escape_cell(text: str, separator: str) -> str:
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if set(text) & {separator, *'"\r\n'} else text
