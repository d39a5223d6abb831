import pytest

from pipelines.cluster.resources import Demand, admit, demand_of, trials_that_fit, widest
from pipelines.errors import UserError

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


def test_what_the_autoscaler_can_start_is_admitted_and_no_more():
    possible = [HEAD, *[GPU_NODE] * 4]
    admit(demand_of(4, None, True), [HEAD], possible)
    with pytest.raises(UserError, match=r"5 worker.* at most 18 CPU\(s\) and 4 GPU\(s\) on 5 node"):
        admit(demand_of(5, None, True), [HEAD], possible)


def test_a_lone_training_takes_the_cpus_that_fit():
    assert widest(Demand(workers=3), [HEAD, GPU_NODE]) == Demand(workers=3, cpus=2)
