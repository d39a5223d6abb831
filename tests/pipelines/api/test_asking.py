"""Ids that could be misread or mislabelled, poor arguments, and answers on the terminal."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import pipelines
from pipelines import UserError, cli

RELEASED = Path(__file__).parents[2] / "released" / "format-1.zip"


@pytest.fixture
def run_of(tmp_path):
    """A released run, whose files have no checksums, with other ids: each function gives that of a code."""
    shutil.unpack_archive(RELEASED, tmp_path)

    def respelled(task, **spellings):
        for vocabulary, spell in spellings.items():
            (file,) = (tmp_path / task / "run").glob(f"models/*/{vocabulary}.parquet")
            ids = pd.read_parquet(file)
            ids.iloc[:, 0] = [spell(code) for code in range(len(ids))]
            ids.to_parquet(file)
        return tmp_path / task / "run"

    return respelled


@pytest.mark.parametrize("first_film", [0, 5000])
def test_a_table_of_films_names_no_user(run_of, first_film):
    run = run_of("rank", users=str, items=lambda code: str(first_film + code))
    films = pd.DataFrame({"movieId": range(6000), "title": [f"Film {number}" for number in range(6000)]})
    answers = pipelines.predict(run, ["1", "2"], names=films)
    assert list(answers["item_name"]) == [f"Film {item}" for item in answers["item"]]
    assert answers["user_name"].isna().all()


def test_a_user_who_cannot_be_mistaken_is_named(run_of):
    answers = pipelines.predict(run_of("rank"), ["user0"], names=[("user0", "Ada")])
    assert set(answers["user_name"]) == {"Ada"}


def test_a_table_of_numbered_entities_names_no_relation(run_of):
    names = [(str(number), f"Entity {number}") for number in range(1000)]
    answers = pipelines.predict(run_of("link", entities=str, relations=str), [("1", "0", "?")], names=names)
    assert set(answers["head_name"]) == {"Entity 1"}
    assert answers["relation_name"].isna().all()


@pytest.mark.parametrize("users", [["item"], ["id"], ["user"], ["user", "item", "id"]])
def test_a_user_may_be_called_like_a_column(run_of, users):
    model, likes = pipelines.load(run_of("rank")), ["item144", "item75"]
    expected = list(model.predict(["carol"], given={"carol": likes}, top=3)["item"])
    given = dict.fromkeys(users, likes)
    assert list(model.predict(users, given=given, top=3)["item"]) == expected * len(users)
    answers = model.predict(
        [*users, "dan"], given=given | {"dan": likes}, deny=dict.fromkeys(users, expected[:1]), top=1
    )
    assert list(answers["item"]) == [expected[1]] * len(users) + expected[:1]


@pytest.mark.parametrize("user", ["item", "id", "user"])
def test_such_a_user_may_begin_a_file_without_a_header(run_of, tmp_path, user):
    model = pipelines.load(run_of("rank"))
    expected = list(model.predict(["carol"], given={"carol": ["item144"]}, top=2)["item"])
    (given := tmp_path / "given.csv").write_text(f"{user},item144\ndan,item75\n")
    (deny := tmp_path / "deny.csv").write_text(f"{user},{expected[0]}\ndan,item75\n")
    assert list(model.predict([user], given=given, deny=deny, top=1)["item"]) == expected[1:]


def test_a_dict_of_columns_is_still_a_table(run_of):
    model = pipelines.load(run_of("rank"))
    expected = model.predict(["carol"], given={"carol": ["item144", "item75"]}, top=2)["item"]
    given = {"user": ["carol", "carol"], "item": ["item144", "item75"]}
    assert list(model.predict(["carol"], given=given, deny={"item": [expected[0]]}, top=1)["item"]) == [expected[1]]


def test_a_csv_of_answers_is_read_back_with_its_ids(run_of, tmp_path):
    starts = ["=", "-", "+", "@", "'=", "''-", "'", "-a", "a"]
    run = run_of("rank", users=lambda code: f"{starts[code % 9]}{code}", items=lambda code: f"{starts[code % 9]}{code}")
    pipelines.write_predictions(run, out=tmp_path / "first.csv", top=1)
    assert not pd.read_csv(tmp_path / "first.csv", dtype=str)["item"].str.match("[=+@]|-a").any()
    both = pipelines.predict(run, top=2)
    second = pipelines.predict(run, tmp_path / "first.csv", deny=tmp_path / "first.csv", top=1)
    assert second[["user", "item"]].values.tolist() == both[both["rank"] == 2][["user", "item"]].values.tolist()


@pytest.mark.parametrize("task", ["link", "rank", "tensor"])
def test_no_queries_and_a_top_that_is_text_are_refused_with_the_cure(run_of, task):
    model = pipelines.load(run_of(task))
    for call in (model.predict, model.similar):
        with pytest.raises(UserError, match="is empty, so there is nothing to answer; give at least one"):
            call([])
        with pytest.raises(UserError, match="top is the str '5'; give a whole number"):
            call(top="5")


@pytest.mark.parametrize(
    ("command", "task", "columns"),
    [
        ("predict", "rank", "user rank item score"),
        ("similar", "rank", "id rank neighbour score"),
        ("discover", "link", "rank head relation tail score"),
    ],
)
def test_without_out_the_answers_are_printed(run_of, capsys, command, task, columns):
    run = run_of(task)
    assert cli.run([command, str(run), "--top", "2"]) == 0
    header, _, *lines = capsys.readouterr().out.splitlines()
    expected = getattr(pipelines, command)(run, top=2).drop(columns="score").astype(str)
    assert header.split() == columns.split()
    assert [line.split()[:-1] for line in lines] == expected.values.tolist()
