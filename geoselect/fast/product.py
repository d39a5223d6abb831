"""The matrix product inside the CPU kernels.

BLAS rounds an entry differently by its place in the matrix, so a query's scores, and with them its rank among near
ties, would depend on its batch. Here every entry is summed in one order. The kernels' matrices are also small enough
that BLAS would spend much of its time repacking them.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from geoselect.fast.compiled import serial

ROWS = 4
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
"""A tile of ROWS x LANES sums fills eight vector registers."""


@intrinsic
def _tile(_: Any, a: Any, b: Any, out: Any, row: Any, column: Any) -> Any:
    """out[row : row + ROWS, column : column + LANES] of a @ b. Left to itself, LLVM keeps the sums in memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, (first, start) = signature.args[:3], arguments[3:]
        arrays = [context.make_array(kind)(context, builder, x) for kind, x in zip(kinds, arguments, strict=False)]
        vector, lanes = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
        kind = ir.FunctionType(vector, [vector] * 3)
        fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")

        def at(which: int, i: Any, j: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], [i, j])

        rows = [builder.add(first, first.type(i)) for i in range(ROWS)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[0].shape, 1)) as loop:
            right = builder.load(builder.bitcast(at(1, loop.index, start), vector.as_pointer()), align=4)
            for i, total in zip(rows, sums, strict=True):
                one = builder.insert_element(vector(None), builder.load(at(0, i, loop.index)), ir.IntType(32)(0))
                left = builder.shuffle_vector(one, one, lanes(None))
                builder.store(builder.call(fma, [left, right, builder.load(total)]), total)
        for i, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), builder.bitcast(at(2, i, start), vector.as_pointer()), align=4)

    return types.void(a, b, out, types.intp, types.intp), generate


@serial
def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


@serial
def multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """out = a @ b[: a.shape[1]] in float32. `out` has whole tiles, and the rows of `b` and `out` are contiguous."""
    for column in range(0, out.shape[1], LANES):
        for row in range(0, out.shape[0], ROWS):
            _tile(a, b, out, row, column)  # type: ignore[call-arg]
