"""The document model of a report, independent of the output format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from analysis.estimators.estimate import Caveat, Estimate, to_estimate


class FormattedEstimate(NamedTuple):
    """An estimate with its own format, for a column that mixes quantities.

    Attributes:
        estimate: The value and its 95% CI.
        spec: A format specification that replaces the column's.
        thresholds: Values that the rounded bounds must not reach or cross.
    """

    estimate: Estimate
    spec: str
    thresholds: tuple[float, ...] = (0,)


type Cell = Estimate | FormattedEstimate | str | float | int | bool | None
type Visibility = Literal["terminal", "page", "collapsed", "file"]
"""On the page and in the terminal; on the page; collapsed on the page; or only in `tables/`."""


class Column(NamedTuple):
    """A table column.

    Attributes:
        heading: Its label.
        spec: The format specification of its numbers, `p` for P(Δ ≤ 0) of an estimate, or empty
            for text.
    """

    heading: str
    spec: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    """A table, written to `tables/NAME.csv`, `.md` and `.tex`.

    Attributes:
        name: The stem of its file names.
        caption: A title sentence, which the terminal also shows, then any details.
        columns: Its columns. In the terminal, a first column `Setting` becomes group headings.
        rows: One cell per column; None is empty.
        visibility: Where it is shown.
    """

    name: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    visibility: Visibility = "page"

    def drop_empty_columns(self) -> Table:
        """Return this table without the columns in which every cell is None."""
        keep = [any(cell is not None for cell in cells) for cells in zip(*self.rows, strict=True)]
        rows = [list(compress(row, keep)) for row in self.rows]
        return replace(self, columns=list(compress(self.columns, keep)), rows=rows)

    def add_unfiltered_rows(self, rows: Sequence[Sequence[Cell]]) -> Table:
        """Return this leak-filtered table interleaved with unfiltered `rows` by first cell."""
        merged: list[list[Cell]] = [[first, "filtered", *rest] for first, *rest in self.rows]
        merged += [[first, "unfiltered", *rest] for first, *rest in rows]
        keys = [row[0] for row in merged]
        merged.sort(key=lambda row: keys.index(row[0]))
        columns = [self.columns[0], Column("Chains"), *self.columns[1:]]
        return replace(self, columns=columns, rows=merged)


@dataclass(frozen=True, eq=False)
class Curve:
    """One data series of a panel.

    Attributes:
        label: Its legend entry; empty for none.
        x: Numbers, or strings on a `category` axis.
        y: Values. Estimates get error bars, and open markers if a trial reached `max_epochs`.
        style: How it is drawn.
        highlight: The x of a point to circle, such as the peak.
    """

    label: str
    x: Sequence[Any]
    y: Sequence[Estimate | float]
    style: Literal["points", "line", "dashed", "bars"] = "points"
    highlight: Any = None

    def tabulate(self) -> NDArray[np.float64]:
        """Return the rows value, lower bound, upper bound and `HIT_CAP`, of shape (4, points)."""
        rows = [(y.value, *y.interval, Caveat.HIT_CAP in y.flags) for y in map(to_estimate, self.y)]
        return np.array(rows, dtype=float).reshape(-1, 4).T


class HeatMap(NamedTuple):
    """A labeled matrix of bits. `values` has a row for each of `y`, and NaN in its empty cells."""

    x: list[int]
    y: list[int]
    values: list[list[float]]


@dataclass(frozen=True, eq=False)
class Panel:
    """One plot. Within a figure, axes with the same label share their limits.

    Attributes:
        title: The text above it.
        x_label: The x quantity. The renderer appends the scale if that is `log`.
        y_label: The y quantity.
        curves: Its data series.
        x_scale: With `log`, 0 is drawn one step to the left of 1.
        y_limits: The y range; None to fit the data.
        includes_zero: Whether the y range must include 0.
        is_ordered: Whether the curves are ordered, and so colored from a sequential colormap.
        density: In place of curves, probabilities of shape (φ bins, ψ bins), starting at −180°.
        heat_map: In place of curves, a labeled matrix.
        band: An x value and its lower and upper bounds, drawn as a line in a shaded band.
    """

    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve] = ()
    x_scale: Literal["linear", "log", "category"] = "linear"
    y_limits: tuple[float, float] | None = None
    includes_zero: bool = False
    is_ordered: bool = False
    density: NDArray[Any] | None = None
    heat_map: HeatMap | None = None
    band: tuple[float, float, float] | None = None


@dataclass(frozen=True, eq=False)
class Figure:
    """A captioned grid of panels, written to `figures/NAME.svg` and `.pdf`."""

    name: str
    caption: str
    panels: Sequence[Panel]
    column_count: int = 2


type Block = str | Table | Figure


class Section(NamedTuple):
    """A heading with its paragraphs, tables and figures."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, eq=False)
class Chapter:
    """The report of one sweep, one comparison of sweeps, or one evaluation.

    Attributes:
        title: The name of the sweep or ground truth.
        subtitle: A line about the data.
        headline: The main result in one short sentence.
        summary: A small table with the numbers behind `headline`; None without results.
        notes: Caveats about the main result.
        sections: The rest of the report.
        prefix: Prepended to its file names, to separate the chapters of one page.
    """

    title: str
    subtitle: str
    headline: str
    summary: Table | None
    notes: Sequence[str]
    sections: Sequence[Section] = ()
    prefix: str = ""

    @property
    def tables(self) -> list[Table]:
        """All tables in page order, starting with `summary`."""
        blocks = [self.summary, *(block for section in self.sections for block in section.blocks)]
        return [block for block in blocks if isinstance(block, Table)]

    @property
    def figures(self) -> list[Figure]:
        """All figures in page order."""
        blocks = (block for section in self.sections for block in section.blocks)
        return [block for block in blocks if isinstance(block, Figure)]


def slugify(text: str) -> str:
    """Convert arbitrary `text` to at most 40 characters that are safe in a file name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")
