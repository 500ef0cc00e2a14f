"""Sentences and verdicts must follow from the text of the tables, parsed as a reader would."""

import csv
import re
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from analysis.claims.verdicts import CLAIMS, Claim, Finding, evaluate_claim
from analysis.estimators.estimate import Estimate
from analysis.experiments.study import Study
from analysis.report.blocks import FormattedEstimate, Table
from analysis.report.renderers.tables import render_csv, render_markdown
from analysis.report.sections.headline import build_headline
from analysis.report.sections.notes import build_notes
from analysis.report.sections.radius import build_radius_sections
from analysis.report.sections.replication import build_replication_sections
from tests.analysis.report.printed import format_cell, read_rows
from tests.analysis.simulated import (
    create_results,
    create_simulated_trial,
    generate_proteins,
    get_small_proteins,
)

RADII = (0, 4, 8, 16, 32)
DELTA, P_VALUE = "Δ bits (peak − r)", "P(Δ ≤ 0)"


@cache
def simulate_trial(radius, seed):
    """Return a trial from a curve with close radii, ties, and seeds that differ."""
    skill = {0: 0.03, 4: 0.05, 8: 0.054, 16: 0.054, 32: 0.046}[radius]
    skill += np.random.default_rng([radius, seed]).normal(0, 0.002)
    return create_simulated_trial(get_small_proteins(), skill, radius=radius, seed=seed)


def simulate_study(rng, directory):
    """Return a study with 1 to 3 seeds per radius, of which some reached `max_epochs`."""
    trials = []
    for radius in RADII:
        for seed in rng.choice(3, rng.integers(1, 4), replace=False).tolist():
            trial = simulate_trial(radius, seed)
            if rng.random() < 0.25:
                bits = rng.choice([0.001, 0.03, 0.8]) * np.arange(rng.choice([1, 2, 2, 2]))
                curve = [{"epoch": n, "valid_bits": value} for n, value in enumerate(bits, 1)]
                summary = trial.summary.model_copy(update={"hit_cap": True})
                trial = replace(trial, summary=summary, curve=curve)
            trials.append(trial)
    return create_study(trials, directory)


def create_study(trials, directory):
    return Study(replace(create_results(None, trials, directory), replication=True), resamples=500)


def get_tables(study):
    sections = [*build_radius_sections(study), *build_replication_sections(study)]
    return {b.name: b for section in sections for b in section.blocks if isinstance(b, Table)}


def parse_interval(text):
    bounds = re.search(r"\[(.*), (.*)\]", text.replace("−", "-").replace("∞", "inf")).groups()
    return tuple(float(bound.rstrip("%")) / (100 if "%" in bound else 1) for bound in bounds)


def parse_sign(text):
    low, high = parse_interval(text)
    return (low > 0) - (high < 0)


def derive_verdict(text, above, below):
    low, high = parse_interval(text)
    above, below = -np.inf if above is None else above, np.inf if below is None else below
    if high < above or low > below:
        return "does not hold"
    is_inside = (low > above or above == -np.inf) and (high < below or below == np.inf)
    return "holds" if is_inside else "inconclusive"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("printed")
    studies = [simulate_study(rng, directory) for _ in range(15)]
    return [(build_headline(s), " ".join(build_notes(s)), get_tables(s)) for s in studies]


def test_headline_follows_from_printed_intervals(reports):
    counts = Counter()
    for (sentence, table), notes, tables in reports:
        (summary,) = read_rows(table)
        rows = {row["Radius"]: row for row in read_rows(tables["peak-differences"])}
        signs = {radius: parse_sign(row[DELTA]) for radius, row in rows.items()}
        fragile = {r for r, row in rows.items() if parse_sign(row["With margins"]) != signs[r]}
        expected = {
            "Not significantly different from": {r for r in rows if signs[r] == 0},
            "Significantly below": {r for r in rows if signs[r] < 0},
            "Provisional against": fragile,
        }
        for heading, radii in expected.items():
            assert set(re.findall(r"\d+", summary.get(heading, ""))) == radii
            counts[heading] += len(radii)
        (peak,) = (row for row in read_rows(tables["radius"]) if row[DELTA] == "peak")
        assert summary["Peak radius"].split()[0] == peak["Radius"]
        assert summary["Test bits"] == peak["Test bits"]
        is_unqualified = sentence.endswith(f"is highest at radius {peak['Radius']} for φ.")
        assert is_unqualified == (not any(expected.values()))
        assert ("not significantly above" in sentence) == (min(signs.values()) <= 0)
        assert set(re.findall(r"against radius (\d+)", notes)) == fragile
        for radius in fragile:
            low, high = re.search(r"\[(.*), (.*)\]", rows[radius]["With margins"]).groups()
            assert f"{low} to {high} with margins) against radius {radius}" in notes
    assert counts["Not significantly different from"] > 5
    assert counts["Provisional against"] > 5


def test_radius_table_p_follows_from_printed_interval(reports):
    for _, _, tables in reports:
        rows = read_rows(tables["radius"])
        (peak,) = (row for row in rows if row[DELTA] == "peak")
        for row in (row for row in rows if row is not peak):
            p = 0 if "<" in row[P_VALUE] else float(row[P_VALUE].rstrip("*†"))
            assert parse_sign(row[DELTA]) == (p < 0.025) - (p > 0.975)
            assert ("*" in row[P_VALUE]) == ("1" in (row["Seeds"], peak["Seeds"]))


def test_verdicts_follow_from_printed_intervals(reports):
    counts = Counter()
    for _, _, tables in reports:
        for claim, row in zip(CLAIMS, read_rows(tables["replication"]), strict=True):
            if row["Verdict"] != "not run":
                expected = derive_verdict(row["With margins"], claim.above, claim.below)
                if expected == "holds" and "validation selects" in row["Note"]:
                    expected = "inconclusive"
                assert row["Verdict"] == expected, row
                counts[expected] += 1
    assert min(counts["holds"], counts["inconclusive"]) > 5


@pytest.mark.parametrize("bound", [0.01296, 0.01304])
def test_format_cell_rounding_does_not_hide_verdict(bound):
    claim = Claim("", "", "", "", "", "", below=0.013)
    estimate = Estimate(0.01, np.array([0.005, bound]))
    text = format_cell(FormattedEstimate(estimate, claim.spec, (claim.below,)), "")
    expected = derive_verdict(text, None, claim.below)
    assert evaluate_claim(claim, Finding(estimate)).verdict == expected


def test_radius_table_labels_single_seed_p_as_chains_only(tmp_path):
    trials = [simulate_trial(radius, 0) for radius in (0, 8)]
    table = get_tables(create_study(trials, tmp_path))["radius"]
    assert read_rows(table)[0][P_VALUE] == "< 1/500*"
    assert "P cover chain sampling only" in render_markdown(table)
    assert next(csv.DictReader(render_csv(table).splitlines()))[f"{P_VALUE} marks"] == "one_seed"


def test_headline_with_few_chains_makes_no_comparison_and_prints_no_p(tmp_path):
    trials = [create_simulated_trial(generate_proteins(50), radius=radius) for radius in (0, 8)]
    study = create_study(trials, tmp_path)
    assert "too few test chains" in build_headline(study)[0]
    assert read_rows(get_tables(study)["radius"])[0][P_VALUE] == "–*¶"
