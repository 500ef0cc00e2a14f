"""SIMD vectors of narrow integers for numba.

numba does not keep narrow integers in vector registers, so their operations are defined as
intrinsics on LLVM vectors. LLVM lowers them to AVX-512, AVX2, SSE or NEON.
"""

# mypy: allow-untyped-decorators

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

_CACHE_LINE_BYTES = 64


class _Vector(numba.types.Type):  # type: ignore[misc]
    def __init__(self, bits: int, lane_count: int) -> None:
        self.llvm = ir.VectorType(ir.IntType(bits), lane_count)
        super().__init__(f"Vector{lane_count}x{bits}")


register_model(_Vector)(lambda manager, typ: models.PrimitiveModel(manager, typ, typ.llvm))


def _get_row_pointer(context: Any, builder: Any, typ: Any, vector: Any, values: Any) -> Any:
    data = context.make_array(typ)(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, vector.llvm.as_pointer()), [values[1]])


def define_load(byte_count: int) -> Any:
    """Return the intrinsic `load(array, row)`, which reads `array` as rows of `byte_count`."""

    @intrinsic
    def load(_: Any, array: Any, row: Any) -> Any:
        vector = _Vector(array.dtype.bitwidth, 8 * byte_count // array.dtype.bitwidth)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.load(_get_row_pointer(context, builder, array, vector, values), align=1)

        return vector(array, numba.intp), emit

    return load


@intrinsic
def store(_: Any, array: Any, row: Any, vector: Any) -> Any:
    """Write `vector` to a row of `array`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _get_row_pointer(context, builder, array, vector, values), align=1)

    return numba.void(array, numba.intp, vector), emit


def _define_operation(name: str) -> Any:
    """Return an intrinsic that applies the LLVM instruction or intrinsic `name` to two vectors."""

    @intrinsic
    def apply_operation(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, pair: Any) -> Any:
            if not name.startswith("llvm."):
                return getattr(builder, name)(*pair)
            signature = ir.FunctionType(a.llvm, [a.llvm, a.llvm])
            symbol = f"{name}.v{a.llvm.count}{a.llvm.element}"
            return builder.call(
                cgutils.get_or_insert_function(builder.module, signature, symbol), pair
            )

        return a(a, b), emit

    return apply_operation


add = _define_operation("add")
subtract = _define_operation("sub")
add_saturating = _define_operation("llvm.sadd.sat")
take_maximum = _define_operation("llvm.smax")


def allocate_aligned(shape: tuple[int, ...], dtype: type[np.signedinteger[Any]]) -> NDArray[Any]:
    """Return an uninitialized array that starts at a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)
