"""ESM-2's forward pass over a batch of chains, whose tokens are the rows of one matrix."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

Precision = Literal["float32", "bfloat16", "int8"]
"""The type of the operands of the linear layers. The residual stream is always float32."""

Linear = Callable[[Tensor], Tensor]


class Encoder:
    """Computes the last hidden state of transformers' `EsmModel`, whose layers it takes over."""

    def __init__(self, network: Any, device: str, precision: Precision) -> None:
        config, self._device = network.config, device
        self._embeddings = network.embeddings.to(device)
        self._final_norm = network.encoder.emb_layer_norm_after.to(device)
        self.layers = [
            _Layer(layer, config.num_attention_heads, device, precision)
            for layer in network.encoder.layer
        ]
        # The frequencies come from the checkpoint, which rounds them. Without any, nothing rotates.
        buffers = (buffer for name, buffer in network.named_buffers() if name.endswith("inv_freq"))
        frequencies = next(buffers, torch.zeros(1)).float()
        angles = torch.arange(config.max_position_embeddings)[:, None] * frequencies
        self._rotations = torch.polar(torch.ones_like(angles), angles)[:, None].to(device)

    @torch.inference_mode()
    def encode(self, chains: Sequence[list[int]], min_row_count: int = 0) -> list[Tensor]:
        """Return the states of each chain's token ids. The batch is padded to `min_row_count`."""
        tokens = [torch.tensor([ids], device=self._device) for ids in chains]
        x = torch.cat([self._embeddings(ids, torch.ones_like(ids))[0] for ids in tokens])
        x = functional.pad(x, (0, 0, 0, max(0, min_row_count - len(x))))
        spans = [slice(*ends) for ends in pairwise(accumulate(map(len, chains), initial=0))]
        for layer in self.layers:
            x = layer(x, spans, self._rotations)
        x = self._final_norm(x)
        return [x[span] for span in spans]


class _Layer:
    """A transformer layer. Only attention runs per chain, so there is no padding mask."""

    def __init__(self, layer: Any, head_count: int, device: str, precision: Precision) -> None:
        attention, self._head_count = layer.attention.self, head_count
        self._attention_norm = layer.attention.LayerNorm.to(device)
        self._feedforward_norm = layer.LayerNorm.to(device)
        # The rotary embedding pairs channel i of a head with i + head_size / 2. Making them
        # adjacent in both queries and keys turns it into one complex multiplication.
        width = attention.query.out_features
        order = torch.arange(2 * width).view(2 * head_count, 2, -1).mT.flatten()
        order = torch.cat([order, torch.arange(2 * width, 3 * width)])
        parts = attention.query, attention.key, attention.value
        weight = torch.cat([part.weight.data for part in parts])[order]
        bias = torch.cat([part.bias.data for part in parts])[order]
        self._project = _create_linear(weight, bias, device, precision)
        self._merge, self._expand, self._contract = (
            _create_linear(part.dense.weight.data, part.dense.bias.data, device, precision)
            for part in (layer.attention.output, layer.intermediate, layer.output)
        )

    def __call__(self, x: Tensor, spans: list[slice], rotations: Tensor) -> Tensor:
        projections = self._project(self._attention_norm(x)).unflatten(
            1, (3 * self._head_count, -1)
        )
        context = projections.new_zeros(x.shape)
        for span in spans:
            context[span] = self._attend(projections[span], rotations)
        x = x + self._merge(context)
        return x.add_(self._contract(functional.gelu(self._expand(self._feedforward_norm(x)))))

    def _attend(self, projections: Tensor, rotations: Tensor) -> Tensor:
        """Attend within one chain. `projections` has shape (length, 3 × head_count, head_size)."""
        pairs, values = projections.split(2 * self._head_count, dim=1)
        rotated = (
            torch.view_as_complex(pairs.float().unflatten(2, (-1, 2))) * rotations[: len(pairs)]
        )
        pairs = torch.view_as_real(rotated).flatten(2).to(values.dtype)
        queries, keys, values = (
            part.transpose(0, 1)[None] for part in (*pairs.chunk(2, 1), values)
        )
        context: Tensor
        if values.is_cpu and values.dtype == torch.bfloat16:  # The fused kernel is slower here.
            context = (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1) @ values
        else:
            context = functional.scaled_dot_product_attention(queries, keys, values)
        return context[0].transpose(0, 1).flatten(1)


def _create_linear(weight: Tensor, bias: Tensor, device: str, precision: Precision) -> Linear:
    if precision == "int8":
        from trainables.embeddings.int8 import Int8Linear

        return Int8Linear(weight, bias)
    dtype = getattr(torch, precision)
    weight, bias = weight.to(device, dtype), bias.to(device, dtype)
    if precision == "bfloat16" and device == "cpu" and torch.cpu._is_avx512_bf16_supported():
        # Reorder the weights for oneDNN once, instead of in each call.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        return lambda x: torch.ops.mkldnn._linear_pointwise(
            x.to(dtype), packed, bias, "none", [], ""
        )
    return lambda x: functional.linear(x.to(dtype), weight, bias)
