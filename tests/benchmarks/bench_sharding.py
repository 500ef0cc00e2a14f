"""The speedup of two one-core nodes over one, for embedding and for the search.

The nodes are real Ray nodes, each pinned to a core of this machine. Each time includes starting
the workers, loading the language model and the driver's own work, but not connecting. Linux only.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from chainsets.common.sharding import use_executor
from chainsets.similarity.search import related_pairs
from chainsets.table import read_dataset
from orchestrator.cluster.connection import connect_to_cluster
from orchestrator.cluster.executor import connect_executor
from orchestrator.cluster.local import override_environment
from orchestrator.tuning.embedding import ClusterEmbedder
from tests.benchmarks.bench_nodes import add_pinned_node
from tests.language_models import save_language_model
from tests.nodes import start_cluster
from trainables.embeddings.revisions import resolve_language_model


def ignore_call(*_):
    pass


def time_embedding(address, model, sequences):
    """Return the seconds until the column is in the object store, and the cached files."""
    with (
        connect_to_cluster(address, "cpu", ()) as (capacity, _),
        tempfile.TemporaryDirectory() as cache,
        override_environment(XDG_CACHE_HOME=cache),
    ):
        embedder = ClusterEmbedder(capacity, False, None, {}, *[ignore_call] * 3)
        start = time.perf_counter()
        embedder.put_column(model, sequences)
        seconds = time.perf_counter() - start
        return seconds, {path.name: hash(path.read_bytes()) for path in Path(cache).rglob("*.npy")}


def time_search(address, sequences):
    """Return the seconds of `related_pairs`, and its result."""
    with connect_executor(address, None) as executor, use_executor(executor):
        start = time.perf_counter()
        pairs = related_pairs(sequences)
        return time.perf_counter() - start, pairs.tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded-chains", type=int, default=1000, help="of pdb-nr; 0 to skip")
    parser.add_argument("--searched-chains", type=int, default=4000, help="of pdb-nr; 0 to skip")
    parser.add_argument("--model", help="default: random weights, with 6 layers of 320 channels")
    options = parser.parse_args()
    sequences = read_dataset("pdb-nr")["sequence"].to_pylist()
    np.random.default_rng(0).shuffle(sequences)
    related_pairs(sequences[:200])  # Fill numba's cache, which the workers receive.
    with tempfile.TemporaryDirectory() as directory:
        name = options.model or save_language_model(Path(directory), 0, 320, 6)
        model = resolve_language_model(str(name))
        cases = {
            "embedding": (partial(time_embedding, model=model), options.embedded_chains),
            "search": (time_search, options.searched_chains),
        }
        runs = {name: [] for name, (_, chain_count) in cases.items() if chain_count}
        with start_cluster(include_dashboard=False, object_store_memory=10**9) as nodes:
            for core in sorted(os.sched_getaffinity(0))[:2]:
                add_pinned_node(nodes, core)
                for name, results in runs.items():
                    time_case, chain_count = cases[name]
                    results.append(time_case(nodes.address, sequences=sequences[:chain_count]))
    for name, ((one_seconds, expected), (two_seconds, actual)) in runs.items():
        print(
            f"{name} of {cases[name][1]:,} chains: {one_seconds:.1f} s on one node, "
            f"{two_seconds:.1f} s on two, {one_seconds / two_seconds:.2f} times as fast; "
            f"the results {'are identical' if actual == expected else 'DIFFER'}"
        )


if __name__ == "__main__":
    main()
