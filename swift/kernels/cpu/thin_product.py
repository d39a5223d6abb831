"""The product of thin matrices that lie in the cache, in registers. BLAS spends much of such a product on repacking."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from swift.kernels.cpu.compiling import compiled
from swift.kernels.cpu.lanes import BYTES, Lanes, broadcast, llvm_call, operation

_ROWS = 6
_VECTORS = 4 if binding.get_host_cpu_features().get("avx512f") else 1
"""A tile of the result fills the registers: 6 x 4 vectors with AVX-512, and 6 x 1 with AVX2 or NEON."""


def _emit_tile(context: Any, builder: Any, signature: Any, args: Any, vectors: int) -> None:
    a, b, out = (context.make_array(signature.args[n])(context, builder, args[n]).data for n in range(3))
    row_stride, inner_stride, inner, width, first, last, left, add = args[3:11]
    vector = context.get_value_type(Lanes(signature.args[1].dtype))

    def row_of(matrix: Any, row: Any) -> list[Any]:
        begin = builder.bitcast(builder.gep(matrix, [builder.add(builder.mul(row, width), left)]), vector.as_pointer())
        return [builder.gep(begin, [row.type(n)]) for n in range(vectors)]

    rows = [builder.add(first, first.type(n)) for n in range(_ROWS)]
    rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]  # The last one repeats.
    sums = [[cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in range(vectors)] for _ in rows]
    places = [pair for row, line in zip(rows, sums, strict=True) for pair in zip(line, row_of(out, row), strict=True)]
    with builder.if_then(add):
        for register, address in places:
            builder.store(builder.load(address, align=1), register)
    with cgutils.for_range(builder, inner) as loop:
        right = [builder.load(address, align=1) for address in row_of(b, loop.index)]
        for row, line in zip(rows, sums, strict=True):
            at = builder.add(builder.mul(row, row_stride), builder.mul(loop.index, inner_stride))
            number = broadcast(builder, vector, builder.load(builder.gep(a, [at])))
            for register, part in zip(line, right, strict=True):
                builder.store(llvm_call(builder, "fmuladd", number, part, builder.load(register)), register)
    for register, address in places:
        builder.store(builder.load(register), address, align=1)


@operation
def _tile(
    typing: Any,
    a: Any,
    b: Any,
    out: Any,
    row_stride: Any,
    inner_stride: Any,
    inner: Any,
    width: Any,
    first: Any,
    last: Any,
    left: Any,
    add: Any,
    vectors: Any,
) -> Any:
    """The rows from `first` of `thin_product`, in `vectors` vectors from column `left`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for count in range(1, _VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", args[-1], args[-1].type(count))):
                _emit_tile(context, builder, signature, args, count)

    return types.void(a, b, out, *[types.intp] * 7, types.boolean, types.intp), emit


@compiled
def thin_product(
    a: np.ndarray, transposed: bool, rows: int, inner: int, b: np.ndarray, out: np.ndarray, add: bool
) -> None:
    """`out[:rows] = a[:rows, :inner] @ b[:inner]`, with `a.T` for `a` if `transposed`, and `+=` for `=` if `add`.

    All three are contiguous, and `b` and `out` are the same whole number of vectors wide.
    """
    width, lanes = b.shape[1], BYTES // b.itemsize
    row_stride, inner_stride = (1, a.shape[1]) if transposed else (a.shape[1], 1)
    left = 0
    while left < width:
        remaining = (width - left) // lanes
        vectors = remaining // ((remaining + _VECTORS - 1) // _VECTORS)  # Tiles of about equal width.
        for first in range(0, rows, _ROWS):
            _tile(a, b, out, row_stride, inner_stride, inner, width, first, rows - 1, left, add, vectors)
        left += vectors * lanes
