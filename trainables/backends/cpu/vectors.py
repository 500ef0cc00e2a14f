"""Float32 SIMD types for numba that span several registers, and their lane-wise operations.

LLVM does not keep a tile of accumulators in registers unaided, which makes narrow matrix products
slow. It does split a wide vector into the registers of the target CPU, so the kernels are written
once, on a `Vector` of `WIDTH` lanes and a `Tile` of `TILE_ROWS` vectors.
"""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any, cast

import numpy as np
from llvmlite import binding, ir
from numba import config, extending, njit, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from chainsets.common.jit import Compiler, compile_cached

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

compile_kernel: Compiler = compile_cached(**_OPTIONS)
"""Decorates a function that Python calls. Only a change to its own file invalidates its cache."""
compile_inline: Compiler = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
"""Decorates a function that only kernels call."""
share_with_kernels: Compiler = extending.register_jitable(**_OPTIONS)
"""Decorates a function that the interpreter runs as it is, and that kernels can call too."""
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
to_intp = cast(Callable[[int], int], np.intp)
to_bool = cast(Callable[[bool], bool], np.bool_)
"""These convert a constant argument, for whose value numba would compile the callee again."""

CPU_FEATURES = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()

WIDTH, REGISTER_LANES = (64, 16) if "+avx512f" in CPU_FEATURES else (16, 8)
"""Lanes per vector (four registers on AVX-512 and NEON, two on AVX2) and per x86 register."""
TILE_ROWS = 6
"""Vectors per tile: the maximum that leaves enough registers for the operands."""

FLOAT, INT = ir.FloatType(), ir.IntType(32)
FLOATS, INTS = ir.VectorType(FLOAT, WIDTH), ir.VectorType(INT, WIDTH)


class _SimdType(types.Type):  # type: ignore[misc]
    pass


Vector, Tile = _SimdType("SimdVector"), _SimdType("SimdTile")
_LLVM_TYPES = {Vector: FLOATS, Tile: ir.ArrayType(FLOATS, TILE_ROWS)}
register_model(_SimdType)(
    lambda manager, dtype: models.PrimitiveModel(manager, dtype, _LLVM_TYPES[dtype])
)


def emit_call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, which returns the type `result`."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, **options)


def emit_broadcast(builder: Any, scalar: Any, lanes: int = WIDTH) -> Any:
    """Emit a vector with `scalar` in each of `lanes` lanes."""
    empty, indices = ir.VectorType(scalar.type, lanes)(ir.Undefined), ir.VectorType(INT, lanes)(0)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, INT(0)), empty, indices)


def _define_lanewise(emit_vector: Callable[..., Any], *dtypes: Any) -> Any:
    """Return the signature and generator of an intrinsic that applies `emit_vector` to each row.

    Scalar arguments are broadcast to vectors, and vectors to tiles.
    """
    result = Tile if Tile in dtypes else Vector

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        values = [emit_broadcast(builder, v) if v.type == FLOAT else v for v in values]
        if result == Vector:
            return emit_vector(builder, *values)
        rows = [
            [v] * TILE_ROWS if v.type == FLOATS else cgutils.unpack_tuple(builder, v)
            for v in values
        ]
        vectors = [emit_vector(builder, *operands) for operands in zip(*rows, strict=True)]
        return cgutils.pack_array(builder, vectors)

    return result(*(d if d in _LLVM_TYPES else types.float32 for d in dtypes)), emit


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return _define_lanewise(lambda _, vector: vector, value)


@intrinsic
def zero_tile(_: Any) -> Any:
    """Return a tile of zeros."""
    return Tile(), lambda *_: _LLVM_TYPES[Tile](None)


@intrinsic
def select_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Select `then` in the lanes where `a > b`, and `otherwise` in the other lanes."""

    def emit(builder: Any, a: Any, b: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), *choices)

    return _define_lanewise(emit, a, b, then, otherwise)


@intrinsic
def select_max(_: Any, a: Any, b: Any) -> Any:
    """Return the lane-wise maximum. A NaN in `b` propagates, so that divergence is detected."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return _define_lanewise(emit, a, b)


@intrinsic
def select_negative_zero(_: Any, x: Any, then: Any, otherwise: Any) -> Any:
    """Select `then` in the lanes where `x` is −0.0, and `otherwise` in the other lanes."""

    def emit(builder: Any, x: Any, *choices: Any) -> Any:
        is_selected = builder.icmp_signed("==", builder.bitcast(x, INTS), INTS(-(2**31)))
        return builder.select(is_selected, *choices)

    return _define_lanewise(emit, x, then, otherwise)


@intrinsic
def shift_into_exponent(_: Any, x: Any) -> Any:
    """Shift each lane's lowest eight bits into the exponent field of a float."""

    def emit(builder: Any, x: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(x, INTS), INTS(23)), FLOATS)

    return _define_lanewise(emit, x)


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        return emit_call(builder, name, FLOAT, FLOAT(-0.0), values[0], fastmath=("reassoc",))

    return types.float32(Vector), emit


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """Return the maximum of the lanes of `vector`, which must not contain NaN."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.v{WIDTH}f32"
        return emit_call(builder, name, FLOAT, values[0], fastmath=("nnan", "nsz"))

    return types.float32(Vector), emit


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    """Define an arithmetic operator lane by lane. `overload` would compile each use separately."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=("contract",))

    def infer_type(a: Any, b: Any) -> Any:
        return _define_lanewise(emit, a, b)[0] if a in _LLVM_TYPES or b in _LLVM_TYPES else None

    type_callable(function)(lambda _: infer_type)
    for operands in product((Vector, Tile, types.float32), repeat=2):
        if operands != (types.float32, types.float32):
            lower_builtin(function, *operands)(_define_lanewise(emit, *operands)[1])


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
