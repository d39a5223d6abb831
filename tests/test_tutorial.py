import re
import shlex
from pathlib import Path

import pandas as pd

from pipelines import cli

PAGE = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text(encoding="utf-8")


def test_the_tutorial_runs_as_written_and_finds_what_it_says(clock, tmp_path, monkeypatch, capsys):
    clock.training_s = 24
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        for program, *words in map(shlex.split, code.splitlines()):
            assert (program, cli.run(words)) == ("geoswift", 0), capsys.readouterr().err
            printed = capsys.readouterr().out
            assert words[0] == "inspect" or all(len(line) <= 80 for line in printed.splitlines()), printed

    graph, new = pd.read_csv("graph.csv"), pd.read_csv("new.csv")
    towns = graph[graph.relation == "born in"].set_index("head")["tail"].str[5:].astype(int)
    assert list(new["tail"]) == [f"land {town % 12}" for town in towns[new["head"]]]
    assert len(new) == 100
    assert new.why.str.contains("born in").mean() > 0.8
    assert [pd.read_csv(file)["tail"][0] for file in ("at-once.csv", "answers.csv")] == ["land 3"] * 2
    assert "citizen of" in Path("report.html").read_text(encoding="utf-8")
