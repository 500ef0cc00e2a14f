"""Benchmark cases for `run`, `run --dry-run`, `status` and `report`."""

import json
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from matplotlib.figure import Figure

from analysis.formatting import pluralize_count
from chainsets.table import read_dataset
from orchestrator import report as reports
from orchestrator import status as statuses
from orchestrator.results.store import SCORES_FILE, ResultStore
from orchestrator.run import run_sweep
from orchestrator.sweep.plan import plan_sweep
from tests.benchmarks.bench_bootstrap import compute_scipy_interval
from tests.benchmarks.bench_training import Conv1dTrainer
from tests.benchmarks.verbs.case import Baseline, Case, get_input_size, use_empty_directories
from tests.benchmarks.verbs.inputs import get_dataset_path
from tests.trained import EXECUTION, train_trials
from trainables.trainer import Trainer

RADII = [0, 1, 2, 4, 8, 16]
EPOCH_COUNT = 5


def _write_sweep(name, chain_count, options, **grid):
    path = options.temporary_directory / f"{name}.yaml"
    keys = {"dataset": str(get_dataset_path(chain_count, options)), "device": "cpu", "grid": grid}
    path.write_text(json.dumps(keys))
    return path


def make_run_case(size, options):
    """Time a run with its report and cull. The baseline has only the training steps."""
    chain_count = get_input_size(size, 20, 1000)
    sweep = _write_sweep(
        "run", chain_count, options, radius=RADII, max_epochs=EPOCH_COUNT, patience=EPOCH_COUNT
    )
    plan = plan_sweep(sweep)
    sample = plan.table.slice(0, 200)
    trainers = [Conv1dTrainer(trial.settings, sample, "cpu", packed=True) for trial in plan.trials]

    def run_conv1d():
        torch.set_num_threads(1)
        for trainer in trainers:
            trainer.epoch()

    return Case(
        f"{len(RADII)} trials of {EPOCH_COUNT} epochs, {chain_count:,} chains",
        ["run", sweep, "--out", "results", "--address", "local"],
        lambda: reports.report([run_sweep(sweep, "results", address="local").folder]),
        {
            "`Conv1d` steps": Baseline(
                run_conv1d, EPOCH_COUNT * chain_count / len(sample), parallel=True
            )
        },
    )


def make_dry_run_case(size, options):
    trial_count, chain_count = (
        get_input_size(size, 1, 100),
        min(get_input_size(size, 100, 10_000), 10_000),
    )
    sweep = _write_sweep("dry", chain_count, options, seed=list(range(trial_count)))
    path = get_dataset_path(chain_count, options)
    return Case(
        f"{pluralize_count(trial_count, 'trial')}, {chain_count:,} chains",
        ["run", sweep, "--dry-run", "--address", "local"],
        lambda: run_sweep(sweep, address="local", dry_run=True),
        {"reading the dataset": Baseline(lambda: pa.ipc.open_file(path).read_all())},
    )


def make_status_case(size, options):
    """Train one trial, and store its result under every trial's id."""
    trial_count = get_input_size(size, 1, 100)
    plan = plan_sweep(
        _write_sweep("status", 20, options, seed=list(range(trial_count)), capacity="8x1")
    )
    trainer = Trainer(plan.trials[0].settings, plan.table)
    while not trainer.done:
        trainer.epoch()
    outcome, store = trainer.outcome(), ResultStore(options.temporary_directory / f"status-{size}")
    with store.acquire_lock():
        store.write_manifest(plan)
        for trial in plan.trials:
            store.write_trial(trial.id, trial.settings.model_dump(mode="json"), outcome, EXECUTION)

    def read_records():
        return [json.loads(file.read_bytes()) for file in store.path.rglob("*.json")]

    return Case(
        pluralize_count(trial_count, "trial"),
        ["status", store.path],
        lambda: statuses.status(store.path),
        {"reading the JSON files": Baseline(read_records)},
    )


def make_report_case(size, options):
    """Time a second report, for which the first has cached the cull and the figures."""
    chain_count = get_input_size(size, 20, 1000)
    directory, cache_directory = _prepare_results(
        chain_count, options.temporary_directory, get_dataset_path(chain_count, options)
    )
    figure_count = len(list(directory.glob("figures/*.svg")))

    def run_scipy_and_matplotlib():
        for file in directory.glob(f"trials/*/{SCORES_FILE}"):
            scores = pq.read_table(file).to_pandas().query("split == 'test'")
            compute_scipy_interval(*scores.groupby("id")[["loss", "residues"]].sum().to_numpy().T)
        for _ in range(figure_count):
            figure = Figure(layout="constrained")
            figure.subplots().errorbar(RADII, np.sqrt(RADII), 0.1)
            figure.savefig("figure.svg")

    return Case(
        f"{len(RADII)} trials, {chain_count:,} chains",
        ["report", directory],
        lambda: reports.report([directory]),
        {"scipy and matplotlib": Baseline(run_scipy_and_matplotlib)},
        cache_directory,
    )


@cache
def _prepare_results(chain_count, parent, path):
    """Return a results directory, and the cache directory that its first report filled."""
    directory, grid = parent / f"report-{chain_count}", {"radius": RADII, "max_epochs": 1}
    train_trials(directory, read_dataset(path), grid | {"train_chains": 800})
    with use_empty_directories(parent, directory / "cache"):
        reports.report([directory / "results"])
    return directory / "results", directory / "cache"
