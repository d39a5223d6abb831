"""Filling in two tensors of traffic, under the protocol of Chen and others' transdim project."""

from importlib.util import find_spec

import numpy as np

from pipelines.api.answers import predict
from pipelines.api.training import train
from pipelines.base.errors import UserError
from pipelines.data.datasets import find_data
from pipelines.reproduce.study import publish
from pipelines.runs import Run
from pipelines.runs.layout import subrun
from pipelines.runs.seeds import spread
from pipelines.tasks.contract import Row
from pipelines.tasks.tensor.settings import TensorData
from pipelines.tasks.tensor.sources import read_corpus
from swift.completion.filling import baseline, dense
from swift.completion.gaps import hidden_like

SETS = {"nyc-taxi": (0.4, 24, "BGCP 4.84"), "hangzhou-metro": (0.3, 108, "LRTC-TNN 24.9")}
"""The hidden share; the cells of a day along the last mode; and the published RMSE with cells hidden at random."""
MASKS = 3
_RIVALS_RANKS, _RIVALS_STEPS = (10, 30), 60


def truth_of(name: str) -> np.ndarray:
    corpus = read_corpus(find_data(name), TensorData())
    return dense(corpus.content.tensor([np.arange(len(labels)) for labels in corpus.labels]))


def masked(truth: np.ndarray, name: str, whole_days: bool, mask: int) -> np.ndarray:
    """With NaN in single cells, or in the days of single stations or pairs of zones."""
    share, day, _ = SETS[name]
    length = day if whole_days else 1
    lots = np.random.default_rng(mask).random((*truth.shape[:-1], truth.shape[-1] // length))
    return np.where(lots.repeat(length, -1) < share, np.nan, truth)


def rmse(truth: np.ndarray, x: np.ndarray, expected: np.ndarray) -> float:
    """Of the gaps' `expected` values in sorted order. As in transdim, a cell that is 0 does not count."""
    values = truth[np.isnan(x)]
    return float(np.sqrt(np.mean((expected - values)[values > 0] ** 2)))


def figures(truth: np.ndarray, x: np.ndarray, run: Run) -> Row:
    filled, values = predict(run, ask="missing"), truth[np.isnan(x)]
    covered = (filled["low"] <= values) & (values <= filled["high"])
    return {"completion": rmse(truth, x, filled["expected"].to_numpy()), "coverage": float(covered.mean())}


def by_tensorly(x: np.ndarray) -> np.ndarray:
    """Its masked CP starts from the group means, at the rank that suits a tenth of the known cells."""
    from tensorly import cp_to_tensor
    from tensorly.decomposition import parafac

    def fitted(data: np.ndarray, rank: int) -> np.ndarray:
        known = np.isfinite(data)
        start = np.where(known, data, baseline(data)).astype(float)
        first = parafac(start, rank, n_iter_max=10, init="random", random_state=0, tol=0)
        return cp_to_tensor(parafac(start, rank, n_iter_max=_RIVALS_STEPS, init=first, mask=known, tol=0)).clip(0)

    known = np.isfinite(x)
    held = hidden_like(~known, known, int(known.sum()) // 10, np.random.default_rng(0)) > 0
    errors = [np.mean((fitted(np.where(held, np.nan, x), rank) - x)[held] ** 2) for rank in _RIVALS_RANKS]
    return fitted(x, _RIVALS_RANKS[int(np.argmin(errors))])[~known]


def run(out: str, *, gpu: bool) -> None:
    if find_spec("tensorly") is None:
        raise UserError("tensor-completion runs TensorLy's masked CP; install it with `pip install tensorly`.")
    table = []
    for name, (*_, published) in SETS.items():
        truth = truth_of(name)
        for pattern in ("cells", "days"):
            rows = []
            for mask in range(MASKS):
                x = masked(truth, name, pattern == "days", mask)
                ours = figures(truth, x, train("tensor", x, out=subrun(out, f"{name}-{pattern}-{mask}"), gpu=gpu))
                rivals = {"group means": baseline(x)[np.isnan(x)], "TensorLy": by_tensorly(x)}
                rows.append(ours | {rival: rmse(truth, x, expected) for rival, expected in rivals.items()})
            cells = {key: cell for column in rows[0] for key, cell in spread(rows, column, column).items()}
            table.append({"data": name, "hidden": pattern, **cells, "published": published * (pattern == "cells")})
    publish(out, table, caption=f"RMSE of the hidden cells that are not 0, over {MASKS} masks, with no settings")
