"""Other predictors' output. Each writer reproduces the layout of the predictor's source code."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest

from analysis.evaluation.inputs import GroundTruth
from analysis.evaluation.matching import match_predictions
from analysis.evaluation.predictions_file import read_prediction_directory, read_predictions
from chainsets.errors import InputError
from orchestrator.evaluate import evaluate
from tests.mutations import assert_parses_or_raises_input_error

SEQUENCES = {"1abc_A": "MKVLAE", "T1024_A": "GHHW"}
RNG = np.random.default_rng(0)
PHI, PSI = (
    {sequence: RNG.uniform(-179, 179, len(sequence)).round(1) for sequence in SEQUENCES.values()}
    for _ in range(2)
)
NETSURFP_HEADER = (
    "id,seq,n,rsa,asa,q3,p[q3_H],p[q3_E],p[q3_C],q8,p[q8_G],p[q8_H],p[q8_I],p[q8_B],p[q8_E],"
    "p[q8_S],p[q8_T],p[q8_C],phi,psi,disorder\n"
)


def enumerate_residues(sequence, start):
    indices = range(start, start + len(sequence))
    return zip(indices, sequence, PHI[sequence], PSI[sequence], strict=True)


def format_netsurfp2(name, sequence):
    return NETSURFP_HEADER + "".join(
        f"{name},{letter},{index},0.5,77.5,C,0.1,0.1,0.8,C,{'0.125,' * 8}{phi},{psi},0.01\n"
        for index, letter, phi, psi in enumerate_residues(sequence, 1)
    )


def format_netsurfp3(name, sequence):
    text = format_netsurfp2(f">{name} Chains A, B, kinase", sequence)
    return text.replace(NETSURFP_HEADER, NETSURFP_HEADER.replace(",", ", "))


def format_netsurfp_json(name, sequence):
    angles = {"phi": PHI[sequence], "psi": PSI[sequence]}
    lists = {angle: values.astype(np.float32).tolist() for angle, values in angles.items()}
    return json.dumps({**lists, "id": f"0000_{name}", "seq": sequence, "desc": name})


def format_spot1d(_, sequence):
    return ",AA,SS3,SS8,ASA,HseU,HseD,CN,Psi,Phi,Theta,Tau,P3C,P3E,P3H\n" + "".join(
        f"{index},{letter},C,C,77.5,4.5,9.5,14.0,{psi},{phi},110.0,-150.0,0.8,0.1,0.1\n"
        for index, letter, phi, psi in enumerate_residues(sequence, 0)
    )


def format_opus_tass(_, sequence):
    return "#\tSS3\tSS8\tPhi\tPsi\tP(3-C)\tP(3-H)\tP(3-E)\n" + "".join(
        f"{index}\tC\tC\t{phi:.2f}\t{psi:.2f}\t80.00\t10.00\t10.00\n"
        for index, _, phi, psi in enumerate_residues(sequence, 1)
    )


def format_dcma(_, sequence):
    return "    #\tAA\tPHI\tPSI\t\n" + "".join(
        f"{index:5d}\t{letter:>5}\t{phi}\t{psi}\t\n"
        for index, letter, phi, psi in enumerate_residues(sequence, 0)
    )


parametrize_formats = pytest.mark.parametrize(
    ("format_output", "suffix"),
    [
        (format_netsurfp2, ".csv"),
        (format_netsurfp3, ".csv"),
        (format_netsurfp_json, ".json"),
        (format_spot1d, ".csv"),
        (format_opus_tass, ".opus"),
        (format_dcma, ".pred"),
    ],
)


def match_rows(rows, sequences=SEQUENCES):
    table = pa.table({"id": list(sequences), "sequence": list(sequences.values())})
    return match_predictions("tool", rows, GroundTruth("truth", table))


def match_file(path, text, sequences=SEQUENCES):
    path.write_text(text)
    return match_rows(read_predictions(path), sequences)


def assert_all_angles_match(method):
    for angle, expected in {"phi": PHI, "psi": PSI}.items():
        assert method.angles[angle] == pytest.approx(np.concatenate(list(expected.values())))


@parametrize_formats
def test_read_predictions_reads_native_file(tmp_path, format_output, suffix):
    method = match_file(tmp_path / f"1abc_A{suffix}", format_output("1abc_A", "MKVLAE"))
    assert method.angles["phi"][:6] == pytest.approx(PHI["MKVLAE"])
    assert method.angles["psi"][:6] == pytest.approx(PSI["MKVLAE"])
    assert np.isnan(method.angles["phi"][6:]).all()
    assert bool(method.notes) == (suffix == ".opus")


@parametrize_formats
def test_read_prediction_directory_reads_one_file_per_protein(tmp_path, format_output, suffix):
    (tmp_path / f"1ABCA{suffix}").write_text(format_output("1ABCA", "MKVLAE"))
    content = format_output("T1024", "GHHW").encode()
    (tmp_path / f"T1024{suffix}.gz").write_bytes(gzip.compress(content))
    assert_all_angles_match(match_rows(read_prediction_directory(tmp_path)))


@pytest.mark.parametrize("format_output", [format_netsurfp2, format_spot1d])
@pytest.mark.parametrize("shift", [1, 3])
def test_read_predictions_selects_native_columns_by_name(tmp_path, format_output, shift):
    rows = [line.split(",") for line in format_output("1abc_A", "MKVLAE").splitlines()]
    text = "".join(";".join(cells[shift:] + cells[:shift]) + "\n" for cells in rows).replace(
        ".", ","
    )
    assert match_file(tmp_path / "1abc_A.csv", text).angles["psi"][:6] == pytest.approx(
        PSI["MKVLAE"]
    )


def test_read_predictions_ends_netsurfp_name_at_any_whitespace(tmp_path):
    text = format_netsurfp3("1abc_A", "MKVLAE").replace("_A Chains", "_A\xa0Chains")
    assert match_file(tmp_path / "a.csv", text).angles["psi"][:6] == pytest.approx(PSI["MKVLAE"])


def test_read_prediction_directory_reads_netsurfp3_job(tmp_path):
    tables = []
    for index, (name, sequence) in enumerate(SEQUENCES.items()):
        (directory := tmp_path / f"{index:04d}_{name}").mkdir()
        tables.append(format_netsurfp3(name, sequence))
        (directory / f"{directory.name}.csv").write_text(tables[-1])
        (directory / f"{directory.name}.json").write_text(format_netsurfp_json(name, sequence))
        (directory / f"{directory.name}.fasta").write_text(f">{name}\n{sequence}")
    (tmp_path / "01.csv").write_text("".join(tables))
    (tmp_path / "summary.json").write_text('{"preds": [], "n_seqs": 2}')
    (tmp_path / "log.txt").write_text("Started job 01")
    method = match_rows(read_prediction_directory(tmp_path))
    assert_all_angles_match(method)
    assert not method.notes


def test_read_prediction_directory_rejects_conflicting_files(tmp_path):
    with pytest.raises(InputError, match="contains no prediction file"):
        read_prediction_directory(tmp_path)
    (tmp_path / "1abc_A.csv").write_text(format_spot1d("", "MKVLAE").replace("Psi,Phi", "Phi,Psi"))
    (tmp_path / "1abc_A.pred").write_text(format_dcma("", "MKVLAE"))
    with pytest.raises(InputError, match=r"A\.pred, line 2: .* here and at 1abc_A\.csv, line 2"):
        match_rows(read_prediction_directory(tmp_path))


@pytest.mark.parametrize("format_output", [format_spot1d, format_dcma, format_netsurfp3])
def test_match_predictions_falls_back_to_sequence(tmp_path, format_output):
    method = match_file(tmp_path / "query.txt", format_output("query", "GHHW"))
    assert method.angles["psi"][6:] == pytest.approx(PSI["GHHW"])


def test_match_predictions_assigns_entry_without_letters_by_length(tmp_path):
    sequences = {"T1_A": "GHHW", "T1_B": "MKVLAE", "T1_C": "GHHW"}
    method = match_file(tmp_path / "T1.opus", format_opus_tass("", "GHHW"), sequences)
    expected = [*PHI["GHHW"], *[np.nan] * 6, *PHI["GHHW"]]
    assert method.angles["phi"] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        ({"T1": "MGHHW"}, "4 rows without residue letters, and the truth has 5"),
        ({"T1_A": "MGHHW"}, r"exactly one sequence by length \(T1_A: 5\)"),
        ({"T1_A": "GHHW", "T1_B": "MKVL"}, r"exactly one sequence by length \(T1_A: 4, T1_B: 4\)"),
        ({"T2_A": "GHHW"}, "has no chain of truth"),
    ],
)
def test_match_predictions_rejects_unverifiable_rows_without_letters(tmp_path, sequences, message):
    with pytest.raises(InputError, match=message):
        match_file(tmp_path / "T1.opus", format_opus_tass("", "GHHW"), sequences)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_spot1d("", "MKVLAE")[:-30], "line 7: has 10 cells, but the header has 15"),
        (format_dcma("", "MKVLAE").replace("L", "W"), "line 5: 1abc_A has W at position 4"),
    ],
    ids=["truncated", "other sequence"],
)
def test_read_predictions_reports_line_of_native_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        match_file(tmp_path / "1abc_A.txt", text)


@parametrize_formats
def test_read_predictions_handles_corrupt_native_file(tmp_path, format_output, suffix):
    sample = format_output("T1024", "GHHW")
    assert_parses_or_raises_input_error(
        lambda path: match_rows(read_predictions(path)), tmp_path / f"T1024{suffix}", sample, 50
    )


def test_evaluate_scores_prediction_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "dcma").mkdir()
    labels = []
    for name, sequence in SEQUENCES.items():
        (directory / f"{name}.pred").write_text(format_dcma(name, sequence))
        angles = (PHI[sequence] + 0.5, PSI[sequence] - 0.25)
        labels += [f">{name}", sequence, *(" ".join(map(str, values)) for values in angles)]
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    monkeypatch.chdir(directory)
    scores = evaluate(tmp_path / "labels.txt", predictions=".", quiet=True)
    assert scores.error(".", "phi").value == pytest.approx(0.5, abs=1e-3)
    assert scores.error(".", "psi").value == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize(
    ("format_output", "expected"),
    [
        (format_netsurfp2, {"ss3": 2, "ss8": 7, "rsa": 0.5}),
        (format_spot1d, {"ss3": 2, "ss8": 7}),
        (format_opus_tass, {"ss3": 2, "ss8": 7}),
        (format_dcma, {}),
    ],
)
def test_read_predictions_reads_labels(tmp_path, format_output, expected):
    (path := tmp_path / "1abc_A.csv").write_text(format_output("1abc_A", SEQUENCES["1abc_A"]))
    values = read_predictions(path).values
    assert {name: values[name][0] for name in values.keys() - {"phi", "psi"}} == expected
