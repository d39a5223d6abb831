"""A user's own model, as the manual writes it."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipelines
from geoselect import Graph, InputError, LinkModel, LinkSettings, LinkTraining
from pipelines import UserError, cli
from pipelines.cli.job_bundle import pack
from pipelines.tasks.registry import get_task

PAGE = (Path(__file__).parents[3] / "docs" / "own-model.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
RANKER = """
class Dots(geoselect.RankModule):
    def __init__(self, users, items, dimensions):
        super().__init__()
        self.users, self.items = nn.Embedding(users, dimensions), nn.Embedding(items, dimensions, sparse=True)

    def forward(self, users, items):
        return self.users(users) @ self.items(items).T / 8

    def penalty(self, users, items):
        return self.users(users).square().mean()
"""
MINE = {"model": "my_models:Diagonal", "pool": "E16", "epochs": 12, "batch_size": 100, "lr": 0.05}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "my_helpers.py").write_text("def unchanged(scores):\n    return scores\n")
    helped = EXAMPLE.replace("return self.sharpness", "return unchanged(self.sharpness)")
    (folder / "my_models.py").write_text(f"import geoselect\nfrom my_helpers import unchanged\n{helped}\n{RANKER}")
    rows = [(f"p{p}", "likes", f"t{p % 4}-{t}") for p in range(120) for t in range(6) if (p // 4 + t) % 6]
    pd.DataFrame(rows, columns=["head", "relation", "tail"]).to_csv(folder / "graph.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        yield folder
    for name in ("my_models", "my_helpers"):
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def run(folder, ray_instance):
    """On a worker of Ray's that was not started in this folder."""
    return pipelines.train("link", "graph.csv", out="run", settings=MINE)


def test_the_example_is_short_and_learns_the_planted_groups(run):
    assert len(EXAMPLE.splitlines()) < 30
    assert run.best()["model"] == "my_models:Diagonal"
    assert run.best()["test_hits_3"] > 0.5
    assert pipelines.evaluate(run).metrics["mrr"] == pytest.approx(run.best()["test_mrr"])
    assert "entities.parquet" in pipelines.export(run, out="export")
    with pytest.raises(UserError, match="cannot solve for a new entity"):
        pipelines.predict(run, [("new", "likes", "?")], given=[("new", "likes", "t0-0")])


def test_opening_a_run_imports_nothing_until_the_user_names_the_module(run):
    script = (
        "import sys; from pipelines.cli import run; "
        "print(run(['results', 'run']), run(['evaluate', 'run']), 'my_models' in sys.modules, "
        "run(['--import', 'my_models', 'evaluate', 'run']))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "0 2 False 0"
    assert "geoswift --import my_models" in done.stderr


@pytest.mark.usefixtures("trials_in_process")
def test_it_is_searched_and_sits_on_a_jury(run):
    given = {name: MINE[name] for name in ("model", "batch_size")} | {"epochs": 2}
    searched = pipelines.search("link", "graph.csv", out="search", settings=given, trials=3, seeds=1)
    assert len({(row["pool"], row["lr"]) for row in searched.rows() if row["status"] == "complete"}) > 1
    jury = pipelines.combine(run, searched, out="jury", settings={"shortlist": 10})
    assert set(jury.best()["experts"].split("+")) == {"my_models:Diagonal"}
    assert len(pipelines.predict(jury, [("p0", "likes", "?")], explain=True, top=3)) == 3


@pytest.mark.usefixtures("trials_in_process")
def test_a_ranker_of_ones_own_beats_popularity(folder):
    data = get_task("rank").demo(folder)[0]
    settings = {
        "model": "jury",
        "experts": "popularity+my_models:Dots",
        "epochs": 8,
        "lr": 0.1,
        "my_models:Dots.reg": 0.1,
    }
    run = pipelines.train("rank", data, out="shop", settings=settings | {"pool": "E8", "shortlist": 20})
    popular, own, _ = run.rows()
    assert own["test_map"] > 1.2 * popular["test_map"]
    assert "expert2_users.parquet" in pipelines.export(run, out="shop-export")


def test_a_resumed_training_repeats_the_modules_random_draws(run):
    graph = Graph(20, 1, [(i, 0, (i + 1) % 20) for i in range(20)], [])
    whole, first, second = (LinkTraining(graph, LinkSettings(**MINE | {"epochs": 2})) for _ in range(3))
    next(first.epochs())
    second.restore(first.state())
    np.testing.assert_equal(second.fit().arrays(), whole.fit().arrays())
    with pytest.raises(InputError, match=r"has changed its module\.entities"):
        LinkModel.from_arrays(whole.model().arrays(), LinkSettings(**MINE | {"pool": "E8"}))


@pytest.mark.parametrize(
    ("model", "message"),
    [("no_such_module:X", "Cannot import no_such_module"), ("my_models:Dots", "derives from geoselect.LinkModule")],
)
def test_a_wrong_name_is_refused(folder, ray_instance, capsys, model, message):
    assert cli.run(["train", "link", "graph.csv", "--out", "wrong", "--set", f"model={model}"]) == 2
    assert message in capsys.readouterr().err


def test_the_module_travels_with_a_job(folder, tmp_path):
    pack(["train", "link", "graph.csv", "--out", "/runs/a", "--set", "model=my_models:Diagonal"], tmp_path)
    assert (tmp_path / "my_models.py").read_text() == (folder / "my_models.py").read_text()
