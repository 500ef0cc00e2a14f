"""Generate a synthetic set of chains with the redundancy of the PDB."""

import gzip

import numpy as np

from chainsets.residues import AMINO_ACIDS
from chainsets.table import read_dataset
from tests.sequences import mutate_sequence

_TAGS = ("MGSSHHHHHHSSGLVPRGSH{}", "{}LEHHHHHH", "GPLGS{}", "SNA{}", "{}")
_KIND_PROBABILITIES = {"copy": 0.6, "variant": 0.2, "homolog": 0.2}


def sample_cluster_sizes(rng, cluster_file, chain_count):
    """Return the cluster sizes of `chain_count` random chains of RCSB's gzipped `cluster_file`."""
    with gzip.open(cluster_file, "rt") as lines:
        sizes = rng.multivariate_hypergeometric([len(line.split()) for line in lines], chain_count)
    return sizes[sizes > 0]


def generate_variant(rng, sequence):
    """Return `sequence` with up to 3 substitutions, and often truncated or tagged."""
    residues = list(sequence)
    for position in rng.integers(len(residues), size=rng.integers(4)):
        residues[position] = rng.choice(list(AMINO_ACIDS))
    start, end = rng.integers(len(residues) // 8 + 1, size=2) * rng.integers(2, size=2)
    return rng.choice(_TAGS).format("".join(residues[start : len(residues) - end]))


def generate_homolog(rng, sequence, profile):
    """Redraw 10% to 90% of `sequence` from `profile`, of shape (residues, 20), and add indels."""
    drawn = (np.log(profile + 1e-9) + rng.gumbel(size=profile.shape)).argmax(axis=1)
    fraction = rng.uniform(0.1, 0.9)
    is_drawn = rng.random(len(sequence)) < fraction
    homolog = "".join(np.where(is_drawn, np.array(list(AMINO_ACIDS))[drawn], list(sequence)))
    return mutate_sequence(rng, homolog, 1, indels=rng.poisson(fraction * len(sequence) / 40))


def generate_chains(rng, dataset, cluster_file, chain_count):
    """Return the sequence and the cluster index of each chain.

    Each cluster starts from one real chain of `dataset`, which needs the column `profile`.
    """
    table = read_dataset(dataset, ["sequence", "profile"])
    sizes = sample_cluster_sizes(rng, cluster_file, chain_count)
    sequences = []
    for size, row in zip(sizes, np.resize(rng.permutation(len(table)), len(sizes)), strict=True):
        members = [table["sequence"][row].as_py()]
        profile = table["profile"][row].values.flatten().to_numpy().reshape(-1, 20).astype(float)
        kinds, probabilities = zip(*_KIND_PROBABILITIES.items(), strict=True)
        for kind in rng.choice(kinds, size - 1, p=probabilities):
            sequence = members[rng.integers(len(members))]
            if kind == "variant":
                sequence = generate_variant(rng, sequence)
            elif kind == "homolog":
                sequence = generate_homolog(rng, members[0], profile)
            members.append(sequence)
        sequences += members
    return sequences, np.repeat(np.arange(len(sizes)), sizes)
