"""Render figures, reusing unchanged files without importing matplotlib."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from analysis.report.blocks import Figure

_EXTENSIONS = ("svg", "pdf")
_prerendered_files: dict[str, dict[str, bytes]] = {}


def render_figure(figure: Figure, stem: Path) -> dict[str, bytes]:
    """Return the figure's file contents by extension. The output is deterministic.

    Rendering takes half of a report's time, so the existing files at `stem` are reused if their
    metadata contains the figure's signature.
    """
    signature = _compute_signature(figure)
    with suppress(OSError):
        files = {suffix: stem.with_suffix(f".{suffix}").read_bytes() for suffix in _EXTENSIONS}
        if all(signature.encode() in content for content in files.values()):
            return files
    return _prerendered_files.pop(signature, None) or _render_files(figure, signature)


def prerender_figures(figures: Iterable[Figure]) -> None:
    """Render `figures` ahead of `render_figure`, in place of those from an earlier call."""
    _prerendered_files.clear()
    for figure in figures:
        signature = _compute_signature(figure)
        _prerendered_files[signature] = _render_files(figure, signature)


def _render_files(figure: Figure, signature: str) -> dict[str, bytes]:
    from analysis.report.renderers.plotting import plot_figure

    return plot_figure(figure, signature)


def _compute_signature(figure: Figure) -> str:
    """Hash everything that determines the image: the panels, the plotting code and matplotlib."""
    digest = hashlib.sha256(_identify_plotting_code())
    for panel in figure.panels:
        curves = [replace(curve, y=curve.tabulate().tolist()) for curve in panel.curves]
        density = None if panel.density is None else panel.density.tolist()
        digest.update(repr(replace(panel, curves=curves, density=density)).encode())
    return f"torsweep {digest.hexdigest()[:32]}"


@cache
def _identify_plotting_code() -> bytes:
    return Path(__file__).with_name("plotting.py").read_bytes() + version("matplotlib").encode()
