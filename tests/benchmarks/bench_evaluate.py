"""`evaluate` with a model, first and repeated, and its search for relatives of training chains.

The search's baseline is plain phmmer, timed on a sample.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.benchmarks.measuring import format_peak_memory, measure_usage, run_command

SAMPLE_SIZE = 10


def run_in_subprocess(function, *arguments):
    """Call `function` in a new process, so that its peak memory is measured separately."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_truth(path, chains):
    from chainsets import write_dataset
    from tests.benchmarks.verbs.inputs import build_shuffled_chains

    write_dataset(build_shuffled_chains(chains), path)


def measure_search(chains):
    import pyarrow as pa
    import pyhmmer

    from analysis.evaluation.inputs import GroundTruth
    from analysis.evaluation.relatives import find_training_relatives
    from chainsets import read_dataset
    from chainsets.fasta import FastaRecord
    from chainsets.similarity.alignment import strip_expression_tags
    from chainsets.similarity.phmmer import DATABASE_SIZE, E_VALUE

    # Real chains, some of them related. Adding their reverses gives a realistic training set size.
    rows = read_dataset("pdb-nr", ["id", "sequence"]).to_pylist()
    step = len(rows) // chains
    queries, rest = rows[::step][:chains], [c for n, c in enumerate(rows) if n % step]
    training = [
        FastaRecord(c["id"], c["sequence"][::direction]) for c in rest for direction in (1, -1)
    ]
    truth, relatives = GroundTruth("queries", pa.Table.from_pylist(queries)), []
    usage = measure_usage(lambda: relatives.extend(find_training_relatives(truth, training)))
    print(
        f"{chains} chains against {len(training):,}: {len(relatives)} related, {usage.wall:.1f} s, "
        f"{usage.cpu:.1f} core-seconds, {format_peak_memory()}"
    )
    alphabet = pyhmmer.easel.Alphabet.amino()

    def encode_sequences(sequences):
        texts = (
            pyhmmer.easel.TextSequence(name="s", sequence=strip_expression_tags(s))
            for s in sequences
        )
        return pyhmmer.easel.DigitalSequenceBlock(alphabet, [t.digitize(alphabet) for t in texts])

    sample, targets, hits = (
        encode_sequences(truth.sequences[:SAMPLE_SIZE]),
        encode_sequences(s for _, s in training),
        [],
    )
    baseline = measure_usage(
        lambda: hits.extend(pyhmmer.phmmer(sample, targets, E=E_VALUE, Z=DATABASE_SIZE))
    )
    baseline_seconds = baseline.cpu * len("".join(truth.sequences)) / sum(map(len, sample))
    related = {relative.chain for relative in relatives}
    expected = {
        chain for chain, chain_hits in zip(truth.ids, hits, strict=False) if chain_hits.reported
    }
    print(
        f"  phmmer, scaled from {SAMPLE_SIZE} chains: {baseline_seconds:.0f} core-seconds, "
        f"{baseline_seconds / usage.cpu:.1f}× torsweep, "
        f"which finds {len(expected & related)} of its {len(expected)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=250)
    parser.add_argument("--model", default="sequence")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_in_subprocess(write_truth, truth := Path(directory, "truth.arrow"), options.chains)
        arguments = ["evaluate", truth, "--split", "all", "--model", options.model]
        for label in ("first", "repeated"):
            usage = run_command(arguments, env=os.environ | {"XDG_CACHE_HOME": directory})
            print(
                f"command with a model, {label}: {usage.wall:.1f} s, {usage.cpu:.1f} core-seconds, "
                f"peak memory {usage.memory / 2**20:.0f} MB",
                flush=True,
            )
    run_in_subprocess(measure_search, options.chains)


if __name__ == "__main__":
    main()
