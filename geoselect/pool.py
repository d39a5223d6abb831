"""Pools of spaces, and their signatures."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise

from geoselect.errors import InputError

MAX_SPACES = 256
MAX_DIMENSIONS = 65_536
INNER = 8.0
"""A `C` space scores this times <x, v>. A flat one's -d^2 holds the same term, so one rate and one scale suit both."""

_SIGNS = {"P": -1, "E": 0, "D": 1, "C": 0}
_TERM = re.compile(r"([0-9]{0,9})([PEDC])([0-9]{1,9})")


@dataclass(frozen=True)
class Pool:
    """N spaces whose coordinates lie side by side in one table row."""

    kinds: tuple[str, ...]
    """Of each space: `P` (Poincare ball), `E` (flat), `D` (projected sphere) or `C` (complex, by inner product)."""
    sizes: tuple[int, ...]

    @classmethod
    def parse(cls, signature: str) -> Pool:
        """Read a signature such as `4D100+E100`: four spheres and one flat space, of 100 dimensions each."""
        terms = []
        for text in signature.upper().split("+"):
            match = _TERM.fullmatch(text.strip())
            if match is None or int(match[1] or 1) == 0 or int(match[3]) == 0:
                raise InputError(
                    f"pool {signature!r} is not a signature: join terms such as 4D100 with '+', each an optional "
                    "count, then P (ball), E (flat), D (sphere) or C (complex), then the dimensions"
                )
            if match[2] == "C" and int(match[3]) % 2:
                raise InputError(f"pool {signature!r} cannot pair {match[3]} dimensions: give C an even number")
            terms.append((int(match[1] or 1), match[2], int(match[3])))
        if sum(n for n, _, _ in terms) > MAX_SPACES or sum(n * size for n, _, size in terms) > MAX_DIMENSIONS:
            raise InputError(
                f"pool {signature!r} is too large: use at most {MAX_SPACES} spaces and {MAX_DIMENSIONS} dimensions"
            )
        return cls(
            tuple(kind for n, kind, _ in terms for _ in range(n)),
            tuple(size for n, _, size in terms for _ in range(n)),
        )

    def __str__(self) -> str:
        runs = [(len(list(run)), *space) for space, run in groupby(zip(self.kinds, self.sizes, strict=True))]
        return "+".join(f"{n if n > 1 else ''}{kind}{size}" for n, kind, size in runs)

    def __len__(self) -> int:
        return len(self.kinds)

    def is_gated(self, k: int, combine: str) -> bool:
        """Whether a gate picks `k` of the spaces, where 0 is all, or weighs them."""
        return 0 < k < len(self) or (combine == "weighted_logsumexp" and len(self) > 1)

    @property
    def dimensions(self) -> int:
        """The width of a table row."""
        return sum(self.sizes)

    @property
    def signs(self) -> tuple[int, ...]:
        """The sign of each space's curvature."""
        return tuple(_SIGNS[kind] for kind in self.kinds)

    @cached_property
    def inner(self) -> tuple[bool, ...]:
        """Whether each space scores by an inner product, and not by a distance."""
        return tuple(kind == "C" for kind in self.kinds)

    @cached_property
    def columns(self) -> tuple[slice, ...]:
        """Where each space lies in a table row."""
        return tuple(slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0)))

    @cached_property
    def planes(self) -> tuple[slice, ...]:
        """Where each space lies in a row of rotation angles: it has one for each pair of its coordinates."""
        return tuple(slice(*ends) for ends in pairwise(accumulate((size // 2 for size in self.sizes), initial=0)))
