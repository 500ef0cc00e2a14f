"""The bundled models."""

from statistics import mode

import numpy as np
import pytest

from orchestrator.evaluate import evaluate
from orchestrator.predict import predict
from trainables.inference.serialization import BUNDLED_DIRECTORY, read_model

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
LEUCINE_ZIPPER = "RMKQLEDKVEELLSKNYHLENEVARLKKLVGER"


def test_predict_recovers_known_strand_and_helix():
    strand = predict({"ubiquitin": UBIQUITIN}).slice(2, 3).to_pydict()
    helix = predict({"GCN4": LEUCINE_ZIPPER}).slice(4, 22).to_pydict()
    assert np.median(strand["psi"]) > 100
    assert -55 < np.median(helix["psi"]) < -30
    assert (mode(strand["ss3"]), mode(helix["ss3"])) == ("E", "H")


def test_profile_model_predicts_from_an_alignment_of_the_query_alone(tmp_path):
    (tmp_path / "GCN4.a3m").write_text(f">GCN4\n{LEUCINE_ZIPPER}\n")
    helix = predict({"GCN4": LEUCINE_ZIPPER}, model="profile", profiles=tmp_path).slice(4, 22)
    assert -55 < np.median(helix["psi"]) < -30
    assert mode(helix["ss3"].to_pylist()) == "H"


def test_profile_model_beats_sequence_model_with_psiblast_profiles(reference_data):
    directory = reference_data / "profiles/equippis"
    structures = sorted(directory.glob("*.pdb.gz"))[:12]
    scores = evaluate(structures, models=["sequence", "profile"], profiles=directory, quiet=True)
    assert scores.difference("sequence", "profile", "psi").interval[0] > 0


def test_predict_builds_a_bundled_network_only_once(monkeypatch):
    expected = predict(UBIQUITIN)
    monkeypatch.delattr("trainables.inference.predictor._build_model")
    assert predict(UBIQUITIN).equals(expected)


def test_bundled_models_are_calibrated_list_their_chains_and_fit_15_mb():
    for name in ("sequence", "profile", "esm2"):
        artifact = read_model(BUNDLED_DIRECTORY / name)
        assert set(artifact.temperatures) == {"phi", "psi"}
        assert set(artifact.load_training_chains()["split"].to_pylist()) == {"train", "valid"}
    assert sum(file.stat().st_size for file in BUNDLED_DIRECTORY.glob("*/*")) <= 15_000_000


@pytest.mark.parametrize("repeat", ["Q" * 40, "A" * 8, "QA" * 20])
def test_predict_is_no_more_confident_in_a_repeat_than_in_ubiquitin(repeat):
    ordinary, repeated = (predict({"chain": s}).to_pydict() for s in (UBIQUITIN, repeat))
    assert all(repeated["low_complexity"])
    assert not any(ordinary["low_complexity"])
    assert min(repeated["psi_error"]) > np.mean(ordinary["psi_error"])
    assert min(repeated["phi_error"]) > np.mean(ordinary["phi_error"])


def test_predict_keeps_the_conformation_of_polyproline():
    rows = predict({"chain": "P" * 20}, distributions=True).slice(5, 10).to_pydict()
    assert np.allclose(rows["phi"], -70, atol=15)
    assert np.allclose(rows["psi"], 148, atol=20)
    assert np.allclose(np.sum(rows["psi_distribution"], axis=1), 1, atol=1e-5)


def test_widening_changes_expected_errors_but_not_angles(monkeypatch):
    chains = {"chain": UBIQUITIN + "Q" * 20}
    widened = predict(chains).to_pydict()
    monkeypatch.setattr("trainables.inference.sequences.LOW_ENTROPY_BITS", 1.5)
    narrower = predict(chains).to_pydict()
    assert sum(widened["psi_error"]) > sum(narrower["psi_error"])
    assert (widened["phi"], widened["psi"]) == (narrower["phi"], narrower["psi"])
