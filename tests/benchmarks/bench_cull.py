"""Benchmark the alignment cull of pdb-nr on one core against all-pairs parasail on a sample."""

import argparse
import time

import numpy as np
import parasail

from chainsets.similarity.alignment import (
    GAP_PENALTIES,
    REDUNDANT_COVERAGE,
    REDUNDANT_IDENTITY,
    align_sequences,
    is_redundant,
)
from chainsets.similarity.kmers import find_kmer_neighbors
from chainsets.similarity.nearest import MIN_PREFILTERED_LENGTH, TargetIndex, find_nearest_targets
from chainsets.similarity.prefilter import LANE_COUNT
from chainsets.similarity.simd import compute_scores_and_identities
from chainsets.table import read_dataset
from tests.benchmarks.measuring import format_peak_memory
from tests.sequences import mutate_sequence

BASELINES = {
    "identity and length": (parasail.profile_create_stats_16, parasail.sw_stats_striped_profile_16),
    "scores alone": (parasail.profile_create_16, parasail.sw_striped_profile_16),
}


def read_queries_and_targets(dataset):
    """Return the evaluation sequences and the training sequences of `dataset`."""
    rows = read_dataset(dataset, ["split", "sequence"]).to_pylist()
    return [[row["sequence"] for row in rows if (row["split"] == "train") == s] for s in (0, 1)]


def align_all_pairs(queries, targets, baseline="identity and length"):
    prepare, run = BASELINES[baseline]
    for query in queries:
        profile = prepare(query, parasail.blosum62)
        for target in targets:
            run(profile, target, *GAP_PENALTIES)


def time_baselines(sample, queries, targets, torsweep_seconds):
    scale = sum(map(len, queries)) / sum(map(len, sample))
    for name in BASELINES:
        start = time.process_time()
        align_all_pairs(sample, targets, name)
        seconds = (time.process_time() - start) * scale
        speedup = seconds / torsweep_seconds
        print(f"parasail, {name}: {seconds:.0f} s from {len(sample)} chains, {speedup:.1f}x")


def check_prefilter(sample, targets):
    """Print how many redundant pairs of an exhaustive search the prefilter loses."""
    index, sample = TargetIndex(targets), sorted(sample, key=len)
    pair_count = filtered_count = lost_count = 0
    for start in range(0, len(sample), LANE_COUNT):
        batch = sample[start : start + LANE_COUNT]
        for query, row in zip(batch, compute_scores_and_identities(batch, targets)[1], strict=True):
            possible = np.flatnonzero(row >= REDUNDANT_IDENTITY * REDUNDANT_COVERAGE * len(query))
            redundant = [i for i in possible if is_redundant(align_sequences(query, targets[i]))]
            pair_count += len(redundant)
            if redundant and len(query) >= MIN_PREFILTERED_LENGTH:
                filtered_count += len(redundant)
                lost_count += (~index.select_candidates([query])[0, redundant]).sum()
    print(
        f"{len(sample)} chains have {pair_count:,} redundant pairs, of which "
        f"{filtered_count:,} go through the prefilter; "
        f"it loses {lost_count}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=24, help="chains that parasail aligns")
    parser.add_argument(
        "--tenfold", action="store_true", help="memory against ten times the training chains"
    )
    options = parser.parse_args()
    queries, targets = read_queries_and_targets("pdb-nr")
    rng = np.random.default_rng(0)
    if options.tenfold:
        # Queries are processed in blocks, so their number does not affect peak memory.
        targets += [mutate_sequence(rng, target, 0.5) for target in targets for _ in range(9)]
        find_kmer_neighbors(queries * 10, targets)
        find_nearest_targets(sorted(queries, key=len)[500:628], targets, workers=2)
        print(f"{len(targets):,} training chains, two workers: {format_peak_memory()}")
        return
    # Compile the kernels of both integer widths.
    find_nearest_targets([max(queries, key=len), *queries[:40]], targets[:2])
    start = time.process_time()
    nearest = find_nearest_targets(queries, targets, workers=1)
    torsweep_seconds = time.process_time() - start
    print(
        f"torsweep, {len(queries):,} x {len(targets):,} chains: {torsweep_seconds:.1f} s, "
        f"{format_peak_memory()}"
    )
    sample = rng.choice(queries, options.sample, replace=False).tolist()
    time_baselines(sample, queries, targets, torsweep_seconds)
    culled = [
        q for q, (_, alignment) in zip(queries, nearest, strict=True) if is_redundant(alignment)
    ]
    check_prefilter(sample + culled[: options.sample], targets)


if __name__ == "__main__":
    main()
