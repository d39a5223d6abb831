"""A setting changes only itself, and belongs to the models that use it."""

import optuna
import pytest

from pipelines import UserError
from pipelines.base import storage
from pipelines.base.settings import resolve
from pipelines.cluster.resources import Demand
from pipelines.engine.driver import Driver, Order
from pipelines.engine.space import draw_values, model_names, require_owners
from pipelines.runs.layout import RunLayout
from pipelines.tasks.contract import Summary
from pipelines.tasks.registry import get_task


def graph(entities, triples):
    return Summary({"entities": entities, "unseen_entities": 0, "train": triples})


def log(users, items, pairs):
    return Summary({"users": users, "items": items, "train": pairs})


TENSOR = Summary({"shape": [9, 8, 7], "largest_costs": {}, "classes": [], "held_out": 9})
DENSE, SPARSE, FILMS = graph(135, 5216), graph(40_000, 87_000), log(943, 1682, 70_000)
SIZES = {
    "link": [DENSE, SPARSE, graph(14_500, 272_000)],
    "rank": [FILMS, log(6000, 3700, 700_000), log(30_000, 41_000, 800_000), log(10**6, 10**5, 10**7)],
    "tensor": [TENSOR],
}
FORMS = {
    "link": [{"pool": "2P8"}, {"pool": "C8"}, {"k": 2}, {"optimiser": "adam"}, {"epochs": 3}],
    "rank": [{"loss": "hinge"}, {"similarity": "dot"}, {"pool": "3P8", "k": 2}, {"smoothing": 0}],
    "tensor": [{"blur": None}, {"rho": 3.0}],
}
CASES = [
    (name, given)
    for name in SIZES
    for given in [*({"model": model} for model in model_names(get_task(name))), *FORMS[name]]
]


def planned(name, given, summary):
    task = get_task(name)
    resolve(task, given)  # As `train` does before it knows the data.
    return [resolve(task, values).model_dump() for values in task.plan(given, summary)]


def changed(name, given, summary):
    (before,), (after,) = planned(name, {}, summary), planned(name, given, summary)
    return {setting for setting in after if after[setting] != before[setting]}


@pytest.mark.parametrize(("name", "given"), CASES, ids=str)
def test_giving_a_setting_the_value_that_it_would_have_had_changes_nothing(name, given):
    for summary in SIZES[name]:
        (settings,) = planned(name, given, summary)
        for setting, value in settings.items():
            assert planned(name, given | {setting: value}, summary) == [settings], setting
        assert planned(name, settings, summary) == [settings]


@pytest.mark.parametrize("name", ["link", "rank"])
def test_that_holds_for_a_jurys_experts(name):
    for summary in SIZES[name]:
        *experts, _ = planned(name, {"model": "jury"}, summary)
        for setting, value in experts[0].items():
            if setting != "reg" and all(expert[setting] == value for expert in experts):
                assert planned(name, {"model": "jury", setting: value}, summary)[:-1] == experts, setting


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("link", {"lr": 0.11, "batch_size": 77, "epochs": 7, "scale": 3.0, "loss": "softmax", "candidates": 99}),
        ("rank", {"lr": 0.11, "batch_size": 77, "epochs": 7, "radius": 0.0, "pool": "E8", "candidates": 99}),
        ("tensor", {"rho": 3.0, "lam": 0.5, "blur": None, "rank": 3}),
    ],
)
def test_another_value_changes_only_its_setting(name, given):
    for summary in SIZES[name]:
        for setting, value in given.items():
            assert changed(name, {setting: value}, summary) == {setting}


@pytest.mark.parametrize(
    ("name", "summary", "given", "following"),
    [
        ("link", DENSE, {"pool": "D64"}, {"reg", "relation_loss"}),
        ("link", DENSE, {"k": 2}, {"pool", "reg", "relation_loss"}),
        ("link", DENSE, {"combine": "logsumexp"}, {"loss"}),
        ("link", DENSE, {"optimiser": "adam"}, {"lr"}),
        ("link", SPARSE, {"optimiser": "adagrad"}, {"lr"}),
        ("link", SPARSE, {"optimiser": "adam"}, set()),
        ("rank", FILMS, {"similarity": "dot"}, {"pool"}),
        ("rank", FILMS, {"smoothing": 0}, {"batch_size"}),
        ("rank", FILMS, {"pool": "4P20", "k": 2}, {"epochs", "lr_decay"}),
    ],
)
def test_only_a_default_that_cannot_go_with_a_value_follows_it(name, summary, given, following):
    assert changed(name, given, summary) == {*given, *following}


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        ("rank", {"model": "ease", "lr": 0.1}, "model=ease has no lr.*a setting of geoselect, paper"),
        ("rank", {"confidence": 2.0}, "a setting of als"),
        ("link", {"model": "transe", "curvature": 0.5}, "model=transe has no curvature"),
        ("link", {"shortlist": 64}, "a setting of jury"),
        ("link", {"complex.reg": 0.1}, "a setting of jury"),
        ("link", {"model": "jury", "reg": 0.1}, "geoselect.reg or complex.reg"),
        ("link", {"model": "jury", "transe.lr": 0.1}, "geoselect.lr or complex.lr"),
        ("link", {"model": "jury", "complex.lr": -1.0}, "greater than 0"),
        ("rank", {"model": "jury", "confidence": 2.0}, "no expert among"),
        ("tensor", {"model": "cp-als", "rho": 3.0}, "a setting of swift, cp-blur"),
    ],
)
def test_a_setting_is_refused_where_no_model_owns_it(name, given, cause):
    with pytest.raises(UserError, match=cause):
        planned(name, given, SIZES[name][0])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"sparse_ease.reg": 2.0}, [{}, {}, {"reg": 2.0}]),
        ({"lr": 0.3}, [{"lr": 0.3}, {}, {}]),
        ({"damping": 0.5, "filter.damping": 0.1}, [{}, {"damping": 0.1}, {"damping": 0.5}]),
    ],
)
def test_a_jurys_setting_reaches_only_the_experts_that_it_is_for(given, expected):
    *before, _ = planned("rank", {"model": "jury"}, FILMS)
    *after, jury = planned("rank", {"model": "jury", **given}, FILMS)
    assert after == [expert | changes for expert, changes in zip(before, expected, strict=True)]
    assert planned("rank", jury, FILMS)[:-1] == after


def test_a_search_gives_a_setting_to_its_owners_and_needs_one():
    task, space = get_task("rank"), {"confidence": [2.0]}
    require_owners(task, {"damping": 0.5}, space, ["als", "filter"], FILMS)
    trial = optuna.create_study().ask()
    als = draw_values(task, trial, {"model": "als", "damping": 0.5}, space, FILMS, vary_rest=False)
    assert als == {"model": "als", "confidence": 2.0}
    with pytest.raises(UserError, match="has no confidence"):
        require_owners(task, {}, space, ["ease", "filter"], FILMS)


def test_an_experts_setting_is_searched_by_name():
    task, trial = get_task("link"), optuna.create_study().ask()
    jury = draw_values(task, trial, {"model": "jury"}, {"complex.reg": [0.07]}, DENSE, vary_rest=False)
    first, second, _ = planned("link", resolve(task, jury).model_dump(), DENSE)
    assert first["reg"] != second["reg"] == 0.07


@pytest.mark.parametrize(("name", "setting"), [("link", "lr"), ("rank", "lr"), ("tensor", "rho")])
def test_a_space_varies_only_what_it_names_unless_asked(name, setting):
    task, summary, space = get_task(name), SIZES[name][0], {setting: {"low": 0.3, "high": 0.4, "log": False}}
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for vary_rest in (False, True):
        values = draw_values(task, study.ask(), {}, space, summary, vary_rest=vary_rest)
        assert setting in (differing := changed(name, values, summary))
        assert (len(differing) > 1) == vary_rest


def test_a_stored_search_without_the_choice_goes_on_varying_the_rest(tmp_path):
    task, space = get_task("link"), {"lr": [0.1, 0.2]}
    data, layout = storage.locate(task.demo(tmp_path)[0]), RunLayout(storage.locate(tmp_path / "run"))

    def driver(vary_rest):
        order = Order(task, "search", tmp_path / "run", [{}], resolve, Demand(), space=space, vary_rest=vary_rest)
        return Driver(order, data, layout, lambda: None)

    first = driver(False)
    first.without_ray = True
    first.begin()
    first.writer.add_plan("search", first.settings.model_dump())
    assert not driver(False).vary_rest
    with pytest.raises(UserError, match="it was run without --vary-rest"):
        driver(True)
    manifest = storage.read_json(layout.manifest)
    del manifest["vary_rest"]
    storage.write_json(layout.manifest, manifest)
    assert driver(False).vary_rest
