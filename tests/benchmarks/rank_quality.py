"""The default ranking model, EASE and implicit's ALS on one split, with the same number of validation trials each.

python -m tests.benchmarks.rank_quality ml-100k|ml-1m [TRIALS]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
import scipy.sparse
import torch
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from geoselect import Interactions, RankModel, RankSettings, RankTraining, evaluate_ranking
from pipelines.datasets import find_data
from tests.benchmarks.link_speed import coded

SEEDS = 3


class Als(RankModel):
    def __init__(self, data, seed, **given):
        super().__init__()
        self.users, self.items = data.users, data.items
        shape = data.users, data.items
        self.matrix = scipy.sparse.csr_matrix((np.ones(len(data.train), np.float32), data.train.T), shape)
        with threadpool_limits(1, "blas"):
            self.als = AlternatingLeastSquares(**given, random_state=seed, num_threads=torch.get_num_threads())
            self.als.fit(self.matrix, show_progress=False)

    def scores(self, users):
        return torch.from_numpy(self.als.user_factors[users] @ self.als.item_factors.T)


def ours(data, seed, **given):
    return RankTraining(data, RankSettings(seed=seed, valid_every=10, **given)).fit()


def ease(data, seed, **given):
    return ours(data, seed, model="ease", **given)


# Each has its fit, a sensible first trial, and the ranges of the other trials.
RIVALS = {
    "geoswift": (
        ours,
        {name: getattr(RankSettings(), name) for name in ("radius", "curvature", "lr")},
        {"radius": (0.4, 0.9), "curvature": (0.1, 4.0), "lr": (0.005, 0.05)},
    ),
    "EASE": (ease, {"reg": 500.0}, {"reg": (50.0, 3000.0)}),
    "ALS": (
        Als,
        {"factors": 64, "regularization": 30.0, "alpha": 3.0},
        {"factors": (16, 128), "regularization": (3.0, 150.0), "alpha": (1.0, 10.0)},
    ),
}


def tuned(data, fit, first, ranges, trials):
    def objective(trial):
        given = {
            name: (trial.suggest_int if isinstance(low, int) else trial.suggest_float)(name, low, high, log=True)
            for name, (low, high) in ranges.items()
        }
        return evaluate_ranking(fit(data, 0, **given), data.valid, data.train).metrics["map"]

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=0))
    study.enqueue_trial(first)
    study.optimize(objective, trials)
    return study.best_params, study.best_value


def split_by_the_papers_protocol(name):
    """A copy that comes as train.txt and test.txt is merged first: that split is a third party's, and not random."""
    parts = [Path(find_data(name).path, f"{split}.txt") for split in ("train", "test")]
    if not parts[0].exists():
        return coded("rank", name)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.txt").write_text("\n".join(part.read_text() for part in parts))
        return coded("rank", f"{folder}/all.txt")


def main(name, trials):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    found = split_by_the_papers_protocol(name)
    data = Interactions(*found.sizes, found.splits["train"], found.splits["valid"])
    print(f"{name}: {trials} validation trials each, then the test split over {SEEDS} seeds")
    for rival, (fit, first, ranges) in RIVALS.items():
        best, valid = tuned(data, fit, first, ranges, trials)
        started = time.process_time()
        models = [fit(data, seed, **best) for seed in range(SEEDS)]
        cost = (time.process_time() - started) / SEEDS
        tests = [evaluate_ranking(m, found.splits["test"], found.joined(["train", "valid"])).metrics for m in models]
        cells = [f"{m} {np.mean(x):.4f} ± {np.std(x, ddof=1):.4f}" for m in tests[0] for x in [[t[m] for t in tests]]]
        print(rival, best, f"valid map {valid:.4f}", *cells, f"{cost:.1f} CPU s a fit", sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 12)
