import numpy as np
import parasail
import pytest
from Bio.Align import PairwiseAligner, substitution_matrices

from chainsets.similarity.alignment import (
    GAP_PENALTIES,
    align_sequences,
    is_redundant,
    load_blosum62,
    pack_sequences,
)
from chainsets.similarity.kmers import find_kmer_neighbors
from chainsets.similarity.nearest import TargetIndex, find_nearest_targets
from chainsets.similarity.simd import (
    compute_local_scores,
    compute_scores_and_identities,
    count_lanes,
)
from tests.sequences import generate_protein, mutate_sequence


@pytest.fixture(scope="module")
def borderline_sequences():
    """Return queries, and targets on both sides of the identity and coverage thresholds."""
    rng = np.random.default_rng(0)
    queries = [
        generate_protein(rng, length) for length in [1, 2, 5, *rng.integers(15, 140, 50), 650]
    ]
    targets = ["W", "XXXXX"]
    for query in queries:
        for _ in range(2):
            part = query[: max(1, round(len(query) * rng.uniform(0.5, 0.9)))]
            targets.append(
                generate_protein(rng, 9)
                + mutate_sequence(rng, part, rng.uniform(0.25, 0.5), indels=2)
            )
    return [*queries, "XXXXX", "AAXAA" * 9], targets


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_local_scores_match_parasail_and_flag_overflow(dtype):
    rng = np.random.default_rng(1)
    queries = [generate_protein(rng, rng.integers(1, 120)) for _ in range(count_lanes(dtype) - 1)]
    targets = [mutate_sequence(rng, query, rng.random(), indels=3) for query in queries]
    exact = np.array(
        [[parasail.sw(q, t, 11, 1, parasail.blosum62).score for t in targets] for q in queries]
    )
    scores = compute_local_scores(
        queries, *pack_sequences(targets), load_blosum62(), GAP_PENALTIES, dtype
    )
    overflowed = np.isinf(scores)
    assert (scores == exact)[~overflowed].all()
    assert (overflowed == ((exact > 232) & (dtype == np.int8))).all()
    assert exact.max() > 255


def test_align_sequences_matches_biopython():
    query, target = "PPPPMKVLAWGICCDEFHHYW", "GGMKVLAWGIKKKCCDEYHHYWGGG"
    aligner = PairwiseAligner(mode="local", open_gap_score=-11, extend_gap_score=-1)
    aligner.substitution_matrix = substitution_matrices.load("BLOSUM62")
    (expected,) = aligner.align(query, target)
    actual = align_sequences(query, target)
    assert actual.score == expected.score
    assert actual.identity == expected.counts().identities / expected.length == 16 / 20
    assert actual.coverage == 17 / 21
    paired = expected.indices[:, (expected.indices >= 0).all(axis=0)]
    np.testing.assert_array_equal([actual.query_positions, actual.target_positions], paired)


def test_align_sequences_is_exact_beyond_int16():
    assert align_sequences("W" * 3000, "W" * 3000).score == 33_000


def test_find_nearest_targets_matches_exhaustive_alignment(borderline_sequences):
    queries, targets = borderline_sequences
    alignments = [[align_sequences(query, target) for target in targets] for query in queries]
    redundant = np.array([list(map(is_redundant, row)) for row in alignments])
    assert 20 < redundant.any(axis=1).sum() < len(queries) - 5
    best = [
        max(range(len(row)), key=lambda i, row=row: (is_redundant(row[i]), row[i].score))
        for row in alignments
    ]
    for workers in (1, 3):
        assert [i for i, _ in find_nearest_targets(queries, targets, workers=workers)] == best


def test_find_nearest_targets_finds_redundant_targets_behind_prefilter():
    rng = np.random.default_rng(2)
    queries = [generate_protein(rng, length) for length in (120, 150, 400)]
    homologs = [mutate_sequence(rng, query[: len(query) * 3 // 4], 0.5, 3) for query in queries]
    # Each homolog is represented by a longer copy in which one identity is lost.
    copies = ["".join(["X", homolog[1:30], "X", homolog[31:], "GS"]) for homolog in homologs]
    targets = [*(generate_protein(rng, 130) for _ in range(300)), *copies, *homologs]
    scores = [[align_sequences(query, target).score for target in targets] for query in queries]
    nearest = find_nearest_targets(queries, targets)
    assert [index for index, _ in nearest] == np.argmax(scores, axis=1).tolist()
    assert all(is_redundant(alignment) for _, alignment in nearest)
    assert TargetIndex(targets).select_candidates(queries).mean() < 0.25


def test_compute_scores_and_identities_matches_traceback_despite_overflow():
    rng = np.random.default_rng(3)
    queries = [generate_protein(rng, length) for length in (20, 300)]
    targets = [mutate_sequence(rng, query, 0.9) for query in queries]
    scores, identities = compute_scores_and_identities(queries, targets)
    assert scores.tolist() == [[align_sequences(q, t).score for t in targets] for q in queries]
    assert identities[0, 0] == align_sequences(queries[0], targets[0]).identities
    assert np.isinf(identities[1, 1])


def test_find_kmer_neighbors_matches_python_sets(borderline_sequences):
    def extract_kmers(sequence):
        return {w for i in range(len(sequence) - 4) if "X" not in (w := sequence[i : i + 5])}

    queries, targets = borderline_sequences
    queries = [*queries, *(target[3:] for target in targets[2:22]), "MKVLA" * 4]
    targets = [*targets, "MKVLA" * 2, "KVLA"]
    target_kmers = list(map(extract_kmers, targets))
    expected = [
        max(len(w & t) for t in target_kmers) / max(len(w), 1) for w in map(extract_kmers, queries)
    ]
    np.testing.assert_allclose(find_kmer_neighbors(queries, targets)[1], expected)
