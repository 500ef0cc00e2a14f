from collections import Counter

import numpy as np
import pytest

from chainsets.entries.lists import read_chain_list
from chainsets.errors import InputError
from chainsets.similarity.prefilter import Prefilter
from chainsets.splits.assign import Chain, assign_splits, read_clusters
from chainsets.splits.rules import SplitRules
from tests.sequences import generate_protein, mutate_sequence, write_fasta


def make_chains(families=10, members=3):
    """Return chains in which entry `1fmm` is member mm of family f, by improving resolution."""
    rng = np.random.default_rng(0)
    chains = []
    for family in range(families):
        ancestor = generate_protein(rng, 60)
        for member in range(members):
            entry = f"1{family}{member:02d}"
            sequence = mutate_sequence(rng, ancestor, 0.9)
            chains.append(Chain(f"{entry}_A", entry, "A", sequence, "1", 3.0 - member))
    return chains


CHAINS = make_chains()


def group_splits_by_family(result):
    return [{s for c, s in result.split.items() if c[1] == str(family)} for family in range(10)]


def write_file(path, text):
    path.write_text(text)
    return path


def test_assign_splits_keeps_families_together_in_any_order():
    result = assign_splits(CHAINS, SplitRules(), workers=1)
    assert all(len(splits) == 1 for splits in group_splits_by_family(result))
    assert Counter(result.split.values()) == {"train": 24, "valid": 3, "test": 3}
    assert result.cluster == {chain.id: f"{chain.id[:2]}00_A" for chain in CHAINS}
    assert not result.notes
    assert assign_splits(CHAINS[::-1], SplitRules(), workers=3) == result


def test_assign_splits_links_splits_but_not_clusters_by_entry():
    partners = [
        c._replace(id=f"{a.entry}_B", entry=a.entry)
        for a, c in zip(CHAINS, CHAINS[15:18], strict=False)
    ]
    for seed in range(8):
        result = assign_splits(CHAINS + partners, SplitRules(split_seed=seed))
        assert result.split["1000_A"] == result.split["1500_A"]
        assert result.cluster["1000_A"] != result.cluster["1500_A"]


def test_assign_splits_warns_of_too_few_families():
    result = assign_splits(CHAINS[:6], SplitRules())
    assert set(result.split.values()) == {"train"}
    assert result.notes[0].startswith("Too few families for three splits: the chains form 2")


def test_assign_splits_warns_that_chain_hash_leaks():
    result = assign_splits(CHAINS, SplitRules(split="chain_hash"))
    assert any(len(splits) > 1 for splits in group_splits_by_family(result))
    assert "These splits leak" in result.notes[-1]
    fewer = assign_splits(CHAINS[:9], SplitRules(split="chain_hash"))
    assert fewer.split.items() <= result.split.items()


def test_assign_splits_keeps_best_resolution_per_cluster():
    result = assign_splits(CHAINS, SplitRules(one_per_cluster=True))
    assert list(result.split) == [f"1{family}02_A" for family in range(10)]
    assert len(result.left_out) == 20


def test_assign_splits_excludes_relatives_of_fasta(tmp_path):
    distant = mutate_sequence(np.random.default_rng(1), CHAINS[0].sequence, 0.75)
    rules = SplitRules(exclude=write_fasta(tmp_path / "casp.fasta", [("T1", distant)]))
    result = assign_splits(CHAINS, rules)
    reason = "related to a sequence of casp.fasta"
    assert result.left_out == dict.fromkeys(["1000_A", "1001_A", "1002_A"], reason)
    assert len(result.split) == 27


def test_assign_splits_follows_test_list_and_excludes_its_relatives(tmp_path):
    rules = SplitRules(test_list=write_file(tmp_path / "test.txt", "1000A\n1101\n9zzz_A\n"))
    result = assign_splits(CHAINS, rules)
    assert [chain for chain, split in result.split.items() if split == "test"] == [
        "1000_A",
        "1101_A",
    ]
    assert sorted(result.left_out) == ["1001_A", "1002_A", "1100_A", "1102_A"]
    assert Counter(result.split.values()) == {"train": 21, "valid": 3, "test": 2}
    assert result.notes == ["test.txt: 1 of its names match no chain, such as 9zzz_A."]


def test_assign_splits_follows_three_lists_despite_leakage(tmp_path):
    lists = {"train": "1000_A 1100_A", "valid": "1001_A", "test": "1200_A"}
    rules = SplitRules(**{f"{s}_list": write_file(tmp_path / s, text) for s, text in lists.items()})
    result = assign_splits(CHAINS, rules)
    assert result.split == {chain: split for split in lists for chain in lists[split].split()}
    assert "leak: 1 validation and test" in result.notes[0]
    write_file(tmp_path / "test", "1200_A\n1000\n")
    with pytest.raises(InputError, match="test: line 2: 1000_A is also in the train list"):
        assign_splits(CHAINS, rules)


@pytest.mark.parametrize(
    "text",
    [
        "1ABC_2 AF_AFP12345F1_1 2XYZ_1\n1ABC_1\n",
        "pdb_00001abc_2 pdb_00002xyz_1\npdb_00001abc_1\n",
        "1ABC_A 2XYZ_1\n1ABC_a 7OTH_B\n",
        "9rep_A\t9rep_A\n9rep_A\t1abc_A\n9rep_A\t2xyz_1\n1abc_a\t1abc_a\n",
    ],
    ids=["entities", "long ids", "bc-30", "mmseqs"],
)
def test_read_clusters_reads_each_format(tmp_path, text):
    chains = [
        Chain("1abc_A", "1abc", "A", "", "2"),
        Chain("1abc_a", "1abc", "a", "", "1"),
        Chain("2xyz_1", "2xyz", "1", "", "1"),
        Chain("1abc_2", "1abc", "2", "", None),
    ]
    clusters = read_clusters(write_file(tmp_path / "clusters", text), chains)
    assert clusters == {"1abc_A": "1abc_A", "1abc_a": "1abc_a", "2xyz_1": "1abc_A"}


def test_assign_splits_searches_chains_missing_from_cluster_file(tmp_path):
    rules = SplitRules(clusters=write_file(tmp_path / "c.txt", "1000_A 1100_A\n1200_A\n1201_A\n"))
    result = assign_splits([chain for chain in CHAINS if chain.id != "1202_A"], rules)
    assert result.cluster["1102_A"] == result.cluster["1002_A"] == "1000_A"
    assert result.cluster["1200_A"] != result.cluster["1201_A"]
    assert "lists 4 of 29 chains" in result.notes[0]


def test_assign_splits_cache_gives_same_result_without_repeating_search(tmp_path, monkeypatch):
    listing = SplitRules(clusters=write_file(tmp_path / "c.txt", "1000_A\n1001_A\n1100_A 9xyz_A\n"))
    steps = [(CHAINS[1:8], listing), (CHAINS[:7], listing), (CHAINS[:20], SplitRules())]
    for chains, rules in steps:
        assert assign_splits(chains, rules, cache=tmp_path) == assign_splits(chains, rules)
    searched, compute_lower_bounds = [], Prefilter.compute_lower_bounds

    def record_queries(prefilter, queries, targets):
        searched.extend(queries)
        return compute_lower_bounds(prefilter, queries, targets)

    monkeypatch.setattr(Prefilter, "compute_lower_bounds", record_queries)
    assign_splits(CHAINS[:20], SplitRules(), cache=tmp_path)
    assert not searched
    assert assign_splits(CHAINS[:21], SplitRules(), cache=tmp_path).cluster["1602_A"] == "1600_A"


def test_read_clusters_covers_78_percent_of_recent_chain_list(reference_data):
    listed = read_chain_list(next(reference_data.glob("lists/*8385.gz")))
    chains = [Chain(f"{entry}_{chain}", entry, chain, "") for entry, chain in listed]
    clusters = read_clusters(reference_data / "lists/bc-30.out.gz", chains)
    assert 1 - len(clusters) / len(chains) == pytest.approx(0.22, abs=0.01)


def test_read_clusters_rejects_plain_name_list(tmp_path):
    names = write_file(tmp_path / "list", "\n".join(chain.id for chain in CHAINS))
    with pytest.raises(InputError, match="not a cluster file"):
        read_clusters(names, CHAINS)


def test_read_clusters_rejects_extra_column(tmp_path):
    table = write_file(tmp_path / "hits", "1000_A\t1001_A\t0.95\n1100_A\t1101_A\t0.95\n")
    with pytest.raises(InputError, match=r"'0\.95' is on several lines"):
        read_clusters(table, CHAINS)


def test_assign_splits_rejects_id_converted_by_spreadsheet(tmp_path):
    rules = SplitRules(test_list=write_file(tmp_path / "test", "1000\n1.00E+10\n"))
    with pytest.raises(InputError, match=r"line 2: .* a spreadsheet"):
        assign_splits(CHAINS, rules)


def test_assign_splits_attributes_empty_split_to_lists(tmp_path):
    names = write_file(tmp_path / "all", "\n".join(chain.id for chain in CHAINS))
    (note,) = assign_splits(CHAINS, SplitRules(test_list=names)).notes
    assert note.startswith("The split lists leave too few families, so there is no train or valid")
