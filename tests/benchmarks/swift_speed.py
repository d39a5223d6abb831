"""SWIFT beside the paper's algorithm and POT on BBC News, and at scale. Needs $GEOSWIFT_DATA, or a download."""

import itertools
import time
import warnings
from bisect import bisect_left

import numpy as np

from tests.benchmarks.harness import TUNED_ALLOCATOR, Contender, row, seconds
from tests.benchmarks.tensor_data import BBC, dense_of, fit_of, load, saved

HORIZON = 12
"""We must reach the objective that the peer has after this many steps."""
OUR_STEPS = 32
PEER_SWEEPS = (25, 3)
"""A usual number of Sinkhorn sweeps, and about the fewest that these settings need."""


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


def dense_torch(file, sweeps):
    """A step a round. Leaves its factors at the horizon beside `file`."""
    tensor = load(file)
    peer = DenseTorch(tensor, fit_of(tensor, **BBC).result(), sweeps)
    for step in itertools.count(1):
        taken = seconds(peer.step)
        if step == HORIZON:
            np.save(file.with_name(f"peer-{sweeps}.npy"), np.concatenate(peer.factors))
        yield {"seconds": taken}


def our_steps(file, steps, options):
    """The seconds of each of the first `steps` steps, from the same start in every round."""
    fit = fit_of(load(file), **options)
    start = fit.state()
    fit.step()
    while True:
        fit.restore(start)
        yield {"seconds": [seconds(fit.step) for _ in range(steps)]}


def pot_loop(file):
    """One step's transport, from 100 random columns of each mode. The naive loop solves every column in full."""
    import ot

    warnings.simplefilter("ignore")
    tensor, random = load(file), np.random.default_rng(0)
    model = fit_of(tensor, **BBC).result()
    rho, lam = model.options.rho, model.options.lam
    dense, xh = dense_of(tensor), np.einsum("ir,jr,kr->ijk", *model.factors, optimize=True)

    def mode_seconds(mode, naive):
        x, a = (np.moveaxis(side, mode, -1).reshape(-1, tensor.shape[mode]) for side in (dense, xh))
        columns, matrix = np.flatnonzero(x.any(axis=1) | naive), model.costs[mode].matrix() + 1 / rho
        began = time.perf_counter()
        for c in random.choice(columns, 100):
            support = slice(None) if naive else x[c] > 0
            sides = a[c], x[c, support] + 1e-30, matrix[:, support]
            ot.sinkhorn_unbalanced(*sides, 1 / rho, lam, reg_type="entropy", numItermax=25, stopThr=0)
        return (time.perf_counter() - began) * len(columns) / 100

    while True:
        yield {
            name: sum(mode_seconds(mode, naive) for mode in range(3))
            for name, naive in (("all columns", True), ("the nonzeros alone", False))
        }


def steps_to_reach(tensor, goals):
    """How many steps we need to reach each stack's objective, taken at converged transport in float64 for both."""
    judge, fit = fit_of(tensor, **BBC, sweeps=8, precision="float64"), fit_of(tensor, **BBC)
    cold, path = judge.state(), []
    for _ in range(OUR_STEPS):
        fit.step()
        path.append(fit.state()["stack"])

    def objective(stack):
        samples, *others = np.split(stack.astype(float), np.cumsum(tensor.shape)[:-1])
        sums = [other.sum(axis=0) for other in others]
        factors = [samples * np.prod(sums, axis=0), *(other / s for other, s in zip(others, sums, strict=True))]
        judge.restore(cold | {"stack": np.concatenate(factors)})
        return judge.step()

    for goal in map(objective, goals):
        at = bisect_left(path, -goal, key=lambda stack: -objective(stack))
        if at == len(path):
            raise RuntimeError(f"We did not reach the objective {goal} in {OUR_STEPS} steps")
        yield at + 1


@row
def tensor_swift_objective(bench):
    """SWIFT on BBC at R = 40 against the paper's algorithm in dense torch: time to the same objective."""
    file = saved("bbc", bench.folder)
    peers = {sweeps: Contender(dense_torch, file, sweeps, env=TUNED_ALLOCATOR) for sweeps in PEER_SWEEPS}
    found = bench.compare({"ours": Contender(our_steps, file, 16, BBC), **peers}, HORIZON)
    tensor, step = load(file), found["ours"]["seconds"].mean(axis=1)
    bench.record("our step", 1000 * step, "ms", peak_gb=found["ours"].peak_gb)
    goals = [np.load(bench.folder / f"peer-{sweeps}.npy") for sweeps in PEER_SWEEPS]
    for sweeps, steps in zip(PEER_SWEEPS, steps_to_reach(tensor, goals), strict=True):
        name, theirs = f"dense torch with {sweeps} sweeps", found[sweeps]["seconds"]
        bench.record(f"{name}, a step", 1000 * theirs, "ms", peak_gb=found[sweeps].peak_gb)
        figure = f"{name} / ours, to its objective after {HORIZON} steps (ours {steps})"
        bench.record(figure, HORIZON * theirs / (steps * step), "times", at_least=100)
    columns = [len(np.unique(np.delete(tensor.indices, mode, axis=1), axis=0)) for mode in range(3)]
    flops = 6 * np.dot(tensor.shape, BBC["rank"] * np.array(columns) + tensor.nnz)
    bench.record_share("our step", flops=flops / step)


@row
def tensor_swift_sweeps(bench):
    """SWIFT on BBC at R = 40 against dense torch and a POT loop: a step of 25 sweeps."""
    file = saved("bbc", bench.folder)
    found = bench.compare(
        {
            "ours": Contender(our_steps, file, 3, BBC | {"sweeps": 25}),
            "torch": Contender(dense_torch, file, 25, env=TUNED_ALLOCATOR),
            "pot": Contender(pot_loop, file, env=TUNED_ALLOCATOR),
        }
    )
    ours = found["ours"]["seconds"].mean(axis=1)
    bench.record("our step", 1000 * ours, "ms", peak_gb=found["ours"].peak_gb)
    bench.record("dense torch / ours", found["torch"]["seconds"] / ours, "times", at_least=15)
    for name, taken in found["pot"].items():
        bench.record(f"POT over {name} / ours", taken / ours, "times", at_least=500 if name == "all columns" else None)


def uniform_passes(nnz):
    """Uniform nonzeros, and 16 neighbours for each index drawn at random: the worst case for the caches."""
    import swift
    from swift.fitting import Fit
    from swift.tensors import unfold_all

    swift.factorise(np.eye(3), costs=[swift.line_cost(range(3), dense=False), None])  # Loads the kernels.
    random, shape = np.random.default_rng(0), (10**6, 10**5, 10**4)
    indices = np.stack([random.integers(size, size=nnz, dtype=np.int32) for size in shape], axis=1)
    modes, costs = unfold_all(swift.SparseTensor(indices, np.ones(nnz), shape)), []
    del indices
    for size in shape:
        costs.append(
            swift.Cost(random.random((size, 16), np.float32), random.integers(size, size=(size, 16), dtype=np.int32))
        )
        costs[-1].values[:, 0], costs[-1].neighbours[:, 0] = 0, np.arange(size)
    fit = Fit(modes, swift.Options(rank=10), costs=costs)
    while True:
        yield {"seconds": seconds(fit.step, time.process_time)}


@row
def tensor_scale(bench):
    """A SWIFT pass over 10^6 and 10^7 nonzeros of shape 10^6 x 10^5 x 10^4, at R = 10."""
    small, large = bench.compare({nnz: Contender(uniform_passes, nnz) for nnz in (10**6, 10**7)}).values()
    bench.record("a pass over 10^6 nonzeros", small["seconds"], "s", at_most=15)
    bench.record("its whole process, set-up included", small.peak_gb, "GB", at_most=1)
    bench.record(
        "10^7 nonzeros / 10^6", large["seconds"] / small["seconds"], "times", at_most=12, peak_gb=large.peak_gb
    )
