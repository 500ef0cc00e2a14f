"""Benchmark the default split or the cull on synthetic chains with the redundancy of the PDB."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from analysis.redundancy import compute_redundancy, format_removed_counts
from chainsets.fasta import read_fasta
from chainsets.splits.assign import Chain, assign_splits
from chainsets.splits.groups import assign_groups_to_splits
from chainsets.splits.rules import SplitRules
from tests.benchmarks.bench_cull import check_prefilter
from tests.benchmarks.bench_splits import check_mmseqs_recall
from tests.benchmarks.measuring import format_peak_memory, measure_usage
from tests.benchmarks.redundant_chains import generate_chains
from tests.sequences import write_fasta


def time_call(title, function):
    results = []
    usage = measure_usage(lambda: results.append(function()))
    print(f"{title}: {usage.wall:.0f} s, {usage.cpu:.0f} core-seconds, {format_peak_memory()}")
    return results[0]


def run_generate(options):
    rng = np.random.default_rng(0)
    sequences, clusters = generate_chains(rng, options.dataset, options.clusters, options.chains)
    names = (f"{cluster}.{index}" for index, cluster in enumerate(clusters))
    write_fasta(options.fasta, zip(names, sequences, strict=True))
    print(f"{len(set(sequences)):,} distinct sequences in {clusters[-1] + 1:,} clusters")


def run_split(options):
    sequences = [record.sequence for record in read_fasta(options.fasta)]
    chains = [Chain(str(i), str(i), "A", sequence) for i, sequence in enumerate(sequences)]
    with tempfile.TemporaryDirectory() as name:
        result = time_call(
            f"split of {len(chains):,} chains",
            lambda: assign_splits(chains, SplitRules(), cache=Path(name)),
        )
    sizes = Counter(result.cluster.values())
    print(f"{len(sizes):,} families, the largest of {max(sizes.values()):,} chains")
    print(dict(Counter(result.split.values())))
    if options.sample:
        check_mmseqs_recall(sequences, result, options.sample)


def run_cull(options):
    sequences = dict(sorted(read_fasta(options.fasta)))
    # Clusters start from real chains, some of which are homologs, so these splits have some too.
    clusters = {name: name.partition(".")[0] for name in sequences}
    splits = assign_groups_to_splits(clusters)
    columns = {"split": splits, "sequence": sequences, "cluster": clusters}
    chains = pa.table({"id": list(sequences)} | {k: list(v.values()) for k, v in columns.items()})
    table = time_call(f"cull of {len(chains):,} chains", lambda: compute_redundancy(chains))
    print(*format_removed_counts(table), sep="\n")
    if options.sample:
        queries = sorted({sequences[name] for name in table["id"].to_pylist()})
        targets = sorted({sequences[name] for name in sequences if splits[name] == "train"})
        sample = np.random.default_rng(0).choice(queries, options.sample, replace=False)
        check_prefilter(sample.tolist(), targets)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)
    for name, function in (("generate", run_generate), ("split", run_split), ("cull", run_cull)):
        step = steps.add_parser(name)
        step.set_defaults(function=function)
        step.add_argument("fasta", type=Path, help="the chains, which `generate` writes")
        if name == "generate":
            step.add_argument("dataset", help="a dataset with profiles")
            step.add_argument("clusters", type=Path, help="RCSB's bc-30.out.gz")
            step.add_argument("--chains", type=int, default=100_000)
        else:
            step.add_argument("--sample", type=int, default=300, help="queries to check, or 0")
    options = parser.parse_args()
    options.function(options)


if __name__ == "__main__":
    main()
