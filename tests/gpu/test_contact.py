"""First contact, with the CPU standing in for the device that is met."""

import sys
import warnings

import pytest
import torch

import swift
from geoselect import LinkModel, LinkSettings, memory
from geoselect.kernels.gpu import contact as geoselect_contact
from geoselect.kernels.portable import Kernels
from swift.kernels.gpu import contact as swift_contact
from swift.kernels.plain import TorchTransport
from swift.tensors import unfold_all

COLUMNS = unfold_all(swift.as_tensor(torch.ones(2, 3, 4)))


@pytest.fixture(autouse=True)
def free(monkeypatch):
    """Sets how many bytes the device has free."""

    def set_to(count):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (count, count))

    set_to(10**9)
    monkeypatch.delenv("GEOSWIFT_KERNELS", raising=False)
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda _: 0)
    for contact in (geoselect_contact, swift_contact):
        contact._objection.cache_clear()
    yield set_to
    for contact in (geoselect_contact, swift_contact):
        contact._objection.cache_clear()


def swift_transport():
    return swift_contact.gpu_transport(COLUMNS, [None] * 3, swift.Options(rank=2), swift.Team(device="cpu:0"))


@pytest.fixture(params=["geoselect", "swift"])
def backend(request):
    """Gives the name of what a library chooses."""
    if request.param == "swift":
        return lambda: swift_transport().name
    return lambda: geoselect_contact.gpu_kernels(torch.device("cpu")).name


@pytest.fixture
def plant(monkeypatch):
    """Puts the twins in the kernels' place, with a `fault` applied to one of their results."""

    def planted(fault):
        class Faulty(Kernels):
            name = "triton"

            def own_distances(self, *given):
                return fault(super().own_distances(*given))

        class FaultyTransport(TorchTransport):
            name = "triton"

            def statistics(self, stack):
                return fault(super().statistics(stack))

        monkeypatch.setattr(geoselect_contact, "_triton_kernels", Faulty)
        monkeypatch.setattr(swift_contact, "_triton_transport", lambda: FaultyTransport)

    return planted


def raising(error):
    def fault(_):
        raise error

    return fault


def test_kernels_that_agree_are_used_and_checked_once(backend, plant):
    plant(lambda found: found)
    with warnings.catch_warnings(action="error"):
        assert backend() == "triton"
        plant(raising(AssertionError("checked again")))
        assert backend() == "triton"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda found: 1.001 * found, "differs from its twin by 1.0e-03"),
        (lambda found: torch.nan * found, "differs from its twin"),
        (raising(RuntimeError("ptxas\nfailed")), "RuntimeError: ptxas failed"),
    ],
)
def test_kernels_that_differ_or_fail_give_way_to_torch(backend, plant, fault, reason):
    plant(fault)
    with pytest.warns(UserWarning, match=f"uses torch on .*{reason}.*doctor --gpu"):
        assert backend() == "torch"


def test_a_right_value_with_a_wrong_gradient_is_caught(plant):
    plant(lambda found: 1.01 * found - 0.01 * found.detach())
    with pytest.warns(UserWarning, match="own_distances differs"):
        assert geoselect_contact.gpu_kernels(torch.device("cpu")).name == "torch"


def test_without_triton_torch_is_used(backend, monkeypatch):
    for name in ("geoselect.kernels.gpu.backend", "swift.kernels.gpu.transport"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.warns(UserWarning, match="ModuleNotFoundError"):
        assert backend() == "torch"


def test_torch_can_be_asked_for(backend, plant, monkeypatch):
    plant(raising(AssertionError("checked")))
    monkeypatch.setenv("GEOSWIFT_KERNELS", "torch")
    with warnings.catch_warnings(action="error"):
        assert backend() == "torch"


def test_a_full_device_is_not_held_against_the_kernels(backend, plant):
    plant(raising(torch.OutOfMemoryError("CUDA out of memory")))
    with pytest.raises(torch.OutOfMemoryError):
        backend()
    plant(lambda found: found)
    assert backend() == "triton"


def test_what_cannot_fit_is_refused_with_the_cure_that_suits_it(free):
    model = LinkModel(1000, 2, LinkSettings(pool="E100"))
    memory.require_room(model, "cuda", {}, 10**6)
    free(1000)
    memory.require_room(model, "cpu", {}, 10**6)
    for step, cure in ((10, "smaller pool"), (10**6, "lower batch_size")):
        with pytest.raises(MemoryError, match=cure):
            memory.require_room(model, "cuda", {}, step)
    with pytest.raises(swift.SwiftError, match=r"most of it for the nonzeros.*use more workers"):
        swift_transport()
