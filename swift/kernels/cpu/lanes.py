"""512-bit vectors as values in numba code. LLVM maps them to whatever registers the processor has.

numba's own vectoriser leaves `pow` scalar, and spends most of a 100-element loop in its remainder. Arrays given to
`load` and `store` are contiguous and indexed as if flat; nothing checks their bounds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.polynomial import Chebyshev, Polynomial

BYTES = 64

operation: Callable[[Any], Any] = intrinsic
"""Compiled code calls an intrinsic without its first argument, which numba's annotations do not know."""


def padded(length: int, dtype: Any) -> int:
    """`length`, rounded up to whole vectors."""
    lanes = BYTES // np.dtype(dtype).itemsize
    return -(-length // lanes) * lanes


def aligned_zeros(rows: int, width: int, dtype: Any) -> np.ndarray:
    """A matrix that starts on a cache line, so that no vector straddles two."""
    size = rows * width * np.dtype(dtype).itemsize
    memory = np.zeros(size + BYTES, dtype=np.uint8)
    start = -memory.ctypes.data % BYTES
    return memory[start : start + size].view(dtype).reshape(rows, width)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, 8 * BYTES // lanes.dtype.bitwidth))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(Lanes(array.dtype)).as_pointer())


def llvm_call(builder: Any, name: str, *args: Any) -> Any:
    vector = args[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(vector, [vector] * len(args))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), args)


def _indices(values: Any) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


def broadcast(builder: Any, vector: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector, None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _indices([0] * vector.count))


@operation
def load(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return Lanes(array.dtype)(array, types.intp), emit


@operation
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@operation
def splat(typing: Any, like: Any, number: Any) -> Any:
    """`number` in every lane, in the precision of the array `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, context.get_value_type(signature.return_type), args[1])

    return Lanes(like.dtype)(like, like.dtype), emit


@operation
def multiply(typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, args: builder.fmul(*args)


@operation
def quotient(typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, args: builder.fdiv(*args)


@operation
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, a, a), lambda context, builder, signature, args: llvm_call(builder, "fmuladd", *args)


@operation
def where_positive(typing: Any, test: Any, value: Any) -> Any:
    """`value` in the lanes where `test` is above 0, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.fcmp_ordered(">", args[0], zero), args[1], zero)

    return test(test, test), emit


@operation
def total(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        while half := sums.type.count // 2:
            halves = [builder.shuffle_vector(sums, sums, _indices(range(at, at + half))) for at in (0, half)]
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, ir.IntType(32)(0))

    return value.dtype(value), emit


def _interpolant(function: Callable[[np.ndarray], np.ndarray], degree: int, low: float, high: float) -> list[float]:
    series = Chebyshev.interpolate(function, degree, domain=[low, high])
    return np.asarray(series.convert(kind=Polynomial).coef).tolist()


def _power32(builder: Any, base: Any, exponent: Any) -> Any:
    """`2 ** (exponent * log2(base))`, each a polynomial on the mantissa and integer arithmetic on the exponent bits."""
    floats = base.type
    integers = ir.VectorType(ir.IntType(32), floats.count)

    def constant(kind: Any, number: float) -> Any:
        return ir.Constant(kind, [number] * kind.count)

    def polynomial(coefficients: list[float], at: Any) -> Any:
        value = constant(floats, coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            value = llvm_call(builder, "fmuladd", value, at, constant(floats, coefficient))
        return value

    mantissa_bits, root_half = constant(integers, 23), constant(integers, int(np.float32(0.5**0.5).view(np.int32)))
    bits = builder.bitcast(base, integers)
    octave = builder.ashr(builder.sub(bits, root_half), mantissa_bits)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(octave, mantissa_bits)), floats)
    near_zero = builder.fsub(mantissa, constant(floats, 1.0))
    slope = polynomial(_interpolant(lambda t: np.log2(1 + t) / t, 6, 0.5**0.5 - 1, 2**0.5 - 1), near_zero)
    logarithm = builder.fmul(exponent, llvm_call(builder, "fmuladd", slope, near_zero, builder.sitofp(octave, floats)))
    whole = llvm_call(builder, "rint", logarithm)
    fraction = polynomial(_interpolant(np.exp2, 5, -0.5, 0.5), builder.fsub(logarithm, whole))
    shift = builder.shl(builder.fptosi(whole, integers), mantissa_bits)
    return builder.bitcast(builder.add(builder.bitcast(fraction, integers), shift), floats)


@operation
def power(typing: Any, base: Any, exponent: Any) -> Any:
    """`base ** exponent` for a normal positive base and an exponent in (0, 1). In float32, good to 1 part in 10^5."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _power32(builder, *args) if base.dtype == types.float32 else llvm_call(builder, "pow", *args)

    return base(base, base), emit
