"""Render tables as CSV, Markdown and LaTeX, escaping user-supplied text in each."""

import re
from math import nan

from analysis.estimators.estimate import Caveat, Estimate
from analysis.formatting import format_p_value
from analysis.report.blocks import Cell, Table
from analysis.report.renderers.cells import format_footnotes, format_rows, unwrap_cell
from chainsets.outputs.delimited import format_csv_rows

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"φ": r"$\phi$", "ψ": r"$\psi$", "σ": r"$\sigma$", "α": r"$\alpha$", "π": r"$\pi$"}
    | {"Δ": r"$\Delta$", "°": r"$^\circ$", "₀": "$_0$", "₁": "$_1$", "≈": r"$\approx$"}
    | {"−": "$-$", "–": "--", "±": r"$\pm$", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$"}
    | {"†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}", "¶": r"\P{}", "‖": r"$\|$"}
    | {"∞": r"$\infty$"}
    | {"\n": " ", "\r": " "}
)


def render_csv(table: Table) -> str:
    """Return unformatted values, with separate columns for an estimate's bounds and caveats."""
    header: list[Cell] = []
    rows: list[list[Cell]] = [[] for _ in table.rows]
    for index, column in enumerate(table.columns):
        cells, suffixes = [unwrap_cell(row[index]) for row in table.rows], [""]
        if column.spec == "p":
            suffixes += [" marks"]
        elif any(isinstance(cell, Estimate) for cell in cells):
            suffixes += [" low", " high", " marks"]
        header += [column.heading + suffix for suffix in suffixes]
        for row, cell in zip(rows, cells, strict=True):
            values = _expand_estimate(cell, column.spec) if isinstance(cell, Estimate) else [cell]
            row += [*values, *[None] * (len(suffixes) - len(values))]
    return format_csv_rows([header, *rows])


def render_markdown(table: Table) -> str:
    """Return a pipe table, followed by its caption and footnotes."""
    header, *rows = ([_escape_markdown(text) for text in row] for row in _format_with_header(table))
    rule = ["---:" if column.spec else "---" for column in table.columns]
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([*lines, "", _escape_markdown(_format_caption(table)), ""])


def render_latex(table: Table) -> str:
    """Return a `longtable`, which also requires the packages `array` and `booktabs`."""
    texts = _format_with_header(table)
    header, *rows = (" & ".join(t.translate(_LATEX_ESCAPES) for t in row) + r" \\" for row in texts)
    alignment = "".join(
        rf">{{\ragged{'left' if column.spec else 'right'}\arraybackslash}}"
        rf"p{{\dimexpr{fraction:.3f}\linewidth-2\tabcolsep}}"
        for column, fraction in zip(table.columns, _compute_width_fractions(texts), strict=True)
    )
    caption = rf"\caption{{{_format_caption(table).translate(_LATEX_ESCAPES)}}}\\"
    head = [r"\toprule", header, r"\midrule"]
    preamble = [rf"{{\footnotesize\begin{{longtable}}{{{alignment}}}", caption]
    preamble += [*head, r"\endfirsthead", *head, r"\endhead"]
    return "\n".join([*preamble, *rows, r"\bottomrule", r"\end{longtable}}", ""])


def _expand_estimate(estimate: Estimate, spec: str) -> list[Cell]:
    caveats = " ".join(caveat.name.lower() for caveat in estimate.caveats)
    if spec != "p":
        return [estimate.value, *estimate.interval, caveats]
    p_value = nan if Caveat.FEW_CHAINS in estimate.flags else estimate.p_not_positive
    return [p_value or format_p_value(estimate), caveats]


def _compute_width_fractions(texts: list[list[str]]) -> list[float]:
    """Weight each column by a blend of its longest word and its longest cell."""
    widths = []
    for column in zip(*texts, strict=True):
        word_length = max(map(len, " ".join(column).split()), default=0)
        cell_length = min(60, max(map(len, column[1:]), default=0))
        widths.append(3 + word_length + 0.6 * max(0, cell_length - word_length))
    return [0.99 * width / sum(widths) for width in widths]


def _format_with_header(table: Table) -> list[list[str]]:
    return [[column.heading for column in table.columns], *format_rows(table)]


def _format_caption(table: Table) -> str:
    return " ".join([table.caption, *format_footnotes(table)])


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>&$~]|\](?=[(\[])", r"\\\g<0>", " ".join(text.split()))
