"""What the reports of the link and rank tasks share: the data's curvature, the spaces, and the gate's choices."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import compress

import numpy as np

from geoselect import Pool
from geoselect.curvature import CurvatureEstimate, estimate_curvature
from pipelines.base.settings import Value
from pipelines.render.blocks import BLUE, COLOURS, GREY, ORANGE, Bar, Block, Chart, Section, Table
from pipelines.render.subgraph import draw_subgraph, sample_edges

CURVATURE_TITLE, SPACES_TITLE, CHOICES_TITLE = "The data's curvature", "Spaces", "What the gate chose"

_KINDS = {"P": "ball", "E": "flat", "D": "sphere", "C": "complex"}
_GEOMETRIES = {"P": "hyperbolic (P)", "E": "Euclidean (E)", "D": "spherical (D)", "C": "ComplEx's product (C)"}
_MOST_INPUTS, _MOST_IN_A_GROUP, _AT_ONCE = 50_000, 4_000, 8192
_OTHERS = "other combinations"


def pool_traits(settings: Mapping[str, Value]) -> dict[str, Value]:
    """A search seldom draws one pool twice, so a pool is described by what pools have in common."""
    traits = dict(settings)
    if signature := traits.pop("pool", None):
        pool = Pool.parse(str(signature))
        traits |= {"pool: spaces": len(pool), "pool: dimensions of a space": pool.dimensions // len(pool)}
        traits |= {f"pool: share of {_KINDS[kind]}s": pool.kinds.count(kind) / len(pool) for kind in "PD"}
        traits["pool: complex dimensions"] = sum(compress(pool.sizes, pool.inner))
    return traits


def space_names(pool: Pool) -> list[str]:
    """Such as `ball 1`, `ball 2`, `flat`."""
    return [
        _KINDS[kind] + f" {pool.kinds[: place + 1].count(kind)}" * (pool.kinds.count(kind) > 1)
        for place, kind in enumerate(pool.kinds)
    ]


def curvature_cells(found: CurvatureEstimate | None) -> dict[str, object]:
    if found is None:
        return {"curvature": "none", "triangles: thin, flat, fat": ""}
    shares = (found.negative, max(0.0, 1 - found.negative - found.positive), found.positive)
    bar = Bar(list(zip(shares, (BLUE, GREY, ORANGE), strict=True)), ", ".join(f"{share:.0%}" for share in shares))
    return {"curvature": f"{found.mean:+.3f} ± {found.error:.3f}", "triangles: thin, flat, fat": bar}


def curvature_blocks(edges: np.ndarray, graph: str) -> list[Block]:
    if (found := estimate_curvature(edges)) is None:
        return ["No node of the training graph has two neighbours, so it has no curvature to estimate."]
    caption = (
        f"The triangle estimate of Gu et al. (2019) on {graph}: the mean of {found.triangles:,} sampled triangles, "
        "with its standard error. Thin triangles, as in a tree, count down to -1 and suit a ball; fat ones, as on a "
        "cycle, count up to +1 and suit a sphere. It is not on the scale of a model's curvatures."
    )
    return [Table("", [curvature_cells(found)], caption)]


def spaces_table(pool: Pool, curvatures: np.ndarray, start: float) -> Table:
    """`curvatures` is [N], or [rows, N] where they differ by relation."""
    values, rows = np.atleast_2d(curvatures), []
    learned = not np.allclose(values, start * np.array(pool.signs), rtol=1e-4)
    for name, kind, size, own in zip(space_names(pool), pool.kinds, pool.sizes, values.T, strict=True):
        cells = {"curvature": float(np.median(own))}
        if np.ptp(values, 0).any():
            cells |= {"lowest": float(own.min()), "highest": float(own.max())}
        about = {"space": name, "geometry": _GEOMETRIES[kind], "dimensions": size}
        rows.append(about | (dict.fromkeys(cells) if kind == "C" else cells))
    caption = f"Curvatures were {'learned, from a size of' if learned else 'fixed at a size of'} {start:.4g}."
    if np.ptp(values, 0).any():
        caption += " Each relation has its own in either direction; these are their median and range."
    return Table("Curvatures", rows, caption if any(pool.signs) else "")


class Choices:
    """A gate's choices on training rows. `choose` gives the spaces [B, K] of B rows; `what` names the rows."""

    def __init__(self, pool: Pool, choose: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray, what: str) -> None:
        self._names, self._choose = space_names(pool), choose
        self._spaces = self._chosen(_sampled(inputs, _MOST_INPUTS))
        self._scope = f"{'all' if len(inputs) <= _MOST_INPUTS else 'a sample of'} {len(self._spaces):,} {what}"
        self.k = self._spaces.shape[1]
        self.gated = self.k < len(pool)
        self._counts = Counter(self._combinations(self._spaces))
        common = (name for name, _ in self._counts.most_common())
        self._colours = dict(zip(common, COLOURS, strict=False)) | {_OTHERS: GREY}

    def _chosen(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([self._choose(rows[at : at + _AT_ONCE]) for at in range(0, len(rows), _AT_ONCE)])

    def _combinations(self, spaces: np.ndarray) -> list[str]:
        distinct, places = np.unique(np.sort(spaces), axis=0, return_inverse=True)
        names = [" + ".join(self._names[space] for space in row) for row in distinct]
        return [names[place] for place in places.ravel()]

    def _coloured(self, combinations: Sequence[str]) -> list[str]:
        return [name if name in self._colours else _OTHERS for name in combinations]

    def spaces_section(self, table: Table, *more: Block) -> Section:
        size = len(self._names)
        if not self.gated:
            kind = "one space" if size == 1 else f"all its {size} spaces for every input"
            return Section(SPACES_TITLE, [f"This model uses {kind}, so a gate has nothing to choose.", table, *more])
        shares = np.bincount(self._spaces.ravel(), minlength=size) / len(self._spaces)
        rows = [{**row, "chosen for": _share(share, BLUE)} for row, share in zip(table.rows, shares, strict=True)]
        text = (
            f"The gate chooses {self.k} of {size} spaces. By chance, each would get {self.k / size:.0%} of the inputs."
        )
        return Section(SPACES_TITLE, [text, Table(table.title, rows, table.caption), *more])

    def overall(self) -> Table:
        counts = Counter(self._coloured(list(self._counts.elements())))
        rows = [
            {"combination": name, "share": _share(counts[name] / len(self._spaces), colour)}
            for name, colour in self._colours.items()
            if counts[name]
        ]
        possible = math.comb(len(self._names), self.k)
        caption = f"Over {self._scope}, {len(self._counts):,} of the {possible:,} possible combinations were chosen."
        return Table("Overall", rows, f"{caption} The colours are the same below.")

    def cells(self, rows: np.ndarray) -> dict[str, object]:
        """The columns of a table that say what was chosen for a group of rows."""
        chosen = self._combinations(self._chosen(_sampled(rows, _MOST_IN_A_GROUP)))
        (first, count), counts = Counter(chosen).most_common(1)[0], Counter(self._coloured(chosen))
        parts = [(counts[name] / len(chosen), colour) for name, colour in self._colours.items() if counts[name]]
        return {"choices, and the commonest": Bar(parts, f"{first} ({count / len(chosen):.0%})")}

    def subgraph(self, rows: np.ndarray, edges: np.ndarray, name: Callable[[int], str], arrows: str) -> list[Block]:
        """`edges` are the `rows` as pairs of nodes, and `arrows` says what an arrow stands for."""
        if (edges[:, 0] == edges[:, 1]).all():
            return []

        def kinds(places: np.ndarray) -> list[str]:
            return self._coloured(self._combinations(self._chosen(rows[places])))

        places = sample_edges(edges, kinds)
        caption = (
            f"{arrows} The piece grows from the busiest node and favours choices that it lacks, so it shows their "
            "variety and not their shares. Not every edge between these nodes is drawn."
        )
        return [
            Chart(
                "A piece of the training graph",
                caption,
                lambda figure: draw_subgraph(figure, edges[places], kinds(places), self._colours, name),
                wide=True,
                height=5.6,
            )
        ]


def no_spaces(model: str) -> Section:
    return Section(SPACES_TITLE, [f"The model {model} has no spaces, so there are no curvatures or choices to show."])


def _share(share: float, colour: str) -> Bar:
    return Bar([(share, colour)], f"{share:.1%}")


def _sampled(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
