"""Generated visits for the demo: three kinds of patient, each with its own codes and its own hours."""

from __future__ import annotations

from pathlib import Path

import numpy as np

_KINDS = ("cardiac", "metabolic", "respiratory")
_LETTERS, _PEAK_HOURS = "IEJ", (23, 8, 15)


def write_demo_visits(folder: Path, patients: int = 150) -> Path:
    random, lines = np.random.default_rng(0), ["patient,hour,code,label"]
    for patient in range(patients):
        kind = patient % len(_KINDS)
        for _ in range(random.integers(4, 10)):
            # Half of all visits are for something else, so that the kinds overlap.
            cause = kind if random.random() < 0.5 else random.integers(len(_KINDS))
            code = f"{_LETTERS[cause]}{random.integers(1, 4)}{random.integers(4)}"
            hour = round(random.normal(_PEAK_HOURS[cause], 2)) % 24
            lines.append(f"p{patient:03},{hour},{code},{_KINDS[kind]}")
    file = folder / "visits.csv"
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return file
