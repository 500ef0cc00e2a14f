"""The int8 linear layer against float64 products."""

import pytest
import torch

from trainables.embeddings.int8 import Int8Linear, supports_int8

pytestmark = pytest.mark.skipif(not supports_int8(), reason="the CPU has no AVX2")


def create_random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def compute_relative_errors(x, weight):
    """Return each output's error, relative to the product of its operands' norms."""
    bias = create_random(len(weight)) * x.abs().min()
    expected = x.double() @ weight.double().T + bias
    return (Int8Linear(weight, bias)(x) - expected) / x.norm(dim=1).outer(weight.norm(dim=1))


@pytest.mark.parametrize("row_count", [1, 6, 13])
def test_int8_linear_matches_float64_at_any_row_scale(row_count):
    x = create_random(row_count, 192) * torch.logspace(-6, 6, row_count)[:, None]
    errors = compute_relative_errors(x, create_random(128, 192, seed=1))
    assert errors.abs().max() < 0.005


def test_int8_linear_does_not_overflow_on_parallel_operands():
    # The diagonal of w × wᵀ attains the Cauchy-Schwarz bound, and sparse pairs saturate first.
    weight = torch.zeros(128, 64)
    for count in range(1, 65):
        weight[count - 1, :count] = 1
    weight[64:] = create_random(64, 64) ** 3
    assert compute_relative_errors(torch.cat([weight, -weight]), weight).abs().max() < 0.035


def test_int8_linear_is_independent_of_other_rows_and_threads(monkeypatch):
    layer, x = Int8Linear(create_random(192, 64), create_random(192)), create_random(9, 64, seed=1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = layer(x[7:8])
    x[0, 5], x[1] = torch.nan, 0
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    actual = layer(x)
    assert torch.equal(actual[7:8], expected)
    assert actual[0].isnan().all()
    assert torch.equal(actual[1], create_random(192))


def test_int8_linear_rejects_partial_blocks():
    with pytest.raises(ValueError, match=r"multiples of 64; got shape \(64, 96\)"):
        Int8Linear(torch.ones(64, 96), torch.ones(64))
