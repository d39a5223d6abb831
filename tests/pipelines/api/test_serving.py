"""A loaded model, its lists and `similar`, on the runs of the release."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pipelines
from geoselect.geometry import distance, expmap0
from pipelines import UserError, cli

RELEASED = Path(__file__).parents[2] / "released" / "format-1.zip"
NEXT = [("cycle0/0", "next", "?"), ("?", "next", "cycle1/1")]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    shutil.unpack_archive(RELEASED, root := tmp_path_factory.mktemp("released"))
    return {task: root / task / "run" for task in ("link", "rank", "tensor")}


@pytest.fixture(scope="module")
def shop(runs):
    return pipelines.load(runs["rank"])


@pytest.fixture(scope="module")
def graph(runs):
    return pipelines.load(runs["link"])


@pytest.fixture(scope="module")
def tops(shop):
    """Two users, and the three best items of each."""
    found = shop.predict(top=3)[:6]
    return {user: list(rows["item"]) for user, rows in found.groupby("user")}


def lists(found, key="user", answer="item"):
    return {own: list(rows[answer]) for own, rows in found.groupby(key)}


def samples(runs):
    return pd.read_csv(next(runs["tensor"].parent.glob("*.csv")))[:200]


def test_a_loaded_model_gives_the_rows_of_predict_without_its_folder_or_any_file(runs, tops, tmp_path, monkeypatch):
    asked = {"link": NEXT, "rank": [*tops, "stranger"], "tensor": samples(runs)}
    for task, queries in asked.items():
        pd.DataFrame(queries).to_csv(tmp_path / "queries.csv", index=False, header=task == "tensor")
        assert (
            cli.run(["predict", str(runs[task]), str(tmp_path / "queries.csv"), "--out", f"{tmp_path}/out.parquet"])
            == 0
        )
        model = pipelines.load(shutil.copytree(runs[task], tmp_path / "run"))
        shutil.rmtree(tmp_path / "run")
        with monkeypatch.context() as patch:
            patch.setattr("tempfile.tempdir", str(tmp_path / "nowhere"))
            pd.testing.assert_frame_equal(model.predict(queries), pd.read_parquet(tmp_path / "out.parquet"))
            pd.testing.assert_frame_equal(model.similar(top=2), pipelines.similar(runs[task], top=2))


def test_loading_and_answering_import_no_ray(runs):
    program = "import sys, pipelines; pipelines.load(sys.argv[1]).similar(); assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, runs["tensor"]], check=True)


def test_threads_get_their_own_answers(shop, tops):
    (user, items), *_ = tops.items()
    calls = [{"deny": items[:1]}, {"allow": items[1:]}, {"given": {user: items[:2]}}, {}] * 10
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda options: shop.predict([user], **options), calls))
    for frame, options in zip(found, calls, strict=True):
        pd.testing.assert_frame_equal(frame, shop.predict([user], **options))
    assert len({tuple(frame["item"]) for frame in found}) == 4


def test_items_are_not_taken_for_users_nor_likes_for_a_list_of_users(shop, tops, tmp_path):
    (user, items), *_ = tops.items()
    (tmp_path / "items.csv").write_text(f"movie_id\n{user}")
    for queries in (pd.DataFrame({"item": [user]}), tmp_path / "items.csv"):
        with pytest.raises(UserError, match="lists items and not users"):
            shop.predict(queries)
    with pytest.raises(UserError, match="goes in given="):
        shop.predict({user: items})
    with pytest.raises(UserError, match="lists users and not items"):
        shop.predict([user], deny=pd.DataFrame({"user": items}))
    for queries in ({"user": [user]}, pd.DataFrame({"who": [user]}), pd.Series([user]), np.array([user])):
        assert lists(shop.predict(queries, top=3)) == {user: items}


@pytest.mark.parametrize("form", ["frame", "turned", "rows", "dict", "file", "bare file"])
def test_a_list_beside_a_user_is_that_users_alone(shop, tops, tmp_path, form):
    (first, own), (second, other) = tops.items()
    pairs = pd.DataFrame({"user": [first] * 2, "item": [own[0], other[0]]})
    pairs.to_csv(tmp_path / "pairs.csv", index=False, header=form == "file")
    forms = {"frame": pairs, "turned": pairs[["item", "user"]], "rows": pairs.values.tolist()}
    listed = (forms | {"dict": {first: list(pairs["item"])}}).get(form, tmp_path / "pairs.csv")
    denied = lists(shop.predict(list(tops), top=3, deny=listed))
    assert denied[second] == other
    assert not set(denied[first]) & set(pairs["item"])
    allowed = lists(shop.predict(list(tops), allow=listed, keep_known=True))
    assert {user: set(items) for user, items in allowed.items()} == {first: set(pairs["item"])}


def test_a_list_with_titles_is_still_one_for_all(shop, tops):
    denied = [(items[0], "A title") for items in tops.values()]
    assert not set(shop.predict(list(tops), deny=denied)["item"]) & {item for item, _ in denied}


def test_a_link_list_is_for_one_query_by_its_row_and_triples_are_refused(graph):
    plain = graph.predict([NEXT[0]] * 2, top=2)
    best = plain["tail"][0]
    for deny in ({1: [best]}, pd.DataFrame({"query": [1], "entity": [best]})):
        found = lists(graph.predict([NEXT[0]] * 2, top=1, deny=deny), "query", "tail")
        assert found == {0: [best], 1: [plain["tail"][1]]}
    with pytest.raises(UserError, match="holds triples"):
        graph.predict(NEXT, deny=plain)


def test_an_unknown_id_need_not_fail_a_batch(graph, capsys):
    queries = [("nobody", "next", "?"), NEXT[0], ("cycle0/0", "nothing", "?")]
    with pytest.raises(UserError, match=r"query 0 .* 'nobody'.*--skip-unknown"):
        graph.predict(queries)
    pd.testing.assert_frame_equal(graph.predict(queries, skip_unknown=True), graph.predict(NEXT[:1]).assign(query=1))
    assert "2 such queries" in capsys.readouterr().err
    assert list(nothing := graph.predict(queries[:1], skip_unknown=True)) == list(graph.predict(NEXT))
    assert nothing.empty
    with pytest.raises(UserError, match="did not see 1 id, such as 'nobody'"):
        graph.similar(["cycle0/0", "nobody"])
    assert set(graph.similar(["cycle0/0", "nobody"], skip_unknown=True)["id"]) == {"cycle0/0"}
    assert graph.similar(["nobody"], skip_unknown=True).empty


@pytest.mark.parametrize(("task", "table", "column"), [("link", "entities", "entity"), ("rank", "items", "item")])
def test_neighbours_are_the_nearest_in_the_models_spaces(runs, tmp_path, task, table, column):
    pipelines.export(runs[task], out=tmp_path)
    rows, spaces = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in (table, "spaces"))
    curvatures = spaces.get("curvature")
    if task == "link":
        curvatures = np.stack(pd.read_parquet(tmp_path / "relations.parquet").curvature).mean(0)
    tangents, squares = torch.tensor(np.stack(rows.embedding)).double(), 0
    for space, c in zip(spaces.itertuples(), curvatures, strict=True):
        points = expmap0(tangents[:, space.start : space.stop], float(c))
        squares += distance(points[:1], points, float(c)) ** 2
    wanted = pd.Series(squares.sqrt().numpy(), rows[column])[1:].nsmallest(5)
    (tmp_path / "ids.txt").write_text(first := rows[column][0])
    (tmp_path / "names.csv").write_text(f"id,name\n{first},First")
    options = ["--top", "5", "--names", f"{tmp_path}/names.csv", "--out", f"{tmp_path}/near.csv"]
    assert cli.run(["similar", str(runs[task]), str(tmp_path / "ids.txt"), *options]) == 0
    found = pd.read_csv(tmp_path / "near.csv")
    assert list(found) == ["id", "id_name", "rank", "neighbour", "neighbour_name", "score"]
    assert (list(found.neighbour), set(found.id_name)) == (list(wanted.index), {"First"})
    np.testing.assert_allclose(-found.score, wanted, atol=2e-3)


def test_a_samples_neighbours_have_the_cosine_of_their_weights(runs, tmp_path):
    pipelines.export(runs["tensor"], out=tmp_path)
    weights = pd.read_parquet(tmp_path / "samples.parquet").set_index("label").filter(like="factor")
    units = weights.div(np.linalg.norm(weights, axis=1), axis=0)
    found = pipelines.similar(runs["tensor"], weights.index[:1], top=20)
    np.testing.assert_allclose(found.score, (units[1:] @ units.iloc[0]).nlargest(20), atol=1e-5)
    with pytest.raises(UserError, match="give new samples as QUERIES"):
        pipelines.predict(runs["tensor"], samples(runs), given=samples(runs))


@pytest.mark.parametrize("task", ["link", "rank", "tensor"])
def test_neighbours_keep_to_the_allow_and_deny_lists(runs, task):
    model = pipelines.load(runs[task])
    every = model.similar(top=4)
    asked, (first, second, third, fourth) = [every.id[0]], every.neighbour[:4]
    assert model.similar(asked, top=2, deny=[first]).neighbour.tolist() == [second, third]
    assert model.similar(asked, allow=[fourth, second, third], deny=[third]).neighbour.tolist() == [second, fourth]


def test_a_model_that_is_at_work_holds_up_no_other(shop, graph):
    with shop._turn, ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(graph.predict, NEXT).result(60)) == 20
