"""The settings of item ranking."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from geoselect.errors import InputError
from geoselect.pool import Pool
from geoselect.settings import OWN, OwnName, Settings, joined_names, kind_of

METRICS = ("map", "precision_10", "recall_10", "ndcg_10")
CUT_METRICS = ("precision_cut", "recall_cut", "ndcg_cut", "coverage", "popularity")
"""Those that a `cutoff` adds."""

EASE_MAX_ITEMS = 20_000
"""EASE inverts an items x items matrix, which takes about 10 GB at this size."""

Model = Literal["geoselect", "paper", "popularity", "ease", "als", "filter", "neighbours", "sparse_ease", "jury"]
CLOSED_FORMS = ("popularity", "ease", "filter", "neighbours", "sparse_ease")
"""The models that one epoch solves."""

EXPERTS, EVIDENCE = "geoselect+filter+sparse_ease", ("counts", "neighbours", "time")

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
    "filter": {"epochs": 1},
    "neighbours": {"epochs": 1},
    "sparse_ease": {"reg": 8.0, "epochs": 1},
    OWN: {"pool": "E64", "lr": 0.01},
}


class RankSettings(Settings):
    """How a ranking model is built and trained."""

    model: Model | OwnName = Field(
        default="geoselect",
        description="`paper` changes the other defaults to those of Zhang and Jiang. `als` reads `reg`, `confidence` "
        "and the width of `pool`; `ease` reads `reg`; `filter` reads `components`, `low_pass` and `damping`; "
        "`neighbours` reads `neighbours` and `damping`, and `sparse_ease` also `reg`. `jury` orders a shortlist from "
        "several such experts, counts and times. `module:Class` names your own model.",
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
    confidence: float = Field(default=3.0, gt=0, description="For `als`: a pair's weight, where other cells have 1.")
    components: int = Field(default=64, ge=0, le=4096, description="For `filter`: the leading eigenvectors to level.")
    low_pass: float = Field(
        default=2.0, ge=0, le=1000, description="For `filter`: their level, in multiples of the next eigenvalue."
    )
    neighbours: int = Field(
        default=100, ge=1, le=2048, description="For `neighbours` and `sparse_ease`: the weights of each item."
    )
    damping: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="`filter`, `neighbours` and `sparse_ease` divide an item's score by its popularity to this power.",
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

    experts: str = Field(default=EXPERTS, description="The models that a jury trains, joined by `+`.")
    evidence: str = Field(
        default="+".join(EVIDENCE),
        description="What a jury's judge sees besides its experts: `counts`, `neighbours` and `time`, or `none`.",
    )
    shortlist: int = Field(default=128, ge=10, le=2048, description="The candidates that a jury's judge orders.")

    @field_validator("experts", "evidence")
    @classmethod
    def _known_names(cls, value: str, field: ValidationInfo) -> str:
        return joined_names(value, ("geoselect", *RECIPES) if field.field_name == "experts" else (*EVIDENCE, "none"))

    @property
    def _evidence(self) -> frozenset[str]:
        return frozenset(self.evidence.split("+"))

    @property
    def _title(self) -> str:
        """A single model's name in messages."""
        return f"{self.model} {self.pool}" if self.model in ("geoselect", "paper") else self.model

    @classmethod
    def _stored(cls, values: Mapping[str, Any]) -> "RankSettings":
        """Settings that another version stored. One that is newer than they are has its plain default."""
        return RankSettings(**{name: values.get(name, own.default) for name, own in RankSettings.model_fields.items()})

    @property
    def _trains_on(self) -> bool:
        """Whether a training can go on from a saved model. Under smoothing, what was learned is not saved."""
        return self.model not in CLOSED_FORMS and not self.smoothing

    def _retraced(self, epochs: int) -> Self:
        return super()._retraced(epochs) if self._trains_on else self.model_copy(update={"epochs": epochs})

    @property
    def _starts_spectrally(self) -> bool:
        """Under a gate, that start validates worse than a random one."""
        return self.loss == "softmax" and self.radius > 0 and not self._gated

    @classmethod
    def _recipe(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        recipe = RECIPES.get(kind_of(given.get("model")), {})
        flat = {"pool": "E100"} if given.get("similarity") == "dot" else {}
        return {**(HINGE if given.get("loss", recipe.get("loss")) == "hinge" else {}), **recipe, **flat}

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if any(Pool.parse(self.pool).inner):
            raise InputError(f"the C of pool={self.pool} needs relations: use E with similarity=dot")
        if self.similarity == "dot" and any(Pool.parse(self.pool).signs):
            raise InputError(f"similarity=dot needs flat spaces, and the pool is {self.pool}: use a pool such as E100")
        if self.model in ("ease", "als", "sparse_ease") and self.reg == 0:
            raise InputError(f"model={self.model} needs reg above 0: try {RECIPES[self.model]['reg']:g}")
        if self._kind == OWN and (self.loss != "softmax" or self.smoothing):
            raise InputError(f"model={self.model} is trained by loss=softmax alone, with reg for its penalty")
        if self.model == "jury" and (self.cutoff or 0) > self.shortlist:
            raise InputError(
                f"cutoff={self.cutoff} is beyond the jury's shortlist: set shortlist={self.cutoff} or more"
            )
        return self
