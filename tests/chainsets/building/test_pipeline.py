import os
import shutil
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import Mock

import numpy as np
import pytest

from chainsets import InputError, Recipe, build, dataset_info, read_dataset, read_structures
from chainsets.building import pipeline, reader, resolve_dataset
from chainsets.residues import AMINO_ACIDS
from chainsets.splits import leakage
from chainsets.table import get_table_info
from tests.backbones import build_backbone, write_structure
from tests.sequences import mutate_sequence


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """Entries 1aa0 to 1aa5: unrelated, of 40 to 45 residues and 1.5 to 4 Å."""
    directory = tmp_path_factory.mktemp("structures")
    for n in range(6):
        model = replace(
            build_backbone(40 + n, seed=n), resolution=1.5 + n / 2, r_factor=0.3 - n / 50
        )
        write_structure(model, directory / "aa" / f"1aa{n}.{['cif', 'pdb.gz'][n % 2]}")
    return directory


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path / "structures")


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "set.arrow"


def read_ids(dataset):
    return read_dataset(dataset)["id"].to_pylist()


def test_build_puts_homologs_and_chains_of_one_entry_in_one_split(directory, output_path):
    ancestor = build_backbone(120, seed=20)
    homolog = mutate_sequence(np.random.default_rng(0), ancestor.sequence, 0.5)
    write_structure(build_backbone(sequence=homolog), directory / "2bbb.pdb")
    write_structure(ancestor.add(build_backbone(50, seed=21, chain="B")), directory / "3ccc.cif")
    for seed in range(3):
        build(directory, output_path, split_seed=seed)
        rows = {row["id"]: row for row in read_dataset(output_path).to_pylist()}
        assert {row["split"] for row in rows.values()} == {"train", "valid", "test"}
        assert rows["2bbb_A"]["split"] == rows["3ccc_A"]["split"] == rows["3ccc_B"]["split"]
        assert rows["2bbb_A"]["cluster"] == rows["3ccc_A"]["cluster"] != rows["1aa0_A"]["cluster"]


@pytest.mark.parametrize("has_cluster_file", [False, True])
def test_build_caches_leakage_screen_only_after_all_pairs_search(
    directory, output_path, monkeypatch, has_cluster_file
):
    ancestor = build_backbone(120, seed=20)
    homolog = mutate_sequence(np.random.default_rng(0), ancestor.sequence, 0.5)
    write_structure(build_backbone(sequence=homolog), directory / "2bbb.pdb")
    write_structure(ancestor, directory / "3ccc.cif")
    files = {"train_list": "2bbb", "test_list": "3ccc"}
    if has_cluster_file:
        files["clusters"] = "2bbb_A 2bbb_A\n3ccc_A 3ccc_A"
    for key, text in files.items():
        output_path.with_name(key).write_text(text)
    build(directory, output_path, **{key: output_path.with_name(key) for key in files})
    monkeypatch.setattr(
        leakage, "compute_close_relatives", Mock(wraps=leakage.compute_close_relatives)
    )
    assert leakage.find_close_relatives(read_dataset(output_path)) == {"3ccc_A": "2bbb_A"}
    assert leakage.compute_close_relatives.called == has_cluster_file


def test_build_names_missing_mmseqs_before_reading(directory, output_path, monkeypatch):
    monkeypatch.setenv("PATH", str(directory))
    monkeypatch.setattr(pipeline, "collect_entries", None)
    with pytest.raises(InputError, match=r"`search: mmseqs` needs .* `apt install mmseqs2`"):
        build(directory, output_path, search="mmseqs")


def test_build_reports_failure_of_mmseqs(directory, output_path, tmp_path, monkeypatch):
    (tmp_path / "mmseqs").write_text("#!/bin/sh\necho Cannot allocate memory >&2; exit 3")
    (tmp_path / "mmseqs").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="exit status 3: Cannot allocate memory"):
        build(directory, output_path, search="mmseqs")
    assert not output_path.exists()


def test_build_is_independent_of_file_order_workers_and_cache(
    directory, output_path, cache_directory, monkeypatch
):
    files = sorted(directory.rglob("*.*"))
    first = dataset_info(build(files, output_path, workers=1).path).fingerprint
    assert dataset_info(build([directory, *files], output_path).path).fingerprint == first
    shutil.rmtree(cache_directory)
    monkeypatch.setattr(reader, "MAX_IN_PROCESS_BYTES", 0)
    assert dataset_info(build(files[::-1], output_path, workers=3).path).fingerprint == first


@pytest.mark.parametrize(
    ("keys", "expected_indices", "reason"),
    [
        ({"max_resolution": 2}, "01", "resolution above 2 Å"),
        ({"max_r_factor": 0.25}, "345", "R factor above 0.25"),
        ({"min_length": 44}, "45", "shorter than 44 residues"),
        ({"max_length": 40}, "0", "longer than 40 residues"),
    ],
)
def test_select_chains_records_the_filter_that_excludes_each_chain(
    directory, keys, expected_indices, reason
):
    table = read_structures(directory, **keys)
    assert table["id"].to_pylist() == [f"1aa{n}_A" for n in expected_indices]
    assert get_table_info(table).left_out == {
        reason: [f"1aa{n}_A" for n in "012345" if n not in expected_indices]
    }


def test_select_chains_excludes_chains_without_the_filtered_value(directory):
    write_structure(
        replace(build_backbone(), method="SOLUTION NMR", resolution=None), directory / "2nmr.cif"
    )
    assert read_structures(directory, methods="NMR")["id"].to_pylist() == ["2nmr_A"]
    left_out = get_table_info(read_structures(directory, max_resolution=9)).left_out
    assert left_out == {"resolution not stated": ["2nmr_A"]}


def test_build_reports_a_corrupt_file_and_keeps_the_others(directory, output_path):
    (directory / "2bad.cif").write_text("data_x\nloop_\n_a.b\n_a.c\n1")
    result = build(directory, output_path)
    assert list(result.failed) == [str(directory / "2bad.cif")]
    assert len(read_ids(output_path)) == 6
    assert list(dataset_info(output_path).left_out.values()) == [list(result.failed)]


def test_build_survives_a_reader_crash(directory, output_path, monkeypatch):
    read, crashing_path = reader.try_read_entry, directory / "aa" / "1aa2.cif"
    # Over the limit in total, although the rebuild reads only the one uncached file.
    monkeypatch.setattr(reader, "MAX_IN_PROCESS_BYTES", crashing_path.stat().st_size)
    monkeypatch.setattr(
        reader,
        "try_read_entry",
        lambda source, dssp: os._exit(9) if source[1] == "1aa2.cif" else read(source, dssp),
    )
    for _ in range(2):
        assert list(build(directory, output_path, workers=2).failed) == [str(crashing_path)]
        assert len(read_ids(output_path)) == 5


def test_read_structures_starts_no_worker_for_a_small_input(directory, monkeypatch):
    monkeypatch.delattr(reader, "map_in_processes")
    assert len(read_structures(directory)) == 6


def test_build_rereads_only_new_and_changed_files(directory, output_path, capsys, cache_directory):
    build(directory, output_path)
    write_structure(build_backbone(50, seed=9), directory / "2new.cif")
    write_structure(build_backbone(30, seed=10), directory / "aa" / "1aa0.cif")
    build(directory, output_path, min_length=5)
    assert "Reading structures: 2 of 2" in capsys.readouterr().err
    before = read_dataset(output_path)
    assert len(before["sequence"][0].as_py()) == 30
    for cache_file in (cache_directory / "structures").iterdir():
        cache_file.write_bytes(cache_file.read_bytes()[:-7])
    assert (
        dataset_info(build(directory, output_path).path).fingerprint
        == get_table_info(before).fingerprint
    )


def test_build_works_without_a_writable_cache(directory, output_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "aa" / "1aa0.cif"))
    assert len(read_ids(build(directory, output_path).path)) == 6


def test_build_cached_dataset_names_xdg_cache_home_if_unwritable(directory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "aa" / "1aa0.cif"))
    (recipe_file := directory / "recipe.yaml").write_text("sources: [aa]\n")
    with pytest.raises(InputError, match=r"recipe\.yaml; set XDG_CACHE_HOME .*1aa0\.cif"):
        pipeline.build_cached_dataset(recipe_file)


def test_build_does_not_replace_a_complete_dataset_with_a_partial_one(directory, output_path):
    original_bytes = build(directory, output_path).path.read_bytes()
    (directory / "aa" / "1aa0.cif").write_text("<html>")
    result = build(directory, output_path)
    assert (output_path.read_bytes(), result.path.name) == (original_bytes, "set.partial.arrow")
    assert len(read_ids(result.path)) == 5
    with pytest.raises(InputError, match="nothing was written\n  shorter than 99 residues: 1aa1_A"):
        build(directory, output_path, min_length=99)
    assert output_path.read_bytes() == original_bytes


def test_build_replaces_the_dataset_if_only_a_new_file_fails(directory, output_path):
    build(directory, output_path)
    (directory / "2bad.cif").write_text("<html>")
    write_structure(build_backbone(50, seed=9), directory / "2new.cif")
    assert build(directory, output_path).path == output_path
    assert "2new_A" in read_ids(output_path)


def test_assign_entry_names_keeps_one_copy_and_adds_a_note(directory):
    copy = write_structure(build_backbone(40), directory / "other" / "pdb1AA0.ent")
    table = read_structures(directory)
    assert len(table) == 6
    assert get_table_info(table).left_out == {"another copy of the entry is used": [str(copy)]}
    assert "second copy" in get_table_info(table).notes[0]


def test_assign_entry_names_prefers_a_valid_copy_to_a_corrupt_one(directory):
    (directory / "1aa1.cif").write_text("<html>")
    assert "1aa1_A" in read_structures(directory)["id"].to_pylist()


def test_assign_entry_names_keeps_equal_file_names_in_different_directories(tmp_path):
    for seed, run in enumerate(["kinase", "lysozyme"]):
        write_structure(build_backbone(seed=seed), tmp_path / run / "ranked_0.pdb")
    expected = ["kinase/ranked_0_A", "lysozyme/ranked_0_A"]
    assert read_structures(tmp_path)["id"].to_pylist() == expected


def test_build_warns_of_too_few_families_and_writes_the_dataset(directory, output_path, caplog):
    build(directory / "aa" / "1aa0.cif", output_path)
    assert "Too few families for three splits" in caplog.text
    assert read_ids(output_path) == ["1aa0_A"]


def test_build_selects_listed_chains_from_a_mirror(directory, output_path, tmp_path):
    write_structure(
        build_backbone(40, seed=7).add(build_backbone(40, seed=8, chain="b")),
        directory / "2two.cif",
    )
    (tmp_path / "list.txt").write_text("2TWOb\n1aa1\n1AA2_B\n9zzz\n")
    result = build([tmp_path / "list.txt", "1aa3"], output_path, mirror=directory, download=False)
    assert read_ids(output_path) == ["1aa1_A", "1aa3_A", "2two_b"]
    assert sorted(result.failed) == ["1aa2_B", "9zzz"]


def test_build_downloads_listed_entries_once(output_path, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    write_structure(build_backbone(), tmp_path / "served" / "1ABC.cif.gz")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{id}}.cif.gz"
        assert "404" in build(["1abc_A", "2xyz"], output_path, download=url).failed["2xyz"]
        server.shutdown()
    assert (
        read_structures("1ABC", download=False)["id"].to_pylist()
        == read_ids(output_path)
        == ["1abc_A"]
    )


def test_build_assigns_profiles_to_their_chains(directory, output_path, tmp_path):
    sequence = build_backbone(43, seed=3).sequence
    (tmp_path / "msas").mkdir()
    (tmp_path / "msas" / "1aa3_A.a3m").write_text(f">query\n{sequence}\n")
    build(directory, output_path, profiles=tmp_path / "msas")
    profiles = {
        row["id"]: row["profile"] for row in read_dataset(output_path).to_pylist() if row["profile"]
    }
    assert list(profiles) == ["1aa3_A"]
    assert "".join(AMINO_ACIDS[i] for i in np.argmax(profiles["1aa3_A"], axis=1)) == sequence


def test_load_recipe_resolves_relative_paths_and_applies_overrides(
    directory, output_path, tmp_path
):
    (tmp_path / "mine.yaml").write_text("max_length: 41\nsources: [spot-1d, structures]\n")
    assert read_ids(build(tmp_path / "mine.yaml", output_path).path) == ["1aa0_A", "1aa1_A"]
    assert read_ids(build(tmp_path / "mine.yaml", output_path, max_length=99).path)[-1] == "1aa2_A"
    assert dataset_info(output_path).recipe["max_resolution"] == 2.5


def test_saturation_paper_recipe_masks_modified_residues(directory):
    model = replace(build_backbone(sequence="MKTAYIAKQR"), resolution=2.0, r_factor=0.25)
    model.residues[0].name = model.declared["A"][0] = "MSE"
    write_structure(model, directory / "2mse.cif")
    (chain,) = read_structures(["saturation-paper", directory]).to_pylist()
    assert (chain["sequence"], chain["masked"][:2]) == ("XKTAYIAKQR", [True, False])


def test_resolve_dataset_rebuilds_a_recipe_only_when_an_input_changes(directory, tmp_path):
    (tmp_path / "mine.yaml").write_text("sources: structures\n")
    path = resolve_dataset("mine.yaml", tmp_path)
    modification_time = path.stat().st_mtime_ns
    assert resolve_dataset(tmp_path / "mine.yaml").stat().st_mtime_ns == modification_time
    write_structure(build_backbone(50, seed=9), directory / "2new.cif")
    assert read_ids(resolve_dataset("mine.yaml", tmp_path)) == [*read_ids(path), "2new_A"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_lenght: 4", "mine.yaml: min_lenght: unknown key; did you mean min_length"),
        ("min_length: many", "mine.yaml: min_length: 'many' should be a valid integer"),
        ("methods: [xrays]", "mine.yaml: methods: 'xrays' is not a method"),
        ("min_plddt: 0.7", "mine.yaml: min_plddt: .* write 70"),
        ("max_r_factor: 25", "mine.yaml: max_r_factor: 25 should be less"),
        ("labels: gone.csv", "mine.yaml: labels: there is no file"),
        ("sources: [1e10]", "mine.yaml: sources: .*quotes"),
        ("sources: ['']", "mine.yaml: sources: has an empty item"),
        ("sources: ~nobody-at-all/x", "~nobody-at-all/x: no such file or directory"),
        ("ss3: DSSP", "`ss3: dssp` needs"),
        ("sources: [mine.yaml]", "mine.yaml: is included twice"),
        ("sources: [gone]", "gone: no such file or directory"),
        ("sources: [1abc.cif]", "1abc.cif: no such file or directory"),
        ("{min_length: 9, max_length: 5}", "max_length=5 is below min_length=9"),
        ("min_length: 4", "no sources"),
    ],
)
def test_build_rejects_an_invalid_recipe(tmp_path, output_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        build(tmp_path / "mine.yaml", output_path, download=False)


def test_build_rejects_a_structure_file_as_output(directory):
    with pytest.raises(InputError, match=r"NAME\.arrow"):
        build(directory, directory / "aa" / "1aa0.cif")


def test_read_structures_derives_the_entry_from_a_file_named_after_a_chain(tmp_path):
    file = write_structure(
        build_backbone().add(build_backbone(seed=1, chain="B")), tmp_path / "1abc_A.pdb"
    )
    assert read_structures(file).select(["entry", "chain"]).to_pydict() == {
        "entry": ["1abc", "1abc"],
        "chain": ["A", "B"],
    }


def test_build_reports_an_unlistable_directory(directory, output_path, monkeypatch):
    locked = write_structure(build_backbone(), directory / "locked" / "2bbb.pdb").parent
    scandir = os.scandir

    def scan_or_deny(path):  # Permissions would not stop root.
        if path == str(locked):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_or_deny)
    assert build(directory, output_path).failed == {
        str(locked): "cannot be listed: Permission denied"
    }


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_read_structures_escapes_a_non_utf8_file_name(tmp_path):
    write_structure(build_backbone(), tmp_path / "in" / os.fsdecode(b"caf\xe9.pdb"))
    (tmp_path / "in" / os.fsdecode(b"caf\xe9.doc")).touch()
    table = read_structures(tmp_path / "in")
    assert table["id"].to_pylist() == [r"caf\xe9_A"]
    assert list(get_table_info(table).left_out.values()) == [[rf"{tmp_path}/in/caf\xe9.doc"]]


@pytest.mark.parametrize("word", ["no", "off", False])
def test_recipe_parses_boolean_words_for_download(word):
    assert Recipe(download=word).download is False
