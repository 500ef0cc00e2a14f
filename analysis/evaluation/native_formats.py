"""Parse the per-residue text tables that other angle predictors write.

| predictor | header | index |
| --- | --- | --- |
| NetSurfP 2 and 3 | `id,seq,n,...,phi,psi,disorder` | from 1 |
| SPOT-1D-LM, SPOT-1D-Single | `,AA,SS3,SS8,...,Psi,Phi,...` | from 0 |
| DCMA | `# AA PHI PSI` | from 0 |
| OPUS-TASS | `# SS3 SS8 Phi Psi ...`, with no residue column | from 1 |

All but NetSurfP write one file per protein, which only the file name identifies.
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from analysis.evaluation.inputs import LABEL_NAMES
from chainsets.common.filesystem import escape_file_name
from chainsets.errors import InputError
from chainsets.targets import PHI_PSI

LABEL_ALIASES = {"q3": "ss3", "q8": "ss8"}
"""NetSurfP's headings of the predicted classes."""

_MAX_HEADER_LINE = 50
_INDEX_HEADINGS = ("#", "", "unnamed: 0")
_INTEGER = re.compile(r"([0-9]{1,9})(?:[.,]0+)?")

type NumberedRows = Iterator[tuple[int, list[str]]]


class NativeTable(NamedTuple):
    """A predictor's table, with the column names and 1-based positions of `predict`."""

    columns: list[str]
    rows: NumberedRows
    """Each row's line number and its cells, in the order of `columns`."""


def parse_native_table(text: str, path: Path) -> NativeTable | None:
    """Return the table in `text`, or None if no line is the header of a known predictor."""
    lines = text.split("\n")
    for index, line in enumerate(lines[:_MAX_HEADER_LINE]):
        separator = next((mark for mark in "\t,;" if mark in line), None)
        _, cells = next(_split_lines([line], separator, index + 1, path), (0, []))
        header = [LABEL_ALIASES.get(cell.lower(), cell.lower()) for cell in cells]
        if not set(PHI_PSI) <= set(header):
            continue
        # Drop the empty headings of trailing separators, unless one heads SPOT-1D's index.
        while not header[-1] and {"id", *_INDEX_HEADINGS} & set(header[:-1]):
            header.pop()
        rows = _split_lines(lines[index + 1 :], separator, index + 2, path)
        rows = (row for row in rows if row[1] != cells and not row[1][0].startswith("#"))
        if {"id", "seq", "n"} <= set(header):
            columns = ["id", "record", "position", "residue", *_list_value_headings(header)]
            return NativeTable(columns, _convert_netsurfp_rows(rows, header, path))
        index_heading = next((heading for heading in _INDEX_HEADINGS if heading in header), None)
        if index_heading is not None and "id" not in header and {"aa", "ss3"} & set(header):
            return _convert_protein_table(rows, header, header.index(index_heading), path)
    return None


def parse_netsurfp_name(fasta_header: str) -> str:
    """Return the id in a FASTA header, which NetSurfP 3 copies whole, including the `>`."""
    return next(iter(fasta_header.removeprefix(">").split()), "")


def _list_value_headings(header: list[str]) -> list[str]:
    return [*PHI_PSI, *(name for name in LABEL_NAMES if name in header)]


def _split_lines(
    lines: list[str], separator: str | None, first_line: int, path: Path
) -> NumberedRows:
    """Yield the rows that are not empty."""
    reader = csv.reader(lines, delimiter=separator or ",", skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] if separator else " ".join(row).split()
            if any(cells):
                yield first_line + reader.line_num - 1, cells
    except csv.Error as error:
        line = first_line + reader.line_num - 1
        raise InputError(f"{path}: line {line}: {error}; check the quotes") from error


def _check_cell_count(cells: list[str], header: list[str], line: int, path: Path) -> None:
    if len(cells) < len(header) or any(cells[len(header) :]):
        raise InputError(
            f"{path}: line {line}: has {len(cells)} cells, but the header has {len(header)}; "
            "the file is truncated or edited, so use the predictor's original output"
        )


def _convert_netsurfp_rows(rows: NumberedRows, header: list[str], path: Path) -> NumberedRows:
    indices = [
        header.index(heading) for heading in ("id", "n", "seq", *_list_value_headings(header))
    ]
    for line, cells in rows:
        if cells[0].startswith(">"):
            # NetSurfP 3 does not quote the commas in a FASTA header.
            while len(cells) > len(header) and not cells[-1]:
                cells.pop()
            id_width = max(len(cells) - len(header), 0) + 1
            cells[:id_width] = [",".join(cells[:id_width])]
        _check_cell_count(cells, header, line, path)
        fasta_header, *values = (cells[index] for index in indices)
        yield line, [parse_netsurfp_name(fasta_header), fasta_header, *values]


def _convert_protein_table(
    rows: NumberedRows, header: list[str], index_column: int, path: Path
) -> NativeTable:
    name = escape_file_name(Path(path.name.removesuffix(".gz")).stem)
    headings = {"residue": "aa"} if "aa" in header else {}
    headings |= {heading: heading for heading in _list_value_headings(header)}
    indices = [header.index(heading) for heading in headings.values()]
    data_rows = list(rows)
    for line, cells in data_rows:
        _check_cell_count(cells, header, line, path)
    numbers = [_INTEGER.fullmatch(cells[index_column]) for _, cells in data_rows]
    # Tables with residues count from 0 or from 1. A wrong offset fails the sequence check.
    offset = int("aa" in header and any(number and int(number[1]) == 0 for number in numbers))

    def convert_rows() -> NumberedRows:
        for (line, cells), number in zip(data_rows, numbers, strict=True):
            position = str(int(number[1]) + offset) if number else cells[index_column]
            yield line, [name, position, *(cells[index] for index in indices)]

    return NativeTable(["id", "position", *headings], convert_rows())
