"""The settings of item ranking."""

from typing import Any, Literal

from pydantic import Field

from geoselect.registry import declared_settings
from geoselect.settings import Settings

METRICS = ("map", "precision_10", "recall_10", "ndcg_10", "hits_10")
CUT_METRICS = ("precision_cut", "recall_cut", "ndcg_cut", "coverage", "popularity")
"""Those that a `cutoff` adds."""
STORED_METRICS = (*METRICS[:4], *CUT_METRICS, *METRICS[4:])
"""As a checkpoint lists them. A new one goes last."""

_Declared: Any = declared_settings("rank")


class RankSettings(_Declared, Settings):
    """How a ranking model is built and trained."""

    task_name = "rank"

    pool: str = Field(
        default="P100",
        description="The spaces: `2P20+2D20+E20` is two balls, two spheres and a flat space of 20 dimensions each.",
    )
    curvature: float = Field(
        default=1.0,
        gt=0,
        le=100,
        description="The size of the curvature, or where it starts if it is learned. Each space's kind gives its sign.",
    )
    learn_curvature: Literal["none", "space"] = Field(
        default="none", description="Keep curvature fixed, or learn it per space."
    )
    similarity: Literal["distance", "dot"] = Field(
        default="distance", description="A space's score: minus the squared distance or, if flat, the dot product."
    )
    gate: Literal["user", "pair"] = Field(
        default="user",
        description="What picks the K spaces: a table by user, or the paper's noisy linear gate on user and item.",
    )
    radius: float = Field(
        default=0.6,
        ge=0,
        description="Every embedding is rescaled to this length, which regularises. 0 leaves it free.",
    )
    smoothing: int = Field(
        default=0,
        ge=0,
        le=8,
        description="Embeddings are what this many hops over the training graph make of the learned tables. Every "
        "step then costs as much as the whole graph, so it wants a large `batch_size`.",
    )
    item_bias: bool = Field(default=True, description="Learn a bias for each item.")
    scale: float = Field(default=1.0, gt=0, description="Multiplies every score.")
    loss: Literal["softmax", "hinge"] = Field(
        default="softmax",
        description="Cross-entropy of a user's items among the candidates, or a hinge on each pair. `hinge` changes "
        "the defaults of `batch_size`, `lr`, `radius` and `epochs`.",
    )
    candidates: int = Field(
        default=8192,
        ge=1,
        description="`softmax` scores all items if there are at most this many; else the batch's and this many drawn.",
    )
    negatives: int = Field(default=5, ge=1, le=4096, description="`hinge` takes the hardest of this many drawn items.")
    margin: float = Field(default=0.5, gt=0, description="The hinge's margin.")
    reg: float = Field(
        default=0.0,
        ge=0,
        description="The weight of the squared lengths of a step's embeddings, or a baseline's ridge.",
    )
    damping: float = Field(
        default=0.2, ge=0, le=1, description="An item's score is divided by its popularity to this power."
    )
    batch_size: int = Field(default=128, ge=1, description="Users (`softmax`) or pairs (`hinge`) in a step.")
    lr: float = Field(default=0.02, gt=0, description="Adam's learning rate.")
    lr_decay: float = Field(default=0.95, gt=0, le=1, description="Multiplies the learning rate after each epoch.")
    init_scale: float = Field(default=0.02, gt=0, description="The deviation of the first embeddings.")
    epochs: int = Field(default=40, ge=1, description="The most passes over the training pairs.")
    valid_every: int = Field(default=2, ge=1, description="Epochs between validations. The last epoch always has one.")
    patience: int = Field(default=5, ge=1, description="Stop after this many validations without a better MAP.")
    cutoff: int | None = Field(
        default=None,
        ge=1,
        description="Also measure each user's top this many: `precision_cut`, `recall_cut`, `ndcg_cut`, `coverage` "
        "and `popularity`.",
    )

    @property
    def trains_on(self) -> bool:
        """Under smoothing, what was learned is not saved."""
        return super().trains_on and not self.smoothing

    @property
    def starts_spectrally(self) -> bool:
        """Under a gate, that start validates worse than a random one."""
        return self.loss == "softmax" and self.radius > 0 and not self.is_gated
