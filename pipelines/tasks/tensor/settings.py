"""The settings of the `tensor` task."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, create_model, field_validator

from pipelines.data.encoders import AUTO, ENCODER_HELP
from pipelines.data.reading import ReadSettings, column_setting
from swift import MODELS, Options
from swift.registry import SPECS, WEIGHTS

COMPLETION = replace(
    SPECS["cp-hals"],
    name="completion",
    description="Fills gaps by low-rank experts and a learner. Its components are those of `cp-hals`.",
    is_baseline=False,
)


def _text(description: str, default: str | None = None) -> Any:
    return Field(default=default, coerce_numbers_to_str=True, description=description)


def _positive(default: float, description: str) -> Any:
    return Field(default=default, gt=0, allow_inf_nan=False, description=description)


def listed(text: str | None) -> list[str]:
    """The items of a comma-separated setting."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]


class QuerySettings(ReadSettings):
    """How a file's columns make a tensor. `predict` takes these too."""

    index_base: int = Field(default=1, ge=0, le=1, description="Whether a .tns file counts from 0 or from 1.")
    modes: str | None = _text("The columns that index the tensor, by name or position, samples first. Unset: all.")
    value_column: str | None = column_setting("each cell's value")
    text_column: str | None = column_setting("each document's text")
    sample_column: str | None = column_setting(
        "the samples' ids in a table of documents, labels or events (there also as TABLE.COLUMN)"
    )


class TensorData(QuerySettings):
    """The settings that change the prepared data."""

    source: Literal["tns", "mtx", "array", "table", "documents", "events"] | None = Field(
        default=None,
        description="tns, mtx, array (NumPy or MATLAB), table (of coordinates), documents or events. Unset: detected.",
    )
    label_column: str | None = column_setting("each sample's class")
    group_column: str | None = column_setting("groups, such as patients, that no fold may split")
    labels: str | None = _text("A file of samples and their classes, or none to ignore the classes in the data.")
    positive: str | None = _text("Of two classes, the one that PR-AUC is about. Unset: the rarer.")
    events: str | None = _text("One TABLE.COLUMN of codes for each mode after the first, separated by commas.")
    key_column: str | None = column_setting("the key, such as a stay, on which event tables are joined")
    outcome: str | None = _text(
        "Code prefixes, such as 428,I50, that make a sample positive. Their rows stay out of the tensor."
    )
    vocabulary: int = Field(default=100, ge=1, description="The words, or codes of each event table, that are kept.")
    cost_matrices: str | None = _text("MODE=FILE,...: square tables, labelled along both sides, for cost=matrix.")
    embeddings: str | None = _text("MODE=FILE,...: tables of a label and its coordinates, for cost=embeddings.")
    context: str | None = _text(
        "More data of the same kind, without classes. It gives vectors for cost=embeddings, which `train` then uses."
    )
    features: str | None = _text(
        "MODE or MODE=FILE,...: modes whose costs come from text, which `train` then uses. The text is each label "
        "itself, or its row of a side table."
    )
    encoder: str = _text(ENCODER_HELP, AUTO)
    with_counts: bool = Field(
        default=False, description="With classes: the classifier reads each sample's raw counts besides its weights."
    )
    folds: int = Field(default=5, ge=2, le=20, description="With classes: the folds of the cross-validation.")
    holdout: float | None = Field(
        default=None,
        ge=0,
        le=0.5,
        description="The share held out: of the samples for the test with classes (unset: 0.2); otherwise of the "
        "nonzeros, half to validate and half to test (unset: 0.1). 0 fits everything.",
    )
    measure: Literal["auto", "auc", "error"] = Field(
        default="auto",
        description="Without classes: hold out nonzeros for an `auc`; or also zeros, in blocks like the gaps, for the "
        "`error` too. `auto` is `error` where cells are missing or a third of them are not 0.",
        json_schema_extra={"before": "auc"},
    )
    split_seed: int = Field(default=0, ge=0, description="Seeds the folds and what is held out.")

    @field_validator("positive", mode="before")
    @classmethod
    def _truth_as_text(cls, value: object) -> object:
        return str(value) if isinstance(value, bool) else value

    @field_validator(
        "modes",
        "events",
        "outcome",
        "cost",
        "cost_matrices",
        "embeddings",
        "features",
        mode="before",
        check_fields=False,
    )
    @classmethod
    def _lists_as_text(cls, value: object) -> object:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


_declared: dict[str, Any] = {
    name: (float, _positive(weight.default, weight.description)) for name, weight in WEIGHTS.items()
}
_Declared: Any = create_model("Declared", **_declared)
if TYPE_CHECKING:
    _Name = str
else:
    _Name = Literal[(*MODELS, COMPLETION.name)]


class TensorSettings(_Declared, TensorData):
    """Factorise a sparse nonnegative tensor whose first mode holds the samples."""

    model: _Name = Field(
        default="swift", description="SWIFT, a CP baseline or `completion`. Unset: `train` picks by the data."
    )
    rank: int = Field(default=10, ge=1, le=2000, description="The number of components.")
    rho: float = _positive(10.0, "The larger, the less mass moves between unlike indices.")
    lam: float = _positive(0.1, "The weight of the penalties on the transport's marginals.")
    blur: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        description="Scale each cost, so that mass reaches this many times the neighbours that suit so "
        "much data. Null takes costs as they are. `train` sets 1, with `lam` 0.15.",
    )
    deblur: int = Field(default=10, ge=0, description="With `blur`: steps that sharpen the fitted factors again.")
    cost: str = _text(
        "cosine, none, line[:REACH], cycle[:PERIOD], hierarchy[:SEPARATOR], matrix or embeddings: "
        "one for all modes, or one for each, separated by commas.",
        "cosine",
    )
    dense: bool | None = Field(
        default=None, description="Whether costs link all indices or only neighbours. Unset: up to 2,048 indices."
    )
    neighbours: int = Field(default=16, ge=1, description="The nearest indices, itself included, that an index links.")
    epochs: int = Field(default=50, ge=1, description="The most outer steps.")
    tolerance: float = Field(
        default=1e-6, ge=0, description="Stop after three steps that each change the loss by less than this share."
    )
    validate_every: int = Field(default=10, ge=1, description="Epochs between validations. The last is validated too.")
    sweeps: int = Field(default=1, ge=1, description="Transport sweeps in each step.")
    projection_steps: int = Field(default=10, ge=1, description="Steps that fit each new sample's weights.")
    classifier_c: float = _positive(1.0, "The inverse weight of the logistic regression's L2 penalty.")
    precision: Literal["float32", "float64"] = Field(
        default="float32", description="float32 holds rho times the largest cost up to 70, float64 up to 650."
    )
    start: Literal["clusters", "random"] = Field(
        default="clusters", description="The starting factors: from spectral clusters of the samples, or random."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the starting factors.")

    def options(self) -> Options:
        shared = self.model_dump(include=set(Options.__dataclass_fields__))
        shared |= {"model": "cp-hals"} if self.model == COMPLETION.name else {}
        return Options(**shared, steps=self.epochs)
