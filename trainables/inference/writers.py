"""Stream the rows of `build_residue_rows` to a TSV, CSV, Parquet or JSON file."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainsets.common.arrays import to_numpy
from chainsets.common.parallel import map_in_threads
from chainsets.outputs.delimited import SEPARATORS, encode_rows, format_header

_CHUNK_ROW_COUNT = 4096

Blocks = Iterable[pa.RecordBatch]


def _write_text(blocks: Blocks, file: BinaryIO, separator: str) -> None:
    def encode_chunk(rows: pa.RecordBatch) -> bytes:
        return encode_rows(map(_join_list_cells, rows.columns), separator)

    for index, block in enumerate(blocks):
        if index == 0:
            file.write(format_header(block.schema.names, separator).encode())
        starts = range(0, len(block), _CHUNK_ROW_COUNT)
        chunks = [block.slice(start, _CHUNK_ROW_COUNT) for start in starts]
        file.writelines((map_in_threads if len(chunks) > 1 else map)(encode_chunk, chunks))


def _join_list_cells(column: pa.Array) -> pa.Array:
    if not pa.types.is_fixed_size_list(column.type):
        return column
    return pc.binary_join(column.cast(pa.list_(pa.string())), ",")


def _write_parquet(blocks: Blocks, file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    first = next(blocks := iter(blocks))
    # Float columns have too many distinct values for dictionary encoding.
    discrete = [field.name for field in first.schema if field.type in (pa.string(), pa.int64())]
    with pq.ParquetWriter(file, first.schema, compression="zstd", use_dictionary=discrete) as sink:
        for block in chain([first], blocks):
            sink.write_batch(block)


def _write_json(blocks: Blocks, file: BinaryIO) -> None:
    prefix = "[\n"
    for block in blocks:
        starts = np.flatnonzero(to_numpy(block["position"]) == 1).tolist()
        for start, end in pairwise([*starts, len(block)]):
            text = json.dumps(_build_chain_object(block[start:end]), separators=(",", ":"))
            file.write((prefix + text).encode())
            prefix = ",\n"
    file.write(b"\n]\n")


def _build_chain_object(rows: pa.RecordBatch) -> dict[str, Any]:
    fields = {name: rows[name][0].as_py() for name in ("id", "record")}
    fields["sequence"] = "".join(rows["residue"].to_pylist())
    for name in rows.schema.names:
        if name not in (*fields, "position", "residue"):
            fields[name] = _to_json_values(rows[name])
    return fields


def _to_json_values(column: pa.Array) -> Any:
    if column.null_count:
        return None
    if column.type in (pa.string(), pa.bool_()):
        return column.to_pylist()
    if pa.types.is_floating(column.type):
        return to_numpy(column).astype(float).round(4).tolist()
    # Casting through strings preserves the shortest decimal representation of each float32.
    numbers = to_numpy(column.flatten().cast(pa.string()).cast(pa.float64()))
    return numbers.reshape(len(column), -1).tolist()


WRITERS: dict[str, Callable[[Blocks, BinaryIO], None]] = {
    **{suffix: partial(_write_text, separator=mark) for suffix, mark in SEPARATORS.items()},
    ".parquet": _write_parquet,
    ".json": _write_json,
}
"""The writer for each lowercase file suffix."""
