import numpy as np
import pytest

from chainsets.similarity.collapse import find_representatives
from tests.sequences import generate_protein

PROTEIN = generate_protein(np.random.default_rng(0), 400)


def substitute_residues(sequence, count):
    residues = list(sequence)
    for position in np.linspace(3, len(sequence) - 3, count).astype(int):
        residues[position] = "DP"[residues[position] == "D"]
    return "".join(residues)


@pytest.mark.parametrize(
    ("sequence", "representative", "is_collapsed"),
    [
        (substitute_residues(PROTEIN[5:], 10), PROTEIN, True),
        (substitute_residues(PROTEIN[5:], 11), PROTEIN, False),
        (substitute_residues(PROTEIN[5:105], 5), PROTEIN[:150], True),
        (substitute_residues(PROTEIN[5:105], 6), PROTEIN[:150], False),
        ("GPLGS" + PROTEIN[:300], PROTEIN, True),
        (PROTEIN[:300], PROTEIN[20:], False),
        (PROTEIN[:199], PROTEIN, False),
        (PROTEIN[:63], PROTEIN[:70], False),
        ("X" * 100, "X" * 120, False),
    ],
    ids=range(9),
)
def test_find_representatives_applies_limits(sequence, representative, is_collapsed):
    assert find_representatives([sequence, representative]).tolist() == [int(is_collapsed), 1]
