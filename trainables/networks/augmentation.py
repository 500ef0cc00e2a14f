"""Random changes to the training inputs, drawn from each chain's profile."""

import torch
from torch import Tensor

from chainsets.residues import UNKNOWN_TYPE
from trainables.networks.layers import encode_one_hot
from trainables.networks.unfolding import ChainWindows

MIN_DEPTH, MAX_DEPTH = 0.2, 200
"""The range of the expected number of homologs in a subsampled profile."""


def mutate_sequences(
    types: Tensor, profile: Tensor, layout: ChainWindows, max_rate: float
) -> Tensor:
    """Resample residues from `profile`, at a per-chain rate drawn uniformly from [0, max_rate)."""
    rates = max_rate * torch.rand(len(layout.offsets) - 1, device=types.device)
    mutation_draws, type_draws = torch.rand(2, len(types), device=types.device)
    cumulative = profile.cumsum(1)
    sampled_types = (cumulative < type_draws[:, None] * cumulative[:, -1:]).sum(1)
    is_mutated = mutation_draws < rates[layout.chain_indices[: len(types)]]
    return torch.where(is_mutated & (cumulative[:, -1] > 0), sampled_types, types)


def subsample_profiles(types: Tensor, profile: Tensor, layout: ChainWindows, rate: float) -> Tensor:
    """Replace each chain's `profile`, with probability `rate`, by that of a simulated alignment.

    The alignment holds the query and a log-uniform number of homologs. A homolog's residue is the
    query's at a per-chain rate, as in close relatives, and is otherwise drawn from `profile`.
    """
    draws = torch.rand(len(layout.offsets) - 1, 3, 1, device=types.device)
    selection, log_depth, closeness = draws[layout.chain_indices[: len(types)]].unbind(1)
    depth = MIN_DEPTH * (MAX_DEPTH / MIN_DEPTH) ** log_depth
    query = encode_one_hot(types, UNKNOWN_TYPE)
    counts = query + torch.poisson(depth * profile.lerp(query, closeness.square()))
    totals = counts.sum(1, keepdim=True)
    return torch.where((selection < rate) & (totals > 0), counts / totals, profile)
