"""The settings of item ranking."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from geoselect.errors import InputError
from geoselect.pool import Pool
from geoselect.settings import Settings

EASE_MAX_ITEMS = 20_000
"""EASE inverts an items x items matrix, which takes about 10 GB at this size."""

HINGE = {"batch_size": 1024, "lr": 0.005, "radius": 0.35, "epochs": 30}
RECIPES: Mapping[str, Mapping[str, Any]] = {
    "paper": {
        "pool": "2P20+2D20+E20",
        "k": 2,
        "gate": "pair",
        "combine": "weighted_logsumexp",
        "balance": 0.01,
        "pool_loss": 0.0,
        "loss": "hinge",
        "negatives": 1,
        "radius": 0.0,
        "item_bias": False,
        "reg": 0.01,
        "lr": 0.002,
        "lr_decay": 1.0,
    },
    "ease": {"reg": 300.0, "epochs": 1},
    "popularity": {"epochs": 1},
    "als": {"pool": "E64", "reg": 30.0, "epochs": 16},
}


class RankSettings(Settings):
    """How a ranking model is built and trained."""

    model: Literal["geoselect", "paper", "popularity", "ease", "als"] = Field(
        default="geoselect",
        description="`paper` changes the other defaults to those of Zhang and Jiang. The baselines `popularity` and "
        "`ease` are solved in one epoch, and `ease` reads `reg` alone. The baseline `als` reads `reg`, "
        "`confidence` and the width of `pool`.",
    )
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
    confidence: float = Field(default=3.0, gt=0, description="For `als`: a pair's weight, where other cells have 1.")
    batch_size: int = Field(default=128, ge=1, description="Users (`softmax`) or pairs (`hinge`) in a step.")
    lr: float = Field(default=0.02, gt=0, description="Adam's learning rate.")
    lr_decay: float = Field(default=0.95, gt=0, le=1, description="Multiplies the learning rate after each epoch.")
    init_scale: float = Field(default=0.02, gt=0, description="The deviation of the first embeddings.")
    epochs: int = Field(default=40, ge=1, description="The most passes over the training pairs.")
    valid_every: int = Field(default=2, ge=1, description="Epochs between validations. The last epoch always has one.")
    patience: int = Field(default=5, ge=1, description="Stop after this many validations without a better MAP.")

    @classmethod
    def _recipe(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        recipe = RECIPES.get(str(given.get("model")), {})
        flat = {"pool": "E100"} if given.get("similarity") == "dot" else {}
        return {**(HINGE if given.get("loss", recipe.get("loss")) == "hinge" else {}), **recipe, **flat}

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if any(Pool.parse(self.pool).inner):
            raise InputError(f"the C of pool={self.pool} needs relations: use E with similarity=dot")
        if self.similarity == "dot" and any(Pool.parse(self.pool).signs):
            raise InputError(f"similarity=dot needs flat spaces, and the pool is {self.pool}: use a pool such as E100")
        if self.model in ("ease", "als") and self.reg == 0:
            raise InputError(f"model={self.model} needs reg above 0: try {RECIPES[self.model]['reg']:g}")
        return self
