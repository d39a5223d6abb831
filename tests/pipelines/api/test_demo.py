import shlex

from pipelines import cli
from pipelines.runs import open_run
from pipelines.tasks.registry import TASKS


def test_the_demo_searches_every_task_and_its_suggestions_work(trials_in_process, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pipelines.api.demo._TRIALS", 3)
    monkeypatch.chdir(tmp_path)
    assert cli.run(["demo"]) == 0
    tables, _, suggestions = capsys.readouterr().out.partition("What to try next:\n")
    assert "±" in tables
    for name in TASKS:
        assert {row["status"] for row in open_run(f"runs/demo/{name}").rows()} <= {"complete", "pruned"}
    commands = [shlex.split(line)[1:] for line in suggestions.splitlines() if "YOUR_FILE" not in line]
    assert [cli.run(command) for command in commands] == [0] * 4
