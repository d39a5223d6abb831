from itertools import islice

import numpy as np
import pandas as pd
import pytest

import swift
from pipelines.api.answers import evaluate, export, predict
from pipelines.api.searching import search
from pipelines.api.training import train
from pipelines.base.errors import UserError
from pipelines.base.storage import locate
from pipelines.tasks.contract import Worker
from pipelines.tasks.model_files import read_arrays, write_arrays
from pipelines.tasks.tensor import TASK
from pipelines.tasks.tensor.demo import write_demo_visits
from pipelines.tasks.tensor.settings import TensorSettings

pytestmark = pytest.mark.usefixtures("ray_instance")

SHORT = {"epochs": 6, "validate_every": 2, "folds": 3, "rank": 3}


def prepared(file, **settings):
    (out := file.parent / f"prepared{len(list(file.parent.iterdir()))}").mkdir()
    TASK.prepare(locate(file), TensorSettings(**settings), locate(out))
    return locate(out)


def trained(shards, **settings):
    training = TASK.start(TASK.load(shards, Worker()), TensorSettings(**settings), Worker())
    list(training.epochs())
    return training


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    return write_demo_visits(tmp_path_factory.mktemp("visits"))


@pytest.fixture(scope="module")
def shards(visits):
    return {True: prepared(visits, **SHORT), False: prepared(visits, labels="none")}


@pytest.fixture(scope="module")
def run(visits, in_process):
    settings = {"epochs": 10, "folds": 3}
    with in_process():
        return search("tensor", visits, out=visits.parent / "run", settings=settings, trials=3, seeds=1)


def test_workers_hold_whole_columns_and_together_the_whole_tensor(shards):
    whole, *halves = (
        TASK.load(shards[False], w).training[0] for w in (Worker(), Worker("cpu", 0, 2), Worker("cpu", 1, 2))
    )
    for mode, columns in enumerate(whole):
        first, second = ({*map(tuple, half[mode].anchors.tolist())} for half in halves)
        assert not first & second
        assert 0.4 < len(first) / len(columns) < 0.6
        assert sum(half[mode].values.sum() for half in halves) == columns.values.sum()


def test_two_train_workers_give_one_workers_factors_up_to_rounding(visits, shards, tmp_path):
    settings = SHORT | {"cost": "cosine,cycle,hierarchy", "dense": False, "precision": "float64", **swift.UNTUNED}
    alone = trained(shards[True], **settings)
    shared = train("tensor", visits, out=tmp_path, settings=settings, workers=2)
    for name, array in alone.model().arrays.items():
        np.testing.assert_allclose(shared.model().arrays[name], array, atol=1e-9, err_msg=name)
    assert shared.best()["test_accuracy"] == alone.test()["accuracy"]


@pytest.mark.parametrize("stop", [1, 3, 6])
@pytest.mark.parametrize("labelled", [True, False])
def test_a_resumed_training_ends_with_exactly_the_same_model(shards, labelled, stop, tmp_path):
    data, settings = TASK.load(shards[labelled], Worker()), TensorSettings(**SHORT, lam=1)
    first, second = (TASK.start(data, settings, Worker()) for _ in range(2))
    list(islice(first.epochs(), stop))
    write_arrays(checkpoint := locate(tmp_path / "state"), first.state())
    second.restore(read_arrays(checkpoint))
    assert [epoch.epoch for epoch in second.epochs()] == list(range(stop + 1, 7))
    whole = trained(shards[labelled], **SHORT, lam=1)
    assert (second.best().epoch, second.best().valid, second.test()) == (
        whole.best().epoch,
        whole.best().valid,
        whole.test(),
    )
    np.testing.assert_equal(dict(second.model().arrays), dict(whole.model().arrays))


@pytest.mark.parametrize("model", swift.MODELS)
def test_every_model_finds_the_planted_classes(shards, model):
    assert trained(shards[True], **SHORT, model=model).best().valid["accuracy"] > 0.6


def test_random_classes_score_at_chance_even_for_the_supervised_model(visits, tmp_path):
    table = pd.read_csv(visits)
    lots = dict(zip(table.patient.unique(), np.random.default_rng(0).permutation(150) % 2, strict=True))
    table.assign(label=table.patient.map(lots)).to_csv(tmp_path / "x.csv", index=False)
    training = trained(prepared(tmp_path / "x.csv"), model="supervised-cp", strength=100, rank=20, epochs=10)
    assert training.best().valid["accuracy"] < 0.62


def test_the_test_samples_have_no_say_in_the_factors_or_the_validation(visits, shards, tmp_path):
    outline, table = TASK.load(shards[True], Worker()).outline, pd.read_csv(visits)
    final = outline.splits.views[-1]
    tested = table.patient.isin(outline.labels[0].take(final.kept[0][final.trained :]).to_pylist())
    table.loc[tested, "code"] = "ZZZZ"
    table.to_csv(tmp_path / "x.csv", index=False)
    before, after = trained(shards[True], **SHORT), trained(prepared(tmp_path / "x.csv", **SHORT), **SHORT)
    assert before.best().valid == after.best().valid
    np.testing.assert_array_equal(before.model().arrays["factor1"], after.model().arrays["factor1"])
    assert after.test()["accuracy"] == pytest.approx(1 / 3)


def test_an_empty_slice_is_exported_under_its_label_with_finite_factors(tmp_path):
    (file := tmp_path / "x.tns").write_text("1 1 1 2\n1 1 1 3\n3 2 2 1")
    answers = TASK.answers(trained(prepared(file)).model(), TensorSettings())
    samples = answers.export().tables["mode1"].to_pandas().set_index("label")
    assert list(samples.index) == ["1", "2", "3"]
    assert np.isfinite(samples.to_numpy()).all()
    with pytest.raises(UserError, match="held nothing out"):
        answers.evaluate("test")


def test_without_classes_held_out_cells_measure_the_fit(shards):
    training = trained(shards[False], rank=3, rho=5)
    answers = TASK.answers(training.model(), TensorSettings(rank=3, rho=5))
    assert answers.evaluate("valid").metrics == training.best().valid
    assert answers.evaluate("test").metrics == training.test()
    assert training.test()["auc"] > 0.7


def test_a_search_varies_the_method_and_evaluate_repeats_its_figures(run):
    trials = run.results().query("stage == 'search'")
    assert trials.status.isin(["complete", "pruned"]).all()
    assert trials.blur.nunique() == trials.lam.nunique() == 3
    for split in ("valid", "test"):
        figures = evaluate(run, split=split)
        assert figures.metrics == pytest.approx(
            {name: run.best()[f"{split}_{name}"] for name in ("accuracy", "pr_auc")}
        )
        assert [row["group"] for row in figures.breakdowns["class"]] == ["cardiac", "metabolic", "respiratory"]


def test_predict_projects_new_samples_as_training_did_whatever_their_layout(run, visits, tmp_path):
    export(run, out=tmp_path)
    samples, classifier = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("samples", "classifier"))
    table = pd.read_csv(visits).query("patient > 'p139'")
    table = pd.concat([table, pd.DataFrame([["new", 3, "unknown", ""]], columns=table.columns)])
    table[["code", "patient", "hour"]].rename(columns=str.upper).to_csv(tmp_path / "new.csv", sep=";", index=False)
    answers = predict(run, tmp_path / "new.csv").set_index("sample")
    weights = answers.filter(like="factor_")
    assert not weights.loc["new"].any()
    weights = weights.drop("new")
    np.testing.assert_allclose(
        weights, samples.set_index("label").loc[weights.index, weights.columns], rtol=1e-4, atol=1e-9
    )
    roots = np.sqrt(weights.div(weights.sum(axis=1), axis=0).to_numpy())
    logits = roots @ classifier.filter(like="factor_").to_numpy().T + classifier.intercept.to_numpy()
    assert list(answers["class"].drop("new")) == list(classifier["class"].to_numpy()[logits.argmax(axis=1)])


def test_queries_that_cannot_be_projected_are_refused(run, tmp_path):
    with pytest.raises(UserError, match="give QUERIES"):
        predict(run)
    for text, message in [
        ("patient,code\np1,I10\np2,I11\n", "the model has patient, hour, code"),
        ("patient,hour,code\np,q,r\n", "no cell"),
    ]:
        (tmp_path / "new.csv").write_text(text)
        with pytest.raises(UserError, match=message):
            predict(run, tmp_path / "new.csv")
