"""The settings of link prediction."""

from typing import Any, Literal, Self

from pydantic import Field

from geoselect.registry import declared_settings
from geoselect.settings import Settings

_Declared: Any = declared_settings("link")


class LinkSettings(_Declared, Settings):
    """How a link model is built and trained."""

    task_name = "link"

    pool: str = Field(
        default="4D100+E100",
        description="The spaces: `4D100+E100` is four spheres and a flat space of 100 dimensions. `P` is the ball, "
        "and `C` is scored by ComplEx's product. A model without spaces takes only the width.",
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
    loss: Literal["logistic", "softmax", "cross_entropy"] = Field(
        default="logistic",
        description="A logistic loss on a triple and each of its negatives; a softmax among them; or the "
        "cross-entropy over all entities.",
    )
    candidates: int = Field(
        default=0,
        ge=0,
        description="`cross_entropy` estimates its sum from the batch's answers and this many drawn ones. 0 is all.",
    )
    products: Literal["float32", "bfloat16", "auto"] = Field(
        default="float32",
        description="The precision of `cross_entropy`'s inner products. "
        "`auto` is `bfloat16` on a CPU that has AVX-512 BF16; on other CPUs that is slow.",
    )
    self_answers: bool = Field(
        default=True,
        description="If false, an entity ranks last as its own answer, unless the relation has a loop in training.",
    )
    adversarial: float = Field(
        default=0.0, ge=0, description="The logistic loss weighs negatives by a softmax of this times their scores."
    )
    reg: float = Field(default=0.0, ge=0, description="The weight of the N3 penalty on a baseline, or on `C` spaces.")
    relation_loss: float = Field(
        default=0.0, ge=0, description="The weight of predicting a triple's relation, by a baseline or by `C` spaces."
    )
    dropout: float = Field(
        default=0.0,
        ge=0,
        lt=1,
        description="The share of entity coordinates dropped by a baseline, or by a pool with `C`.",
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
    optimiser: Literal["rowwise", "adam", "adagrad"] = Field(
        default="rowwise",
        description="Steps the rows that a step touched. `rowwise` is Adam with one second moment for each entity "
        "and no momentum, and gives angles a higher rate.",
    )
    lr: float = Field(default=0.005, gt=0, description="The learning rate.")
    lr_decay: float = Field(default=0.93, gt=0, le=1, description="Multiplies the learning rate after each epoch.")
    init_scale: float = Field(default=1e-3, gt=0, description="The deviation of the first embeddings.")
    epochs: int = Field(default=40, ge=1, description="The most passes over the triples and their reciprocals.")
    valid_every: int = Field(default=4, ge=1, description="Epochs between validations. The last epoch always has one.")
    patience: int = Field(default=3, ge=1, description="Stop after this many validations without a better MRR.")

    def retraced(self, epochs: int) -> Self:
        """Adagrad's sums start from 0 again, so a short training at the old rate would undo more than it learns."""
        settings = super().retraced(epochs)
        lower = epochs / self.epochs if self.optimiser == "adagrad" else 1
        return settings.model_copy(update={"lr": settings.lr * min(1, lower)})
