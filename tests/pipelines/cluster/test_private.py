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


def test_without_one_name_the_node_starts_its_own_agent_and_still_no_head(monkeypatch, capsys):
    from ray._private import node, services

    own = services.start_ray_process, node.Node.start_api_server
    monkeypatch.delattr("ray._raylet.persist_port")
    with private.without_dashboard():
        assert services.start_ray_process is own[0]
        assert node.Node.start_api_server is not own[1]
    assert "Warning: this Ray has no persist_port" in capsys.readouterr().err


def test_without_a_count_of_free_cpus_the_demand_stays(monkeypatch, capsys):
    monkeypatch.delattr("ray._private.state.available_resources_per_node")
    assert narrowed_to_free(Demand(cpus=8)) == Demand(cpus=8)
    assert "no available_resources_per_node" in capsys.readouterr().err


@pytest.mark.parametrize("parts", [{"renamed": 1}, {"callbacks": ["other"], "scaling_policy": SimpleNamespace()}])
def test_a_trainer_with_other_parts_keeps_them(monkeypatch, capsys, parts):
    monkeypatch.setattr(private, "is_embedded", lambda: True)
    trainer = SimpleNamespace(_initialize_and_run_controller=dict)
    private.trim(trainer)
    assert trainer._initialize_and_run_controller(**parts) == parts
    assert "Warning" in capsys.readouterr().err
