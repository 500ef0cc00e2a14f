"""Benchmark cases for `build`, `inspect`, `export` and `cull`."""

import gzip
import shutil
import warnings
from itertools import cycle, islice

import gemmi
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from Bio.PDB import MMCIFParser, PDBParser, PPBuilder

import chainsets
from analysis.formatting import pluralize_count
from analysis.redundancy import redundancy
from chainsets.common.filesystem import walk_files
from chainsets.residues import compute_chain_offsets
from chainsets.splits.cache import CHAIN_COLUMNS
from chainsets.structures.file_names import has_structure_suffix
from tests.benchmarks.bench_cull import align_all_pairs, read_queries_and_targets
from tests.benchmarks.verbs.case import Baseline, Case, get_input_size
from tests.benchmarks.verbs.inputs import get_dataset_path


def make_build_case(size, options):
    """Repeat the files if there are too few. Copies add no work to the homology search."""
    originals = list(filter(has_structure_suffix, walk_files(options.structures)))
    file_count, directory = (
        get_input_size(size, 1, 200),
        options.temporary_directory / f"structures-{size}",
    )
    directory.mkdir(exist_ok=True)
    selected = originals[:: max(1, len(originals) // file_count)]
    paths = [
        shutil.copyfile(path, directory / f"copy{index}-{path.name}")
        for index, path in enumerate(islice(cycle(selected), file_count))
    ]

    def make_sampled_baseline(read, sample_size):
        sample = paths[:: max(1, len(paths) // sample_size)]
        scale = sum(p.stat().st_size for p in paths) / sum(p.stat().st_size for p in sample)
        return Baseline(lambda: [read(path) and None for path in sample], scale, parallel=True)

    return Case(
        pluralize_count(file_count, "file"),
        ["build", directory, "--out", "set.arrow"],
        lambda: chainsets.build(directory, "set.arrow"),
        {
            "Biopython's angles": make_sampled_baseline(_compute_biopython_angles, 40),
            "gemmi's parser": make_sampled_baseline(
                lambda path: gemmi.read_structure(str(path)), 200
            ),
        },
    )


def _compute_biopython_angles(path):
    parser = MMCIFParser if ".cif" in path.suffixes else PDBParser
    with (
        warnings.catch_warnings(action="ignore"),
        (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file,
    ):
        model = parser(QUIET=True).get_structure("entry", file)[0]
        for peptide in PPBuilder().build_peptides(model, aa_only=False):
            peptide.get_phi_psi_list()


def make_inspect_case(size, options):
    path = get_dataset_path(chain_count := get_input_size(size, 100, 10_000), options)

    def run_pandas():
        frame = pd.read_feather(path)
        frame["residues"] = frame["sequence"].str.len()
        for angle in ("phi", "psi"):
            frame[angle] = frame[angle].map(lambda angles: pd.notna(angles).sum())
        sums = dict.fromkeys(("residues", "phi", "psi"), "sum")
        return frame.groupby("split").agg({"id": "count", "cluster": "nunique", **sums})

    return Case(
        pluralize_count(chain_count, "chain"),
        ["inspect", path],
        lambda: chainsets.summarize(path),
        {"pandas": Baseline(run_pandas)},
    )


def make_export_case(size, options):
    path = get_dataset_path(chain_count := get_input_size(size, 100, 10_000), options)
    chainsets.write_dataset(
        chainsets.read_dataset(path)[:1000],
        sample_path := options.temporary_directory / "part.arrow",
    )
    scale = max(1, chain_count / 1000)
    list_columns = ["phi", "psi", "ss3", "ss8"]

    def run_pandas():
        frame = pd.read_feather(sample_path)
        frame["sequence"] = frame["sequence"].map(list)
        frame.explode(["sequence", *list_columns]).to_csv("residues.tsv", sep="\t", index=False)

    def run_pyarrow():
        sample = pa.ipc.open_file(sample_path).read_all()
        parents = pc.list_parent_indices(sample["phi"]).to_numpy()
        rows = sample.select(["id", "split", "cluster"]).take(parents)
        positions = np.arange(1, len(parents) + 1) - compute_chain_offsets(sample)[parents]
        rows = rows.append_column("position", pa.array(positions))
        rows = rows.append_column(
            "residue", pa.array(list("".join(sample["sequence"].to_pylist())))
        )
        for name in ("entry", "chain", "number", "icode"):  # Empty, but `export` has them.
            rows = rows.append_column(name, pa.nulls(len(rows), pa.string()))
        for name in list_columns:
            rows = rows.append_column(name, pc.list_flatten(sample[name]))
        pyarrow.csv.write_csv(rows, "residues.tsv", pyarrow.csv.WriteOptions(delimiter="\t"))

    return Case(
        pluralize_count(chain_count, "chain"),
        ["export", path, "--out", "residues.tsv"],
        lambda: chainsets.export(path, "residues.tsv"),
        {
            "pandas": Baseline(run_pandas, scale),
            "pyarrow's writer": Baseline(run_pyarrow, scale),
        },
    )


def make_cull_case(size, options):
    path = get_dataset_path(chain_count := get_input_size(size, 100, 1000), options)
    queries, targets = read_queries_and_targets(path)
    sample = queries[:10]
    scale = sum(map(len, queries)) / sum(map(len, sample))
    return Case(
        pluralize_count(chain_count, "chain"),
        ["cull", path, "--out", "cull.csv"],
        lambda: redundancy(chainsets.read_dataset(path, CHAIN_COLUMNS)),
        {"parasail": Baseline(lambda: align_all_pairs(sample, targets), scale, parallel=True)},
    )
