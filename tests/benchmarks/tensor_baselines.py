"""CP-ALS and CP-APR beside pyttb: the time to the same fit, from the same start."""

import sys
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np

from tests.benchmarks.harness import TUNED_ALLOCATOR, Contender, row, seconds
from tests.benchmarks.tensor_data import BBC, TAXI, dense_of, fit_of, load, saved

STEPS = 30
"""Both sides must reach the fit that this many plain sweeps over the modes give."""
INNER_ITERATIONS = (1, 3, 10)


def misfit(tensor, factors, model):
    """The loss of any CP model, computed the same way for both sides."""
    m = np.einsum("ir,jr,kr->ijk", *factors, optimize=True)
    if model == "cp-apr":
        return m.sum() - tensor.values @ np.log(m[tuple(tensor.indices.T)].clip(1e-300))
    return np.sum((dense_of(tensor) - m) ** 2) / (tensor.values @ tensor.values)


def ours(file, options):
    """The solver's set-up is counted; `layout` is the conversion from coordinates, which a search does once."""
    from swift import Options
    from swift.fitting import Fit
    from swift.tensors import unfold_all

    def solve():
        fit = Fit(modes, Options(**options))
        for _ in range(STEPS):
            fit.step()

    modes = unfold_all(tensor := load(file))
    solve()
    while True:
        yield {"seconds": seconds(solve), "layout": seconds(lambda: unfold_all(tensor))}


def theirs(file, options):
    """pyttb in its fastest layout and number of inner iterations, stopped as soon as it has the fit.

    Its closing log-likelihood, a Python loop that takes longer than many iterations, is left out.
    """
    import pyttb

    warnings.simplefilter("ignore")
    tensor, model = load(file), options["model"]
    fit = fit_of(tensor, **options)
    start = fit.result().factors
    for _ in range(STEPS):
        fit.step()
    goal = misfit(tensor, fit.result().factors, model)
    layouts = {
        "dense": lambda: pyttb.tensor(dense_of(tensor)),
        "sparse": lambda: pyttb.sptensor(tensor.indices.astype(int), tensor.values[:, None], tensor.shape),
    }
    solvers = [partial(pyttb.cp_apr, maxinneriters=inner, kappa=0) for inner in INNER_ITERATIONS]

    def run(solver, data, begin, iterations):
        init = pyttb.ktensor([factor.copy() for factor in begin])
        found = solver(data, options["rank"], init=init, maxiters=iterations, stoptol=0, printitn=0)[0]
        return [found.factor_matrices[0] * found.weights, *found.factor_matrices[1:]]

    def trial(solver, data, allowed):
        """The seconds and iterations to the goal, taken one iteration at a time."""
        reached, spent = [start], 0
        while spent < allowed and len(reached) <= 2 * STEPS:
            spent += seconds(lambda: reached.append(run(solver, data, reached[-1], 1)))
            if misfit(tensor, reached[-1], model) <= goal + 1e-7 * abs(goal):
                return spent, len(reached) - 1
        return np.inf, 0

    with patch.object(sys.modules["pyttb.cp_apr"], "tt_loglikelihood", lambda *_: 0.0):
        best = (np.inf,)
        # The likelier winner goes first, so that the others are dropped early.
        sparse_first = model == "cp-apr" and tensor.nnz < 0.1 * np.prod(tensor.shape)
        for layout in sorted(layouts, reverse=bool(sparse_first)):
            data = layouts[layout]()
            for solver in solvers if model == "cp-apr" else [partial(pyttb.cp_als)]:
                spent, iterations = trial(solver, data, best[0])
                if spent < best[0]:
                    best = spent, iterations, solver, data, layout
        _, iterations, solver, data, layout = best
        print(f"  pyttb is fastest {layout}, with {iterations} iterations {solver.keywords or ''}", flush=True)
        while True:
            yield {"seconds": seconds(lambda: run(solver, data, start, iterations)), "layout": seconds(layouts[layout])}


@row
def tensor_pyttb(bench):
    """CP-ALS and CP-APR against pyttb at its best, on BBC and nyc-taxi: time to the same fit."""
    for name, rank in (("bbc", BBC["rank"]), ("nyc-taxi", TAXI["rank"])):
        file = saved(name, bench.folder)
        for model in ("cp-als", "cp-apr"):
            options, figure = {"model": model, "rank": rank, "start": "random"}, f"{model} on {name}"
            sides = {
                "ours": Contender(ours, file, options),
                "pyttb": Contender(theirs, file, options, env=TUNED_ALLOCATOR),
            }
            our, their = bench.compare(sides).values()
            bench.record(f"{figure}, ours", 1000 * our["seconds"], "ms", peak_gb=our.peak_gb)
            bench.record(f"{figure}, pyttb", 1000 * their["seconds"], "ms", peak_gb=their.peak_gb)
            bench.record(f"{figure}, pyttb / ours", their["seconds"] / our["seconds"], "times", at_least=10)
            ratio = sum(their.values()) / sum(our.values())
            bench.record(f"{figure}, pyttb / ours, from coordinates", ratio, "times")
