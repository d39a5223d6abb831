"""Table 1 of Zhang and Jiang by their recipe, beside their published MRR and our default."""

from collections.abc import Mapping, Sequence

from geoselect import LinkSettings, Pool
from pipelines.reproduce.link_lines import LinkStudy
from pipelines.reproduce.study import Given, Line

GRAPHS = ("wn18rr", "fb15k-237")
SPHERE = (".492", ".293")
PRODUCTS = (".468 to .484", ".308 to .321")
"""The range of the paper's four products. Ours are the products of its four gated pools."""
GATED = {
    "3P100+2D100": (".500", ".530"),
    "4D100+E100": (".526", ".525"),
    "4P100+D100": (".504", ".515"),
    "2P100+2D100+E100": (".522", ".526"),
}
_PUBLISHED = (
    "paper_mrr is published; for a product it is the range of the paper's four. "
    "The paper's gated figures are not comparable: see docs/quality.md."
)


def _narrowed(signature: str, times: int) -> str:
    pool = Pool.parse(signature)
    return str(Pool(pool.kinds, tuple(max(2, size // times) for size in pool.sizes)))


def lines(narrower: int, recipe: Given, grid: Sequence[Given]) -> list[Line]:
    def papers(kind: str, signature: str, published: Sequence[str], given: Given) -> Line:
        pool = _narrowed(signature, narrower)
        cells: Mapping[str, Given] = {graph: {"paper_mrr": mrr} for graph, mrr in zip(GRAPHS, published, strict=True)}
        return Line({"model": kind, "pool": pool}, {"model": "paper", "pool": pool, **recipe, **given}, grid, cells)

    whole: Given = {"k": 0, "combine": "sum"}
    default = _narrowed(LinkSettings().pool, narrower)
    return [
        papers("sphere", "D500", SPHERE, whole),
        *(papers("product", pool, PRODUCTS, whole) for pool in GATED),
        *(papers("gated, K = 2", pool, published, {"k": 2}) for pool, published in GATED.items()),
        Line({"model": "our default", "pool": default}, {"pool": default}),
    ]


FULL = LinkStudy(
    f"Table 1 at full size: the paper's dimensions, rates and stopping rule, for up to 200 epochs. {_PUBLISHED}",
    lines(1, {"epochs": 200, "valid_every": 1}, [{"lr": lr} for lr in (0.01, 0.005, 0.001)]),
    {graph: {} for graph in GRAPHS},
    seeds=5,
)
REDUCED = LinkStudy(
    "Table 1 at reduced size: a fifth of the paper's dimensions, 8 epochs on WN18RR and 3 on FB15K-237, no tuning. "
    f"No model has converged. {_PUBLISHED}",
    lines(5, {"lr": 0.01}, ({},)),
    {graph: {"epochs": epochs, "valid_every": epochs} for graph, epochs in zip(GRAPHS, (8, 3), strict=True)},
    seeds=1,
)
