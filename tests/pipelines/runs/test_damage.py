"""Each kind of file of a run, damaged in turn, under every command."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipelines
from pipelines import cli
from pipelines.base import storage
from pipelines.engine.trials import checkpoint
from pipelines.tasks.contract import Epoch, Worker
from pipelines.tasks.registry import get_task

RELEASED = Path(__file__).parents[2] / "released" / "format-1.zip"
HARMS = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
}


def commands(task, folder):
    run, given = folder / "run", json.loads((folder / "given.json").read_text())
    settings = [f"--set={name}={value}" for name, value in given["settings"].items()]
    queries = {"link": [folder / "queries.csv"], "rank": [], "tensor": [folder / "queries.csv"]}[task]
    listed = {
        "results": [run],
        "evaluate": [run],
        "predict": [run, *queries, "--out", folder / "out" / "answers.csv"],
        "similar": [run, "--out", folder / "out" / "near.csv"],
        "export": [run, "--out", folder / "out" / "export"],
        "report": [run, "--out", folder / "out" / "report.html"],
        "discover": [run, "--relation", "none", "--out", folder / "out" / "new.csv"],
        "combine": [run, "--out", folder / "out" / "jury"],
        "update": [run, folder / given["data"], "--out", folder / "out" / "updated"],
        "search": [task, folder / given["data"], "--out", run, "--trials=2", "--seeds=1", *settings],
    }
    return [[name, *map(str, words)] for name, words in listed.items()]


class Read(Exception):
    """A command has read all that it needs of the run."""


@pytest.fixture
def quick(monkeypatch, trials_in_process):
    """The slow ends of commands, which read no more files, are cut off."""

    def enough(*arguments, **options):
        raise Read

    def sections(run, evidence):
        run.history()
        get_task(run.task).answers(evidence.kept.model, evidence.kept.settings)
        raise Read

    monkeypatch.setattr("pipelines.reporting.report._sections", sections)
    for place in ("engine.combining.run_stages", "api.updating.train_in_order", "engine.executors.on_ray_tune"):
        monkeypatch.setattr(f"pipelines.{place}", enough)


def outcome(command, capsys):
    try:
        status = cli.run(command)
    except Read:
        status = 0
    return status, capsys.readouterr().err.splitlines()[-1:]


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("task", ["link", "rank", "tensor"])
def test_a_command_does_without_a_damaged_file_or_names_it_in_one_line(task, tmp_path, capsys):
    shutil.unpack_archive(RELEASED, tmp_path)
    folder, whole = tmp_path / task, shutil.copytree(tmp_path / task / "run", tmp_path / "whole")
    samples = pd.read_csv(*tmp_path.glob("tensor/*.csv"))[:50]
    (samples if task == "tensor" else pd.DataFrame([("cycle0/0", "next", "?")])).to_csv(
        folder / "queries.csv", index=False, header=task == "tensor"
    )
    usual, named = {command[0]: outcome(command, capsys) for command in commands(task, folder)}, set()
    files = sorted(file.relative_to(whole) for file in whole.rglob("[!.]*") if file.is_file())
    # Of the files that each trial has, the kept trial's.
    for name in {re.sub(r"\d{6}", "", str(name)): name for name in files}.values():
        for harm, do in HARMS.items():
            # The tasks differ in their weights alone, and a model's tables are read alike.
            is_shared = task != "rank" and name.suffix != ".safetensors"
            is_shared |= name.stem in ("valid", "test", "items", "drawn")
            if is_shared or (harm == "empty" and name.name != "best.json"):
                continue
            for own in (folder / "run", folder / "out"):
                shutil.rmtree(own, ignore_errors=True)
            do(shutil.copytree(whole, folder / "run") / name)
            for command in commands(task, folder):
                status, said = outcome(command, capsys)
                if status and (status, said) != usual[command[0]]:
                    assert (status, name.name in said[0], "; " in said[0]) == (2, True, True), (
                        name,
                        harm,
                        command,
                        said,
                    )
                    named.add((name.parts[0], harm, command[0]))
    assert {("models", "missing", "evaluate"), ("models", "truncated", "report")} <= named
    if task == "rank":
        assert {("results", "missing", "results"), ("best.json", "empty", "predict")} <= named
        assert {("trials", "missing", "export"), ("results", "truncated", "search")} <= named


@pytest.mark.usefixtures("trials_in_process")
def test_the_cure_for_damaged_weights_works(tmp_path):
    data, settings = get_task("rank").demo(tmp_path)[0], {"model": "popularity"}

    def searched():
        return pipelines.search("rank", data, out=tmp_path / "run", settings=settings, trials=1, seeds=1)

    metrics, trial = pipelines.evaluate(run := searched()).metrics, f"{run.best()['trial']:06}"
    HARMS["truncated"](tmp_path / "run" / "models" / trial / "weights.safetensors")
    with pytest.raises(pipelines.UserError, match=f"delete results/{trial}.parquet and run the run's command again"):
        pipelines.evaluate(run)
    (tmp_path / "run" / "results" / f"{trial}.parquet").unlink()
    assert pipelines.evaluate(searched()).metrics == metrics


def change_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("harm", [*HARMS.values(), change_a_byte], ids=[*HARMS, "changed"])
@pytest.mark.parametrize("name", ["checkpoint.json", "1-0-of-1.npz"])
def test_a_damaged_checkpoint_is_passed_over(tmp_path, name, harm):
    class Training:
        restored = None

        def state(self):
            return {"weights": np.arange(100)}

        def restore(self, state):
            self.restored = state["weights"]

    checkpoint.save(folder := storage.locate(tmp_path), Training(), Worker(), [Epoch(1, 0.5, 1.0)], 1.0)
    assert checkpoint.restore(folder, Training(), Worker())[0]
    harm(tmp_path / name)
    assert checkpoint.restore(folder, training := Training(), Worker()) == ([], 0.0)
    assert training.restored is None
