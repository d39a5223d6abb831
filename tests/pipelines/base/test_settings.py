from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import optuna
import pyarrow as pa
import pytest
from pydantic import BaseModel

from pipelines.base.errors import UserError
from pipelines.base.settings import given_values, read_options
from pipelines.engine.space import _draw, checked_space
from pipelines.reference import settings_page
from pipelines.runs.layout import as_table, results_schema
from tests.pipelines.toy import TASK


class Kinds(BaseModel):
    text: str | None = None
    number: float = 1.0
    limit: int | None = 3
    flag: bool = False
    base: Literal[0, 1] = 1
    cost: Literal["none", "cosine"] | None = "cosine"
    size: int | Literal["auto"] = "auto"


KINDS = SimpleNamespace(name="kinds", settings=Kinds, metrics=())


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *[("text", text, text) for text in ("0420", "no", "None", "1e3", ",", "a=b")],
        ("text", "null", None),
        ("number", "1e-3", 0.001),
        ("number", "2", 2.0),
        ("limit", "None", None),
        ("flag", "Yes", True),
        ("base", "0", 0),
        ("cost", "none", "none"),
        ("cost", "Cosine", "cosine"),
        ("size", "12", 12),
    ],
)
def test_a_value_is_read_by_its_settings_type_from_set_and_from_a_file(name, text, value, tmp_path):
    (tmp_path / "c.yaml").write_text(f"{name}: {text if text != ',' else repr(text)}\n", encoding="utf-8-sig")
    for settings, _ in (read_options(None, [f"{name}={text}"]), read_options(tmp_path / "c.yaml", [])):
        found = given_values(KINDS, settings)[name]
        assert (found, type(found)) == (value, type(value))


def test_each_setting_has_a_typed_column():
    schema = results_schema(KINDS)
    kinds = [pa.string(), pa.float64(), pa.int64(), pa.bool_(), pa.int64(), pa.string(), pa.string()]
    assert [schema.field(name).type for name in Kinds.model_fields] == kinds
    assert as_table([{"size": 12}, {"size": "auto"}], schema)["size"].to_pylist() == ["12", "auto"]


def test_a_files_space_is_typed_and_set_pins_over_it(tmp_path):
    space = "space:\n  x: {low: 1e-3, high: 1, log: true}\n  size: {low: 1, high: 9}\n  k: [1, 2]\n  epochs: [1, 2]\n"
    (tmp_path / "c.yaml").write_text(space)
    checked = checked_space(TASK, read_options(tmp_path / "c.yaml", ["epochs=3"])[1], {"epochs": 3})
    trial = optuna.trial.FixedTrial({"x": 0.5, "size": 3, "k": 1})
    assert _draw(checked, trial) == {"x": 0.5, "size": 3, "k": 1}
    assert list(trial.distributions.values()) == [
        optuna.distributions.FloatDistribution(0.001, 1, log=True),
        optuna.distributions.IntDistribution(1, 9),
        optuna.distributions.CategoricalDistribution([1, 2]),
    ]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"scale": [1, 2]}, "changes the data"),
        ({"x": []}, "list of choices or a range"),
        ({"x": {"min": 0, "max": 1}}, "list of choices or a range"),
        ({"x": {"low": 0, "high": 1, "log": True}}, "low above 0"),
        ({"x": {"low": 0, "high": 2}}, "Bad setting x=2"),
        ({"size": {"low": 1.5, "high": 4}}, "Bad setting size=1.5"),
        ({"model": ["good", "god"]}, "Bad setting model='god'"),
        ({"epochs": [1, 2]}, "both pinned"),
    ],
)
def test_a_bad_space_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        checked_space(TASK, space, {"epochs": 3})


def test_the_settings_page_is_current():
    page = Path(__file__).parents[3] / "docs" / "settings.md"
    assert page.read_text() == settings_page(), "run: python -m pipelines.reference > docs/settings.md"
