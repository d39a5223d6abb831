from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import swift
from pipelines.base.errors import UserError
from pipelines.base.storage import locate
from pipelines.tasks.tensor import TASK
from pipelines.tasks.tensor.classes import class_metrics
from pipelines.tasks.tensor.cost_names import cost_names
from pipelines.tasks.tensor.costs import build_cost
from pipelines.tasks.tensor.demo import write_demo_visits
from pipelines.tasks.tensor.planning import make_outline
from pipelines.tasks.tensor.scoring import cell_metrics, wins
from pipelines.tasks.tensor.settings import TensorSettings
from swift.tensors import unfold
from tests.swift.planted import planted


def outline_of(file, **settings):
    return make_outline(locate(file), TensorSettings(**settings))


@pytest.fixture
def visits(tmp_path):
    return write_demo_visits(tmp_path)


@pytest.fixture
def documents(tmp_path):
    """Each document has a word of its own, so often that it would be chosen."""
    words = [f"word{a}{b}" for a in "abcdef" for b in "abcdefghij"]
    texts = [f"{word} " * 5 + "alpha beta gamma delta." for word in words]
    pd.DataFrame({"text": texts, "label": ["x", "y"] * 30}).to_csv(tmp_path / "documents.csv", index=False)
    return tmp_path / "documents.csv"


def test_the_settings_offer_the_librarys_models_and_defaults():
    assert get_args(TensorSettings.model_fields["model"].annotation) == (*swift.MODELS, "completion")
    assert replace(TensorSettings().options(), steps=100) == swift.Options()


def test_folds_share_out_the_samples_and_never_see_the_test_or_split_a_group(visits):
    table = pd.read_csv(visits)
    table.assign(group=table.patient.str[:3]).to_csv(visits, index=False)
    *folds, final = outline_of(visits, folds=3)[0].splits.views
    held = [set(view.kept[0][view.trained :]) for view in (*folds, final)]
    assert sorted(sample for part in held for sample in part) == list(range(150))
    assert len(held[-1]) == 30
    assert not any(held[-1] & set(view.kept[0]) for view in folds)
    assert sum(len({sample // 10 for sample in part}) for part in held) == 15


def test_only_a_folds_training_samples_choose_its_vocabulary(documents):
    outline, tensors, _ = outline_of(documents)
    for view, tensor in zip(outline.splits.views, tensors, strict=True):
        assert view.shape[1] == view.trained + 4
        assert np.sum(tensor.indices[:, 0] >= view.trained) == 16 * (view.shape[0] - view.trained)


def test_held_out_cells_are_not_trained_on_nor_are_their_mirror_images(documents):
    outline, (train,), summary = outline_of(documents, labels="none")
    valid, test, train = ({*map(tuple, part.indices.tolist())} for part in (*outline.splits.held.values(), train))
    assert len(valid) + len(test) + len(train) == summary.counts["nnz"]
    assert min(len(valid), len(test)) > 20
    assert all({(i, k, j) for i, j, k in part} == part for part in (valid, test, train))
    assert summary.counts["shape"][1] == 48 + 4


def test_held_out_cells_that_no_model_could_know_are_pointed_out(tmp_path):
    (file := tmp_path / "x.tns").write_text("".join(f"{n} {n} 1\n" for n in range(1, 201)))
    assert outline_of(file)[2].warnings[0].startswith("100% of the held-out cells")


def test_auc_is_chance_for_a_flat_model_and_ignores_the_models_scale():
    true, tensor = planted((20, 15, 12), 3, mass=500)
    model = swift.Factorisation(factors=tuple(true), options=swift.Options(), costs=(), typical=1)

    def auc(*factors):
        return cell_metrics(wins(replace(model, factors=factors), tensor), tensor.values)["auc"]

    assert auc(*true) == auc(true[0] * 64, *true[1:]) > 0.9
    assert auc(*map(np.ones_like, true)) == 0.5


def test_pr_auc_is_the_average_precision_of_the_positive_class():
    scores = np.array([0.9, 0.8, 0.4, 0.1])
    metrics = class_metrics(np.column_stack([1 - scores, scores]), np.array([1, 0, 1, 0]))
    assert metrics == pytest.approx({"accuracy": 0.5, "pr_auc": (1 + 2 / 3) / 2})


def cost_of(name, labels, files=None):
    columns = unfold(swift.as_tensor(np.ones((1, len(labels)))), 1)
    data = columns, pa.array(labels), np.arange(len(labels)), files or {}
    return build_cost(cost_names(name, 1)[0], 1, *data, TensorSettings(), swift.Team()).matrix()


def test_costs_follow_the_labels_and_not_their_order():
    assert cost_of("line", ["10", "0", "2.5"])[1].tolist() == [1, 0, 0.25]
    assert cost_of("Line:2", ["2024-03-01", "2024-02-29", "2024-02-01"])[0].tolist() == [0, 0.5, 1]
    assert cost_of("cycle", ["1", "2", "3", "4"])[0].tolist() == [0, 0.5, 1, 0.5]
    assert cost_of("cycle:24", ["0", "18", "48"])[0].tolist() == [0, 0.5, 0]
    assert cost_of("hierarchy:|", ["a|b", "a|c", "b|b"])[0].tolist() == [0, 0.5, 1]


def test_a_users_matrix_and_embeddings_are_matched_by_label(tmp_path):
    (data := tmp_path / "x.csv").write_text("who,what,count\np,a,1\nq,b,1\n")
    (matrix := tmp_path / "m.csv").write_text(",b,z,a\na,1,9,0\nb,0,9,3\nz,9,0,9\n")
    (tmp_path / "e.txt").write_text("b 0 1\nz 1 1\na 0 -2\n")
    outline, _, summary = outline_of(data, cost_matrices="What=m.csv", embeddings="2=e.txt")
    assert cost_of("matrix", ["a", "b"], outline.cost_files).tolist() == [[0, 1], [3, 0]]
    assert cost_of("embeddings", ["a", "b"], outline.cost_files).tolist() == [[0, 2], [2, 0]]
    with pytest.raises(UserError, match="lower rho to 23"):
        TASK.check(TensorSettings(cost="none,matrix", rho=30), summary)
    for text, message in [
        (",a,b\na,0,1\n", "1 rows and 2 columns"),
        (",a,c\na,0,1\nc,1,0\n", "no row for 1 of the mode's 2 labels, such as 'b'"),
        (",a,b\na,0,-1\nb,1,0\n", "line 2"),
    ]:
        matrix.write_text(text)
        with pytest.raises(UserError, match=message):
            outline_of(data, cost_matrices="what=m.csv")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rho": 100}, "set precision to float64"),
        ({"cost": "cosine,line"}, "2 costs for 3 modes"),
        ({"cost": "euclid"}, "no cost 'euclid'"),
        ({"cost": "none,none,cycle:day"}, "a number above 0"),
        ({"cost": "none,line,line"}, "labels of code are not all numbers"),
        ({"cost": "matrix"}, "set cost_matrices=patient=FILE"),
        ({"model": "supervised-cp", "labels": "none"}, "needs the samples' classes"),
        ({"positive": "cardiac"}, "exactly two classes"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_training(visits, settings, message):
    with pytest.raises(UserError, match=message):
        TASK.check(TensorSettings(**settings), outline_of(visits, **settings)[2])


def test_a_dense_cost_that_cannot_fit_is_refused_before_training(tmp_path):
    (file := tmp_path / "x.tns").write_text("1 1 1\n1000000 2 1\n")
    with pytest.raises(UserError, match="set dense to false"):
        TASK.check(TensorSettings(dense=True), outline_of(file)[2])


def labelled(folder, positives, group_size=1):
    rows = [(f"p{i}", f"c{i % 7}", "yes" if i < positives else "no", f"g{i // group_size}") for i in range(100)]
    pd.DataFrame(rows, columns=["patient", "code", "label", "group"]).to_csv(folder / "labelled.csv", index=False)
    return folder / "labelled.csv"


@pytest.mark.parametrize(("positives", "group_size"), [(10, 5), (20, 7)])
def test_a_fold_without_a_positive_sample_is_refused(tmp_path, positives, group_size):
    with pytest.raises(UserError, match="no sample of class 'yes'"):
        outline_of(labelled(tmp_path, positives, group_size))


@pytest.mark.parametrize("share", [0.2, 0.3, 0.45])
def test_holdout_is_the_share_of_samples_tested(tmp_path, share):
    final = outline_of(labelled(tmp_path, 40), holdout=share)[0].splits.views[-1]
    assert 100 - final.trained == pytest.approx(100 * share, abs=1)


def test_an_outcome_is_the_positive_class_even_as_the_majority(tmp_path):
    stays = range(100)
    codes = [(stay, f"d{stay % 5}") for stay in stays] + [(stay, "I50") for stay in stays[:70]]
    pd.DataFrame(codes, columns=["stay", "code"]).to_csv(tmp_path / "diagnosis.csv", index=False)
    pd.DataFrame({"stay": stays, "drug": [f"m{s % 3}" for s in stays]}).to_csv(tmp_path / "drugs.csv", index=False)
    outline = outline_of(tmp_path, events="diagnosis.code,drugs.drug", key_column="stay", outcome="I50")[0]
    assert list(outline.splits.class_names) == ["no outcome", "outcome"]
