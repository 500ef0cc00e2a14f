import numpy as np
import parasail

from chainsets.similarity.prefilter import LANE_COUNT, Prefilter
from tests.sequences import generate_protein, mutate_sequence


def compute_both_scores(queries, targets):
    exact = [[parasail.sw(q, t, 11, 1, parasail.blosum62).score for t in targets] for q in queries]
    bounds = Prefilter(targets).compute_lower_bounds(queries, np.arange(len(targets)))
    return bounds, np.minimum(exact, 255)


def test_compute_lower_bounds_is_close_below_parasail():
    rng = np.random.default_rng(0)
    queries = [generate_protein(rng, rng.integers(1, 120)) for _ in range(LANE_COUNT)]
    targets = [mutate_sequence(rng, query, rng.uniform(0.4, 1), indels=3) for query in queries]
    bounds, exact = compute_both_scores(queries, targets)
    assert (bounds <= exact).all()
    assert bounds.max() == 255
    assert bounds.trace() > 0.9 * exact.trace()


def test_compute_lower_bounds_is_exact_for_gaps_after_eighth_residues():
    sequence = generate_protein(np.random.default_rng(1), 35)
    insertions = [sequence[:16] + "P" * length + sequence[16:] for length in (0, 1, 5, 11)]
    np.testing.assert_array_equal(*compute_both_scores([sequence], insertions))
    np.testing.assert_array_equal(*compute_both_scores(insertions, [sequence]))
