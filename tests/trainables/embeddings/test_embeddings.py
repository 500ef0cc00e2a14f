"""Embeddings against transformers' own, their cache, and the revisions that key it."""

import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch

from chainsets.errors import InputError
from tests.language_models import CHANNELS, WINDOW, compute_reference, save_language_model
from tests.synthetic import make_planted_dataset
from trainables.embeddings import cache, revisions
from trainables.embeddings.columns import Embeddings
from trainables.embeddings.revisions import DEFAULT_MODEL, resolve_language_model
from trainables.selection import ChainSelector
from trainables.settings import parse_settings

SEQUENCES = ["MKTAYIAKQRQISFVKSHFSRQ", "G", "ACDXBUZO", "MKTAYIAKQRQISFVKSHFSRQ", "WYV" * 20]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return save_language_model(tmp_path_factory.mktemp("tiny esm é"))


@pytest.fixture
def embedder():
    from trainables.embeddings import embedder

    return embedder


@pytest.fixture
def embedded_sequences(embedder, monkeypatch):
    """The sequences that an `Embedder` has embedded."""
    seen, embed_all = [], embedder.Embedder.embed_all

    def record_sequences(self, sequences):
        for sequence, embeddings in zip(sequences, embed_all(self, sequences), strict=True):
            seen.append(sequence)
            yield embeddings

    monkeypatch.setattr(embedder.Embedder, "embed_all", record_sequences)
    return seen


def build_settings(directory, **settings):
    return parse_settings({"input": "esm2", "language_model": str(directory), **settings})


def compute_embeddings(settings, sequences, **options):
    table = Embeddings([settings], **options).add(pa.table({"sequence": sequences}))
    lengths = np.array([len(sequence) for sequence in sequences])
    return settings.input_type(table).pack(np.arange(len(sequences)), lengths)


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 0.002), (True, 0.04)])
def test_embeddings_match_transformers(directory, embedder, monkeypatch, bfloat16, tolerance):
    if bfloat16 and not embedder.has_bfloat16("cuda" if torch.cuda.is_available() else "cpu"):
        pytest.skip("the device has no bfloat16")
    monkeypatch.setattr(embedder, "has_bfloat16", lambda _: bfloat16)
    actual = compute_embeddings(build_settings(directory), SEQUENCES)
    np.testing.assert_allclose(
        actual, compute_reference(directory, SEQUENCES), atol=tolerance, rtol=0
    )
    assert np.array_equal(
        compute_embeddings(build_settings(directory), SEQUENCES[-1:]), actual[-len(SEQUENCES[-1]) :]
    )
    assert np.array_equal(
        compute_embeddings(build_settings(directory), ["AJA"]),
        compute_embeddings(build_settings(directory), ["AXA"]),
    )


def test_embeddings_of_long_chain_match_outer_windows(directory):
    chain = "".join(np.random.default_rng(0).choice(list("ACDEFGHIKL"), 5 * WINDOW + 3))
    actual, ends = (
        compute_embeddings(build_settings(directory), [chain]),
        compute_reference(directory, [chain[:WINDOW], chain[-WINDOW:]]),
    )
    edge_length = WINDOW // 2
    assert actual.shape == (len(chain), CHANNELS)
    np.testing.assert_allclose(actual[:edge_length], ends[:edge_length], atol=0.04)
    np.testing.assert_allclose(actual[-edge_length:], ends[-edge_length:], atol=0.04)


def test_add_used_embeds_only_used_chains_without_copying(directory, embedded_sequences):
    table = make_planted_dataset(chains=40, length=10)
    table = table.append_column("kind", [["a", "b"] * 20])
    trials = [
        build_settings(directory, where="kind=a", train_chains=3, subset_seed=seed)
        for seed in (0, 1)
    ]
    used = {
        row for s in trials for rows in ChainSelector(table).select_rows(s).values() for row in rows
    }
    full = Embeddings([*trials, parse_settings({})]).add_used(table)
    assert 11 < len(used) <= 14
    assert sorted(embedded_sequences) == sorted(table["sequence"][row].as_py() for row in used)

    actual, rows = trials[0].input_type(full), np.array(sorted(used))
    sequences = table["sequence"].take(rows).to_pylist()
    (values,) = actual._chunk_values
    assert values.dtype == np.float16
    assert values.ctypes.data == full.columns[-1].chunk(0).buffers()[2].address
    packed = actual.pack(rows, np.array([len(sequence) for sequence in sequences]))
    assert np.array_equal(packed, compute_embeddings(trials[0], sequences))
    assert not len(actual.pack(np.array([1]), np.array([11]))), "returned another chain's rows"


def test_embeddings_recompute_only_missing_or_corrupt_cache_entries(
    directory, embedded_sequences, cache_directory
):
    def interrupt(done_count, total_count):
        assert total_count == sum(map(len, set(SEQUENCES)))
        if len(embedded_sequences) == 2:
            raise KeyboardInterrupt

    expected = compute_embeddings(build_settings(directory), SEQUENCES)
    assert not (cache_directory / "embeddings").exists(), "cached without keep=True"
    embedded_sequences.clear()
    with pytest.raises(KeyboardInterrupt):
        Embeddings([build_settings(directory)], keep=True).add(
            pa.table({"sequence": SEQUENCES}), interrupt
        )
    assert np.array_equal(
        compute_embeddings(build_settings(directory), SEQUENCES, keep=True), expected
    )
    assert sorted(embedded_sequences) == sorted(set(SEQUENCES))

    truncated, empty, *_ = cache_directory.glob("embeddings/*/*.npy")
    truncated.write_bytes(truncated.read_bytes()[:-2])
    empty.write_bytes(b"")
    assert np.array_equal(compute_embeddings(build_settings(directory), SEQUENCES), expected)
    assert len(embedded_sequences) == 4 + 2


def test_embedding_input_packs_rows_across_chunks(directory):
    settings, rows = build_settings(directory), np.array([4, 0, 2, 1])
    table = Embeddings([settings]).add(pa.table({"sequence": SEQUENCES}))
    chunked = pa.concat_tables([table[:2], table[2:3], table[3:]])
    sequences = [SEQUENCES[row] for row in rows]
    actual = settings.input_type(chunked).pack(rows, np.array(list(map(len, sequences))))
    assert np.array_equal(actual, compute_embeddings(settings, sequences))


def test_embeddings_write_to_storage_and_also_read_local_cache(
    directory, embedded_sequences, cache_directory, tmp_path
):
    settings, storage = build_settings(directory), tmp_path / "storage"
    compute_embeddings(settings, SEQUENCES[:1], keep=True)
    for _ in range(2):
        compute_embeddings(settings, SEQUENCES, keep=True, storage=str(storage))
    assert sorted(embedded_sequences) == sorted(set(SEQUENCES))
    file_counts = [len(list(root.glob("embeddings/*/*"))) for root in (cache_directory, storage)]
    assert file_counts == [1, 3]


def test_embeddings_check_free_space_before_computing(directory, embedded_sequences, monkeypatch):
    monkeypatch.setattr(cache.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        compute_embeddings(build_settings(directory), SEQUENCES, keep=True)
    assert not embedded_sequences


def test_embeddings_identify_model_by_content(directory, tmp_path):
    copy = shutil.copytree(directory, tmp_path / "copy")
    stored = build_settings(copy).model_dump(mode="json")
    assert resolve_language_model(stored["language_model"]) == (
        str(copy),
        resolve_language_model(str(directory))[1],
    )

    save_language_model(copy, seed=1)
    with pytest.raises(InputError, match=r"has revision .*, expected"):
        compute_embeddings(parse_settings(stored), SEQUENCES)
    actual = compute_embeddings(
        parse_settings(stored), SEQUENCES, model_directory=directory, keep=True
    )
    assert np.array_equal(actual, compute_embeddings(build_settings(directory), SEQUENCES))
    assert not np.allclose(actual, compute_embeddings(build_settings(copy), SEQUENCES), atol=0.5)

    shutil.rmtree(copy)
    assert parse_settings(stored).input_type.channels == CHANNELS


def test_resolve_language_model_uses_hub_cache_offline(directory, tmp_path, monkeypatch):
    from huggingface_hub import constants

    commit, repository = "1" * 40, tmp_path / "models--lab--tiny"
    shutil.copytree(directory, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (
        resolve_language_model("lab/tiny").revision
        == resolve_language_model(str(directory)).revision
    )
    assert np.array_equal(
        compute_embeddings(build_settings("lab/tiny"), SEQUENCES),
        compute_embeddings(build_settings(directory), SEQUENCES),
    )
    with pytest.raises(InputError, match="lab/other is not a directory, and downloading"):
        resolve_language_model("lab/other")


def test_default_model_validates_without_transformers(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    settings = parse_settings({"input": "sequence+esm2"})
    assert (settings.input_type.channels, settings.reach) == (21 + 1280, None)
    Embeddings([parse_settings({})]).check()
    with pytest.raises(InputError, match=r"pip install .*\[esm\]"):
        Embeddings([settings]).check()


def test_default_model_revision_matches_its_files():
    if not all(revisions._find_local_file(DEFAULT_MODEL, file) for file in revisions.MODEL_FILES):
        pytest.skip("ESM-2 650M has not been downloaded")
    resolve_language_model(DEFAULT_MODEL).check_revision()


def replace_with_pickle(directory):
    torch.save({}, directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()


def remove_layer(directory):
    weights = safetensors.torch.load((file := directory / "model.safetensors").read_bytes())
    safetensors.torch.save_file({k: v for k, v in weights.items() if "layer.1." not in k}, file)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (replace_with_pickle, "has no model.safetensors"),
        (remove_layer, "has no encoder.layer.1"),
        (
            lambda directory: (directory / "model.safetensors").write_text("<html>"),
            "truncated or corrupt",
        ),
        (lambda directory: (directory / "config.json").write_text("[]"), "not an ESM-2 config"),
        (lambda directory: (directory / "vocab.txt").write_text("A C"), "vocab.txt"),
        (shutil.rmtree, "neither a directory nor a Hugging Face model"),
    ],
)
def test_embeddings_reject_invalid_model_directory(directory, tmp_path, corrupt, message):
    corrupt(copy := shutil.copytree(directory, tmp_path / "copy"))
    with pytest.raises(ValueError, match=message):
        compute_embeddings(build_settings(copy), SEQUENCES)
