"""The runs that are pinned for a release, on generated data, and the questions that each is asked.

To pin a release, run this file with that release's code: `PYTHONPATH=CHECKOUT python cases.py format-N`.
Each archive holds `run/`, the files that it was trained on, additions in `more.csv`, and `answers.json`.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import pipelines

LINK = {"pool": "D4+E4", "epochs": 12, "lr": 0.05, "lr_decay": 1, "batch_size": 100, "valid_share": 0.15}
RANK = {"pool": "P8", "epochs": 6}
TRAINED = {
    "link-jury": ("link", LINK | {"model": "jury", "types": "types.csv"}),
    "link-refitted": ("link", LINK | {"model": "jury", "refit": "all"}),
    "link-updated": ("link", LINK),
    "rank-jury": ("rank", RANK | {"model": "jury", "split": "time", "min_rating": 3}),
    "rank-refitted": ("rank", RANK | {"model": "jury", "refit": "all"}),
    "rank-updated": ("rank", RANK),
    "tensor": ("tensor", {"rank": 3, "epochs": 10, "folds": 2}),
}
"""Each case's task and settings. An updated case is that training, updated with `first.csv`."""


def questions(task, run):
    """The calls whose answers are stored, by name."""
    if task == "tensor":
        return {
            "predict": lambda: pipelines.predict(run, run.parent / "more.csv"),
            "similar": lambda: pipelines.similar(run, ["p000", "p001"], top=3),
        }
    if task == "rank":
        users = [f"user{user}" for user in range(0, 120, 12)]
        likes = {"a newcomer": ["item1", "item2", "item3"]}
        return {
            "predict": lambda: pipelines.predict(run, users, top=5),
            "given": lambda: pipelines.predict(run, list(likes), given=likes, top=5),
            "similar": lambda: pipelines.similar(run, ["item1", "item2"], top=3),
        }
    queries = [(f"person {person}", relation, "?") for person in (0, 3, 7, 9) for relation in ("citizen of", "knows")]
    queries += [("?", "born in", "town 1"), ("person 6", "?", "land 1"), ("person 12", "citizen of", "land 2")]
    birth = [("a newcomer", "born in", "town 3")]
    return {
        "predict": lambda: pipelines.predict(run, queries, top=3),
        "given": lambda: pipelines.predict(run, [("a newcomer", "citizen of", "?")], given=birth, top=3),
        "discover": lambda: pipelines.discover(run, top=10),
        "similar": lambda: pipelines.similar(run, ["person 1", "town 2"], top=3),
    }


def write_link(random):
    """People are citizens of the land that their town lies in, but for one in ten."""
    triples = [(f"town {town}", "lies in", f"land {town % 6}") for town in range(24)]
    for person in range(240):
        town = random.integers(24)
        land = town % 6 if random.random() < 0.9 else random.integers(6)
        triples.append((f"person {person}", "born in", f"town {town}"))
        triples.append((f"person {person}", "knows", f"person {(person + random.integers(1, 4)) % 240}"))
        if person % 3:
            triples.append((f"person {person}", "citizen of", f"land {land}"))
    columns = ["head", "relation", "tail"]
    graph = pd.DataFrame(triples, columns=columns)
    graph.to_csv("data.csv", index=False)
    entities = sorted({*graph["head"], *graph["tail"]})
    types = pd.DataFrame({"entity": entities, "type": [entity.split()[0] for entity in entities]})
    types.to_csv("types.csv", index=False)
    for name in ("first", "more"):
        births = [(f"{name} {person}", "born in", f"town {person}") for person in range(20)]
        pd.DataFrame(births, columns=columns).to_csv(f"{name}.csv", index=False)


def write_rank(random):
    """Users and items lie on a circle of tastes. Each user rates 16 near items, at increasing times."""
    angles = random.uniform(0, 2 * np.pi, 140)[:, None] - np.linspace(0, 2 * np.pi, 80, endpoint=False)
    picked = np.argsort(-4 * np.cos(angles) - random.gumbel(size=angles.shape), axis=1)[:, :16]
    events = pd.DataFrame(
        [(f"user{user}", f"item{item}") for user, items in enumerate(picked) for item in random.permutation(items)],
        columns=["user", "item"],
    )
    events["rating"] = random.choice([1, 2, 3, 4, 5], len(events), p=[0.05, 0.05, 0.2, 0.35, 0.35])
    events["timestamp"] = 1_600_000_000 + 86_400 * (events.index % 16) + 600 * (events.index // 16)
    for name, rows in {"data": events[:1920], "first": events[1920:2080], "more": events[2080:]}.items():
        rows.to_csv(f"{name}.csv", index=False)


def write_tensor(random):
    """Three kinds of patient, each with its own codes and hours."""
    visits = [
        (f"p{patient:03}", round(random.normal(8 * (patient % 3), 2)) % 24, f"c{code}", f"kind{patient % 3}")
        for patient in range(66)
        for code in random.integers(4 * (patient % 3), 4 * (patient % 3) + 6, 8)
    ]
    table = pd.DataFrame(visits, columns=["patient", "hour", "code", "label"])
    table[:480].to_csv("data.csv", index=False)
    table[480:].to_csv("more.csv", index=False)


def pin(case):
    task, settings = TRAINED[case]
    {"link": write_link, "rank": write_rank, "tensor": write_tensor}[task](np.random.default_rng(0))
    if case.endswith("updated"):
        pipelines.update(pipelines.train(task, "data.csv", out="parent", settings=settings), "first.csv", out="run")
        shutil.rmtree("parent")
    else:
        pipelines.train(task, "data.csv", out="run", settings=settings)
    answers = {name: ask().to_dict("list") for name, ask in questions(task, Path("run")).items()}
    metrics = {split: dict(pipelines.evaluate("run", split=split).metrics) for split in ("valid", "test")}
    Path("answers.json").write_text(json.dumps({"metrics": metrics, "answers": answers}))


if __name__ == "__main__":
    archives = Path(sys.argv[1]).resolve()
    with pipelines.ray_session():
        for case in sys.argv[2:] or TRAINED:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                pin(case)
                shutil.make_archive(str(archives / case), "zip", folder)
