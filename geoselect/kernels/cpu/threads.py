"""Running a kernel's parts on numba's threads.

A `prange` around a kernel makes numba optimise all of the kernel's code three more times. So there is one `prange`,
which knows a kernel by its address alone. A kernel's last arguments are `part` and `parts`, and it begins with

    if part == EVERY:
        return in_parts(this_call(), parts)
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from geoselect.kernels.cpu.compiled import cached, serial

EVERY = -1

_I64 = ir.IntType(64)
_ONE_PART = ir.FunctionType(ir.IntType(32), [_I64, _I64])
"""From the address of a call's arguments, and a part, to the status that every compiled function returns."""
_CALL = types.UniTuple(types.int64, 2)
_primitive: Callable[[Any], Any] = intrinsic
_prange: Callable[[int], range] = numba.prange


def threaded(kernel: Callable[..., Any]) -> Callable[..., None]:
    """The compiled kernel without its argument `part`: it runs all of them."""
    compiled = serial(kernel)
    return wraps(kernel)(lambda *given: compiled(*given[:-1], EVERY if given[-1] > 1 else 0, given[-1]))


@_primitive
def this_call(_: Any) -> Any:
    """The addresses of a function that repeats the running call for another `part`, and of this call's arguments."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        kernel = builder.function
        # The first two are where the result and an exception go.
        outputs, arguments = kernel.args[:2], cgutils.make_anonymous_struct(builder, kernel.args[2:])
        again = ir.Function(builder.module, _ONE_PART, f"one_part_of_{kernel.name}")
        again.linkage, inside = "internal", ir.IRBuilder(again.append_basic_block())
        stored = inside.load(inside.inttoptr(again.args[0], arguments.type.as_pointer()))
        *rest, _part, parts = (inside.extract_value(stored, place) for place in range(len(arguments.type)))
        room = [inside.alloca(output.type.pointee) for output in outputs]
        inside.ret(inside.call(kernel, [*room, *rest, again.args[1], parts]))
        addresses = again, cgutils.alloca_once_value(builder, arguments)
        return context.make_tuple(builder, _CALL, [builder.ptrtoint(each, _I64) for each in addresses])

    return _CALL(), emit


@_primitive
def _fails(_: Any, function: Any, arguments: Any, part: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        status = builder.call(builder.inttoptr(values[0], _ONE_PART.as_pointer()), values[1:])
        ends = (builder.icmp_signed("!=", status, status.type(code)) for code in (0, -2))  # A value, or None.
        return builder.and_(*ends)

    return types.boolean(types.int64, types.int64, types.int64), emit


@cached(parallel=True)
def in_parts(call: tuple[int, int], parts: int) -> None:
    (function, arguments), failures = call, 0
    for part in _prange(parts):
        failures += _fails(function, arguments, part)
    if failures:
        raise MemoryError("a kernel's thread could not allocate its working memory")
