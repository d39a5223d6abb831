import gc
import json
import shutil
from pathlib import Path

import pytest

from pipelines.base.errors import UserError
from pipelines.cluster import resources
from pipelines.cluster.resources import (
    Demand,
    admit,
    demand_of,
    narrowed_to_free,
    possible_nodes,
    trials_that_fit,
    trials_to_start,
    widest,
)
from tests.pipelines.cluster.harness import wait_until

HEAD, GPU_NODE = {"CPU": 2}, {"CPU": 4, "GPU": 1}


@pytest.mark.parametrize(
    ("demand", "trials"),
    [
        (demand_of(1, None, False), 10),
        (demand_of(1, 3, False), 2),
        (demand_of(4, None, False), 2),
        (demand_of(1, None, True), 2),
        (demand_of(1, None, True, trials_per_gpu=3), 6),
        (demand_of(1, None, True, trials_per_gpu=6), 8),
        (demand_of(2, None, True), 1),
    ],
)
def test_trials_are_counted_node_by_node(demand, trials):
    assert trials_that_fit(demand, [HEAD, GPU_NODE, GPU_NODE]) == trials


@pytest.mark.parametrize(("gpus", "cpus"), [(1, 12), (2, 6), (3, 4), (4, 4)])
def test_three_experts_share_the_cpus_among_those_that_have_a_gpu(monkeypatch, gpus, cpus):
    monkeypatch.setattr(resources, "live_nodes", lambda: [{"CPU": 12, "GPU": gpus}])
    monkeypatch.setattr(resources, "narrowed_to_free", lambda demand: demand)
    assert resources.shared_out(demand_of(1, None, True), 3).cpus == cpus


def test_what_the_autoscaler_can_start_is_admitted_and_no_more():
    possible = [HEAD, *[GPU_NODE] * 4]
    admit(demand_of(4, None, True), [HEAD], possible)
    with pytest.raises(UserError, match=r"5 worker.* at most 18 CPU\(s\) and 4 GPU\(s\) on 5 node"):
        admit(demand_of(5, None, True), [HEAD], possible)


def test_a_lone_training_takes_the_cpus_that_fit():
    assert widest(Demand(workers=3), [HEAD, GPU_NODE]) == Demand(workers=3, cpus=2)


def test_a_cpu_that_only_garbage_holds_counts_as_free(ray_instance, monkeypatch):
    import ray

    monkeypatch.setattr(resources, "_RELEASE_S", 60)
    gc.disable()
    try:
        circle = [ray.remote(num_cpus=1)(type("Idle", (), {})).remote()]
        circle.append(circle)
        ray.get(circle[0].__ray_ready__.remote())
        wait_until(lambda: ray.available_resources().get("CPU") == 1)
        del circle
        assert narrowed_to_free(Demand(cpus=2)) == Demand(cpus=2)
    finally:
        gc.enable()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """That of a driver which has joined a cluster."""
    monkeypatch.setattr(resources, "is_embedded", lambda: False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_USAGE_STATS_KUBERAY_IN_USE", raising=False)
    return tmp_path


def test_the_example_cluster_grows_from_no_gpu_to_its_limit(home, capsys):
    shutil.copyfile(Path(__file__).parents[3] / "cluster.yaml", home / "ray_bootstrap_config.yaml")
    demand = demand_of(1, None, True, trials_per_gpu=2)
    possible = possible_nodes(demand)
    assert possible == [HEAD, *[GPU_NODE] * 8]
    admit(demand, [HEAD], possible)
    assert "waiting for the autoscaler" in capsys.readouterr().err
    assert [trials_to_start(demand, [HEAD], possible, parallel) for parallel in (None, 3, 99)] == [16, 3, 16]


def test_the_limit_on_all_workers_is_spent_on_the_nodes_that_suit(home):
    kinds = {"head": {"resources": HEAD}, "cpu": {"resources": {"CPU": 8}, "max_workers": 2}}
    kinds["gpu"] = {"resources": GPU_NODE, "max_workers": 2}
    config = {"max_workers": 2, "head_node_type": "head", "available_node_types": kinds}
    (home / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    assert possible_nodes(Demand(gpus=1)) == [HEAD, GPU_NODE, GPU_NODE]
    assert possible_nodes(Demand()) == [HEAD, {"CPU": 8}, {"CPU": 8}]


def test_kuberay_admits_what_is_not_there_yet_and_keeps_trials_waiting(home, monkeypatch, capsys):
    demand = Demand(gpus=1)
    assert possible_nodes(demand) == []
    monkeypatch.setenv("RAY_USAGE_STATS_KUBERAY_IN_USE", "1")
    assert possible_nodes(demand) is None
    admit(demand, [HEAD], None)
    assert "limits are unknown" in capsys.readouterr().err
    assert [trials_to_start(demand, [HEAD, GPU_NODE], None, parallel) for parallel in (None, 20)] == [5, 20]
