"""Format table cells and footnotes as text, for all renderers."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from analysis.estimators.estimate import Caveat, Estimate
from analysis.formatting import MISSING_VALUE, format_bounds, format_number, format_p_value
from analysis.report.blocks import Cell, FormattedEstimate, Table

_formatted_rows: WeakKeyDictionary[Table, list[list[tuple[str, str]]]] = WeakKeyDictionary()


def unwrap_cell(cell: Cell) -> Cell:
    """Return the estimate of a `FormattedEstimate`, and any other cell unchanged."""
    return cell.estimate if isinstance(cell, FormattedEstimate) else cell


def format_cell_parts(cell: Cell, spec: str, thresholds: Sequence[float] = (0,)) -> tuple[str, str]:
    """Return the cell's value with its caveat symbols, and its 95% CI or an empty string."""
    match cell:
        case None | str():
            return cell or "", ""
        case FormattedEstimate():
            return format_cell_parts(*cell)
        case bool():
            return "yes" if cell else "no", ""
        case Estimate():
            symbols = "".join(caveat.symbol for caveat in cell.caveats)
            if spec == "p":
                return format_p_value(cell) + symbols, ""
            low, high = format_bounds(cell, spec, thresholds)
            interval = "" if low == MISSING_VALUE or len(cell.draws) == 1 else f"[{low}, {high}]"
            return format_number(cell.value, spec) + symbols, interval
        case _:
            return format_number(cell, spec), ""


def format_row_parts(table: Table) -> list[list[tuple[str, str]]]:
    """Return `format_cell_parts` of each cell. The result is cached, for the other renderers."""
    if table not in _formatted_rows:
        specs = [column.spec for column in table.columns]
        rows = [list(map(format_cell_parts, row, specs, strict=True)) for row in table.rows]
        _formatted_rows[table] = rows
    return _formatted_rows[table]


def format_rows(table: Table) -> list[list[str]]:
    """Return each cell's value and 95% CI on one line."""
    return [[" ".join(filter(None, parts)) for parts in row] for row in format_row_parts(table)]


def format_footnotes(*tables: Table) -> list[str]:
    """Return one sentence for the intervals in `tables`, and one for each caveat symbol."""
    cells = (unwrap_cell(cell) for table in tables for row in table.rows for cell in row)
    estimates = [cell for cell in cells if isinstance(cell, Estimate)]
    used = {caveat for estimate in estimates for caveat in estimate.caveats}
    notes = [f"{c.symbol} {c.meaning[0].upper()}{c.meaning[1:]}." for c in Caveat if c in used]
    return ["Brackets are 95% CIs.", *notes] if estimates else []
