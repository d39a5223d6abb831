"""ComplEx's product, and the penalty and second loss that go with it. A row holds real parts, then imaginary ones."""

from typing import Any

import torch
from torch import Tensor


class _Product(torch.autograd.Function):
    """Autograd's own form of this takes twice the passes over memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, sign: int) -> Tensor:
        ctx.save_for_backward(x, y)
        ctx.sign = sign
        return _multiply(x, y, sign)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, y), (grad,) = ctx.saved_tensors, grads
        by_x = _multiply(y, grad, -1) if ctx.sign > 0 else _multiply(grad, y, -1)
        return by_x, _multiply(x, grad, -ctx.sign), None


def _multiply(x: Tensor, y: Tensor, sign: int) -> Tensor:
    (a, b), (c, d), out = x.chunk(2, -1), y.chunk(2, -1), torch.empty_like(y, memory_format=torch.contiguous_format)
    real, imaginary = out.chunk(2, -1)
    torch.mul(a, c, out=real).addcmul_(b, d, value=-sign)
    torch.mul(a, d, out=imaginary).addcmul_(b, c, value=sign)
    return out


def complex_product(x: Tensor, y: Tensor, *, conjugate: bool = False) -> Tensor:
    """x * y for rows of one shape, or conj(x) * y. So <x * r, t> = <r, conj(x) * t>."""
    return _Product.apply(x, y, -1 if conjugate else 1)


class _Cubes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, parts: int) -> Tensor:
        pairs = rows.unflatten(-1, (parts, -1))
        squares = pairs[..., :1, :].square()
        if parts == 2:
            squares.addcmul_(pairs[..., 1:, :], pairs[..., 1:, :])
        ctx.save_for_backward(pairs, moduli := squares.sqrt())
        return squares.flatten().dot(moduli.flatten())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        pairs, moduli = ctx.saved_tensors
        return (pairs * (moduli * (3 * grads[0]))).flatten(-2), None


def cubes(rows: Tensor, *, paired: bool = True) -> Tensor:
    """The sum of the cubed moduli, of complex numbers or of real ones: the N3 penalty of Lacroix et al. (2018)."""
    return _Cubes.apply(rows, 2 if paired else 1)
