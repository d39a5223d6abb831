"""The settings of link prediction."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from geoselect.errors import InputError
from geoselect.link.recipes import BASELINES, baseline_recipe
from geoselect.settings import Settings

PAPER = {
    "pool": "4D100+E100",
    "k": 2,
    "curvature": 1.0,
    "gate": "conv",
    "combine": "weighted_logsumexp",
    "balance": 0.01,
    "pool_loss": 0.0,
    "loss": "logistic",
    "negatives": 50,
    "scale": 1.0,
    "optimiser": "adam",
    "lr": 0.005,
    "lr_decay": 1.0,
    "patience": 10,
}


class LinkSettings(Settings):
    """How a link model is built and trained."""

    model: Literal["geoselect", "paper", "transe", "distmult", "complex", "rotate"] = Field(
        default="geoselect",
        description="The recipe, which changes the other defaults. `paper` is that of Zhang and Jiang. "
        "The last four are baselines: they have no gate or curvature, and take only their width from `pool`.",
    )
    pool: str = Field(
        default="4D100+E100",
        description="The spaces: `4D100+E100` is four spheres and a flat space of 100 dimensions; `P` is the ball.",
    )
    curvature: float = Field(
        default=0.1,
        gt=0,
        le=100,
        description="The size of the curvature, or where it starts if it is learned. Each space's kind gives its sign.",
    )
    learn_curvature: Literal["none", "space", "relation"] = Field(
        default="relation", description="Keep curvature fixed, learn it per space, or learn it per relation and space."
    )
    gate: Literal["relation", "conv", "linear"] = Field(
        default="relation",
        description="What picks the K spaces: a table by relation, or the paper's noisy network on head and relation.",
    )
    scale: float = Field(default=4.0, gt=0, description="Multiplies every score.")
    loss: Literal["logistic", "softmax"] = Field(
        default="logistic", description="A logistic loss on a triple and each negative, or cross-entropy among them."
    )
    adversarial: float = Field(
        default=0.0, ge=0, description="The logistic loss weighs negatives by a softmax of this times their scores."
    )
    reg: float = Field(default=0.0, ge=0, description="The weight of a baseline's N3 penalty.")
    relation_loss: float = Field(
        default=0.0, ge=0, description="For `distmult` and `complex`: the weight of predicting a triple's relation."
    )
    dropout: float = Field(
        default=0.0, ge=0, lt=1, description="The share of entity coordinates that a baseline drops."
    )
    negatives: int = Field(default=64, ge=1, le=65_536, description="Uniformly drawn wrong answers for each triple.")
    hard_negatives: int = Field(
        default=0,
        ge=0,
        le=1024,
        description="Further wrong answers for each triple, drawn from its relation's answers.",
    )
    share: int = Field(default=50, ge=1, description="How many triples share one draw of negatives.")
    batch_size: int = Field(
        default=500, ge=1, description="Triples in a step, over all workers; rounded up to equal groups that share."
    )
    optimiser: Literal["rowwise", "adam"] = Field(
        default="rowwise",
        description="Adam on the rows that a step touched. `rowwise` keeps one second moment for each entity and no "
        "momentum, and gives angles a higher rate.",
    )
    lr: float = Field(default=0.005, gt=0, description="The learning rate.")
    lr_decay: float = Field(default=0.93, gt=0, le=1, description="Multiplies the learning rate after each epoch.")
    init_scale: float = Field(default=1e-3, gt=0, description="The deviation of the first embeddings.")
    epochs: int = Field(default=40, ge=1, description="The most passes over the triples and their reciprocals.")
    valid_every: int = Field(default=4, ge=1, description="Epochs between validations. The last epoch always has one.")
    patience: int = Field(default=3, ge=1, description="Stop after this many validations without a better MRR.")

    @classmethod
    def _recipe(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return PAPER if given.get("model") == "paper" else baseline_recipe(given)

    @model_validator(mode="after")
    def _penalties_apply(self) -> Self:
        if self.model not in BASELINES and (self.reg or self.dropout):
            raise InputError(f"model={self.model} has no reg or dropout: they are for {', '.join(BASELINES)}")
        if self.relation_loss and self.model not in ("distmult", "complex"):
            raise InputError(f"model={self.model} has no relation_loss: it is for distmult and complex")
        return self
