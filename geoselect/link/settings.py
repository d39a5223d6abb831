"""The settings of link prediction."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from geoselect.errors import InputError
from geoselect.link.recipes import BASELINES, EXPERTS, recipe_of
from geoselect.pool import Pool
from geoselect.settings import OWN, OwnName, Settings, joined_names

EVIDENCE = ("counts", "paths", "constants", "types")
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

    model: Literal["geoselect", "paper", "transe", "distmult", "complex", "rotate", "jury"] | OwnName = Field(
        default="geoselect",
        description="The recipe, which changes the other defaults. `paper` is that of Zhang and Jiang. "
        "The next four are baselines: they have no gate or curvature, and take only their width from `pool`. "
        "`jury` orders a shortlist from several such experts, mined rules and counts. "
        "`module:Class` names your own model.",
    )
    pool: str = Field(
        default="4D100+E100",
        description="The spaces: `4D100+E100` is four spheres and a flat space of 100 dimensions. `P` is the ball, "
        "and `C` is scored by ComplEx's product.",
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
    products: Literal["float32", "bfloat16"] = Field(
        default="float32",
        description="The precision of `cross_entropy`'s inner products. "
        "On a CPU, `bfloat16` is slow without AVX-512 BF16 or AMX.",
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
        default=0.0,
        ge=0,
        description="For `distmult`, `complex` and `C` spaces: the weight of predicting a triple's relation.",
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
    experts: str = Field(default=EXPERTS, description="The models that a jury trains, joined by `+`.")
    evidence: str = Field(
        default="+".join(EVIDENCE),
        description="What a jury's judge sees besides its experts: `counts`, `paths`, `constants` and, if the "
        "graph has any, `types`; or `none`.",
    )
    shortlist: int = Field(default=128, ge=10, le=2048, description="The candidates that a jury's judge orders.")
    rule_length: int = Field(
        default=0,
        ge=0,
        le=6,
        description="The most steps of a path rule. 0 is 3 on a dense graph and 6 on a sparse one.",
    )

    @field_validator("experts", "evidence")
    @classmethod
    def _known_names(cls, value: str, field: ValidationInfo) -> str:
        allowed = ("geoselect", "paper", *BASELINES, OWN) if field.field_name == "experts" else (*EVIDENCE, "none")
        return joined_names(value, allowed)

    @property
    def _evidence(self) -> frozenset[str]:
        return frozenset(self.evidence.split("+"))

    @property
    def _title(self) -> str:
        """A single model's name in messages."""
        return self.model if self._kind in (*BASELINES, OWN) else f"{self.model} {self.pool}"

    def _retraced(self, epochs: int) -> Self:
        """Adagrad's sums start from 0 again, so a short training at the old rate would undo more than it learns."""
        settings = super()._retraced(epochs)
        lower = epochs / self.epochs if self.optimiser == "adagrad" else 1
        return settings.model_copy(update={"lr": settings.lr * min(1, lower)})

    @classmethod
    def _stored(cls, values: Mapping[str, Any]) -> "LinkSettings":
        """Settings that another version stored. One that is newer than they are has its plain default."""
        return LinkSettings(
            **{name: values.get(name, field.default) for name, field in LinkSettings.model_fields.items()}
        )

    @classmethod
    def _recipe(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return PAPER if given.get("model") == "paper" else recipe_of(given)

    @model_validator(mode="after")
    def _penalties_apply(self) -> Self:
        if self.model == "jury":
            return self  # Its experts' own settings are checked.
        if self._kind == OWN:
            if self.loss != "cross_entropy" or self.dropout or self.relation_loss:
                raise InputError(f"model={self.model} is trained by loss=cross_entropy alone, with reg for its penalty")
            return self
        inner = self.model not in BASELINES and any(Pool.parse(self.pool).inner)
        if self.model not in BASELINES and not inner and (self.reg or self.dropout):
            raise InputError(f"pool={self.pool} has no reg or dropout: they are for C spaces, {', '.join(BASELINES)}")
        if self.relation_loss and not inner and self.model not in ("distmult", "complex"):
            raise InputError(f"model={self.model} has no relation_loss: it is for C spaces, distmult and complex")
        if self.loss == "cross_entropy" and self.combine != "sum":
            raise InputError(f"loss=cross_entropy needs combine=sum, not {self.combine}")
        return self
