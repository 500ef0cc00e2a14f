"""`search: mmseqs` with the real program, which takes seconds to build its index."""

import shutil

import numpy as np
import pytest

from chainsets import build, dataset_info, read_dataset
from chainsets.splits.families import find_families
from tests.backbones import build_backbone, write_structure
from tests.sequences import generate_protein, mutate_sequence

pytestmark = pytest.mark.skipif(not shutil.which("mmseqs"), reason="mmseqs is not installed")


def test_build_with_mmseqs_finds_homologs_and_shares_no_cache(tmp_path, cache_directory):
    rng = np.random.default_rng(0)
    ancestors = [generate_protein(rng, 120) for _ in range(4)]
    for index, ancestor in enumerate(ancestors):
        members = ancestor, mutate_sequence(rng, ancestor, 0.5, indels=2), ancestor[3:]
        for member, sequence in enumerate(members):
            write_structure(
                build_backbone(sequence=sequence), tmp_path / f"in/1a{index}{member}.cif"
            )
    path = build(tmp_path / "in", tmp_path / "set.arrow", search="mmseqs").path
    rows = read_dataset(path).to_pylist()
    assert [row["cluster"] for row in rows] == [f"{row['id'][:3]}0_A" for row in rows]
    assert len({(row["cluster"], row["split"]) for row in rows}) == len(ancestors)
    assert dataset_info(path).recipe["search"] == "mmseqs"
    assert not [*cache_directory.rglob("search-*"), *cache_directory.rglob("leakage-*")]


def test_find_families_with_mmseqs_accepts_only_peptides():
    chains = {"a": "GAT", "b": "XXXXXXXXXXXXXXXX", "c": "GAT"}
    assert find_families(chains, {}, search="mmseqs") == {"a": "a", "b": "b", "c": "a"}
