"""The network of the bundled predictors: gated, dilated residual blocks.

It uses only torch operations, which need no compilation and support bfloat16. Each layer is one
matrix product over all rows, so a residue's output does not depend on its position in the batch.
"""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from chainsets.residues import UNKNOWN_TYPE
from trainables.batches import Batch
from trainables.networks.augmentation import mutate_sequences, subsample_profiles
from trainables.networks.layers import encode_one_hot, select_dtype
from trainables.networks.residual_settings import DILATIONS, KERNEL_SIZE, ResidualSettings
from trainables.networks.unfolding import ChainWindows

_CONTEXT_GROUP_SIZE = 96
"""Rows per matrix product in `ChainContext`. A fixed shape fixes the summation order."""


class PaddedLayout(ChainWindows):
    """The row layout of a batch: its residues, followed by a few rows of padding."""

    def __init__(self, offsets: Tensor, residue_count: int, dtype: torch.dtype) -> None:
        # oneDNN creates a primitive for each row count, so round up to a few distinct counts.
        granularity = 1 << max(4, residue_count.bit_length() - 6)
        self.residue_count, self.dtype = residue_count, dtype
        self.padding = -residue_count % granularity
        super().__init__(offsets, residue_count + self.padding)

    def pad(self, values: Tensor) -> Tensor:
        """Cast `values` to `dtype`, and append the padding rows as zeros."""
        return functional.pad(values.to(self.dtype), (0, 0, 0, self.padding))

    @cached_property
    def membership(self) -> Tensor:
        """The one-hot chain of each row, of shape (row_count, chain_count); zeros for padding."""
        return encode_one_hot(self.chain_indices, len(self.offsets) - 1).to(self.dtype)


class Convolution(nn.Module):
    """A 1D convolution along each chain, with weights of shape (units, kernel_size × channels).

    With `zero_init` the weights start at zero and there is no bias, so its block starts as the
    identity.
    """

    def __init__(
        self,
        channels: int,
        units: int,
        kernel_size: int = 1,
        dilation: int = 1,
        *,
        zero_init: bool = False,
    ) -> None:
        super().__init__()
        radius = kernel_size // 2 * dilation
        self.taps = range(-radius, radius + 1, dilation)
        std = 0 if zero_init else (kernel_size * channels) ** -0.5
        self.weight = nn.Parameter(torch.randn(units, kernel_size * channels) * std)
        self.bias = None if zero_init else nn.Parameter(torch.zeros(units))

    def forward(self, x: Tensor, layout: PaddedLayout) -> Tensor:
        x, weight = layout.unfold(x, self.taps), self.weight.to(x.dtype)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        if not (x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
            return functional.linear(x, weight, bias)
        # `linear` dispatches to MKL, which does not use AVX-512 on AMD. oneDNN does, and reads
        # both matrices without a copy if they are viewed as channels-last images of height 1.
        image, kernel = x[None, None].permute(0, 3, 1, 2), weight[:, None, None].permute(0, 3, 1, 2)
        image = torch.mkldnn_convolution(image, kernel, bias, (0, 0), (1, 1), (1, 1), 1)
        return image.permute(0, 2, 3, 1).view(len(x), -1)

    def convolve_one_hot(self, indices: Tensor, layout: PaddedLayout) -> Tensor:
        """Compute `forward` for the one-hot encoding of `indices`, which have no padding."""
        units, channels = len(self.weight), self.weight.shape[1] // len(self.taps)
        if self.training:
            output: Tensor = self(layout.pad(encode_one_hot(indices, channels)), layout)
            return output
        # Sum one row of weights per tap. Row 0 of each tap is zeros, for outside the chain.
        table = functional.pad(self.weight.T.view(-1, channels, units), (0, 0, 1, 0))
        rows = functional.pad(indices.long() + 1, (0, layout.padding))[:, None]
        first_rows = torch.arange(len(self.taps), device=rows.device) * (channels + 1)
        rows = layout.unfold(rows, self.taps) + first_rows
        output = functional.embedding_bag(rows, table.flatten(0, 1).contiguous(), mode="sum")
        return output if self.bias is None else output + self.bias


class ResidualBlock(nn.Module):
    """Computes x + W · GLU(convolution(norm(x)))."""

    def __init__(self, width: int, kernel_size: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.inner = Convolution(width, 2 * width, kernel_size, dilation)
        self.outer = Convolution(width, width, zero_init=True)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, layout: PaddedLayout) -> Tensor:
        gated = functional.glu(self.inner(_normalize_rows(x), layout))
        update: Tensor = self.outer(self.dropout(gated), layout)
        return x + update


class ChainContext(nn.Module):
    """Adds an MLP of the chain's mean features, which reflect composition, to each residue."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.outer.weight)

    def forward(self, x: Tensor, layout: PaddedLayout) -> Tensor:
        normalized = _normalize_rows(x)
        if self.training:
            # As matrix products, both directions are one deterministic kernel on a GPU.
            means = (layout.membership.T @ normalized).float() / layout.offsets.diff()[:, None]
            return torch.addmm(x, layout.membership, self._compute_contexts(means).to(x.dtype))
        # Unlike a matrix product, `embedding_bag` sums in an order independent of a chain's offset.
        rows = layout.rows[: layout.residue_count]
        means = functional.embedding_bag(rows, normalized, layout.offsets[:-1])
        # At least one row of zeros, which the padding rows read.
        zero_count = _CONTEXT_GROUP_SIZE - len(means) % _CONTEXT_GROUP_SIZE
        groups = functional.pad(means, (0, 0, 0, zero_count)).split(_CONTEXT_GROUP_SIZE)
        contexts = torch.cat(list(map(self._compute_contexts, groups)))
        return x + functional.embedding(layout.chain_indices, contexts)

    def _compute_contexts(self, means: Tensor) -> Tensor:
        contexts: Tensor = self.outer(functional.gelu(self.inner(means)))
        return contexts


class Residual(nn.Module):
    """Maps a batch to features of shape (residue_count, width)."""

    def __init__(self, settings: ResidualSettings) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.channels, self.mutation = settings.input_type.channels, settings.mutation
        self.precision, self.profile_noise = settings.precision, settings.profile_noise
        self.profile_channels = settings.profile_channels if self.profile_noise else None
        self.dropout = nn.Dropout(dropout)
        self.first = Convolution(self.channels, width, settings.first_kernel_size)
        self.layers = nn.ModuleList()
        for stage in range(settings.stages):
            self.layers += [ChainContext(width)] if stage else []
            for dilation in DILATIONS:
                self.layers.append(ResidualBlock(width, KERNEL_SIZE, dilation, dropout))
        self.native = Convolution(UNKNOWN_TYPE + 1, width, KERNEL_SIZE) if self.mutation else None
        self.last = ResidualBlock(width, 1, 1, dropout)

    def get_input_offsets(self) -> tuple[Tensor, Tensor]:
        """Return the first layer's weight and, broadcastable to it, the offset that each reads."""
        return self.first.weight, torch.tensor(self.first.taps).repeat_interleave(self.channels)

    def forward(self, batch: Batch) -> Tensor:
        values = batch.values
        dtype = select_dtype(self.precision, values.device) if self.training else torch.float32
        layout = PaddedLayout(batch.offsets, len(values), dtype)
        if values.ndim == 2:
            if self.training and (channels := self.profile_channels):
                values = values.clone()
                values[:, channels] = subsample_profiles(
                    batch.types, values[:, channels], layout, self.profile_noise
                )
            x = self.first(layout.pad(self.dropout(values.to(dtype))), layout)
        else:
            if self.training and "profile" in batch.labels:
                values = mutate_sequences(values, batch.labels["profile"], layout, self.mutation)
            x = self.first.convolve_one_hot(values, layout)
        for layer in self.layers:
            x = layer(x, layout)
        if self.native is not None:
            # The target angles belong to the unmutated sequence, so the last block receives it.
            x = x + self.native.convolve_one_hot(batch.types, layout)
        return _normalize_rows(self.last(x, layout))[: layout.residue_count].float()


def _normalize_rows(x: Tensor) -> Tensor:
    """Normalize each row to mean 0 and variance 1."""
    if not x.is_cpu:
        return functional.layer_norm(x, x.shape[1:])
    # On a CPU, `layer_norm` runs at half the speed without a weight and a bias.
    return functional.layer_norm(x, x.shape[1:], x.new_ones(x.shape[1]), x.new_zeros(x.shape[1]))
