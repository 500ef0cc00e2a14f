"""The grids whose ranges an adaptive searcher draws.

Until a sample is drawn, a plan holds placeholders for its trials, with random values from the same
ranges. They are counted, validated and embedded for like other trials, but never trained.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from chainsets.errors import InputError
from orchestrator.sweep.search_space import Grid
from trainables.settings import Settings

type SampleValues = Mapping[str, Any]
"""The value that a sample has for each range."""

_INCOMPARABLE_SETTINGS = (
    *("angle", "target", "resolution", "where", "require", "validation"),
    *("input", "language_model", "folds"),
)
"""These select a trial's residues, bins or columns, which all samples of a search must share."""


@dataclass(frozen=True)
class Search:
    """One grid with ranges, whose samples are scored by their trials' mean validation bits."""

    key: str
    """A hash of the ranges, the other settings and the data. Stored samples are looked up by it."""
    grid: Grid
    label_keys: Sequence[str]
    """The settings that distinguish its trials."""

    @property
    def sample_ids(self) -> list[str]:
        """The id of each sample, in the order in which they are drawn."""
        return [f"{self.key}-{number}" for number in range(1, self.grid.file.sample_count + 1)]

    def format_label(
        self, sample_id: str, settings: Settings, *, is_placeholder: bool = False
    ) -> str:
        """Return a trial's label, which does not depend on the other samples."""
        values = settings.model_dump(mode="json")
        if is_placeholder:
            values |= dict.fromkeys(self.grid.ranges, "?")
        parts = (f"{key}={values[key]}" for key in self.label_keys)
        return " ".join([f"sample={sample_id.rpartition('-')[2]}", *parts])


def create_searches(
    grids: Sequence[Grid], compute_id: Callable[[Settings], str]
) -> Iterator[Search]:
    """Yield a search for each grid. `compute_id` returns the trial id of some settings."""
    keys: set[str] = set()
    has_several_models = len({grid.axes["model"].values for grid in grids}) > 1
    for grid in grids:
        for name in filter(grid.ranges.__contains__, _INCOMPARABLE_SETTINGS):
            raise InputError(
                f"{grid.axes[name].location}: cannot be a range with `searcher: optuna`, because "
                "its values are not scored on the same data; give each value a grid of its own"
            )
        settings = grid.build_examples()[0]
        ranges = sorted((name, axis.range_kind, axis.values) for name, axis in grid.ranges.items())
        key = compute_digest(compute_id(settings), ranges, grid.file.sample_seed)
        while key in keys:  # Two grids differ only in the later values of a list.
            key = compute_digest(key)
        keys.add(key)
        label_keys = [
            name for name, axis in grid.axes.items() if axis.range_kind or axis.values[1:]
        ]
        label_keys = ["model"] * has_several_models + label_keys + ["fold"] * bool(settings.folds)
        yield Search(key, _pin_language_models(grid), label_keys)


def compute_digest(*values: object) -> str:
    """Hash the `repr` of `values` to 16 hexadecimal digits, the format of a trial id."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _pin_language_models(grid: Grid) -> Grid:
    """Add each `language_model`'s revision, so that a head node draws trials of the same one."""
    if not (axis := grid.axes.get("language_model")):
        return grid
    names = tuple(dict.fromkeys(settings.language_model for settings in grid.build_examples()))
    return replace(grid, axes={**grid.axes, "language_model": axis._replace(values=names)})
