"""The verb `predict`."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from chainsets.common.progress import report_progress
from orchestrator.interrupts import raise_interrupt_on_sigterm

ProfilesOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="PSSM and HHM files or alignments, for profile models."),
]
LanguageModelOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Load the language model from this directory."),
]
DeviceOption = Annotated[
    str, typer.Option(metavar="NAME", help="Run the models on cpu, gpu, or auto (a GPU if usable).")
]
TrustCodeOption = Annotated[
    bool,
    typer.Option("--trust-code", help="Allow importing a model's module:attribute classes."),
]


def predict(
    sequences: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="A FASTA or structure file, which may be .gz; a sequence; or - for stdin.",
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="A table (.tsv, .csv, .parquet, .json), a backbone (.pdb, .cif), restraints "
            "(.tab, .aco, .tbl, .cst), or - for stdout.",
        ),
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME_OR_DIR",
            help="sequence, profile, esm2, a model directory or RESULTS/trials/ID. Repeat it for "
            "an ensemble. [default: sequence]",
        ),
    ] = None,
    profiles: ProfilesOption = None,
    distributions: Annotated[
        bool, typer.Option("--distributions", help="Add each angle's bin probabilities.")
    ] = False,
    samples: Annotated[
        int, typer.Option(metavar="N", help="Draw N (φ, ψ) pairs per residue, or N backbones.")
    ] = 0,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed of --samples.")] = 0,
    mutations: Annotated[
        list[str] | None,
        typer.Option(metavar="V26P,...", help="Add these mutants, with their changes."),
    ] = None,
    chains: Annotated[
        list[str] | None,
        typer.Option("--chain", metavar="ID", help="Predict only this chain. Repeatable."),
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="SUFFIX", help="The format of --out -. [default: tsv]")
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write one PNG plot per chain.")
    ] = None,
    language_model: LanguageModelOption = None,
    device: DeviceOption = "cpu",
    trust_code: TrustCodeOption = False,
) -> None:
    """Predict φ, ψ, their expected errors and secondary structure."""
    with _freeze_imported_objects():
        from orchestrator.predict import predict
        from orchestrator.prediction.models import load_predictor

    predictor = load_predictor(
        model or "sequence", trust_code=trust_code, language_model=language_model, device=device
    )
    skipped: list[str] = []
    is_quiet = str(out) == "-" and sys.stdout.isatty()  # A progress bar would overwrite the rows.
    with raise_interrupt_on_sigterm(), report_progress("Predicting residues", is_quiet) as progress:
        predict(
            sequences,
            out,
            model=predictor,
            profiles=profiles,
            distributions=distributions,
            samples=samples,
            seed=seed,
            mutations=mutations or (),
            chains=chains or (),
            format=format,
            plots=plots,
            progress=progress,
            skipped=skipped,
        )
    for message in skipped:
        print(f"skipped: {message}", file=sys.stderr)
    if skipped:
        raise typer.Exit(1)


@contextmanager
def _freeze_imported_objects() -> Iterator[None]:
    """Exempt the objects of torch's import from garbage collection, which saves 20% of a run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
