"""AVX2 kernels for int8 matrix products, with four times the multiply-add peak of float32.

`vpmaddubsw` multiplies 32 pairs of bytes into 16 int16 lanes. Libraries widen those lanes after
every instruction, which halves the peak. Here they accumulate over a block of `BLOCK_SIZE` input
channels. Each block has its own scale, which bounds the norm of the 32 values that share a lane, so
by the Cauchy-Schwarz inequality their sum of products fits an int16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from trainables.backends.cpu.vectors import (
    FLOAT,
    INT,
    compile_kernel,
    emit_broadcast,
    emit_call,
    intrinsic,
)

BLOCK_SIZE = 64
"""Input channels that share a scale. Channels 4i and 4i + 1 share a lane, as do the others."""
TILE_ROWS, TILE_COLUMNS = 6, 16
"""The shape of the sums that stay in registers."""
ZERO_POINT = 128
"""Added to each quantized value, because `vpmaddubsw` takes one unsigned operand."""

_MAX_NORM = 178
"""Rounding adds at most √32 / 2 to a norm, and (178 + 2.83)² < 2¹⁵."""
_MAX_PAIR_SUM = 127
"""`vpmaddubsw` saturates unless 255 × the sum of two adjacent weights is under 2¹⁵."""

_BYTES, _SHORTS = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)
_INTS, _FLOATS = ir.VectorType(INT, 8), ir.VectorType(FLOAT, 8)
_STEP_COUNT = BLOCK_SIZE // 4
_REGISTER_COUNT = TILE_COLUMNS // 8


def _emit_pointer(builder: Any, address: Any, dtype: Any, index: int = 0) -> Any:
    return builder.gep(builder.inttoptr(address, dtype.as_pointer()), [INT(index)])


def _emit_barrier(builder: Any, value: Any) -> Any:
    """Emit an opaque no-op. Otherwise LLVM reassociates the integer sums, and spills registers."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=x,0", [value], True)


@intrinsic
def _quantize_block(_: Any, source: Any, destination: Any) -> Any:
    """Quantize the floats at `source` to the bytes at `destination`, and return their scale."""

    def emit(_: Any, builder: Any, __: Any, addresses: Any) -> Any:
        floats = ir.VectorType(FLOAT, BLOCK_SIZE)
        integers, octets = (ir.VectorType(ir.IntType(bits), BLOCK_SIZE) for bits in (32, 8))

        def emit_max(a: Any, b: Any) -> Any:  # A NaN in `b` propagates.
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        def emit_swap(vector: Any, distance: int) -> Any:
            indices = integers([lane ^ distance for lane in range(BLOCK_SIZE)])
            return builder.shuffle_vector(vector, vector, indices)

        def emit_reduce(vector: Any, operation: Any, distances: tuple[int, ...]) -> Any:
            for distance in distances:
                vector = operation(vector, emit_swap(vector, distance))
            return vector

        def emit_math(name: str, value: Any) -> Any:
            suffix = "f32" if value.type == FLOAT else f"v{BLOCK_SIZE}f32"
            return emit_call(builder, f"llvm.{name}.{suffix}", value.type, value)

        x = builder.load(_emit_pointer(builder, addresses[0], floats), align=4)
        squares = emit_reduce(builder.fmul(x, x), builder.fadd, (32, 16, 8, 4, 1))
        lane_squares = (builder.extract_element(squares, INT(lane)) for lane in (0, 2))
        square = emit_call(builder, "llvm.maximum.f32", FLOAT, *lane_squares)
        peaks = emit_max(emit_math("fabs", x), emit_math("fabs", builder.fadd(x, emit_swap(x, 1))))
        peak = builder.extract_element(emit_reduce(peaks, emit_max, (32, 16, 8, 4, 2, 1)), INT(0))
        scale = emit_max(
            emit_max(builder.fmul(peak, FLOAT(1 / _MAX_PAIR_SUM)), FLOAT(1e-18)),
            builder.fmul(emit_math("sqrt", square), FLOAT(1 / _MAX_NORM)),
        )
        x = builder.fmul(x, emit_broadcast(builder, builder.fdiv(FLOAT(1), scale), BLOCK_SIZE))
        # Adding 1.5 × 2²³ rounds to an integer, which ends up in the lowest bits.
        x = builder.fadd(x, floats([1.5 * 2**23 + ZERO_POINT] * BLOCK_SIZE))
        quantized = builder.trunc(builder.bitcast(x, integers), octets)
        builder.store(quantized, _emit_pointer(builder, addresses[1], octets), align=1)
        return scale

    return types.float32(types.intp, types.intp), emit


@intrinsic
def _add_block_product(
    _: Any, sums: Any, x: Any, x_scales: Any, w: Any, offsets: Any, w_scales: Any
) -> Any:
    """Add the product of one block to the float32 tile at `sums`. Arguments are addresses."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        sums, x, x_scales, w, offsets, w_scales = values
        registers = range(_REGISTER_COUNT)

        def emit_load(address: Any, dtype: Any, index: Any) -> Any:
            return builder.load(_emit_pointer(builder, address, dtype, index), align=4)

        lanes = [[emit_load(offsets, _SHORTS, n) for n in registers] for _ in range(TILE_ROWS)]
        for step in range(_STEP_COUNT):
            weights = [emit_load(w, _BYTES, step * _REGISTER_COUNT + n) for n in registers]
            for row, row_lanes in enumerate(lanes):
                inputs = emit_broadcast(builder, emit_load(x, INT, row * _STEP_COUNT + step), 8)
                for n, weight in enumerate(weights):
                    operands = builder.bitcast(inputs, _BYTES), weight
                    product = emit_call(builder, "llvm.x86.avx2.pmadd.ub.sw", _SHORTS, *operands)
                    row_lanes[n] = _emit_barrier(builder, builder.add(row_lanes[n], product))
        for row, row_lanes in enumerate(lanes):
            x_scale = emit_broadcast(builder, emit_load(x_scales, FLOAT, row), 8)
            for n, total in enumerate(row_lanes):
                operands = total, _SHORTS([1] * 16)
                wide = emit_call(builder, "llvm.x86.avx2.pmadd.wd", _INTS, *operands)
                term = builder.fmul(builder.sitofp(wide, _FLOATS), emit_load(w_scales, _FLOATS, n))
                pointer = _emit_pointer(builder, sums, _FLOATS, row * _REGISTER_COUNT + n)
                terms = term, x_scale, builder.load(pointer, align=4)
                builder.store(
                    emit_call(builder, "llvm.fmuladd.v8f32", _FLOATS, *terms), pointer, align=4
                )

    return types.void(*[types.intp] * 6), emit


@compile_kernel
def quantize_rows(
    x: NDArray[np.float32], values: NDArray[np.uint8], scales: NDArray[np.float32]
) -> None:
    """Quantize `x`, of shape (row_count, block_count × `BLOCK_SIZE`), in tiles of rows.

    Args:
        x: The C-contiguous input.
        values: The output, of shape (tile_count, block_count, rows_per_tile, `BLOCK_SIZE`).
        scales: The scale of each block of `values`.
    """
    _, block_count, tile_size = scales.shape
    for row in range(len(x)):
        tile, index = divmod(row, tile_size)
        for block in range(block_count):
            source = x.ctypes.data + 4 * BLOCK_SIZE * (row * block_count + block)
            offset = BLOCK_SIZE * ((tile * block_count + block) * tile_size + index)
            scales[tile, block, index] = _quantize_block(source, values.ctypes.data + offset)


@compile_kernel
def multiply_panels(
    x: NDArray[np.uint8],
    x_scales: NDArray[np.float32],
    w: NDArray[np.int8],
    offsets: NDArray[np.int16],
    w_scales: NDArray[np.float32],
    bias: NDArray[np.float32],
    out: NDArray[np.float32],
    start: int,
    stop: int,
) -> None:
    """Compute x × wᵀ + `bias` for the panels of `TILE_COLUMNS` columns from `start` to `stop`.

    Args:
        x: The inputs from `quantize_rows`, in tiles of `TILE_ROWS` rows.
        x_scales: Their scales.
        w: The weights, of shape (panel_count, block_count, `BLOCK_SIZE` / 4, `TILE_COLUMNS`, 4).
        offsets: The initial value of each int16 lane, per panel and block. It cancels `ZERO_POINT`
            modulo 2¹⁶.
        w_scales: The scales of `w`, of shape (panel_count, block_count, `TILE_COLUMNS`).
        bias: Of shape (panel_count, `TILE_COLUMNS`).
        out: The result, of shape (tile_count, `TILE_ROWS`, panel_count, `TILE_COLUMNS`).
        start: The first panel.
        stop: One past the last panel.
    """
    tile_count, block_count, _ = x_scales.shape
    sums = np.empty((TILE_ROWS, TILE_COLUMNS), np.float32)
    for panel in range(start, stop):
        for tile in range(tile_count):
            for row in range(TILE_ROWS):
                for column in range(TILE_COLUMNS):
                    sums[row, column] = bias[panel, column]
            for block in range(block_count):
                i, j = tile * block_count + block, panel * block_count + block
                _add_block_product(
                    sums.ctypes.data,
                    x.ctypes.data + i * TILE_ROWS * BLOCK_SIZE,
                    x_scales.ctypes.data + i * TILE_ROWS * 4,
                    w.ctypes.data + j * TILE_COLUMNS * BLOCK_SIZE,
                    offsets.ctypes.data + j * TILE_COLUMNS * 4,
                    w_scales.ctypes.data + j * TILE_COLUMNS * 4,
                )
            for row in range(TILE_ROWS):
                for column in range(TILE_COLUMNS):
                    out[tile, row, panel, column] = sums[row, column]
