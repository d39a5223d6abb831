"""A model, a retriever and a feature group are each one file and one registry line, here in a copy of the source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent
ITEMS = 200

MODEL = """
from pydantic import BaseModel, Field

from geoselect.spec import ModelSpec


class Own(BaseModel):
    flattening: float = Field(default=0.5, description="The power of an item's popularity that its counts lose.")


def model_class():
    import torch

    from geoselect.rank.solved import Solved

    class Together(Solved):
        def solve(self):
            return 0.0

        def _scores(self, users):
            counts = (self.matrix[users.numpy()] @ self.matrix.T @ self.matrix).toarray()
            return torch.from_numpy(counts) / (1 + self.counts) ** self.settings.flattening

    return Together


SPECS = (
    ModelSpec(
        name="together",
        task="rank",
        description="Counts of the items that occur together.",
        model_class=model_class,
        declares=Own,
        space=lambda draws: draws.uniform("flattening", 0.0, 1.0),
        is_baseline=True,
    ),
)
"""
RETRIEVER = f"""
import numpy as np

from geoselect.retrieval.interfaces import Retriever


class Nearby(Retriever):
    def top(self, queries, k):
        return (queries.subjects[:, None] + np.arange(8)) % {ITEMS}

    def score(self, queries, candidates):
        return np.zeros(candidates.shape)
"""
FEATURES = f"""
from geoselect.retrieval.interfaces import FeatureGroup


class Planted(FeatureGroup):
    def columns(self, queries, candidates):
        return {{"is_planted": (candidates - queries.subjects[:, None] - 5) % {ITEMS} < 2}}

    def reasons(self, queries, answers, wording):
        return ["It was planted"] * len(answers)
"""
LINES = [
    ("models/together.py", MODEL, "registry.py", '    "ease",\n', '    "together",\n'),
    ("retrieval/rank/nearby.py", RETRIEVER, "retrieval/rank/registry.py", "retrievers={", '"nearby": nearby.Nearby, '),
    ("retrieval/rank/plant.py", FEATURES, "retrieval/rank/registry.py", "features={", '"planted": plant.Planted,'),
]
PROGRAM = """
import pipelines
from pipelines.engine import executors

executors.on_ray_tune = lambda schedule, *_: executors.in_this_process(schedule)
with pipelines.ray_session(num_cpus=1):
    trained = pipelines.train("rank", "data", out="trained", settings={"model": "together", "flattening": 0.9})
    searched = pipelines.search("rank", "data", out="searched", trials=3, seeds=1, settings={"model": "together"})
    jury = pipelines.combine(trained, searched, out="jury", settings={"shortlist": 16})
assert trained.best()["flattening"] == 0.9
assert searched.results().flattening.nunique() == 3
assert max(run.best()["test_map"] for run in (trained, searched)) < 0.1 < 0.9 < jury.best()["test_map"]
assert len(pipelines.load(trained).predict(["new"], given={"new": ["i001"]}, top=3).query("not fallback")) == 3
answer = pipelines.load(jury).predict(["u010"], top=1, explain=True).iloc[0]
assert (answer["item"], "It was planted" in answer.why) == ("i016", True), answer
"""


def test_a_new_model_is_trained_searched_combined_and_served_with_a_new_retriever_and_feature_group(tmp_path):
    """No model can know the held-out items. Only the retriever proposes them, and only the feature tells them apart."""
    for package in ("geoselect", "swift", "pipelines"):
        shutil.copytree(ROOT / package, tmp_path / "source" / package)
    for name, code, registry, before, line in LINES:
        (tmp_path / "source/geoselect" / name).write_text(code)
        registry = tmp_path / "source/geoselect" / registry
        text = registry.read_text().replace(before, before + line)
        registry.write_text(text.replace("experts, features,", "experts, features, nearby, plant,"))

    users, random = np.arange(ITEMS), np.random.default_rng(0)
    steps = {"train": random.integers(8, ITEMS, (10, ITEMS)), "valid": [[5]], "test": [[6]]}
    (tmp_path / "data").mkdir()
    for split, step in steps.items():
        rows = [(f"u{user:03}", f"i{item:03}") for items in (users + step) % ITEMS for user, item in enumerate(items)]
        pd.DataFrame(rows, columns=["user", "item"]).to_csv(tmp_path / "data" / f"{split}.csv", index=False)

    path = os.pathsep.join([str(tmp_path / "source"), os.environ["PYTHONPATH"]])
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
