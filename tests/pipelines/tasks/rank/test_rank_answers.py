from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.special
import torch

from geoselect.geometry import distance, expmap0
from pipelines import UserError
from pipelines.api import answers as calls
from pipelines.base import storage
from pipelines.tasks.contract import Request, Worker
from pipelines.tasks.rank import TASK
from pipelines.tasks.rank.data import code_interactions
from pipelines.tasks.rank.reading import open_splits


def fitted(file, **values):
    settings = TASK.settings(**{"epochs": 2, **values})
    data, summary = code_interactions(open_splits(storage.locate(file), settings), settings)
    training = TASK.start(data, settings, Worker())
    list(training.epochs())
    return TASK.answers(training.model(), settings), training, summary


def ask(answers, **options):
    request = Request(**options)
    questions = answers.questions(request)
    return answers.predict(questions.rows, request).to_pandas(), " ".join(questions.notes)


@pytest.fixture(scope="module")
def tastes(tmp_path_factory):
    return TASK.demo(tmp_path_factory.mktemp("tastes"))[0]


OTHERS = ("paper", "ease", "als", "popularity", "filter", "neighbours", "sparse_ease")


@pytest.mark.parametrize("values", [{}, {"smoothing": 2}, *({"model": name} for name in OTHERS)])
def test_u2_a_user_who_has_seen_everything_gets_no_rows_and_is_counted(tmp_path, values):
    (tmp_path / "seen.csv").write_text("user,item\nu1,A\nu1,B\nbot,A\nbot,B\nbot,C")
    answers, _, summary = fitted(tmp_path / "seen.csv", **values)
    found, notes = ask(answers, top=10)
    assert found[["user", "rank", "item"]].values.tolist() == [["u1", 1, "C"]]
    assert list(found) == ["user", "rank", "item", "score"]
    assert notes.startswith("1 user has seen every item")
    assert summary.counts["users_with_every_item"] == 1
    assert len(ask(answers, keep_known=True)[0]) == 6


def test_an_unknown_user_gets_the_most_popular_allowed_items_and_a_mark(tmp_path):
    (tmp_path / "train.csv").write_text("buyer,item\na,hit\nb,hit\nc,hit\na,fair\nb,fair\nc,rare")
    (tmp_path / "users.txt").write_text("buyer\nstranger\nc\nc")
    answers, _, _ = fitted(tmp_path / "train.csv", user_column="buyer")
    users = storage.locate(tmp_path / "users.txt")
    found, notes = ask(answers, queries=users, top=2)
    assert found[["user", "item", "fallback"]].values.tolist() == [
        ["stranger", "hit", True],
        ["stranger", "fair", True],
        ["c", "fair", False],
    ]
    assert "1 user is unknown to training, such as 'stranger'" in notes
    found, notes = ask(answers, queries=users, allow=["rare", "hit"], deny=["hit"])
    assert found[["user", "item"]].values.tolist() == [["stranger", "rare"]]
    assert "1 user has seen every item on offer" in notes
    (tmp_path / "users.txt").write_text("ID\nc")
    assert set(ask(answers, queries=users)[0]["user"]) == {"c"}


def test_the_planted_tastes_are_found_and_evaluate_repeats_the_training(tastes):
    answers, training, summary = fitted(tastes, epochs=12)
    assert training.test()["map"] > 3 * fitted(tastes, model="popularity")[1].test()["map"]
    assert answers.evaluate("valid").metrics == training.best().valid
    evaluation = answers.evaluate("test")
    assert evaluation.metrics == training.test()
    for name in ("item_frequency", "user_frequency"):
        assert sum(row["count"] for row in evaluation.breakdowns[name]) == summary.counts["test"]


def test_coverage_and_popularity_are_those_of_what_predict_gives(tastes):
    answers, training, summary = fitted(tastes, model="neighbours", cutoff=3, test_share=0, refit=False)
    found = answers.evaluate("valid")
    assert found.metrics == training.best().valid
    train = answers.export().tables["interactions"].to_pandas()
    everything = ask(answers, keep_known=True, top=200)[0].merge(train, how="left")
    top = everything[everything.strength.isna()].groupby("user").head(3)["item"]
    wanted = {
        "coverage": top.nunique() / summary.counts["items"],
        "popularity": train["item"].value_counts()[top].mean() / 300,
    }
    assert {name: found.metrics[name] for name in wanted} == pytest.approx(wanted)
    assert found.breakdowns["catalogue"][0] == pytest.approx({"group": "top 3", "count": 300, **wanted})


def score_by_the_note(settings, user, item, spaces):
    chosen, weights = user.get("spaces"), user.get("weights")
    if "logits" in user:
        logits = np.add(user["logits"], item["logits"])
        chosen = np.argsort(-logits)[: settings.k]
        weights = scipy.special.softmax(logits[chosen])
    scores = []
    for space in (spaces[i] for i in chosen):
        u, v = (torch.tensor(row["embedding"][space["start"] : space["stop"]]) for row in (user, item))
        c = space["curvature"]
        scores.append(
            float(u @ v if settings.similarity == "dot" else -(distance(expmap0(u, c), expmap0(v, c), c) ** 2))
        )
    combined = sum(scores) if settings.combine == "sum" else np.log(np.dot(weights, np.exp(scores)))
    return settings.scale * (combined + item["bias"])


@pytest.mark.parametrize(
    "values",
    [{"pool": "P4+D4+E4", "k": 2, "scale": 2, "smoothing": 1}, {"pool": "E8", "similarity": "dot"}, {"model": "paper"}],
)
def test_scores_can_be_computed_from_the_export_by_its_note(tastes, values):
    answers, _, _ = fitted(tastes, **values)
    tables = {name: table.to_pylist() for name, table in answers.export().tables.items()}
    users, items = ({row[name]: row for row in tables[f"{name}s"]} for name in ("user", "item"))
    for row in ask(answers)[0][::150].itertuples():
        by_note = score_by_the_note(TASK.settings(**values), users[row.user], items[row.item], tables["spaces"])
        assert by_note == pytest.approx(row.score, abs=1e-4)


def test_ease_scores_can_be_computed_from_its_export(tastes):
    answers, _, _ = fitted(tastes, model="ease")
    items, pairs = map(pa.Table.to_pandas, answers.export().tables.values())
    first = ask(answers)[0].iloc[0]
    scores = items["weights"][items["item"].isin(pairs["item"][pairs["user"] == first["user"]])].sum()
    assert scores[list(items["item"]).index(first["item"])] == pytest.approx(first["score"], abs=1e-5)


@pytest.mark.parametrize("model", ["filter", "neighbours", "sparse_ease"])
def test_item_to_item_scores_can_be_computed_from_the_export_by_its_note(tastes, tmp_path, model):
    pd.read_csv(tastes).assign(plays=lambda rows: 1 + rows.index % 3).to_csv(tmp_path / "plays.csv", index=False)
    size = {"components": 5} if model == "filter" else {"neighbours": 20}
    answers, _, _ = fitted(tmp_path / "plays.csv", model=model, weighting="linear", **size)
    tables = {name: table.to_pandas() for name, table in answers.export().tables.items()}
    items = tables["items"].set_index("item")

    def matrix(table, *names):
        return tables[table].pivot_table(names[2], *names[:2]).reindex(columns=items.index).fillna(0)

    x = matrix("interactions", "user", "item", "strength")
    if model == "filter":
        r, v = matrix("interactions", "user", "item", "normalised"), np.stack(items.vector)
        scores = (x * items.before) @ (r.T @ r + v * tables["components"].gain.to_numpy() @ v.T) * items.after
    else:
        scores = x @ matrix("weights", "item", "neighbour", "weight").reindex(items.index).fillna(0)
    rows = ask(answers)[0][::150]
    assert [scores[row.item][row.user] for row in rows.itertuples()] == pytest.approx(list(rows.score), abs=1e-4)


def test_als_scores_can_be_computed_from_its_export(tastes):
    answers, _, _ = fitted(tastes, model="als", reg=1)
    users, items = (table.to_pandas().set_index(table.column_names[0]) for table in answers.export().tables.values())
    first = ask(answers)[0].iloc[0]
    assert first["score"] > 0.1
    assert users.embedding[first["user"]] @ items.embedding[first["item"]] == pytest.approx(first["score"], abs=1e-5)


def test_an_item_that_the_user_rated_low_is_not_recommended(tmp_path):
    (tmp_path / "rated.csv").write_text("user,item,rating\na,hit,5\nb,hit,5\nb,fair,4\nc,hit,1\nc,rare,5\nd,x,1")
    answers, _, _ = fitted(tmp_path / "rated.csv", model="popularity", min_rating=4)
    assert ask(answers)[0].query("user == 'c'")["item"].tolist() == ["fair"]
    assert "hit" in ask(answers, keep_known=True)[0].query("user == 'c'")["item"].tolist()


def test_an_export_replaces_all_of_an_earlier_one_and_nothing_else(tastes, tmp_path, monkeypatch):
    def export(**values):
        monkeypatch.setattr(calls, "answers_of", lambda run: fitted(tastes, **values)[0])
        return calls.export("run", out=tmp_path)

    monkeypatch.setattr(calls, "open_run", lambda run: SimpleNamespace(location=storage.locate(tastes)))
    export(model="ease")
    assert sorted(export(model="popularity")) == sorted(file.name for file in tmp_path.iterdir())
    (tmp_path / "interactions.parquet").write_text("mine")
    with pytest.raises(UserError, match="no export's"):
        export(model="ease")
