"""The processor's vectors as numbers in numba code, with arithmetic, comparisons, and pointers to load them from.

numba's own vectoriser spends most of a 32- or 100-element loop in its checks and its remainder. Nothing here checks a
bound, and a pointer does not keep its array alive: take pointers only from a function's arguments.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any
Pointer: TypeAlias = Any

_MASKS_ARE_FAST = bool(binding.get_host_cpu_features().get("avx512f"))
LANES = 16 if _MASKS_ARE_FAST else 8

_I32 = ir.IntType(32)
_INTEGERS = ir.VectorType(_I32, LANES)
_primitive: Callable[[Any], Any] = intrinsic


class _VectorType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector[{element}]")


@register_model(_VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), LANES))


_SINGLE, _DOUBLE, _MASK = (_VectorType(element) for element in (types.float32, types.float64, types.boolean))


def _repeat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The values, with each plain number repeated across a vector like the others."""
    element = _kind(*kinds).element
    return [
        value if isinstance(kind, _VectorType) else _repeat(builder, context.cast(builder, value, kind, element))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _kind(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _VectorType)), _SINGLE)


def _llvm(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values, **options)


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.type.element.intrinsic_name}"


def _operator(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        return (result or _kind(a, b)) if isinstance(a, _VectorType) or isinstance(b, _VectorType) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_vectors(context, builder, signature.args, values))

    type_callable(function)(lambda _: typer)
    for kinds in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
        lower_builtin(function, *kinds)(lower)


def _register() -> None:
    # With `contract` alone a product and a sum may fuse, but every sum keeps its order.
    for name, method in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
        for function in getattr(operator, name), getattr(operator, f"i{name}"):
            _operator(function, lambda builder, a, b, m=method: getattr(builder, m)(a, b, flags=["contract"]))
    for function, sign in (operator.lt, "<"), (operator.gt, ">"), (operator.eq, "=="):
        _operator(function, lambda builder, a, b, sign=sign: builder.fcmp_ordered(sign, a, b), _MASK)
    _operator(operator.or_, lambda builder, a, b: builder.or_(a, b))


_register()


def _unary(name: str) -> Any:
    def typer(_: Any, x: Any) -> Any:
        return x(x), lambda _, builder, __, v: _llvm(builder, f"{name}.{_suffix(v[0])}", v[0].type, v[0])

    return _primitive(typer)


sqrt, absolute, rint = _unary("sqrt"), _unary("fabs"), _unary("rint")


@_primitive
def single(_: Any, x: Any) -> Any:
    """A float32 vector from a number or a float64 vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (vector,) = _vectors(context, builder, signature.args, values)
        return builder.fptrunc(vector, context.get_value_type(_SINGLE)) if x == _DOUBLE else vector

    return _SINGLE(x), emit


@_primitive
def double(_: Any, x: Any) -> Any:
    return _DOUBLE(x), lambda context, builder, _, v: builder.fpext(v[0], context.get_value_type(_DOUBLE))


@_primitive
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_vectors(context, builder, signature.args[1:], values[1:]))

    return _kind(a, b)(mask, a, b), emit


@_primitive
def anywhere(_: Any, mask: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(mask), emit


@_primitive
def total(_: Any, x: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        element, name = values[0].type.element, f"vector.reduce.fadd.{_suffix(values[0])}"
        return _llvm(builder, name, element, element(-0.0), values[0], fastmath=["reassoc"])

    return x.element(x), emit


@_primitive
def largest(_: Any, x: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return _llvm(builder, f"vector.reduce.fmax.{_suffix(values[0])}", values[0].type.element, values[0])

    return x.element(x), emit


@_primitive
def exponent(_: Any, x: Any) -> Any:
    """floor(log2 x) of a positive float32 vector."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        biased = builder.lshr(builder.bitcast(values[0], _INTEGERS), _INTEGERS([23] * LANES))
        return builder.sitofp(builder.sub(biased, _INTEGERS([127] * LANES)), values[0].type)

    return _SINGLE(x), emit


@_primitive
def two_to(_: Any, x: Any) -> Any:
    """2^x for whole x from -126 to 127. Adding 2^23 leaves a whole number in a float32's lowest bits."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        biased = builder.bitcast(builder.fadd(values[0], values[0].type([2.0**23 + 127] * LANES)), _INTEGERS)
        return builder.bitcast(builder.shl(biased, _INTEGERS([23] * LANES)), values[0].type)

    return _SINGLE(x), emit


@_primitive
def row(_: Any, array: Any, index: Any) -> Any:
    """A pointer to a row of a contiguous array, whose leading axes count as one."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        parts = context.make_array(array)(context, builder, values[0])
        return builder.gep(parts.data, [builder.mul(values[1], builder.extract_value(parts.shape, array.ndim - 1))])

    return (types.CPointer(array.dtype)(array, types.intp), emit) if array.layout == "C" else None


@_primitive
def shifted(_: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.intp), lambda _, builder, __, values: builder.gep(values[0], values[1:])


def _place(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), ir.VectorType(ir.FloatType(), LANES).as_pointer())


def _first(builder: Any, count: Any) -> Any:
    """The mask of the first `count` lanes."""
    return builder.icmp_signed("<", _INTEGERS(list(range(LANES))), _repeat(builder, builder.trunc(count, _I32)))


def _whole_or_part(builder: Any, count: Any, whole: Callable[[], Any], part: Callable[[Any], Any]) -> None:
    if _MASKS_ARE_FAST:
        part(_first(builder, count))
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (enough, fewer):
        with enough:
            whole()
        with fewer:
            part(_first(builder, count))


@_primitive
def load(_: Any, pointer: Any, offset: Any, count: Any) -> Any:
    """Up to `count` float32 numbers from pointer[offset] on, and zeros in the other lanes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place, kind = _place(builder, *values[:2]), context.get_value_type(_SINGLE)
        found, name = cgutils.alloca_once(builder, kind), f"masked.load.v{LANES}f32.p0"
        _whole_or_part(
            builder,
            values[2],
            lambda: builder.store(builder.load(place, align=4), found),
            lambda mask: builder.store(_llvm(builder, name, kind, place, _I32(4), mask, kind(None)), found),
        )
        return builder.load(found)

    return (_SINGLE(pointer, types.intp, types.intp), emit) if pointer.dtype == types.float32 else None


@_primitive
def store(_: Any, pointer: Any, offset: Any, count: Any, x: Any) -> Any:
    """Write up to `count` lanes from pointer[offset] on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place, name = _place(builder, *values[:2]), f"masked.store.v{LANES}f32.p0"
        _whole_or_part(
            builder,
            values[2],
            lambda: builder.store(values[3], place, align=4),
            lambda mask: _llvm(builder, name, ir.VoidType(), values[3], place, _I32(4), mask),
        )
        return context.get_dummy_value()

    return (types.void(pointer, types.intp, types.intp, _SINGLE), emit) if pointer.dtype == types.float32 else None


@_primitive
def prefetch(_: Any, pointer: Any, offset: Any) -> Any:
    """Start fetching pointer[offset] into the cache."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place = builder.bitcast(builder.gep(values[0], values[1:]), cgutils.voidptr_t)
        _llvm(builder, "prefetch.p0", ir.VoidType(), place, _I32(0), _I32(2), _I32(1))
        return context.get_dummy_value()

    return types.void(pointer, types.intp), emit


@_primitive
def transpose(_: Any, pointer: Any, stride: Any) -> Any:
    """Transpose in place the square of LANES x LANES numbers whose rows are `stride` apart."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        places = [_place(builder, values[0], builder.mul(values[1], values[1].type(i))) for i in range(LANES)]
        rows, half = [builder.load(place, align=4) for place in places], LANES // 2
        zips = [_INTEGERS([first + i // 2 + i % 2 * LANES for i in range(LANES)]) for first in (0, half)]
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in zips]
        for vector, place in zip(rows, places, strict=True):
            builder.store(vector, place, align=4)
        return context.get_dummy_value()

    return types.void(pointer, types.intp), emit
