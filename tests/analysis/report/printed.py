"""Read report tables as they are printed."""

import csv
import io

from analysis.report.renderers.cells import format_cell_parts


def read_csv(path):
    """Return each row of a CSV file as a mapping from column heading to text."""
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8"))))


def read_rows(table):
    """Return each row of `table` as a mapping from column heading to printed text."""
    return [
        {c.heading: format_cell(cell, c.spec) for c, cell in zip(table.columns, row, strict=True)}
        for row in table.rows
    ]


def format_cell(cell, spec):
    return " ".join(filter(None, format_cell_parts(cell, spec)))
