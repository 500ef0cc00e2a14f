"""The verbs `build`, `inspect`, `export` and `cull`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.sweeps import AddressOption, ClusterOption

DatasetArgument = Annotated[
    str, typer.Argument(metavar="DATASET", help="A dataset file, a recipe or a bundled name.")
]


def build(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Structures, directories, chain lists, PDB ids, angle-label files or recipes.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The output dataset: .arrow or .parquet.")
    ],
    profiles: Annotated[
        Path | None, typer.Option(metavar="DIR", help="PSSM and HHM files, or alignments.")
    ] = None,
    clusters: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="RCSB or MMseqs2 clusters; skips the search."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Chain or residue labels, as CSV or TSV."),
    ] = None,
    mirror: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A local PDB mirror to read entries from."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a recipe key: max_resolution=2.5."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="CPU cores. [default: all]")
    ] = None,
    address: AddressOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Build a dataset, split by sequence family."""
    from chainsets.building.pipeline import build_recipe
    from chainsets.building.recipe import load_recipe
    from chainsets.common.config import parse_assignment
    from chainsets.outputs.summary import summarize
    from orchestrator.sharding import use_cluster

    paths = {"profiles": profiles, "clusters": clusters, "labels": labels, "mirror": mirror}
    keys = dict(map(parse_assignment, overrides or []))
    keys |= {key: path for key, path in paths.items() if path}
    recipe = load_recipe(sources, keys)
    with use_cluster(address, cluster, workers, quiet=False):
        built = build_recipe(recipe, out, workers=workers)
    print(summarize(built.path).text(names=0))
    if built.failed:
        raise typer.Exit(1)


def inspect(
    dataset: DatasetArgument,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every excluded file and chain.")
    ] = False,
) -> None:
    """Summarize a dataset and its excluded chains."""
    from chainsets.building import resolve_dataset
    from chainsets.building.log import Log
    from chainsets.outputs.summary import DEFAULT_NAME_LIMIT, summarize

    log = Log()
    summary = summarize(resolve_dataset(dataset, log=log))
    print(summary.text(None if show_all else DEFAULT_NAME_LIMIT))
    if log.failed:
        raise typer.Exit(1)


def export(
    dataset: DatasetArgument,
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help=".tsv or .csv (one row per residue), .fasta, .parquet or .arrow."
        ),
    ],
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Export one split: train, valid or test.")
    ] = None,
) -> None:
    """Convert a dataset to another format."""
    from chainsets.building import list_dataset_inputs, resolve_dataset
    from chainsets.building.log import Log
    from chainsets.common.overwrite import check_not_input
    from chainsets.outputs.export import export

    check_not_input([out], list_dataset_inputs(dataset))
    log = Log()
    export(resolve_dataset(dataset, log=log), out, split=split)
    if log.failed:
        raise typer.Exit(1)


def cull(
    dataset: DatasetArgument,
    against: Annotated[
        Path | None,
        typer.Option(metavar="FASTA", help="Compare with these sequences, not with train."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=".csv, .tsv or .parquet. [default: CSV on stdout]"),
    ] = None,
    address: AddressOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Find evaluation chains similar to training chains."""
    from analysis.redundancy import format_removed_counts
    from chainsets.building.log import Log
    from chainsets.outputs.delimited import format_delimited
    from orchestrator.cull import cull

    log = Log()
    table = cull(dataset, out, against=against, log=log, address=address, cluster=cluster)
    if out is None:
        sys.stdout.write(format_delimited(table, ","))
    print(*format_removed_counts(table), sep="\n", file=sys.stderr)
    if log.failed:
        raise typer.Exit(1)
