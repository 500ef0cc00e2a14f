"""Benchmark the default split against phmmer, and measure its recall of MMseqs2's pairs."""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyhmmer

from chainsets.fasta import read_fasta
from chainsets.similarity.phmmer import DATABASE_SIZE, E_VALUE
from chainsets.splits.assign import Chain, assign_splits
from chainsets.splits.rules import SplitRules
from chainsets.table import read_dataset
from tests.benchmarks.measuring import format_peak_memory
from tests.sequences import mutate_sequence, write_fasta

PHMMER_SAMPLE_SIZE = 100


def time_phmmer(sequences):
    amino = pyhmmer.easel.Alphabet.amino()
    digital = [
        pyhmmer.easel.TextSequence(name=str(index), sequence=sequence).digitize(amino)
        for index, sequence in enumerate(sequences)
    ]
    start = time.process_time()
    list(pyhmmer.phmmer(digital[:PHMMER_SAMPLE_SIZE], digital, cpus=1, E=E_VALUE, Z=DATABASE_SIZE))
    return (time.process_time() - start) * len(digital) / PHMMER_SAMPLE_SIZE


def check_mmseqs_recall(sequences, assignment, query_count):
    """Print how many of MMseqs2's pairs share a family. Chain ids are indices into `sequences`."""
    if not shutil.which("mmseqs"):
        print("install MMseqs2 to measure recall")
        return
    records = [
        (index, sequence) for sequence, index in {s: i for i, s in enumerate(sequences)}.items()
    ]
    sample = np.random.default_rng(0).permutation(len(records))[:query_count]
    options = "-s 7.5 --min-seq-id 0.3 -c 0.6 --max-seqs 3000 --format-output query,target -v 1"
    with tempfile.TemporaryDirectory() as name:
        queries = write_fasta(Path(name, "queries.fasta"), (records[i] for i in sample))
        targets, hits = write_fasta(Path(name, "targets.fasta"), records), Path(name, "hits.tsv")
        command = ["mmseqs", "easy-search", queries, targets, hits, Path(name, "work")]
        subprocess.run([*command, *options.split()], check=True)
        pairs = {frozenset(line.split()) for line in hits.read_text().splitlines()}
    pairs = [pair for pair in pairs if len(pair) == 2]
    missed_count = sum(assignment.cluster[i] != assignment.cluster[j] for i, j in pairs)
    crossing_count = sum(assignment.split[i] != assignment.split[j] for i, j in pairs)
    print(
        f"of MMseqs2's {len(pairs):,} pairs of distinct sequences, {missed_count} are in different "
        f"families (recall {1 - missed_count / len(pairs):.2%}) and {crossing_count} cross splits"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="10,000 chains instead of 2,000")
    parser.add_argument("--fasta", type=Path, help="draw the chains from here instead of pdb-nr")
    parser.add_argument("--sample", type=int, default=1000, help="the queries of MMseqs2")
    options = parser.parse_args()
    if options.fasta:
        pool = [record.sequence for record in read_fasta(options.fasta)]
    else:
        pool = read_dataset("pdb-nr", ["sequence"])["sequence"].to_pylist()
    rng, size = np.random.default_rng(0), 10_000 if options.full else 2_000
    sequences = [pool[index] for index in rng.permutation(len(pool))[:size]]
    if not options.fasta:
        # pdb-nr has no pair at 30% identity, so a fifth of the chains are made as relatives.
        parents = sequences[: size // 5]
        planted = [
            mutate_sequence(rng, parent, rng.uniform(0.2, 0.5), indels=3) for parent in parents
        ]
        sequences = sequences[: size - len(planted)] + planted
    chains = [Chain(str(i), str(i), "A", sequence) for i, sequence in enumerate(sequences)]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        wall_seconds, start = time.perf_counter(), time.process_time()
        result = assign_splits(chains, SplitRules(), workers=2, cache=directory)
        wall_seconds, cpu_seconds = time.perf_counter() - wall_seconds, time.process_time() - start
        print(
            f"{len(chains):,} chains: {wall_seconds:.0f} s, {cpu_seconds:.0f} core-seconds, "
            f"{format_peak_memory()}"
        )
        phmmer_seconds = time_phmmer(sequences)
        print(
            f"phmmer: {phmmer_seconds:.0f} core-seconds from {PHMMER_SAMPLE_SIZE} chains, "
            f"{phmmer_seconds / cpu_seconds:.1f}x"
        )
    check_mmseqs_recall(sequences, result, options.sample)


if __name__ == "__main__":
    main()
