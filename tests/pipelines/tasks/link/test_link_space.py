import optuna
import pytest

from geoselect import Pool
from geoselect.models.link_baselines import NAMES as BASELINES
from pipelines import UserError
from pipelines.tasks.contract import Summary
from pipelines.tasks.link import TASK

SPARSE, DENSE = (Summary({"entities": 150, "unseen_entities": 50, "train": train}) for train in (300, 600))


def drawn(fixed, summary, trials=30):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    values = [TASK.suggest(study.ask(), fixed, summary) for _ in range(trials)]
    assert not any(each.keys() & fixed.keys() for each in values)
    return [TASK.settings(**each, **fixed) for each in values]


@pytest.mark.parametrize("summary", [SPARSE, DENSE])
@pytest.mark.parametrize(
    "fixed", [{}, {"k": 4}, {"k": 7}, {"pool": "2P8"}, {"pool": "E8", "lr": 0.1}, {"pool": "C8", "optimiser": "adam"}]
)
def test_the_default_space_fits_what_is_pinned_and_lets_the_product_compete(fixed, summary):
    settings = drawn(fixed, summary)
    assert any(each.k == len(Pool.parse(each.pool)) for each in settings)
    assert not any(each.self_answers for each in settings)


def test_a_dense_graph_always_gets_a_complex_space_and_a_sparse_one_sometimes():
    assert {"C" in each.pool for each in drawn({}, SPARSE)} == {False, True}
    assert {("C" in each.pool, each.loss) for each in drawn({}, DENSE)} == {(True, "cross_entropy")}


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("pinned", [{}, {"pool": "E8", "lr": 0.5, "loss": "logistic", "dropout": 0.0}])
def test_a_baselines_search_draws_valid_settings_and_a_bilinear_one_the_cross_entropy(name, pinned):
    settings = drawn({"model": name, **pinned}, DENSE)
    assert max(Pool.parse(each.pool).dimensions for each in settings) <= 500
    full = ("cross_entropy", "adagrad") in {(each.loss, each.optimiser) for each in settings}
    assert full == (name in ("complex", "distmult") and not pinned)


def test_memory_is_checked_for_adagrad_and_for_a_jurys_experts_together(monkeypatch):
    summary = Summary({"entities": 10**6, "relations": 9, "train": 10**6, "valid": 100})
    expert = TASK.settings(model="complex", pool="E200", optimiser="adagrad")
    monkeypatch.setattr("pipelines.tasks.retrieval.schemes.machine_memory", lambda: 4e9)
    TASK.combining().check(TASK.settings(model="jury"), [expert], summary)
    with pytest.raises(UserError, match="fewer or smaller experts"):
        TASK.combining().check(TASK.settings(model="jury"), [expert] * 15, summary)
    with pytest.raises(UserError, match=r"need 7\.3 GB"):
        TASK.check(expert.model_copy(update={"pool": "E400", "scheme": "exact"}), summary)
