"""What a step asks of the host and of memory, seen on the meta device."""

import pytest
import torch

from geoselect import memory
from swift.kernels.gpu.memory import bytes_needed
from tests.gpu import problems
from tests.gpu.devices import served_by, watched


def test_the_watch_sees_reads():
    with watched() as watch:
        x = torch.ones(3, device="meta")
        float(x.sum())
        for read in (x.cpu, x.tolist, x.nonzero, x.unique, lambda: x[x > 0]):
            with pytest.raises(RuntimeError):
                read()
    assert watch.reads == 1


@pytest.mark.parametrize("name", problems.TRAININGS)
def test_an_epoch_of_several_steps_reads_back_its_loss_alone(name):
    with watched() as watch:
        training = problems.training(name, "meta", valid=0, batch_size=3, rows=6)
        training.fit()
    assert watch.launches["_step"] >= 2 * len(training._tables)
    assert watch.reads == 1


def on_meta(holder, seen):
    """Laying out a tensor needs values, so that is done on the CPU, and all that it made is then moved."""
    if isinstance(holder, torch.Tensor):
        key = holder.untyped_storage().data_ptr(), holder.storage_offset(), holder.shape
        return seen[key] if key in seen else seen.setdefault(key, holder.to("meta"))
    if type(holder) in (list, tuple):
        return [on_meta(each, seen) for each in holder]
    if isinstance(holder, dict):
        return {name: on_meta(each, seen) for name, each in holder.items()}
    if type(holder).__module__.startswith(("swift.kernels.plain", "swift.kernels.gpu", "swift.solvers")):
        vars(holder).update(on_meta(vars(holder), seen))
    return holder


def watched_step(name, **sizes):
    with served_by("torch", "cpu:0"), pytest.MonkeyPatch.context() as patch:
        from swift.kernels.gpu.transport import TritonTransport

        patch.setattr("swift.kernels.plain.TorchTransport", TritonTransport)
        solver = problems.fit(name, "cpu:0", **sizes)._solver
    if solver.missing:
        solver._unobserved()  # It lays out the spreads' transposes.
    with watched() as watch:
        assert on_meta(solver, {}).advance().is_meta
    return solver, watch


@pytest.mark.parametrize("name", problems.FITS)
def test_a_swift_step_reads_nothing_back(name):
    _, watch = watched_step(name)
    assert (watch.reads, set(watch.launches)) == (0, {"spread", "collect", "mttkrp"})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("link gated", {"pool": "4D100+E100", "batch_size": 100, "rows": 100, "entities": 20_000}),
        ("link gated", {"pool": "4D100+E100", "batch_size": 4000, "negatives": 64, "share": 50}),
        ("link complex", {"pool": "E400", "batch_size": 1000, "entities": 250, "rows": 500}),
        ("link cross-entropy", {"pool": "4D20+C20", "batch_size": 4000, "candidates": 0, "entities": 1000}),
        (
            "rank softmax",
            {"pool": "2P50", "candidates": 8192, "radius": 0, "batch_size": 500, "entities": 500},
        ),
        ("rank paper", {"pool": "5P20", "batch_size": 4000, "negatives": 20}),
    ],
)
def test_the_estimate_is_near_what_a_training_holds(name, changes, monkeypatch):
    estimates = []
    for task in ("link", "rank"):
        monkeypatch.setattr(
            f"geoselect.{task}.training.require_room",
            lambda model, _, *rest: estimates.append(sum(memory.bytes_needed(model, *rest))),
        )
    sizes = {"entities": 2000, "rows": max(2000, changes["batch_size"])}
    with watched() as watch:
        problems.training(name, "meta", valid=0, **sizes | changes).fit()
    assert 0.6 < estimates[0] / watch.peak < 1.1


@pytest.mark.parametrize(("name", "rank"), [("all modes", 3), ("moved modes", 100)])
def test_the_estimate_is_near_what_a_fit_holds(name, rank):
    solver, watch = watched_step(name, shape=(60, 50, 40), rank=rank, precision="float32")
    moved = ([each[mode] for mode in solver._moved] for each in (solver.problem.modes, solver.problem.costs))
    assert 0.7 < sum(bytes_needed(*moved, rank).values()) / watch.peak < 1.2
