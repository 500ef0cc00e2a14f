"""The verbs `run`, `status`, `report` and `schema`."""

import json
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.messages import replace_parameters

logger = logging.getLogger(__name__)

AddressOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDR",
        help="local, auto, a Ray head's HOST:PORT, or its dashboard's URL. "
        "[default: a cluster that is up, else local]",
    ),
]
ClusterOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The `ray up` cluster file. [default: ./cluster.yaml]"),
]


def run(
    sweep: Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep file or a bundled name.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The results directory. [default: results/NAME]"),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a key: grid.radius=[0,8]."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the trials and their states; do not train.")
    ] = False,
    address: AddressOption = None,
    cluster: ClusterOption = None,
    stop: Annotated[
        bool, typer.Option("--stop", help="Stop the sweep's cluster job and fetch its results.")
    ] = False,
) -> None:
    """Train a sweep's pending trials and write its report."""
    from chainsets.common.config import parse_assignment
    from orchestrator.jobs.record import REATTACH_HINT, JobDetached
    from orchestrator.run import run_sweep, stop_sweep

    override_values = dict(map(parse_assignment, overrides or []))
    if stop and dry_run:
        raise typer.BadParameter("--stop cannot be combined with --dry-run")
    if stop:
        sweep_status = stop_sweep(
            sweep, out, overrides=override_values, address=address, cluster=cluster
        )
        print(_format_lines(sweep_status.format_summary()))
        return
    try:
        sweep_status = run_sweep(
            sweep,
            out,
            overrides=override_values,
            address=address,
            cluster=cluster,
            dry_run=dry_run,
            prepare_report=True,
        )
    except JobDetached:
        logger.warning("detached: the job is still running; %s", REATTACH_HINT)
        raise
    except ConnectionError:
        raise  # The job is still running.
    except KeyboardInterrupt, OSError:
        logger.warning("stopped: finished trials are kept; run the same command to resume")
        raise
    if dry_run:
        print(_format_lines([*sweep_status.format_table(), *sweep_status.format_summary()]))
        raise typer.Exit(1 if sweep_status.failed_inputs else 0)
    report([sweep_status.folder])
    if sweep_status.count("failed"):
        print(_format_lines(sweep_status.format_summary()), file=sys.stderr)
        print(f"tracebacks are in {sweep_status.folder / 'failures'}", file=sys.stderr)
    if sweep_status.count("failed") or sweep_status.failed_inputs:
        raise typer.Exit(1)


def status(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A results directory.")],
) -> None:
    """Count done, running, failed and pending trials."""
    from orchestrator.status import status

    print(_format_lines(status(directory).format_summary()))


def report(
    directories: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Results directories.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The output directory. [default: DIR, or results/comparison]"
        ),
    ] = None,
) -> None:
    """Rebuild the report from stored scores."""
    from rich.console import Console

    from orchestrator.report import report

    Console().print(report(directories, out), crop=False)


def schema() -> None:
    """Print the JSON Schema of sweep files, for editors."""
    from orchestrator.sweep.json_schema import build_sweep_schema

    print(json.dumps(build_sweep_schema(), indent=1))


def _format_lines(lines: Iterable[str]) -> str:
    """Join status lines. Those about a detached job name the parameters of `run`."""
    return replace_parameters("\n".join(lines), run)
