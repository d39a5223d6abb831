import html
import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import pipelines
from geoselect import Pool
from pipelines import cli
from pipelines.base import storage
from pipelines.base.settings import defaults
from pipelines.render.subgraph import sample_edges
from pipelines.reporting.importance import importance
from pipelines.runs.layout import RunLayout, as_table, history_schema
from pipelines.runs.manifest import Identity
from pipelines.runs.writer import RunWriter
from pipelines.tasks.contract import Summary
from pipelines.tasks.retrieval.spaces_report import Choices, spaces_table
from swift.agreement import chance_score, match_scores
from tests.pipelines.toy import TASK

pytestmark = pytest.mark.usefixtures("numbers")


def begin(folder):
    identity = Identity("toy", "search", "abc", [{}], defaults(TASK))
    layout = RunLayout(storage.locate(folder))
    return RunWriter(layout, TASK, identity, dataset="numbers", summary=Summary({}), check_lock=lambda: None)


def add(writer, settings, **measured):
    plan = writer.add_plan("search", defaults(TASK) | settings)
    epochs = [{"trial": plan.trial, "epoch": n, "loss": 1 / n, "valid_score": n / 9} for n in (1, 2)]
    storage.write_table(writer.layout.history(plan.trial), as_table(epochs, history_schema(TASK)))
    if measured:
        writer.add_row(plan, {"status": "complete", "data_hash": "abc"} | measured)
    return plan.trial


def text_of(*runs, out):
    pipelines.report(*runs, out=out)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", out.read_text(encoding="utf-8"))).split())


def test_a_running_search_shows_its_trials_what_mattered_and_its_failures(tmp_path):
    writer = begin(tmp_path / "run")
    for n in range(12):
        x = (5 * n % 12) / 12
        add(writer, {"x": x, "k": n % 2 + 1, "task": f"$_{n % 3}^$"}, valid_score=x, seconds=n + 1.0)
    for _ in range(2):
        failed = add(writer, {}, status="failed", error="KeyError: <b>")
        storage.write_bytes(writer.layout.traceback(failed), b"line 7, in <module>")
    add(writer, {"x": 0.01}, status="diverged", error="the loss is not finite", seconds=1.0)
    add(writer, {})
    text = text_of(tmp_path / "run", out=tmp_path / "a.html")
    assert "Search trials: 12 complete, 1 diverged, 2 failed. Unfinished: 1," in text
    assert "holds no model" in text
    assert "seconds 8 search complete" in text
    assert "The best came with trial 8." in text
    assert int(re.search(r"setting share x (\d+)%", text)[1]) > 80
    assert "failed 2 13, 14 KeyError: <b> diverged 1 15 the loss is not finite" in text
    assert "line 7, in <module>" in text
    assert all(title in text for title in ("Quality against cost", "Validation by epoch", "unfinished", "$_1^$"))


def test_runs_with_no_trial_or_only_a_failed_one_are_reported_once_each(tmp_path):
    begin(tmp_path / "new")
    add(begin(tmp_path / "bad"), {}, status="failed", error="out of memory")
    text = text_of(tmp_path / "new", tmp_path / "bad", tmp_path / "new", out=tmp_path / "a.html")
    assert all(words in text for words in ("2 runs", "No trial has ended yet.", "out of memory"))


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("report run --out run/run.json", "ends in .html"),
        ("report run --out run/results/a.html", "write somewhere else"),
        ("report run nothing --out a.html", "is not a run"),
        ("inspect tensor run --curvature", "leave out --curvature"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, line, cure):
    monkeypatch.chdir(tmp_path)
    begin(tmp_path / "run")
    assert cli.run(line.split()) == 2
    assert cure in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.html"))


def test_importance_finds_an_optimum_inside_a_range_and_a_category_and_nothing_in_noise():
    random = np.random.default_rng(0)
    columns = {name: random.random(60).tolist() for name in "abc"} | {"d": random.choice(list("xyz"), 60).tolist()}
    found = importance(columns, -np.abs(np.array(columns["b"]) - 0.5) + 0.2 * (np.array(columns["d"]) == "y"))
    assert set(list(found.losses)[:2]) == {"b", "d"}
    assert found.explained > 0.6
    assert importance(columns, random.random(60)).explained < 0.2


def test_choices_are_counted_overall_by_space_and_by_group():
    pool, rows = Pool.parse("2P4+D4"), np.array([[0], [0], [0], [1]])
    choices = Choices(pool, lambda rows: np.array([[1, 0], [0, 2]])[rows[:, 0]], rows, "rows")
    overall = [(row["combination"], row["share"].text) for row in choices.overall().rows]
    assert overall == [("ball 1 + ball 2", "75.0%"), ("ball 1 + sphere", "25.0%")]
    assert [bar.text for bar in choices.cells(rows[3:]).values()] == ["ball 1 + sphere (100%)"]
    table = choices.spaces_section(spaces_table(pool, np.array([-0.5, -2, 0.5]), 0.5)).blocks[1]
    assert [row["chosen for"].text for row in table.rows] == ["100.0%", "75.0%", "25.0%"]
    assert "learned" in table.caption
    assert "fixed" in spaces_table(pool, np.array([-0.5, -0.5, 0.5]), 0.5).caption


def test_a_subgraph_is_small_and_holds_a_rare_choice():
    star = np.array([(0, leaf) for leaf in range(150)])
    places = sample_edges(star, lambda places: ["rare" if place == 77 else "usual" for place in places])
    assert len(np.unique(star[places])) == 30
    assert 77 in places


def test_components_match_whatever_their_order_scale_and_sign_and_a_lost_one_does_not():
    random = np.random.default_rng(0)
    factors = [random.normal(size=(size, 3)) for size in (50, 30)]
    others = [factor[:, [2, 0, 1]] * [5, -1, 0.1] for factor in factors]
    others[0][:, 1] = 0
    np.testing.assert_allclose(match_scores(factors, others), [0, 1, 1], atol=1e-9)
    assert chance_score(factors, others) < 0.1


def test_inspect_estimates_curvature_from_the_training_split_alone(tmp_path, capsys):
    (tmp_path / "train.tsv").write_text("".join(f"n{n}\tr\tn{n + 1}\n" for n in range(5)))
    (tmp_path / "valid.tsv").write_text("n5\tr\tn0\n")
    (tmp_path / "test.tsv").write_text("n1\tr\tn4\n")
    assert cli.run(["inspect", "link", str(tmp_path), "--curvature", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["curvature"] == 0


def test_a_user_and_an_item_of_one_name_are_two_nodes():
    ring = [(n, (n + step) % 3) for n in range(3) for step in (0, 1)]
    assert pipelines.inspect("rank", ring, curvature=True).counts["curvature"] == pytest.approx(1 / 5, abs=0.02)


def test_the_template_is_package_data():
    root = Path(pipelines.__file__).parent.parent
    shipped = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]
    assert [file.name for file in (root / "pipelines/render").glob("*.html")] == shipped["pipelines.render"]
