"""A linear layer that quantizes its weights and its inputs to int8, for CPUs with AVX2."""

import math
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from chainsets.common.parallel import map_in_threads
from trainables.backends.cpu.vectors import CPU_FEATURES
from trainables.embeddings.int8_kernels import (
    BLOCK_SIZE,
    TILE_COLUMNS,
    TILE_ROWS,
    ZERO_POINT,
    multiply_panels,
    quantize_rows,
)

_JOBS_PER_THREAD = 4


def supports_int8(*channel_counts: int) -> bool:
    """Return whether this CPU can run an `Int8Linear` between any two of `channel_counts`."""
    return "+avx2" in CPU_FEATURES and not any(count % BLOCK_SIZE for count in channel_counts)


class Int8Linear:
    """Computes x × `weight`ᵀ + `bias`. An output row depends only on the same row of x."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        if not supports_int8(*weight.shape):
            raise ValueError(
                f"int8 needs AVX2 and multiples of {BLOCK_SIZE}; got shape {tuple(weight.shape)}"
            )
        values, scales = _quantize(weight, TILE_COLUMNS)
        # Interleave the columns of a panel in groups of four bytes.
        values = values.sub_(ZERO_POINT).view(torch.int32).mT.contiguous().view(torch.int8)
        sums = values.sum(2, dtype=torch.int16)
        offsets = (sums[..., ::2] + sums[..., 1::2]) * -ZERO_POINT
        self._panel_shape = len(values), TILE_COLUMNS
        bias = bias.reshape(self._panel_shape).clone()
        self._parameters = values.numpy(), offsets.numpy(), scales.numpy(), bias.numpy()

    def __call__(self, x: Tensor) -> Tensor:
        values, scales = _quantize(x, TILE_ROWS)
        out = torch.empty(len(values), TILE_ROWS, *self._panel_shape)
        operands = values.numpy(), scales.numpy(), *self._parameters, out.numpy()
        multiply = partial(multiply_panels, *operands)
        panel_count = self._panel_shape[0]
        if (thread_count := torch.get_num_threads()) == 1:
            multiply(0, panel_count)
        else:
            job_count = _JOBS_PER_THREAD * thread_count
            jobs = list(pairwise(job * panel_count // job_count for job in range(job_count + 1)))
            list(map_in_threads(lambda job: multiply(*job), jobs, thread_count))
        return out.flatten(2).flatten(0, 1)[: len(x)]


def _quantize(x: Tensor, tile_size: int) -> tuple[Tensor, Tensor]:
    """Return the values and scales of `quantize_rows`. Padding rows have a scale of 0."""
    shape = math.ceil(len(x) / tile_size), x.shape[1] // BLOCK_SIZE, tile_size
    values, scales = torch.empty(*shape, BLOCK_SIZE, dtype=torch.uint8), torch.zeros(shape)
    quantize_rows(x.contiguous().numpy(), values.numpy(), scales.numpy())
    return values, scales
