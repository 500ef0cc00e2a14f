"""Terminal layout, figure axes and cell formatting."""

import io

import numpy as np
import pytest
from rich.console import Console

from analysis.estimators.estimate import Estimate
from analysis.report.blocks import Chapter, Column, Curve, Figure, Panel, Table
from analysis.report.renderers.plotting import _create_canvas
from analysis.report.renderers.tables import render_latex
from analysis.report.renderers.terminal import render_terminal
from tests.analysis.report.printed import format_cell

ESTIMATE = Estimate(0.5, np.linspace(0.4, 0.6, 1000))
LONG_LABEL = "learning_rate=0.000457 activation=sigmoid radius=16 capacity=256x4"


@pytest.mark.parametrize("label", ["radius=8", LONG_LABEL[:41], LONG_LABEL])
@pytest.mark.parametrize("estimate_count", [1, 2, 4])
def test_render_terminal_fits_80_columns_without_wrapping_labels(label, estimate_count):
    columns = [Column("Trial"), Column("Parameters", ",")]
    columns += [Column("Δ bits (best − row)", "+.3f")] * estimate_count
    table = Table("summary", "", columns, [[label, 9_835_506, *[ESTIMATE] * estimate_count]])
    console = Console(file=io.StringIO(), width=80)
    console.print(render_terminal([Chapter("sweep", "", "", table, [])]), crop=False)
    output = console.file.getvalue()
    assert max(map(len, output.splitlines())) <= 80
    assert label in output
    assert "9,835,506" in output
    assert output.count("+0.500") == output.count("[+0.405,+0.595]") == estimate_count


def test_render_terminal_omits_last_columns_instead_of_splitting_numbers():
    columns = [Column("Trial"), *(Column(f"Δ{index}", "+.3f") for index in range(6))]
    table = Table("summary", "", columns, [["radius=8", *[ESTIMATE] * 6]])
    console = Console(file=io.StringIO(), width=80)
    console.print(render_terminal([Chapter("sweep", "", "", table, [])]))
    assert console.file.getvalue().count("[+0.405,+0.595]") == 4
    assert "Further columns on the page: Δ4, Δ5." in console.file.getvalue()


def test_create_canvas_shares_limits_of_axes_with_equal_labels():
    panels = [
        Panel("", "radius", y_label, [Curve("", x, y)])
        for y_label, x, y in [
            ("bits", [1, 2], [1, 2]),
            ("bits", [2, 9], [5, 6]),
            ("MAE", [1], [90]),
        ]
    ]
    first, second, other = _create_canvas(Figure("", "", panels)).axes
    assert (first.get_xlim(), first.get_ylim()) == (second.get_xlim(), second.get_ylim())
    assert first.get_ylim()[0] < 1 < 6 < first.get_ylim()[1] < other.get_ylim()[0]
    assert first.get_xlim()[0] < 1 < 9 < first.get_xlim()[1]


@pytest.mark.parametrize(
    ("scale", "x", "expected_label"),
    [
        ("linear", [1, 8], "radius"),
        ("log", [1, 8], "radius, log scale"),
        ("log", [0, 8], "radius, log scale except 0"),
    ],
)
def test_create_canvas_labels_nonlinear_axes(scale, x, expected_label):
    panel = Panel("", "radius", "bits", [Curve("", x, [1, 2])], scale)
    assert _create_canvas(Figure("", "", [panel])).axes[0].get_xlabel() == expected_label


def test_format_cell_keeps_sign_of_bound_near_zero():
    estimate = Estimate(0.002, np.linspace(-0.0003, 0.004, 1000))
    assert format_cell(estimate, "+.3f") == "+0.002 [−0.0002, +0.004]"


def test_render_latex_escapes_report_symbols():
    columns = [Column("Class"), Column("P(Δ ≤ 0)", "p"), Column("ΔMAE φ (°)", "+.2f")]
    assert render_latex(Table("", "H₀", columns, [["α π 3₁₀", ESTIMATE, -ESTIMATE]])).isascii()
