import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from analysis.estimators.bootstrap import Bootstrap
from analysis.estimators.estimate import (
    Caveat,
    Estimate,
    compute_best_difference,
    compute_maximum,
    compute_minimum,
    compute_ratio,
)
from analysis.estimators.peak import estimate_remaining_gain, find_peak
from analysis.estimators.sums import LN2, ChainSums, sum_by_chain
from chainsets.errors import InputError
from tests.analysis.null_simulation import NOISE_MODELS, simulate_null
from tests.analysis.report.printed import format_cell

TRUE_MEAN = 0.3


def make_chain_ids(count):
    return tuple(f"c{index:04d}" for index in range(count))


def sample_sums(rng, chains=200, seeds=1, chain_spread=0.1, seed_spread=0.0, family=1):
    """Return chains of unequal length with mean `TRUE_MEAN` and one random effect per family."""
    residues = rng.integers(40, 400, chains).astype(float)
    family_effects = np.repeat(rng.normal(0, chain_spread, chains // family), family)
    means = TRUE_MEAN + family_effects + rng.normal(0, seed_spread, (seeds, 1))
    return ChainSums(make_chain_ids(chains), residues, means * residues)


def measure_coverage(bootstrap, repeats=600, **design):
    rng = np.random.default_rng(1)
    intervals = [
        bootstrap.estimate_mean(sample_sums(rng, **design), n).interval for n in range(repeats)
    ]
    return np.mean([low <= TRUE_MEAN <= high for low, high in intervals])


def test_bootstrap_paired_intervals_match_scipy():
    rng = np.random.default_rng(0)
    a = sample_sums(rng)
    b = ChainSums(a.chains, a.residues, a.totals + rng.normal(0, 3, a.totals.shape))
    first, second = Bootstrap(a.chains).paired([a, b])
    for estimate, totals in ((first, a.totals[0]), (first - second, a.totals[0] - b.totals[0])):
        expected = stats.bootstrap(
            (totals, a.residues),
            lambda x, n, axis: x.sum(axis) / n.sum(axis),
            paired=True,
            method="percentile",
            n_resamples=10_000,
            random_state=rng,
        )
        assert estimate.value == pytest.approx(totals.sum() / a.residues.sum())
        assert estimate.interval == pytest.approx(
            expected.confidence_interval, abs=expected.standard_error / 8
        )


def test_bootstrap_bound_variance_matches_independent_resamples():
    sums = sample_sums(np.random.default_rng(0))
    estimates = [
        Bootstrap(sums.chains, resamples=2000, seed=n).estimate_mean(sums) for n in range(150)
    ]
    independent_std = (
        np.sqrt(0.025 * 0.975 / 2000) / stats.norm.pdf(1.96) * estimates[0].draws.std()
    )
    assert np.std([estimate.interval[0] for estimate in estimates]) < 1.2 * independent_std


def test_bootstrap_interval_has_nominal_coverage():
    assert 0.93 <= measure_coverage(Bootstrap(make_chain_ids(200), resamples=1000)) <= 0.97


@pytest.mark.parametrize("seed_counts", [(2, 2), (3, 3), (5, 5), (2, 5)], ids=str)
def test_bootstrap_difference_has_nominal_error_rates_under_null(seed_counts):
    options = {"repeats": 300, "resamples": 2000, "chain_count": 50}
    rates = [simulate_null(seed_counts, model, **options) for model in NOISE_MODELS]
    # Of 1,200 simulations, 60 ± 8 and 2.4 ± 1.5 are expected.
    assert 0.03 <= np.mean([item.outside_interval for item in rates]) <= 0.07
    assert np.mean([item.extreme_p for item in rates]) <= 0.007


def sample_seed_noise(rng, seed_counts):
    """Return sums and estimates of configurations that have seed noise and no chain noise."""
    residues = np.full(200, 100.0)
    means = [rng.normal(TRUE_MEAN, 0.01, (seed_count, 1)) for seed_count in seed_counts]
    sums = [ChainSums(make_chain_ids(200), residues, item * residues) for item in means]
    return sums, Bootstrap(make_chain_ids(200)).paired(sums)


@pytest.mark.parametrize("seed_counts", [(2, 2), (3, 3), (5, 5), (2, 5)], ids=str)
def test_bootstrap_difference_matches_t_test_without_chain_noise(seed_counts):
    sums, (first, second) = sample_seed_noise(np.random.default_rng(0), seed_counts)
    samples = [item.by_seed for item in sums]
    low, high = stats.ttest_ind(*samples).confidence_interval()
    expected_p = stats.ttest_ind(*samples, alternative="greater").pvalue
    for difference in (first - second, compute_best_difference([first], [second])):
        assert difference.interval == pytest.approx((low, high), abs=0.03 * (high - low))
        assert difference.p_not_positive == pytest.approx(expected_p, abs=0.01)


def test_estimate_shared_configuration_cancels_in_difference_of_differences():
    _, (first, second, shared) = sample_seed_noise(np.random.default_rng(0), (2, 2, 5))
    indirect = (first - shared) - (second - shared)
    assert indirect.interval == pytest.approx((first - second).interval)


def test_compute_ratio_has_nominal_coverage_with_two_seeds():
    rng, bootstrap = np.random.default_rng(3), Bootstrap(make_chain_ids(50), resamples=1000)
    is_covered = []
    for _ in range(400):
        numerator, denominator = (sample_sums(rng, 50, 2, 0.01, 0.01) for _ in range(2))
        low, high = compute_ratio(
            bootstrap.estimate_mean(numerator, 0) / 2, bootstrap.estimate_mean(denominator, 1)
        ).interval
        is_covered.append(low <= 0.5 <= high)
    assert 0.92 <= np.mean(is_covered) <= 0.98


def test_find_peak_win_fractions_never_exceed_p():
    _, estimates = sample_seed_noise(np.random.default_rng(1), (2, 2, 2))
    test_bits = {4: estimates[0] - 0.1, 8: estimates[1], 16: estimates[2]}
    peak = find_peak({4: 0, 8: 1, 16: 0}, test_bits)
    assert sum(peak.win_fractions.values()) == pytest.approx(1)
    assert all(
        peak.win_fractions[radius] <= delta.p_not_positive for radius, delta in peak.deltas.items()
    )


@pytest.mark.parametrize("nonpositive_count", [499, 500, 501])
def test_format_cell_p_agrees_with_interval_at_boundary(nonpositive_count):
    estimate = Estimate(0.01, (np.arange(20_000) - nonpositive_count + 0.5) * 1e-6)
    printed_low = float(format_cell(estimate, "+.3f").split()[1].strip("[,").replace("−", "-"))
    assert (printed_low > 0) == (float(format_cell(estimate, "p")) < 0.025) == (estimate.sign > 0)


def test_bootstrap_covers_correlated_chains_only_with_clusters():
    clusters = {chain: str(index // 5) for index, chain in enumerate(make_chain_ids(400))}
    design = {"chains": 400, "family": 5, "repeats": 300}
    assert (
        measure_coverage(Bootstrap(make_chain_ids(400), clusters, resamples=1000), **design) > 0.91
    )
    assert measure_coverage(Bootstrap(make_chain_ids(400), resamples=1000), **design) < 0.75


def test_format_cell_never_prints_zero_p_value():
    sums = sample_sums(np.random.default_rng(0))
    assert format_cell(Bootstrap(sums.chains).estimate_mean(sums), "p") == "< 1/20,000"


@pytest.mark.parametrize(("chains", "has_interval"), [(1, False), (2, False), (10, True)])
def test_estimate_with_few_chains_is_not_significant(chains, has_interval):
    sums = sample_sums(np.random.default_rng(0), chains)
    estimate = Bootstrap(sums.chains).estimate_mean(sums)
    assert np.isfinite(estimate.interval).all() == has_interval
    assert (estimate.caveats, estimate.sign) == ([Caveat.FEW_CHAINS], 0)


def make_scores(ids, residues):
    loss = np.array(residues) * LN2
    return pa.table({"id": ids, "residues": residues, "loss": loss, "reference_loss": 3 * loss})


def test_sum_by_chain_joins_seeds_on_chain_id():
    sums = sum_by_chain([make_scores(["a", "b", "a"], [1, 5, 2]), make_scores(["b", "a"], [5, 3])])
    np.testing.assert_allclose(sums.totals, [[6, 10], [6, 10]])


@pytest.mark.parametrize(
    "other", [(["a", "b"], [3, 4]), (["a", "b", "c"], [3, 5, 1]), (["a"], [3])]
)
def test_pairing_rejects_different_residues(other):
    first, second = make_scores(["a", "b"], [3, 5]), make_scores(*other)
    with pytest.raises(InputError, match="cannot pair"):
        sum_by_chain([first, second])
    with pytest.raises(InputError, match="cannot pair"):
        Bootstrap(["a", "b"]).paired([sum_by_chain([first]), sum_by_chain([second])])


def make_normal_estimate(value, spread=0.001, **fields):
    rng = np.random.default_rng(round(abs(value) * 1e6))
    return Estimate(value, rng.normal(value, spread, 2000), **fields)


def test_find_peak_selects_on_validation():
    test_bits = {
        4: make_normal_estimate(0.30),
        8: make_normal_estimate(0.33),
        16: make_normal_estimate(0.3301),
        32: make_normal_estimate(0.36),
    }
    peak = find_peak({4: 0.1, 8: 0.4, 16: 0.3, 32: 0.2}, test_bits)
    assert (peak.radius, peak.bracketed, peak.rivals, peak.better_radii) == (8, True, [16], [32])
    assert peak.win_fractions == {4: 0, 8: 0, 16: 0, 32: 1}
    assert peak.to_pandas().set_index("radius").loc[32, "test_bits"] == 0.36
    assert len(repr(peak)) < 100
    assert not find_peak({4: 0.1, 8: 0.2, 16: 0.3, 32: 0.4}, test_bits).bracketed


def test_estimate_remaining_gain_is_exact_for_reciprocal_curve():
    curve = [0.5 - 1 / epoch for epoch in range(1, 61)]
    assert estimate_remaining_gain(curve) == pytest.approx(1 / 60)


def test_estimate_upper_margin_changes_sign_only_within_its_range():
    higher, capped = make_normal_estimate(0.35), make_normal_estimate(0.30, upper_margin=0.06)
    assert ((higher - capped).sign, (higher - capped).with_margins.sign) == (1, 0)
    assert (capped - make_normal_estimate(0.29)).with_margins.sign == 1
    assert (
        higher
        - compute_maximum(
            [make_normal_estimate(0.32), make_normal_estimate(0.2, upper_margin=0.06)]
        )
    ).with_margins.sign == 1
    assert (compute_minimum([higher, capped]) - 0.33).with_margins.sign == 0
    assert compute_ratio(capped, higher).upper_margin == pytest.approx(0.06 / 0.35)
