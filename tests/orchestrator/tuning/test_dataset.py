"""The size of a run's data, which is known before any embedding is computed."""

import pytest

from chainsets.table import read_dataset
from orchestrator.sweep.plan import plan_sweep
from orchestrator.tuning.dataset import RunDataset


@pytest.mark.parametrize(("searcher", "uses_all_chains"), [("random", False), ("optuna", True)])
def test_run_dataset_counts_every_chain_that_a_search_may_draw(
    working_directory, searcher, uses_all_chains
):
    grid = {"input": "esm2", "train_chains": 5, "subset_seed": {"integer": [0, 99]}}
    plan = plan_sweep({"dataset": "data.arrow", "searcher": searcher, "samples": 2, "grid": grid})
    residue_count = sum(map(len, read_dataset("data.arrow")["sequence"].to_pylist()))
    embedding_bytes = RunDataset(plan, plan.trials, is_local=True).size_bytes - plan.table.nbytes
    assert 0 < embedding_bytes <= 2 * 1280 * residue_count
    assert (embedding_bytes == 2 * 1280 * residue_count) == uses_all_chains
