"""Embedding on two real Ray nodes that see neither the driver's model nor its cache."""

import json
import shutil
import sys

import numpy as np
import pytest

from chainsets.table import write_dataset
from orchestrator.cluster.local import override_environment
from orchestrator.report import load_results
from orchestrator.run import run_sweep
from orchestrator.tuning import embedding
from tests.language_models import save_language_model
from tests.nodes import start_cluster
from tests.runs import read_trial_weights, run_driver
from tests.synthetic import make_planted_dataset
from trainables.embeddings import columns
from trainables.steps import SIMULATED_GPU_VARIABLE

SWEEP = {
    "name": "s",
    "dataset": "data.arrow",
    # This path names another directory in each process.
    "grid": {"input": "esm2", "language_model": "/proc/self/cwd/tiny"},
    "training": {"radius": 0, "capacity": "8x1", "max_epochs": 2, "train_chains": 100},
    "device": "cpu",
}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Two workers, each with a core, a logical GPU and its own cache directory."""
    with start_cluster(include_dashboard=False) as nodes:
        nodes.caches = [tmp_path_factory.mktemp("node") for _ in range(2)]
        for cache in nodes.caches:
            with override_environment(XDG_CACHE_HOME=str(cache), **{SIMULATED_GPU_VARIABLE: "1"}):
                nodes.add(num_cpus=1, num_gpus=1, object_store_memory=10**8)
        yield nodes


def test_run_embeds_on_workers_into_storage_and_matches_local_run(
    nodes, tmp_path, monkeypatch, cache_directory, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embedding, "CHUNK_BYTES", 100_000)
    write_dataset(make_planted_dataset(chains=300), "data.arrow")
    save_language_model(tmp_path / "tiny")
    run_sweep(SWEEP, "local", address="local")
    expected = {path.name: np.load(path) for path in cache_directory.glob("embeddings/*/*")}
    shutil.rmtree(cache_directory / "embeddings")

    for module in (embedding, columns):
        monkeypatch.delattr(module, "load_embedder")
    sweep = SWEEP | {"storage": "storage"}
    assert run_sweep(sweep, "first", address=nodes.address).count("done") == 1
    errors = capsys.readouterr().err
    assert "embedding 220 sequences on the GPUs\nsending /proc/self/cwd/tiny" in errors
    paths = sorted(tmp_path.glob("storage/embeddings/*/*"))
    assert {path.name for path in paths} == expected.keys()
    assert all(np.array_equal(np.load(path), expected[path.name]) for path in paths)
    assert read_trial_weights(tmp_path / "first") == read_trial_weights(tmp_path / "local")
    results = load_results("first")
    assert len(results.compute_residue_scores(results.trials[0]))
    assert not (cache_directory / "embeddings").exists()

    paths[0].write_bytes(b"corrupt")
    run_sweep(sweep, "second", address=nodes.address)
    assert "embedding 1 sequence on" in capsys.readouterr().err
    assert read_trial_weights(tmp_path / "second") == read_trial_weights(tmp_path / "local")


def test_run_refuses_dataset_that_exceeds_an_object_store(nodes, tmp_path, cache_directory):
    write_dataset(make_planted_dataset(chains=300, length=200), tmp_path / "data.arrow")
    model = save_language_model(tmp_path / "wide", channel_count=1280, layer_count=1)
    grid = {"input": "esm2", "language_model": str(model)}
    (tmp_path / "s.yaml").write_text(json.dumps(SWEEP | {"grid": grid}))
    exit_status, log = run_driver(tmp_path, "--address", nodes.address)
    assert exit_status == 2, log
    assert "with its embeddings needs an object store of 12" in log
    assert "holds 100.0 MB; start it with `ray start --object-store-memory=12" in log
    assert not (cache_directory / "embeddings").exists()
