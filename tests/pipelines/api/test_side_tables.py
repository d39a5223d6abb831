"""Side tables from the file to answers for ids that have no history. Texts are encoded by TF-IDF."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import pipelines
from geoselect.retrieval import reranker
from pipelines import UserError

RANDOM = np.random.default_rng(0)
WORDS = ["".join(RANDOM.choice(list("bcdfgklmnprtv"), 6)) for _ in range(900)]
KINDS, TOPICS = WORDS[:60], np.reshape(WORDS[100:220], (12, 10))
QUICK = {"encoder": "tfidf", "shortlist": 32, "split": "cold", "epochs": 6, "pool": "E16"}


def thing(number):
    return f"{WORDS[300 + number]}, a {KINDS[number % 60]} with {' '.join(RANDOM.choice(WORDS[220:300], 4))}"


def product(number):
    return {"item": f"i{number}", "title": " ".join(RANDOM.choice(TOPICS[number % 12], 3, replace=False))} | {
        "brand": f"b{number % 5}",
        "price": None if number % 7 == 0 else number % 40,
    }


@pytest.fixture(scope="module")
def made(in_process, tmp_path_factory):
    """Only its text says which kind a thing is. Each user buys within one topic, which their club gives away."""
    root = tmp_path_factory.mktemp("described")
    triples = [(f"t{n}", "is_a", f"k{n % 60}") for n in range(500)]
    triples += [(f"t{a}", "near", f"t{b}") for a, b in RANDOM.integers(500, size=(900, 2)) if a != b]
    pd.DataFrame(triples).to_csv(root / "graph.tsv", sep="\t", index=False, header=False)
    texts = [(f"t{n}", thing(n)) for n in range(500)] + [(f"k{n}", f"{kind}, a kind") for n, kind in enumerate(KINDS)]
    pd.DataFrame(texts).to_csv(root / "texts.tsv", sep="\t", index=False, header=False)
    pd.DataFrame({"relation": ["is_a", "near"], "text": ["is a kind of", "stands beside"]}).to_csv(root / "r.csv")
    pairs = [(f"u{u}", f"i{u % 12 + 12 * i}") for u in range(360) for i in RANDOM.choice(20, 10, replace=False)]
    pd.DataFrame(pairs, columns=["user", "item"]).to_csv(root / "log.csv", index=False)
    pd.DataFrame(map(product, range(240))).to_csv(root / "items.csv", index=False)
    users = pd.DataFrame({"user": [f"u{u}" for u in range(372)], "club": [f"c{u % 12}" for u in range(372)]})
    users.to_csv(root / "users.csv", index=False)
    for_links = {"features": "texts.tsv", "relation_features": "r.csv", "experts": "complex+content"}
    for_items = {"features": "items.csv", "user_features": "users.csv", "experts": "neighbours+content"}
    with in_process(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(reranker, "_LEAST_STEPS", 100)
        patch.setattr(reranker, "_EPOCHS", 4)
        links = pipelines.train("link", root / "graph.tsv", out=root / "links", settings=QUICK | for_links)
        items = pipelines.train("rank", root / "log.csv", out=root / "items", settings=QUICK | for_items)
        yield SimpleNamespace(links=links, items=items, root=root)


def history(run):
    return {row["group"]: row for row in pipelines.evaluate(run).breakdowns["history"]}


def test_features_make_a_jury_that_answers_for_held_out_entities_by_their_text(made, tmp_path):
    assert made.links.results().model.tolist() == ["complex", "content", "jury"]
    assert "encoded by TF-IDF" in " ".join(made.links.summary.notes)
    assert pipelines.evaluate(made.links, ranks=tmp_path / "ranks.csv").metrics["mrr"] == pytest.approx(
        made.links.best()["test_mrr"]
    )
    ranks = pd.read_csv(tmp_path / "ranks.csv").query("relation == 'is_a'")
    assert (1 / ranks["rank"]).mean() > 0.7
    assert {"warm", "cold", "cold: the answer", "cold, by the nearest text alone"} <= history(made.links).keys()


def test_a_new_entity_is_asked_about_and_is_an_answer_with_a_reason(made):
    new = pd.DataFrame({"id": ["new"], "text": [f"{WORDS[899]}, a {KINDS[7]} with {WORDS[230]}"]})
    queries = [("new", "is_a", "?"), ("?", "is_a", "k7")]
    with pytest.raises(UserError, match="new"):
        pipelines.predict(made.links, queries)
    loaded = pipelines.load(made.links)
    found = loaded.predict(queries, features=new, top=1, explain=True)
    assert found[["head", "tail"]].to_numpy().tolist() == [["new", "k7"]] * 2
    assert set(found.why) == {"The name of k7 occurs in the description of new"}
    assert found.probability.isna().all()
    assert "new" not in set(loaded.predict(queries[1:])["head"])
    given = loaded.predict(queries[:1], features=new, given=[("new", "near", "t1")], top=1)
    assert given["tail"].tolist() == ["k7"]
    with pytest.raises(UserError, match="cold entity's relations"):
        loaded.predict([("new", "?", "k7")], features=new)


def test_an_update_takes_rows_for_new_entities_and_similar_finds_their_like(made, tmp_path, trials_in_process):
    new = pd.DataFrame({"id": ["new"], "text": [pd.read_csv(made.root / "texts.tsv", sep="\t", header=None)[1][3]]})
    new.to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "more.tsv").write_text("t1\tnear\tt2\n")
    run = pipelines.update(made.links, tmp_path / "more.tsv", out=tmp_path / "run", settings={"features": "new.csv"})
    assert run.summary.counts["added_entities"] == 1
    assert pipelines.similar(run, ["new"], top=1).neighbour.tolist() == ["t3"]
    assert pipelines.predict(run, [("new", "is_a", "?")], top=1)["tail"].tolist() == ["k3"]


def test_a_combined_jury_reads_the_side_table_of_any_run(made, tmp_path, trials_in_process, monkeypatch):
    monkeypatch.setattr(reranker, "_MOST_STEPS", 60)
    plain = pipelines.train(
        "link", made.root / "graph.tsv", out=tmp_path / "plain", settings={"split": "cold", "model": "popularity"}
    )
    both = pipelines.combine(plain, made.links, out=tmp_path / "both", settings={"shortlist": 16})
    assert "entities_features" in both.model().tables
    assert history(both)["cold"]["mrr"] > 0.15


def test_cold_items_are_recommended_within_their_topic(made):
    rows = history(made.items)
    assert rows["cold, among the cold items"]["recall_10"] > 0.95 > rows["the same, by a user's mean text"]["map"]
    assert rows["cold"]["recall_10"] > 0.4
    new = pd.DataFrame([product(243), product(244)]).rename(columns={"title": "Title"}).drop(columns="price")
    found = pipelines.predict(made.items, ["u3", "u4"], features=new, top=15, explain=True)
    found = found[found.item.isin(new.item)].drop_duplicates("user")
    assert found[["user", "item"]].to_numpy().tolist() == [["u3", "i243"], ["u4", "i244"]]
    assert found.why.str.contains("It is described like i").all()
    visitor = pipelines.predict(made.items, ["v"], features=new, given={"v": ["i3", "i15", "i27"]}, top=20)
    assert "i243" in set(visitor.item)
    assert visitor.set_index("item").probability.isna()["i243"]
    looker = pipelines.predict(made.items, ["v"], features=new, given={"v": ["i243"]}, top=5)
    assert [int(item[1:]) % 12 for item in looker.item] == [3] * 5


def test_a_user_with_no_history_is_answered_by_their_row(made):
    found = pipelines.predict(made.items, ["u365", "nobody"], top=5)
    assert found.fallback.tolist() == [False] * 5 + [True] * 5
    assert [int(item[1:]) % 12 for item in found.item[:5]] == [5] * 5


def test_inspect_says_how_each_column_was_read_and_what_it_covers(made):
    summary = pipelines.inspect("rank", made.root / "log.csv", settings={"features": "items.csv"})
    assert summary.notes[-1] == (
        "items.csv: comma-separated, header on line 1; 'title' as text, 'brand' as a category, 'price' as numbers. "
        "It covers 240 of the 240 items."
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "users.csv"}, "has none of the data's items"),
        ({"features": "absent.csv"}, "set features to a file"),
        ({"model": "content"}, "set features to one"),
        ({"features": "items.csv", "feature_kinds": "brand:colour"}, "choose from text"),
        ({"features": "items.csv", "feature_kinds": "brands:text"}, "no side table has"),
        ({"features": "items.csv", "evidence": "counts", "experts": "ease"}, "would not read its features"),
        ({"features": "items.csv", "feature_kinds": "brand:number"}, "line 2: the brand 'b0' is not a number"),
    ],
)
def test_a_side_table_that_cannot_serve_is_refused(made, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        pipelines.train("rank", made.root / "log.csv", out=tmp_path / "run", settings=settings | {"encoder": "tfidf"})


def test_answers_and_neighbours_keep_to_conditions_on_the_side_table(made):
    model, items = pipelines.load(made.items), pd.read_csv(made.root / "items.csv").set_index("item")
    cheap = items.query("brand == 'b1' and price < 20").index
    for ask in (lambda **lists: model.predict(["u1"], **lists), lambda **lists: model.similar(["i1"], **lists)):
        found = ask(where=["Brand=B1", "price < 20"])
        assert len(found) == 10
        pd.testing.assert_frame_equal(found, ask(allow=list(cheap)))
    assert "b1" not in set(items.brand[model.predict(["u1"], top=200, where="brand!=b1").item])
    for condition, cause in {
        "colour=red": "no column 'colour'",
        "brand<b": "no numbers",
        "brand=b9": "Nothing",
    }.items():
        with pytest.raises(UserError, match=cause):
            model.predict(["u1"], where=[condition])
