"""ESM-2 on real chains, compared with the float32 transformers code of its model card."""

import argparse
import os
import tempfile

import numpy as np
import pyarrow as pa
import torch
from transformers import EsmModel, EsmTokenizer, logging

from chainsets.table import read_dataset
from tests.benchmarks.measuring import format_peak_memory, measure_usage
from trainables.embeddings.columns import Embeddings
from trainables.embeddings.revisions import DEFAULT_MODEL, VOCABULARY_FILE, WEIGHTS_FILE, fetch_file
from trainables.settings import parse_settings

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load_baseline(name):
    """Return a function that embeds one chain. On a CPU, padded batches would only be slower."""
    tokenizer = EsmTokenizer(str(fetch_file(name, VOCABULARY_FILE)))
    directory = fetch_file(name, WEIGHTS_FILE).parent
    model = EsmModel.from_pretrained(directory, add_pooling_layer=False).to(DEVICE)

    @torch.inference_mode()
    def embed(sequence):
        tokens = tokenizer(sequence, return_tensors="pt").to(DEVICE)
        return model(**tokens).last_hidden_state[0, 1:-1].cpu().numpy()

    return embed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a name on Hugging Face, or a directory"
    )
    parser.add_argument("--chains", type=int, default=6)
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    all_sequences = read_dataset("pdb-nr", ["sequence"])["sequence"].to_pylist()
    short = [sequence for sequence in all_sequences if len(sequence) <= 1022]
    first, *sequences = np.random.default_rng(0).permutation(short)[: options.chains + 1].tolist()
    table, residue_count = pa.table({"sequence": sequences}), sum(map(len, sequences))
    print(
        f"{options.model}: {residue_count:,} residues, {DEVICE}, {torch.get_num_threads()} threads"
    )

    def measure_rate(name, function):
        usage = measure_usage(function)
        rates = residue_count / usage.wall, residue_count / usage.cpu
        print(f"{name}: {rates[0]:,.0f} residues/s, {rates[1]:,.0f} per CPU second")
        return usage.wall

    settings = parse_settings({"input": "esm2", "language_model": options.model})
    embeddings = Embeddings([settings], keep=True)
    embeddings.check()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        loading = measure_usage(lambda: embeddings.add(pa.table({"sequence": [first[:20]]})))
        print(f"torsweep, loading and a first peptide: {loading.wall:.1f} s")
        seconds = measure_rate("torsweep", lambda: embeddings.add(table))
        measure_rate("torsweep, from the cache", lambda: embeddings.add(table))
        lengths = np.array(list(map(len, sequences)))
        actual = settings.input_type(embeddings.add(table)).pack(np.arange(len(table)), lengths)
    print(format_peak_memory())

    embed, expected = load_baseline(options.model), []
    embed(first[:20])
    baseline_seconds = measure_rate("transformers", lambda: expected.extend(map(embed, sequences)))
    relative_error = np.linalg.norm(actual - np.concatenate(expected)) / np.linalg.norm(actual)
    print(
        f"{baseline_seconds / seconds:.1f} times as fast; relative difference {relative_error:.1%}"
    )


if __name__ == "__main__":
    main()
