import numpy as np
import pytest

from chainsets.similarity.search import related_pairs
from chainsets.splits.families import find_families
from chainsets.splits.groups import find_components
from tests.sequences import generate_protein, mutate_sequence


def name_sequences(sequences):
    return {f"{index:03d}": sequence for index, sequence in enumerate(sequences)}


@pytest.fixture(scope="module")
def chains():
    """Return remote homologs, near-identical variants of them, and two-domain chains."""
    rng = np.random.default_rng(0)
    ancestors = [generate_protein(rng, 70) for _ in range(14)]
    homologs = [mutate_sequence(rng, ancestor, 0.3, indels=1) for ancestor in ancestors]
    variants = [mutate_sequence(rng, sequence[1:], 0.97) for sequence in ancestors + homologs]
    fusions = [ancestors[index] + ancestors[index + 1] for index in (0, 2, 4)]
    return name_sequences(ancestors + homologs + variants + fusions)


def test_find_families_equals_components_of_all_pairs(chains):
    names = list(chains)
    pairs = related_pairs(list(chains.values()))
    expected = find_components(names, [(names[i], names[j]) for i, j in pairs])
    steps = []
    assert find_families(chains, {}, progress=lambda *step: steps.append(step)) == expected
    assert 11 < len(set(expected.values())) < 25
    assert steps == sorted(steps)
    assert steps[-1] == (100, 100)


def test_find_families_links_homolog_of_collapsed_sequence_only():
    rng = np.random.default_rng(1)
    member, other = generate_protein(rng, 200), generate_protein(rng, 150)
    homolog = other[:60] + member[90:108] + other[78:]
    representative = "GS" + member[:94] + "PDPGD" + member[99:]
    sequences = [homolog, member, representative]
    assert related_pairs(sequences).tolist() == [[0, 1], [1, 2]]
    assert set(find_families(name_sequences(sequences), {}).values()) == {"000"}


def test_find_families_links_peptide_to_collapsed_sequence_only():
    member = generate_protein(np.random.default_rng(2), 200)
    sequences = [member[92:102], member, "GS" + member[:94] + "PDPGD" + member[99:]]
    assert related_pairs(sequences).tolist() == [[0, 1], [1, 2]]
    assert set(find_families(name_sequences(sequences), {}).values()) == {"000"}


def test_find_families_cache_follows_removed_and_added_chains(tmp_path):
    rng = np.random.default_rng(3)
    domains = [generate_protein(rng, 70) for _ in range(6)]
    fusions = [domains[index] + domains[index + 1] for index in range(5)]
    homologs = [mutate_sequence(rng, domain, 0.7) for domain in domains]
    pool = name_sequences(domains + fusions + homologs + [fusion[3:] for fusion in fusions])
    for _ in range(8):
        chains = {name: sequence for name, sequence in pool.items() if rng.random() < 0.6}
        clusters = {name: name for name in chains if rng.random() < 0.2}
        assert find_families(chains, clusters, cache=tmp_path) == find_families(chains, clusters)


def test_find_families_accepts_no_chains():
    assert find_families({}, {}) == {}
