"""The tutorials' code and commands, under a clock that lets `auto` try only a few models."""

import os
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pipelines import cli
from pipelines.service.answering import Answerer
from pipelines.service.bodies import Predict

FOLDER = Path(__file__).parent.parent / "docs" / "tutorials"


def blocks(name):
    return re.findall(r"^```(\w+)\n(.*?)^```", (FOLDER / f"{name}.md").read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def follow(clock, tmp_path, monkeypatch, capsys):
    """Gives what each command printed. A job's command runs here and smaller, and `curl` asks without a server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(line):
        program, *words = shlex.split(line.partition(" > ")[0].replace("$PWD", os.getcwd()))
        if program == "curl":
            return Answerer("runs/shop", None).answer([Predict.model_validate_json(words[-1])])[0]
        if program != "geoswift" or words[0] in ("serve", "jobs"):
            return None
        if words[0] == "submit":
            words = [*words[words.index("--") + 1 :], "--trials", "1", "--seeds", "2", "--set", "epochs=2"]
        assert cli.run(words) == 0, capsys.readouterr().err
        printed = capsys.readouterr().out
        assert words[0] == "inspect" or "latex" in words or all(len(row) <= 80 for row in printed.splitlines()), printed
        return printed

    def whole(name, training_s=24):
        printed, clock.training_s = {}, training_s
        for language, code in blocks(name):
            if language == "python":
                exec(code, {})
            elif language == "sh":
                printed |= {line: run(line) for line in code.splitlines()}
        return lambda part: next(each for line, each in printed.items() if part in line)

    return whole


def test_the_graph_is_completed_and_its_wrong_facts_are_found(follow):
    printed = follow("graph")
    graph, new = pd.read_csv("graph.csv"), pd.read_csv("new.csv")
    towns = graph[graph.relation == "born in"].set_index("head")["tail"].str[5:].astype(int)
    assert list(new["tail"]) == [f"land {town % 12}" for town in towns[new["head"]]]
    assert (len(new), "born in" in printed("--explain"), "land 3" in printed("--given")) == (100, True, True)
    # Of two facts that contradict each other, either may be blamed.
    assert len({"1", "2", "4"} & set(re.findall(r"person (\d+) +(?:citizen of|born in)", printed("audit")))) >= 2


def test_the_shop_offers_the_next_volume_and_keeps_to_the_conditions(follow):
    assert follow("recommend", 9)("curl")[0]["item"] == "saga 3 vol 3"
    offers = pd.read_csv("offers.csv").merge(pd.read_csv("items.csv"))
    assert (len(offers), set(offers.genre), offers.price.max()) == (4000, {"crime"}, 19)


def test_the_counts_gaps_are_filled_with_their_rush_hours(follow):
    follow("tensor")
    counts, filled = pd.read_csv("counts.csv"), pd.read_csv("filled.csv")
    assert len(filled) == counts["count"].isna().sum()
    assert np.corrcoef(filled.groupby("hour").expected.mean(), counts.groupby("hour")["count"].mean())[0, 1] > 0.97
    assert Path("factors/README.md").exists()


def test_the_search_gives_a_table_of_three_models(follow):
    exec(blocks("graph")[0][1], {})
    printed = follow("cluster")
    assert all(model in printed("latex") for model in ("geoselect", "complex", "transe", "pm"))
    assert printed("latex").splitlines()[2].split() == ["model", "&", r"test\_mrr", "&", r"test\_hits\_10", r"\\"]
