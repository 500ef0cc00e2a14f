"""Write chapters to a directory: the HTML page, and each table and figure as separate files."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from analysis.report.blocks import Chapter, Figure, Table
from analysis.report.renderers.cells import format_footnotes, format_row_parts, format_rows
from analysis.report.renderers.figures import render_figure
from analysis.report.renderers.tables import render_csv, render_latex, render_markdown
from chainsets.common.filesystem import write_atomically
from chainsets.common.overwrite import PUBLISHED_LIST, read_published_names

_TABLE_RENDERERS = {"csv": render_csv, "md": render_markdown, "tex": render_latex}
_GENERATED_FILE_PATTERN = re.compile(r"(tables|figures)/[a-z0-9-]+\.(csv|md|tex|svg|pdf)")
_MAX_ROW_CHARACTERS = 140


def write_chapters(
    chapters: Sequence[Chapter], directory: Path, extra_files: Mapping[str, str]
) -> None:
    """Write `report.html`, `tables/`, `figures/`, and `extra_files` (text by file name)."""
    texts, images, svgs = dict(extra_files), {}, {}
    for chapter in chapters:
        for table in chapter.tables:
            for extension, render in _TABLE_RENDERERS.items():
                texts[f"tables/{chapter.prefix}{table.name}.{extension}"] = render(table)
        for figure in chapter.figures:
            stem = f"figures/{chapter.prefix}{figure.name}"
            for extension, content in render_figure(figure, directory / stem).items():
                images[f"{stem}.{extension}"] = content
            svgs[figure] = images[f"{stem}.svg"]
    texts["report.html"] = _render_html(chapters, svgs)
    _publish_files(images | {name: text.encode() for name, text in texts.items()}, directory)


def _render_html(chapters: Sequence[Chapter], svgs: Mapping[Figure, bytes]) -> str:
    """Return a self-contained page, with the figures embedded as data URLs."""
    return _load_template().render(
        chapters=chapters,
        images={figure: b64encode(svg).decode() for figure, svg in svgs.items()},
        format_row_parts=format_row_parts,
        format_footnotes=format_footnotes,
    )


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("analysis.report.renderers", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests.update(table=lambda block: isinstance(block, Table), wide=_is_wide)
    return environment.get_template("page.html")


def _is_wide(table: Table) -> bool:
    """Return whether `table` fits the page only with each CI below its value."""
    widths = (max(map(len, column)) for column in zip(*format_rows(table)[:100], strict=True))
    return sum(widths) + 4 * len(table.columns) > _MAX_ROW_CHARACTERS


def _publish_files(files: Mapping[str, bytes], directory: Path) -> None:
    """Write changed files atomically, and remove the previous report's obsolete files."""
    for name in set(read_published_names(directory)) - set(files):
        if _GENERATED_FILE_PATTERN.fullmatch(name):
            (directory / name).unlink(missing_ok=True)
    for name, content in {PUBLISHED_LIST: json.dumps(sorted(files)).encode(), **files}.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_file() or path.read_bytes() != content:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
