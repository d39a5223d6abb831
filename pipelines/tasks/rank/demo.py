"""Generated interactions with planted tastes."""

from __future__ import annotations

from pathlib import Path

import numpy as np


def write_demo_interactions(folder: Path, *, users: int = 300, items: int = 200, each: int = 20) -> Path:
    """Users and items lie on a circle of tastes, and users pick nearby items, the popular ones more often."""
    random = np.random.default_rng(0)
    angles = random.uniform(0, 2 * np.pi, users)[:, None] - random.uniform(0, 2 * np.pi, items)
    appeal = 8 * np.cos(angles) + random.normal(0, 0.5, items) + random.gumbel(size=(users, items))
    picked = np.argsort(-appeal, axis=1)[:, :each]
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "tastes.csv"
    rows = (f"user{user},item{item}\n" for user in range(users) for item in picked[user])
    file.write_text("user,item\n" + "".join(rows), encoding="utf-8")
    return file
