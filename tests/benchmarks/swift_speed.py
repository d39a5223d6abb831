"""SWIFT and its baselines beside their peers. Needs $GEOSWIFT_DATA, or a download of BBC News.

python -m tests.benchmarks.swift_speed bbc        against the paper's algorithm in dense torch, and a POT loop
python -m tests.benchmarks.swift_speed pyttb      CP-ALS and CP-APR against pyttb, on BBC and nyc-taxi
python -m tests.benchmarks.swift_speed scale      a pass over 10^6 and 10^7 nonzeros
python -m tests.benchmarks.swift_speed parallel   two threads, and two Ray Train workers, against one

All but `parallel` give everyone one thread and count processor time. A file name after the part keeps the figures as
Parquet.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import swift
from swift.fitting import Fit
from swift.tensors import unfold_all

ONE = swift.Team(threads=1)
BBC = swift.Options(rank=40, lam=0.1, rho=5)
HORIZONS = (12, 40)
"""The peer's numbers of steps whose objectives we must reach."""
FIGURES = []


def show(name, values, target=""):
    values = np.atleast_1d(values)
    row = {"figure": name, "median": np.median(values), "least": values.min(), "most": values.max(), "target": target}
    FIGURES.append({key: value if isinstance(value, str) else float(value) for key, value in row.items()})
    spread = f" ({values.min():.4g} to {values.max():.4g})" * (len(values) > 1)
    print(f"{name}: {row['median']:.4g}{spread}" + f"   [target: {target}]" * bool(target), flush=True)


def seconds(action, clock=time.process_time):
    began = clock()
    action()
    return clock() - began


def bbc_tensor():
    """400 articles x 100 words x 100 words."""
    from pipelines.reproduce.swift_bbc import bbc_folds

    return bbc_folds(tuning_draws=0)[1][0].tensor


def taxi_tensor():
    from pipelines.datasets import find_data
    from pipelines.tasks.tensor.settings import TensorData
    from pipelines.tasks.tensor.sources import read_corpus

    return read_corpus(find_data("nyc-taxi"), TensorData()).content.whole


def dense_of(tensor):
    dense = np.zeros(tensor.shape)
    dense[tuple(tensor.indices.T)] = tensor.values
    return dense


class DenseTorch:
    """The paper's algorithm in float32: cold sweeps over the nonzero columns, then each factor in turn."""

    def __init__(self, tensor, model, sweeps):
        import torch

        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        self.torch, self.sweeps, self.phi = torch, sweeps, model.options.phi
        self.factors = [torch.tensor(factor, dtype=torch.float32) for factor in model.factors]
        self.kernels = [torch.tensor(np.exp(-model.options.rho * cost.matrix() - 1)).float() for cost in model.costs]
        x = torch.tensor(dense_of(tensor), dtype=torch.float32)
        self.nonzero = [x.movedim(mode, -1).sum(-1) > 0 for mode in range(3)]
        self.x_powers = [x.movedim(mode, -1)[kept] ** self.phi for mode, kept in enumerate(self.nonzero)]

    def reconstruction(self):
        a, b, c = self.factors
        return ((a[:, None] * b) @ c.T).clamp_min_(1e-30)

    def step(self):
        xh = self.reconstruction()
        mean = self.torch.zeros_like(xh)
        for mode, (kernel, kept, x_power) in enumerate(zip(self.kernels, self.nonzero, self.x_powers, strict=True)):
            xh_power, v = xh.movedim(mode, -1)[kept].log_().mul_(self.phi).exp_(), x_power.sign()
            for _ in range(self.sweeps):
                u = (v @ kernel.T).log_().mul_(-self.phi).exp_().mul_(xh_power)
                v = (u @ kernel).log_().mul_(-self.phi).exp_().mul_(x_power)
            mean.movedim(mode, -1)[kept] += u.mul_(v @ kernel.T).div_(3)
        for mode, factor in enumerate(self.factors):
            b, c = (other for other in self.factors if other is not factor)
            ratio = (mean / self.reconstruction()).movedim(mode, 0).reshape(len(factor), -1)
            factor *= ratio @ (b[:, None] * c).flatten(0, 1) / (b.sum(0) * c.sum(0))


def pot_seconds(tensor, model, *, naive):
    """One step's transport, from 150 random columns of each mode. The naive loop solves every column in full."""
    import ot

    warnings.simplefilter("ignore")
    options, random, total = model.options, np.random.default_rng(0), 0
    dense, xh = dense_of(tensor), np.einsum("ir,jr,kr->ijk", *model.factors, optimize=True)
    for mode, cost in enumerate(model.costs):
        x, a = (np.moveaxis(side, mode, -1).reshape(-1, cost.size) for side in (dense, xh))
        columns, matrix = np.flatnonzero(x.any(axis=1) | naive), cost.matrix() + 1 / options.rho
        began = time.process_time()
        for c in random.choice(columns, 150):
            support = slice(None) if naive else x[c] > 0
            sides = a[c], x[c, support] + 1e-30, matrix[:, support]
            ot.sinkhorn_unbalanced(*sides, 1 / options.rho, options.lam, reg_type="entropy", numItermax=25, stopThr=0)
        total += (time.process_time() - began) * len(columns) / 150
    return total


def bbc():
    tensor = bbc_tensor()
    modes = unfold_all(tensor)
    start = Fit(modes, BBC, team=ONE).result()

    def ours(**options):
        return Fit(modes, replace(BBC, **options), costs=start.costs, team=ONE)

    def objective(factors):
        """At converged transport in float64, the same way for both sides."""
        factors, judge = [np.asarray(factor, dtype=float) for factor in factors], ours(sweeps=12, precision="float64")
        for other in factors[1:]:
            factors[0], other[:] = factors[0] * other.sum(axis=0), other / other.sum(axis=0)
        judge.restore(judge.state() | {"stack": np.concatenate(factors)})
        return judge.step()

    print(f"{tensor}, {sum(map(len, modes)):,} nonzero columns, R = {BBC.rank}")
    fits = [DenseTorch(tensor, start, 25), ours(sweeps=25), ours(), DenseTorch(tensor, start, 3)]
    fits[2].step()
    times, goals = [], {}
    for step in range(1, HORIZONS[-1] + 1):
        times.append([seconds(fit.step) for fit in fits])
        if step in HORIZONS:
            goals |= {(step, peer): objective(fits[peer].factors) for peer in (0, 3)}
    rounds = np.array(times).T
    for name, taken in zip(
        ("dense torch, 25 sweeps", "ours, 25 sweeps", "ours, 1 warm sweep"), rounds[:3], strict=True
    ):
        show(f"seconds a step: {name}", taken)
    show("dense torch / ours, at 25 sweeps", rounds[0] / rounds[1], "15")
    show("POT loop over all columns / ours, at 25 sweeps", pot_seconds(tensor, start, naive=True) / rounds[1], "500")
    show("POT loop over the nonzeros only / ours", pot_seconds(tensor, start, naive=False) / rounds[1])

    for (steps, peer), goal in goals.items():
        fit, spent, sweeps = ours(), [], fits[peer].sweeps
        while len(spent) < steps - 1 or objective(fit.result().factors) > goal:
            spent.append(seconds(fit.step))
        name = f"dense torch with {sweeps} sweeps / ours, to its objective after {steps} steps (ours {len(spent)})"
        show(name, rounds[peer, :steps].sum() / sum(spent), "100" if sweeps == 25 else "")

    square = np.ones((1024, 1024), dtype=np.float32)
    limit = 2 * 1024**3 / min(seconds(lambda: square @ square) for _ in range(5))
    flops = sum(columns.size * (6 * BBC.rank * len(columns) + 6 * tensor.nnz) for columns in modes)
    show("our step's arithmetic rate / numpy's float32 matrix product's", flops / rounds[2] / limit)


def misfit(tensor, factors, model):
    """The loss of any CP model, computed the same way for both sides."""
    m = swift.Factorisation(factors=tuple(factors), options=BBC, costs=(), typical=1).reconstruct(tensor.indices)
    if model == "cp-apr":
        return np.prod([f.sum(axis=0) for f in factors], axis=0).sum() - tensor.values @ np.log(m.clip(1e-300))
    energy = np.prod([f.T @ f for f in factors], axis=0).sum()
    return (energy - 2 * tensor.values @ m) / (tensor.values @ tensor.values) + 1


def pyttb():
    import pyttb as ttb

    warnings.simplefilter("ignore")
    for name, tensor, rank, outer in (("BBC", bbc_tensor(), 40, 10), ("nyc-taxi", taxi_tensor(), 10, 3)):
        sparse = ttb.sptensor(tensor.indices.astype(int), tensor.values[:, None], tensor.shape)
        for model, solve, iterations in (("cp-als", ttb.cp_als, 2 * outer), ("cp-apr", ttb.cp_apr, outer)):
            options = swift.Options(model=model, rank=rank, start="random", tolerance=0)
            probe = Fit(unfold_all(tensor), options, team=ONE)
            start, curve = probe.result().factors, []
            for layout, data in (("sparse", sparse), ("dense", ttb.tensor(dense_of(tensor)))):
                began = time.process_time()
                init = ttb.ktensor([factor.copy() for factor in start])
                theirs = solve(data, rank, init=init, maxiters=iterations, stoptol=0, printitn=0)[0]
                taken = time.process_time() - began
                goal = misfit(tensor, [theirs.factor_matrices[0] * theirs.weights, *theirs.factor_matrices[1:]], model)
                while len(curve) < 1000 and (not curve or curve[-1] > goal + 1e-9 * abs(goal)):
                    curve.append(probe.step())
                steps = 1 + int(np.argmax(np.array(curve) <= goal + 1e-9 * abs(goal)))
                fitting = replace(options, steps=steps)
                reached = misfit(tensor, swift.factorise(tensor, fitting, team=ONE).factors, model)
                spent = np.array([seconds(lambda: swift.factorise(tensor, fitting, team=ONE)) for _ in range(3)])  # noqa: B023
                print(
                    f"{name} {model} R = {rank}: pyttb {goal:.7g} in {taken:.2f} s; ours {reached:.7g}, {steps} steps"
                )
                met = reached <= goal + 1e-8 * abs(goal)
                show(f"{name} {model}: pyttb {layout} / ours, to the same fit", taken / spent * met, "10")


def one_pass(nnz):
    """Uniform nonzeros, and 16 neighbours for each index drawn at random: the worst case for the caches."""
    random, shape = np.random.default_rng(0), (10**6, 10**5, 10**4)
    indices = np.stack([random.integers(size, size=nnz, dtype=np.int32) for size in shape], axis=1)
    modes, costs = unfold_all(swift.SparseTensor(indices, np.ones(nnz), shape)), []
    del indices
    for size in shape:
        costs.append(
            swift.Cost(random.random((size, 16), np.float32), random.integers(size, size=(size, 16), dtype=np.int32))
        )
        costs[-1].values[:, 0], costs[-1].neighbours[:, 0] = 0, np.arange(size)
    with threadpool_limits(1):
        fit = Fit(modes, swift.Options(rank=10), costs=costs, team=ONE)
        taken = [seconds(fit.step) for _ in range(3 if nnz <= 10**6 else 1)]
    return np.array(taken), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def scale():
    swift.factorise(np.eye(3), costs=[swift.line_cost(range(3), dense=False), None])  # Compiles the kernels.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        (small, memory), (large, more_memory) = fresh.map(one_pass, (10**6, 10**7))
    show("seconds a pass, 10^6 nonzeros", small, "15 at most")
    show("peak GB of the whole process, set-up included", memory, "1 at most")
    show("10^7 nonzeros / 10^6, time", large / small, "12 at most")
    show("peak GB at 10^7 nonzeros", more_memory)


def parallel():
    from pipelines.cluster.start import environment, ray_session
    from pipelines.training import train

    for name, tensor, options in (("BBC", bbc_tensor(), BBC), ("nyc-taxi", taxi_tensor(), swift.Options())):
        fits = [Fit(unfold_all(tensor), options, team=swift.Team(threads=threads)) for threads in (1, 2)]
        rounds = np.array([[seconds(fit.step, time.perf_counter) for fit in fits] for _ in range(21)])[1:].T
        show(f"{name}: seconds a step, one thread", rounds[0])
        show(f"{name}: one thread / two", rounds[0] / rounds[1], "1.6")
    with tempfile.TemporaryDirectory() as out, environment({"GEOSWIFT_CACHE": out}), ray_session(num_cpus=2):
        runs = [
            train("tensor", "nyc-taxi", out=Path(out, str(count)), settings={"epochs": 20}, workers=count, cpus=1)
            for count in (1, 2)
        ]
        one, two = (run.history().train_seconds.to_numpy()[1:] for run in runs)
    show("nyc-taxi: one Train worker / two, a thread each", one / two, "1.4")


if __name__ == "__main__":
    part = {"bbc": bbc, "pyttb": pyttb, "scale": scale, "parallel": parallel}[sys.argv[1]]
    with threadpool_limits(1):
        part()
    for file in sys.argv[2:]:
        import pandas as pd

        pd.DataFrame(FIGURES).to_parquet(file)
