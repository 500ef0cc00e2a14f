"""The batched forward pass against transformers' own, in each precision."""

from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.language_models import WINDOW, compute_reference, save_language_model
from trainables.embeddings.int8 import supports_int8

SEQUENCES = ["MKTAYIAKQRQISFVKSHFSRQ", "G", "ACDXBUZO", "WYV" * 20]
requires_int8 = pytest.mark.skipif(not supports_int8(), reason="the CPU has no AVX2")


@pytest.fixture(scope="module")
def embedder():
    from trainables.embeddings import embedder

    return embedder


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = save_language_model(tmp_path_factory.mktemp("esm"), channel_count=64)
    # transformers initializes biases to 0 and norms to 1, which would hide a misplaced one.
    weights = safetensors.torch.load((path := directory / "model.safetensors").read_bytes())
    generator = torch.Generator().manual_seed(0)
    for tensor in weights.values():
        if tensor.ndim == 1:
            tensor *= 1 + 0.1 * torch.randn(len(tensor), generator=generator)
            tensor += 0.1 * torch.randn(len(tensor), generator=generator)
    safetensors.torch.save_file(weights, path)
    return str(directory)


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("float32", 0.0005), ("bfloat16", 0.015), pytest.param("int8", 0.04, marks=requires_int8)],
)
def test_embed_all_matches_transformers_in_any_batch(embedder, directory, precision, tolerance):
    model = embedder.Embedder(directory, "cpu", precision)
    sequences = [*SEQUENCES, "ACDEFGHIKLM" * WINDOW, *SEQUENCES]
    actual = list(model.embed_all(sequences))
    expected = compute_reference(directory, SEQUENCES)
    difference = np.concatenate(actual[: len(SEQUENCES)]) - expected
    assert np.linalg.norm(difference) < tolerance * np.linalg.norm(expected)
    for sequence, embeddings in zip(sequences, actual, strict=True):
        assert np.array_equal(embeddings, *model.embed_all([sequence]))


def test_encode_ignores_the_padding_of_gpu_batches(embedder, directory):
    encoder, chains = embedder.Embedder(directory, "cpu", "float32").encoder, [[0, 5, 9, 2], [0, 2]]
    expected = [encoder.encode([chain])[0] for chain in chains]
    torch.testing.assert_close(encoder.encode(chains, min_row_count=32), expected)


@requires_int8
@pytest.mark.parametrize(
    ("device", "bfloat16", "width", "expected"),
    [
        ("cpu", False, 1280, "int8"),
        ("cpu", False, 640, "float32"),
        ("cpu", False, 1300, "float32"),
        ("cuda", False, 1280, "float32"),
        ("cpu", True, 1280, "bfloat16"),
    ],
)
def test_select_precision_limits_int8(embedder, monkeypatch, device, bfloat16, width, expected):
    monkeypatch.setattr(embedder, "has_bfloat16", lambda _: bfloat16)
    config = SimpleNamespace(hidden_size=width, intermediate_size=4 * width)
    assert embedder.select_precision(device, config) == expected


@pytest.mark.parametrize("length", [40, 41, 70, 71, 1000])
def test_blend_windows_preserves_positions_and_blends_smoothly(embedder, length):
    starts = embedder.compute_window_starts(length, 40)
    windows = (torch.tensor([[start + i, start] for i in range(40)]).float() for start in starts)
    position, start = embedder.blend_windows(windows, starts).T
    assert position.tolist() == pytest.approx(range(length))
    # Windows start up to 30 apart, and overlap by 10 or more.
    assert start.diff().max() <= 3
