from types import SimpleNamespace

import pytest

from pipelines.base.errors import GeoswiftError
from pipelines.cluster import private, start
from pipelines.cluster.resources import Demand, narrowed_to_free


@pytest.mark.parametrize(
    "name",
    [
        "ray._private.ray_constants.ENABLE_RAY_CLUSTER",
        "ray._private.authentication.authentication_token_setup.ensure_token_if_auth_enabled",
    ],
)
def test_a_ray_that_cannot_be_confined_is_not_started(monkeypatch, name):
    monkeypatch.delattr(name)
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    monkeypatch.setattr("ray.shutdown", lambda: None)
    with pytest.raises(GeoswiftError, match=f"{name}, so it cannot be kept to this machine"), start.ray_session():
        pass


def test_without_a_count_of_free_cpus_the_demand_stays(monkeypatch, capsys):
    monkeypatch.delattr("ray._private.state.available_resources_per_node")
    assert narrowed_to_free(Demand(cpus=8)) == Demand(cpus=8)
    assert "no available_resources_per_node" in capsys.readouterr().err


@pytest.mark.parametrize("is_embedded", [True, False])
def test_only_a_ray_without_a_dashboard_does_without_the_cleaner(monkeypatch, is_embedded):
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback

    monkeypatch.setattr(private, "is_embedded", lambda: is_embedded)
    trainer = SimpleNamespace(_create_default_callbacks=lambda: ["other", PlacementGroupCleanerCallback()])
    private.without_helpers(trainer)
    assert len(trainer._create_default_callbacks()) == (1 if is_embedded else 2)
