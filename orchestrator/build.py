"""The verb `build`: build a dataset on this machine or on a cluster."""

from pathlib import Path
from typing import Any

from chainsets.building.pipeline import BuildResult, Sources, build_recipe, load_sources
from orchestrator.sharding import use_cluster


def build(
    sources: Sources,
    out: str | Path,
    *,
    workers: int | None = None,
    quiet: bool = False,
    address: str | None = None,
    cluster: str | Path | None = None,
    **keys: Any,
) -> BuildResult:
    """Build a dataset whose splits share no sequence family, and write it to `out`.

    Args:
        sources: One or more structure files, directories, tar archives, chain lists, PDB ids,
            angle-label files or recipes.
        out: The output file, `NAME.arrow` or `NAME.parquet`.
        workers: The number of cores to use, of this machine or of the cluster. Defaults to all.
        quiet: If True, print no progress or notes to stderr.
        address: `"local"`, `"auto"`, a Ray head's `HOST:PORT`, or its dashboard's URL. Without
            `address` or `cluster`, a cluster that is up is used. The dataset is the same on any.
        cluster: The cluster file that was passed to `ray up`.
        **keys: Fields of `Recipe`, which override those of any recipe in `sources`.

    Returns:
        The path that was written, and the inputs that failed.

    Raises:
        InputError: If a source, key or cluster is invalid, no chain remains, or `out` is an
            existing file that `build` did not write.
    """
    recipe = load_sources(sources, keys)
    with use_cluster(address, cluster, workers, quiet):
        return build_recipe(recipe, Path(out), workers=workers, quiet=quiet)
