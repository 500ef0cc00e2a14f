"""Benchmark cases for `predict` and `evaluate`."""

from pathlib import Path

import numpy as np
import pandas as pd

import chainsets
from analysis.estimators.estimate import Estimate
from analysis.evaluation.summary import chapter
from analysis.formatting import pluralize_count
from orchestrator import evaluate as evaluations
from orchestrator import predict as predictions
from orchestrator.prediction.models import load_predictor
from tests.benchmarks.bench_bootstrap import compute_scipy_interval
from tests.benchmarks.bench_predict import run_baseline
from tests.benchmarks.verbs.case import Baseline, Case, get_input_size, use_empty_directories
from tests.benchmarks.verbs.inputs import get_dataset_path
from tests.sequences import write_fasta

ANGLES = ["phi", "psi"]


def make_predict_case(size, options):
    path = get_dataset_path(chain_count := get_input_size(size, 1, 200), options)
    chainsets.export(path, fasta := path.with_suffix(".fasta"))
    sequences = chainsets.read_dataset(path)["sequence"].to_pylist()
    sample = write_fasta(options.temporary_directory / "sample.fasta", enumerate(sequences[:200]))
    residue_count = sum(map(len, sequences))

    scale = residue_count / sum(map(len, sequences[:200]))
    (artifact,) = load_predictor(options.model).members

    def run_script(padded):
        run_baseline(artifact, sample, Path("angles.tsv"), padded=padded)

    return Case(
        f"{pluralize_count(chain_count, 'protein')}, {residue_count:,} residues",
        ["predict", fasta, "--out", "angles.tsv", "--model", options.model],
        lambda: predictions.predict(fasta, "angles.tsv", model=options.model),
        {
            "a padded `conv1d` script": Baseline(lambda: run_script(padded=True), scale),
            "a script around our network": Baseline(lambda: run_script(padded=False), scale),
        },
    )


def make_evaluate_case(size, options):
    """Score a predictions file. The baseline's time is scaled to the same number of intervals."""
    path = get_dataset_path(chain_count := get_input_size(size, 5, 250), options)
    chainsets.export(path, truth_path := path.with_suffix(".tsv"))
    rows = pd.read_csv(truth_path, sep="\t", usecols=["id", "position", "residue", *ANGLES])
    rng = np.random.default_rng(0)
    for angle in ANGLES:
        rows[f"{angle}_error"] = predicted_errors = rng.uniform(5, 60, len(rows))
        rows[angle] = (rows[angle].fillna(0) + rng.laplace(0, predicted_errors)) % 360
    rows.round(4).to_csv(predictions_path := path.with_suffix(".csv"), index=False)

    def run_evaluate():
        return chapter(evaluations.evaluate(path, split="all", predictions=predictions_path))

    def compute_chain_sums():
        merged = pd.read_csv(truth_path, sep="\t").merge(
            pd.read_csv(predictions_path), on=["id", "position"]
        )
        errors = [((merged[f"{a}_x"] - merged[f"{a}_y"] + 180) % 360 - 180).abs() for a in ANGLES]
        return [
            values.groupby(merged["id"]).agg(["sum", "count"]).to_numpy().T for values in errors
        ]

    with use_empty_directories(options.temporary_directory):
        cells = [cell for table in run_evaluate().tables for row in table.rows for cell in row]
    intervals, sums = (
        {cell.interval for cell in cells if isinstance(cell, Estimate)},
        compute_chain_sums(),
    )
    return Case(
        f"predictions for {chain_count:,} chains",
        ["evaluate", path, "--split", "all", "--predictions", predictions_path],
        run_evaluate,
        {
            f"scipy's {len(intervals)} intervals": Baseline(
                lambda: [compute_scipy_interval(*values) for values in sums],
                len(intervals) / len(sums),
            ),
            "pandas, with no interval": Baseline(compute_chain_sums),
        },
    )
