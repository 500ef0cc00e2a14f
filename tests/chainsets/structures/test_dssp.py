import shutil

import numpy as np
import pytest

from chainsets import InputError, build, dataset_info, read_dataset, read_structures
from chainsets.table import get_table_info
from tests.backbones import (
    build_backbone,
    format_cif,
    format_dssp,
    translate_residue,
    write_structure,
)

STATES = [(1, "A", " ", 129), (2, "G", "G", 52), (4, "a", "B", 0), (5, "K", "P", 999)]


@pytest.fixture
def structure_path(tmp_path):
    return write_structure(build_backbone(sequence="AGLCK"), tmp_path / "pdb1abc.ent.gz")


def test_add_dssp_reads_an_adjacent_file_only_on_request(structure_path, tmp_path):
    (tmp_path / "1abc.dssp").write_text(format_dssp(STATES))
    without_dssp = read_structures(tmp_path)
    assert "ss8" not in without_dssp.column_names
    assert "dssp=files" in next(iter(get_table_info(without_dssp).left_out))
    out = build(structure_path, tmp_path / "set.arrow", dssp="files").path
    (chain,) = read_dataset(out).to_pylist()
    assert (chain["ss8"], chain["ss3"]) == (["C", "G", None, "B", "C"], ["C", "H", None, "E", "C"])
    assert chain["rsa"] == pytest.approx([1, 0.5, float("nan"), 0, 1], nan_ok=True)
    assert dataset_info(out).classes == dict.fromkeys(["ss3", "ss8", "rsa"], "DSSP (.dssp files)")


def test_build_chain_table_takes_ss3_from_records_by_default(tmp_path):
    model = build_backbone(sequence="AGLCK")
    model.segments = [("H", "A", 1, 5)]
    structure_path = write_structure(model, tmp_path / "1abc.cif")
    (tmp_path / "1abc.dssp").write_text(format_dssp(STATES))
    assert read_structures(structure_path, dssp="files")["ss3"][0].as_py() == ["H"] * 5
    assert read_structures(structure_path, dssp="files", ss3="dssp")["ss3"][0].as_py()[0] == "C"


def test_add_dssp_reads_text_copied_from_a_page_or_terminal(structure_path, tmp_path):
    text = format_dssp(STATES).replace(" ", "\xa0").replace("RESIDUE", "\x1b[1mRESIDUE\x1b[0m")
    (tmp_path / "1abc.dssp").write_text(text, "utf-8")
    table = read_structures(structure_path, dssp="files")
    assert table["ss8"].to_pylist() == [["C", "G", None, "B", "C"]]


def test_entry_cache_detects_a_new_dssp_file(structure_path, tmp_path):
    assert "ss8" not in read_structures(structure_path, dssp="files").column_names
    (tmp_path / "1abc.dssp").write_text(format_dssp(STATES))
    assert "ss8" in read_structures(structure_path, dssp="files").column_names


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (format_dssp([(n, "W", "H", 0) for n in (1, 2, 3)]), "residues or numbers differ"),
        ("<html>", "classic"),
        ("data_x", "without DSSP's annotation"),
        (format_dssp(STATES)[:-28], "line 7 is not a residue"),
    ],
)
def test_add_dssp_reports_an_invalid_file_and_keeps_the_angles(
    structure_path, tmp_path, text, reason
):
    (tmp_path / "1abc.dssp").write_text(text)
    result = build(structure_path, tmp_path / "set.arrow", dssp="files")
    assert reason in result.failed[str(structure_path)]
    assert "ss8" not in read_dataset(result.path).column_names


@pytest.mark.skipif(not shutil.which("mkdssp"), reason="mkdssp is not installed")
def test_mkdssp_detects_a_synthetic_helix(tmp_path):
    model = build_backbone(sequence="A" * 16, chain="Long", angles=(-60, -45))
    model.residues[8].name, model.residues[8].hetero = "MSE", True
    (chain,) = read_structures(
        write_structure(model, tmp_path / "helix.cif"), dssp="mkdssp"
    ).to_pylist()
    assert chain["ss8"] == ["C", *"H" * 14, "C"]
    assert min(chain["rsa"]) > 0.2


def test_read_structures_requires_mkdssp_on_the_path(structure_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="mkdssp is not on the PATH"):
        read_structures(structure_path, dssp="mkdssp")


SUMMARY = """
loop_
_dssp_struct_summary.label_asym_id
_dssp_struct_summary.label_seq_id
_dssp_struct_summary.secondary_structure
_dssp_struct_summary.accessibility
P1 1 . 129.2
P1 2 G 51.6
P1 4 B 0.0
P1 5 P ?
"""
CONFORMATIONS = """
_struct_conf_type.criteria DSSP
loop_
_struct_conf.conf_type_id
_struct_conf.beg_label_asym_id
_struct_conf.beg_label_seq_id
_struct_conf.end_label_seq_id
STRN P1 1 2
BEND P1 3 3
STRN P1 4 4
"""


@pytest.mark.parametrize("name", ["1abc.dssp", "1abc.dssp.cif", "1abc_dssp.cif", "1abc.cif"])
def test_read_structures_reads_dssp_mmcif_by_label_ids(tmp_path, name):
    model = build_backbone(sequence="AGLCK", chain="Long")
    for residue in model.residues:
        residue.number += 20_000
    write_structure(model, tmp_path / "1abc.cif")
    (tmp_path / name).write_text(format_cif(model) + SUMMARY)
    (chain,) = read_structures(tmp_path, dssp="files").to_pylist()
    assert (chain["id"], chain["ss8"]) == ("1abc_Long", ["C", "G", None, "B", "C"])
    np.testing.assert_allclose(chain["rsa"], [1, 0.5, np.nan, 0, np.nan])


def test_read_structures_reads_dssp_mmcif_without_a_summary(structure_path, tmp_path):
    (tmp_path / "1abc.dssp").write_text(
        format_cif(build_backbone(sequence="AGLCK")) + CONFORMATIONS
    )
    table = read_structures(structure_path, dssp="files")
    assert table["ss8"].to_pylist() == [list("EESBC")]
    assert "rsa" not in table.column_names


@pytest.mark.skipif(not shutil.which("mkdssp"), reason="mkdssp is not installed")
def test_mkdssp_gives_the_same_states_beyond_the_pdb_format_limits(tmp_path):
    helix = build_backbone(sequence="MKTAYIAKQRLE", angles=(-60, -45))
    write_structure(helix, tmp_path / "small.cif")
    large = build_backbone(sequence=helix.sequence)
    large.residues, large.declared = [], {}
    for index in range(63):  # One more than the PDB format has chain ids.
        large.residues += [
            translate_residue(r, 50.0 * index, chain=f"c{index}") for r in helix.residues
        ]
        large.declared[f"c{index}"] = helix.declared["A"]
    write_structure(large, tmp_path / "large.cif")
    *chains, expected = read_structures(tmp_path, dssp="mkdssp").to_pylist()
    assert (len(chains), expected["ss8"]) == (63, ["C", *"H" * 10, "C"])
    for chain in chains:
        assert chain["ss8"] == expected["ss8"]
        np.testing.assert_allclose(chain["rsa"], expected["rsa"], atol=0.02)
