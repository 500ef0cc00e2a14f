"""The readable names of a sweep's trials."""

from collections import Counter
from collections.abc import Sequence

from trainables.settings import Settings

_MAX_LABEL_AXES = 4
_EXTENT_SETTINGS = ("upstream", "downstream")
"""These are None where they equal `radius`."""


def format_labels(trials: Sequence[Settings]) -> list[str]:
    """Label trials by their varying settings, omitting modal values if many settings vary."""
    # `angle` also holds the name of any other target.
    dumps = (settings.model_dump(mode="json", exclude={"target"}) for settings in trials)
    rows = [{key: str(value) for key, value in dump.items()} for dump in dumps]
    for key in _EXTENT_SETTINGS:
        if any(row.get(key, "None") != "None" for row in rows):
            rows = [row | {key: row["radius"]} if row.get(key) == "None" else row for row in rows]
    counts: dict[str, Counter[str]] = {}
    for row in rows:
        for key, value in row.items():
            counts.setdefault(key, Counter())[value] += 1
    modes = {key: count.most_common(1)[0][0] for key, count in counts.items() if len(count) > 1}
    omitted = modes if len(modes) > _MAX_LABEL_AXES else {}
    return [
        " ".join(
            f"{key}={row[key]}" for key in row if key in modes and row[key] != omitted.get(key)
        )
        or row["model"]
        for row in rows
    ]
