"""Test pairs of sequences for homology with phmmer."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyhmmer import easel, plan7

E_VALUE = 1e-3
DATABASE_SIZE = 10_000

# phmmer spends most of its time calibrating each query on 600 random sequences, so a first profile
# is calibrated on 40. Its calibration error (standard deviation) is 0.4 bits for the filters and
# 0.7 bits for E. It decides the pairs that are at least 2 and 4 bits from those thresholds.
_APPROXIMATE_SAMPLE_COUNTS: dict[str, Any] = {"EmN": 12, "EvN": 12, "EfN": 16}
_RELAXED_THRESHOLDS = {"F1": 0.02 * 4, "F2": 1e-3 * 4, "F3": 1e-5 * 16, "E": E_VALUE * 16}
_STRICT_THRESHOLDS = {"F1": 0.02 / 4, "F2": 1e-3 / 4, "F3": 1e-5 / 16, "E": E_VALUE / 16}


def find_significant_targets(query: str, targets: Sequence[str]) -> NDArray[np.intp]:
    """Return the indices of the targets with E ≤ `E_VALUE` in a database of `DATABASE_SIZE`."""
    alphabet = easel.Alphabet.amino()

    def encode(index: int, sequence: str) -> Any:
        codes = alphabet.encode(re.sub("[^A-Z]", "X", sequence))
        return easel.DigitalSequence(alphabet, name=str(index), sequence=codes)

    def build_profile(**sample_counts: Any) -> Any:
        builder = plan7.Builder(alphabet, **sample_counts)
        return builder.build(encode(-1, query), plan7.Background(alphabet))[2]

    def search(profile: Any, indices: set[int], **thresholds: Any) -> set[int]:
        block = easel.DigitalSequenceBlock(alphabet, [encode(i, targets[i]) for i in indices])
        hits = plan7.Pipeline(alphabet, Z=DATABASE_SIZE, **thresholds).search_hmm(profile, block)
        return {int(hit.name) for hit in hits.reported}

    profile = build_profile(**_APPROXIMATE_SAMPLE_COUNTS)
    possible = search(profile, set(range(len(targets))), **_RELAXED_THRESHOLDS)
    significant = search(profile, possible, **_STRICT_THRESHOLDS) if possible else set()
    if uncertain := possible - significant:
        significant |= search(build_profile(), uncertain, E=E_VALUE)
    return np.array(sorted(significant), np.intp)
