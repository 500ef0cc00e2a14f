"""Plot figures with matplotlib, as small, reproducible SVG and PDF files."""

import io
import warnings
from collections.abc import Mapping
from math import ceil
from textwrap import fill
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure as Canvas
from numpy.typing import NDArray

from analysis.formatting import format_number
from analysis.report.blocks import Curve, Figure, HeatMap, Panel

# The Okabe–Ito palette, which is safe for the common color vision deficiencies.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = "osD^v<>"
_PANEL_INCHES = {1: (6.2, 3.4), 2: (4.4, 3.4), 3: (3.4, 2.9)}
"""The width and height of a panel, by the number of columns."""
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "torsweep",
    "pdf.fonttype": 42,
}


def plot_figure(figure: Figure, signature: str) -> dict[str, bytes]:
    """Return the file contents by extension, with `signature` in their metadata."""
    with mpl.rc_context(), warnings.catch_warnings():
        # SVG text uses the viewer's fonts, which may have glyphs that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        canvas, files = _create_canvas(figure), {}
        for extension, metadata in _METADATA.items():
            stream = io.BytesIO()
            canvas.savefig(stream, format=extension, metadata=metadata | {"Creator": signature})
            files[extension] = stream.getvalue()
    return files


def _create_canvas(figure: Figure) -> Canvas:
    """Draw the panels in a grid. Fixed margins are several times faster than a layout engine."""
    panel_count, is_density = len(figure.panels), figure.panels[0].density is not None
    column_count = min(panel_count, 4 if is_density else figure.column_count)
    row_count = ceil(panel_count / column_count)
    width, height = (2.2, 2.5) if is_density else _PANEL_INCHES[column_count]
    size = width * column_count + 0.5 * is_density, height * row_count
    canvas, plots = Canvas(figsize=size, facecolor="white"), {}
    left, right = (0.35, 0.05) if is_density else (0.8, 0.2)
    for index, panel in enumerate(figure.panels):
        row, column = divmod(index, column_count)
        x, y = column * width + left + 0.35 * is_density, (row_count - 1 - row) * height + 0.5
        box = (width - left - right) / size[0], (height - 0.85) / size[1]
        plots[panel] = axes = canvas.add_axes((x / size[0], y / size[1], *box))
        line_length = 52 if column_count < 3 else 40
        title_size = 10 if len(panel.title) < line_length - 7 else 8
        axes.set_title(fill(panel.title, line_length), y=1, size=title_size)
        axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
        if panel.heat_map:
            _plot_heat_map(axes, panel.heat_map)
        else:
            (_plot_density if is_density else _plot_curves)(axes, panel)
    if figure.panels[0].curves:
        _share_limits(plots)
    return canvas


def _share_limits(plots: Mapping[Panel, Axes]) -> None:
    """Give axes with the same label the union of their limits, and mark y = 0 if it is inside."""
    for panel, axes in plots.items():
        x_limits = [a.get_xlim() for other, a in plots.items() if other.x_label == panel.x_label]
        y_limits = [a.get_ylim() for other, a in plots.items() if other.y_label == panel.y_label]
        if panel.x_scale != "category":
            axes.set_xlim(np.min(x_limits), np.max(x_limits))
        bottom, top = axes.set_ylim(np.min(y_limits), np.max(y_limits))
        if bottom < 0 < top:
            axes.axhline(0, color="#888888", linewidth=0.7, zorder=1)


def _plot_density(axes: Axes, panel: Panel) -> None:
    assert panel.density is not None
    norm, extent = LogNorm(vmin=1e-5, vmax=3e-2, clip=True), (-180, 180, -180, 180)
    image = np.maximum(panel.density.T, 1e-5)
    axes.imshow(image, "Blues", norm, origin="lower", extent=extent, interpolation="none")
    axes.set(xticks=[-180, 0, 180], yticks=[-180, 0, 180] if panel.y_label else [])
    axes.spines[:].set_visible(True)


def _plot_heat_map(axes: Axes, heat_map: HeatMap) -> None:
    values = np.ma.masked_invalid(heat_map.values)
    axes.pcolormesh(values, cmap="Blues", edgecolors="white")
    threshold = 0.4 * values.min() + 0.6 * values.max()
    size = min(9, 48 / len(heat_map.x))
    for (row, column), value in np.ma.ndenumerate(values):
        color = "white" if value > threshold else "black"
        position = column + 0.5, row + 0.5
        axes.text(*position, format_number(value), ha="center", va="center", color=color, size=size)
    axes.set_xticks(np.arange(len(heat_map.x)) + 0.5, list(map(str, heat_map.x)))
    axes.set_yticks(np.arange(len(heat_map.y)) + 0.5, list(map(str, heat_map.y)))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _plot_curves(axes: Axes, panel: Panel) -> None:
    values = list(dict.fromkeys(x for curve in panel.curves for x in curve.x))
    count, is_categorical = len(panel.curves), panel.x_scale == "category"
    if panel.includes_zero:
        axes.update_datalim([(0, 0)], updatex=False)
    for index, curve in enumerate(panel.curves):
        color: Any = _COLORS[index % len(_COLORS)]
        if panel.is_ordered and count > 2:
            color = mpl.colormaps["viridis"](0.8 * (1 - index / (count - 1)))
        x = _compute_positions(panel, values, list(curve.x))
        if is_categorical:
            x += (index - (count - 1) / 2) * (0.8 / count if curve.style == "bars" else 0.06)
        if curve.style == "bars":
            y, low, high, _ = curve.tabulate()
            axes.bar(x, y, 0.74 / count, color=color, label=curve.label)
            axes.vlines(x, low, high, color="#222222", linewidth=1)
        else:
            marker = _MARKERS[index % len(_MARKERS)]
            _plot_line(axes, curve, x, color, marker, is_connected=not is_categorical)
    if panel.band:
        center, left, right = _compute_positions(panel, values, list(panel.band))
        axes.axvspan(left, right, color=_COLORS[0], alpha=0.15, linewidth=0)
        axes.axvline(center, color=_COLORS[0], linewidth=0.8)
    if panel.x_scale != "linear":
        ticks = _select_ticks(panel, values, is_narrow=axes.bbox.width < 3 * axes.figure.dpi)
        labels = [tick if isinstance(tick, str) else f"{tick:,}" for tick in ticks]
        axes.set_xticks(_compute_positions(panel, values, ticks), labels)
    if panel.x_scale == "log":
        axes.set_xlabel(f"{panel.x_label}, log scale{' except 0' if 0 in values else ''}")
    if is_categorical:
        axes.set_xlim(-0.6, len(values) - 0.4)
    if panel.y_limits:
        axes.set_ylim(*panel.y_limits)
    axes.grid(axis="y")
    if any(curve.label for curve in panel.curves):
        _add_legend(axes, panel)


def _add_legend(axes: Axes, panel: Panel) -> None:
    """Add a legend, extending the limits for the plot types that leave no corner empty."""
    count, (left, right), (bottom, top) = len(panel.curves), axes.get_xlim(), axes.get_ylim()
    if panel.x_scale == "category":
        axes.set_ylim(top=top + 0.1 * count * (top - bottom))
        axes.legend(loc="upper right")
    elif panel.x_scale == "linear" and count > 3:
        axes.set_xlim(right=right + 0.45 * (right - left))
        axes.legend(loc="center right")
    else:
        axes.legend(ncols=ceil(count / 7))


def _select_ticks(panel: Panel, values: list[Any], *, is_narrow: bool) -> list[Any]:
    """Return the x values whose labels do not overlap."""
    positions = _compute_positions(panel, values, values)
    has_long_labels = panel.x_scale == "log" and max(values) >= 100
    min_gap = (0.11 if is_narrow else 0.09 if has_long_labels else 0.05) * np.ptp(positions)
    ticks, previous = [], -np.inf
    for index in np.argsort(positions):
        if positions[index] - previous > min_gap:
            ticks.append(values[index])
            previous = positions[index]
    return ticks


def _compute_positions(panel: Panel, values: list[Any], x: list[Any]) -> NDArray[np.float64]:
    if panel.x_scale == "category":
        return np.array([values.index(value) for value in x], dtype=float)
    return np.array(np.log2(np.maximum(x, 0.5)) if panel.x_scale == "log" else x, dtype=float)


def _plot_line(
    axes: Axes, curve: Curve, x: NDArray[np.float64], color: Any, marker: str, *, is_connected: bool
) -> None:
    y, low, high, hit_cap = curve.tabulate()
    if curve.style == "points":
        # The error bars are one line with gaps, because legend placement ignores `vlines`.
        bars = np.column_stack([low, high, np.full(len(x), np.nan)]).ravel()
        axes.plot(np.repeat(x, 3), bars, color=color, linewidth=1, alpha=0.7)
        axes.plot(x, y, marker + "-" * is_connected, color=color, ms=4.5, lw=1.4, label=curve.label)
        is_open = hit_cap.astype(bool)
        axes.plot(x[is_open], y[is_open], marker, ms=4.5, color=color, markerfacecolor="white")
    elif curve.style == "dashed":
        axes.plot(x, y, "--", color="#888888", linewidth=0.9, label=curve.label, zorder=1)
    else:
        axes.plot(x, y, color=color, linewidth=1.2, label=curve.label)
    if curve.highlight is not None:
        index = list(curve.x).index(curve.highlight)
        axes.plot(x[index], y[index], "o", ms=11, color=color, markerfacecolor="none")
