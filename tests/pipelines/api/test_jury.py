"""A jury's run from end to end, on a graph with a planted rule."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pipelines
from geoselect import Jury
from geoselect.retrieval.link import rules as mining
from pipelines import GeoswiftError, UserError, cli
from pipelines.api import discovery
from pipelines.api.training import train_many
from pipelines.engine.trials import loop
from pipelines.reporting.tables import results_text
from pipelines.tasks.contract import Request
from pipelines.tasks.registry import get_task

ENDS = ["head", "relation", "tail"]
RULE = "citizen_of(X, Y) <- born_in(X, A), lies_in(A, Y)"
SETTINGS = {"model": "jury", "pool": "E8", "epochs": 3, "lr": 0.02, "shortlist": 16, "rule_length": 2}
SINGLE = {"pool": "P4+C4", "epochs": 2}


def planted():
    """Everyone is a citizen of the land in which their town lies, and knows some people at random."""
    random = np.random.default_rng(0)
    towns = random.integers(40, size=200)
    train = [(f"p{p}", "born_in", f"t{t}") for p, t in enumerate(towns)]
    train += [(f"t{t}", "lies_in", f"=l{t % 20}") for t in range(40)]
    citizens = [(f"p{p}", "citizen_of", f"=l{t % 20}") for p, t in enumerate(towns)]
    knows = list(dict.fromkeys((f"p{a}", "knows", f"p{b}") for a, b in random.integers(200, size=(400, 2)) if a != b))
    splits = {
        "train": train + citizens[70:] + knows[40:],
        "valid": citizens[:50] + knows[:30],
        "test": citizens[50:70] + knows[30:40],
        "false": [(f"p{p}", "citizen_of", f"=l{(t + 1) % 20}") for p, t in enumerate(towns)],
    }
    return {name: pd.DataFrame(rows, columns=ENDS) for name, rows in splits.items()}


SPLITS = planted()


def write(folder, **changed):
    folder.mkdir()
    for name, split in (SPLITS | {"false": SPLITS["false"][:50]} | changed).items():
        split.to_csv(folder / f"{name}.csv", index=False)
    return folder


def spelled(frame):
    return set(frame[ENDS].itertuples(index=False, name=None))


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def made(in_process, tmp_path_factory):
    """A jury, and a single model that may answer with the query's own entity. Their training files are gone."""
    root = tmp_path_factory.mktemp("jury")
    data = write(root / "data")
    with in_process():
        jury = pipelines.train("link", data, out=root / "jury", settings=SETTINGS | {"false_triples": "false.csv"})
        single = train_many("link", data, out=root / "single", grid=[SINGLE])
    shutil.rmtree(data)
    return SimpleNamespace(jury=jury, single=single, root=root)


def test_the_experts_have_rows_beside_the_jury_which_alone_is_kept(made):
    rows = made.jury.results().set_index("model")
    assert list(rows.index) == ["geoselect", "complex", "jury"]
    assert (set(rows.stage), set(rows.status), set(rows.data_hash)) == (
        {"final"},
        {"complete"},
        {made.single.best()["data_hash"]},
    )
    assert rows.test_mrr["jury"] > 0.3 > rows.test_mrr.drop("jury").max()
    assert list(rows.self_answers) == [False, False, None]
    assert [folder.name for folder in (made.root / "jury" / "models").iterdir()] == ["000003"]
    assert Jury.from_arrays(made.jury.model().arrays, made.jury.settings()).false_triples == 50


def test_with_another_test_file_an_interrupted_jury_repeats_nothing_and_ends_the_same(
    made, in_process, tmp_path, monkeypatch
):
    data, done, run_trial = write(tmp_path / "data", test=SPLITS["false"][100:130]), [], loop.run_trial
    stops = [2, ("reranker", 1)]

    def train():
        return pipelines.train("link", data, out=tmp_path / "run", settings=SETTINGS | {"false_triples": "false.csv"})

    def stopping(spec, worker):
        if (work := spec.piece or spec.trial) in stops:
            stops.remove(work)
            raise KeyboardInterrupt
        done.append(work)
        return run_trial(spec, worker)

    monkeypatch.setattr(loop, "run_trial", stopping)
    with in_process():
        for missing in ("Training its members", "Fitting the judge"):
            with pytest.raises(KeyboardInterrupt):
                train()
            with pytest.raises(UserError, match=missing):
                pipelines.predict(tmp_path / "run", [("p0", "knows", "?")])
        run = train()
        assert train().rows() == run.rows()
        work = [each for each in done if each not in (("outline", 0), ("outline", 2))]
        assert {1, 2, ("rules", 0), ("features", 0), ("reranker", 1), ("test", 0)} < set(work)
        assert len(work) == len(set(work))
        np.testing.assert_equal(run.model().arrays, made.jury.model().arrays)
        assert run.best()["test_mrr"] < made.jury.best()["test_mrr"]
        SPLITS["false"][:49].to_csv(data / "false.csv", index=False)
        with pytest.raises(UserError, match="the content of false_triples has changed"):
            train()


@pytest.mark.usefixtures("trials_in_process")
def test_a_jury_whose_stage_failed_is_tried_again_without_its_experts(made, tmp_path, monkeypatch):
    data, settings = write(tmp_path / "data"), SETTINGS | {"false_triples": "false.csv"}
    with monkeypatch.context() as patch:
        patch.setattr("geoselect.retrieval.fitting.fit_fold", lambda *_: 1 / 0)
        with pytest.raises(GeoswiftError, match=r"model=jury failed \(ZeroDivisionError"):
            pipelines.train("link", data, out=tmp_path / "run", settings=settings)
    experts = pipelines.open_run(tmp_path / "run").rows()[:2]
    run = pipelines.train("link", data, out=tmp_path / "run", settings=settings)
    assert (run.rows()[:2], run.best()["test_mrr"]) == (experts, made.jury.best()["test_mrr"])


@pytest.mark.usefixtures("trials_in_process")
def test_a_search_varies_an_experts_setting_and_tests_only_the_winning_jury(tmp_path):
    space, data = {"complex.reg": [0.01, 0.1]}, write(tmp_path / "data")
    run = pipelines.search("link", data, out=tmp_path / "run", settings=SETTINGS, space=space, trials=2, seeds=1)
    rows = run.results()
    members, juries = rows.query("stage == 'member'"), rows.query("stage == 'search'")
    assert sorted(members.query("model == 'complex'").reg) == [0.01, 0.1]
    assert list(members.model).count("geoselect") == 1
    assert rows.query("stage != 'final'").test_mrr.isna().all()
    assert (run.best()["stage"], run.best()["model"]) == ("final", "jury")
    assert run.best()["valid_mrr"] == pytest.approx(juries.valid_mrr.max())


def test_a_refitted_jury_keeps_its_judge_and_counts_its_rules_on_more_triples(made, in_process, tmp_path):
    settings = SETTINGS | {"false_triples": "false.csv", "refit": True}
    with in_process():
        run = pipelines.train("link", write(tmp_path / "data"), out=tmp_path / "run", settings=settings)
    assert (
        run.best()["valid_mrr"]
        == made.jury.best()["valid_mrr"]
        == pipelines.evaluate(run, split="valid").metrics["mrr"]
    )
    assert run.best()["test_mrr"] == pytest.approx(pipelines.evaluate(run).metrics["mrr"])
    found = pipelines.predict(run, SPLITS["test"][:1].assign(tail="?"), top=1, explain=True)
    assert found.why[0].startswith(f"{RULE}: right 180 times in 180")
    pipelines.report(run, out=tmp_path / "report.html")


def test_the_metric_from_the_predictions_is_the_reported_one(made):
    test, true, reciprocals = SPLITS["test"], spelled(pd.concat(SPLITS[s] for s in ("train", "valid", "test"))), []
    queries = pd.concat([test.assign(tail="?"), test.assign(head="?")])
    for query, rows in pipelines.predict(made.jury, queries, top=1000, keep_known=True).groupby("query"):
        scores = dict(zip(rows[ENDS].itertuples(index=False, name=None), rows["score"], strict=True))
        own, rivals = scores[tuple(test.iloc[query % len(test)])], [s for t, s in scores.items() if t not in true]
        reciprocals.append(1 / (1 + sum(score > own for score in rivals) + rivals.count(own) / 2))
    assert np.mean(reciprocals) == pytest.approx(made.jury.best()["test_mrr"], abs=1e-9)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_evaluate_repeats_the_jurys_row_and_its_best_experts(made, split):
    found, (*experts, jury) = pipelines.evaluate(made.jury, split=split), made.jury.rows()
    best = max(experts, key=lambda row: row["valid_mrr"])
    assert found.metrics["mrr"] == pytest.approx(jury[f"{split}_mrr"])
    assert found.breakdowns["best_single_model"][0]["mrr"] == pytest.approx(best[f"{split}_mrr"])


def test_negatives_add_the_figures_of_a_classification(made, tmp_path, capsys):
    false = pd.concat([SPLITS["false"][50:80], SPLITS["false"][:1].assign(head="nobody")])
    false.to_csv(tmp_path / "false.csv", index=False)
    assert cli.run(["evaluate", str(made.root / "jury"), "--negatives", str(tmp_path / "false.csv"), "--json"]) == 0
    out, err = capsys.readouterr()
    said = []
    for triples in (SPLITS["test"], false[:-1]):
        between = pipelines.predict(made.jury, triples.assign(relation="?"), top=9, keep_known=True)
        said.append(between[between.relation == triples.relation.to_numpy()[between["query"]]].score > 0)
    assert json.loads(out)["accuracy"] == pytest.approx((said[0].sum() + (~said[1]).sum()) / 60)
    assert {"mrr", "f1", "calibration_error"} < json.loads(out).keys()
    assert "left out 1 triple with an id that is not in the graph, such as the head 'nobody'" in err


def test_a_fact_has_one_reason_however_it_is_asked_and_is_likelier_where_an_answer_is_sought(made):
    fact = head, relation, tail = tuple(SPLITS["test"].iloc[0])
    queries = [(head, "?", tail), (head, relation, "?"), ("?", relation, tail), fact]
    names = {"id": [head, "born_in"], "name": ["Ada\nL.", "was born in"]}
    found = pipelines.predict(made.jury, queries, top=20, explain=True, names=pd.DataFrame(names))
    assert found["query"].is_monotonic_increasing
    own = found[(found[ENDS] == list(fact)).all(axis=1)]
    assert (list(own["query"]), list(own["rank"][:2])) == ([0, 1, 2, 3], [1, 1])
    assert own.probability.iloc[1] > 0.9
    assert own.probability.iloc[0] >= own.probability.iloc[3] > 0.5
    assert all(why.startswith(RULE.replace("born_in", "was born in")) and "(Ada L., t" in why for why in own.why)
    assert (set(own.head_name), own.tail_name.isna().all()) == ({"Ada\nL."}, True)


def test_what_the_files_say_of_a_triple_is_certain(made):
    saved, task = made.jury.model(), get_task("link")
    false, valid = (saved.tables[split][:1] for split in ("test", "valid"))
    answers = task.answers(replace(saved, tables={**saved.tables, "aside": false}), made.jury.settings())
    rows = pa.concat_tables([false, valid]).append_column("query", [[0, 1]])
    assert answers.predict(rows, Request())["probability"].to_pylist() == [0, 1]


@pytest.mark.parametrize("kind", ["jury", "single"])
def test_neither_a_known_fact_nor_the_entity_itself_is_an_answer(made, kind):
    fact = head, relation, tail = tuple(SPLITS["train"].iloc[0])
    queries = [(head, "?", tail), (head, "?", head), ("?", "knows", head)]
    every, new = (
        spelled(pipelines.predict(getattr(made, kind), queries, top=999, keep_known=k)) for k in (True, False)
    )
    assert {fact, (head, "knows", head), (head, relation, head)} <= every - new
    assert (head, "knows", tail) in new


def test_the_planted_rules_missing_facts_head_the_discoveries_on_ray_too(made, tmp_path, monkeypatch):
    missing = SPLITS["test"][:20]
    arguments = ["discover", made.root / "jury", "--out", tmp_path / "new.csv", "--top=20", "--relation=citizen_of"]
    assert cli.run([*map(str, arguments), "--explain"]) == 0
    written = pd.read_csv(tmp_path / "new.csv")
    assert list(written) == ["rank", *ENDS, "score", "probability", "why"]
    assert spelled(written) == spelled(missing.assign(tail="'" + missing["tail"]))
    assert written.why.str.startswith(RULE).all()

    alone, used, spread = pipelines.discover(made.jury), [], discovery.answer_on_cluster
    monkeypatch.setattr(discovery, "_QUERIES_WORTH_SPREADING", 0)
    monkeypatch.setattr(discovery, "answer_on_cluster", lambda *arguments: used.append(1) or spread(*arguments))
    pd.testing.assert_frame_equal(pipelines.discover(made.jury), alone, atol=1e-4)
    assert used


def test_a_single_model_discovers_what_is_new(made):
    found = pipelines.discover(made.single, top=300)
    assert list(found) == ["rank", *ENDS, "score"]
    assert len(spelled(found) - spelled(SPLITS["train"]) - spelled(SPLITS["valid"])) == 300
    assert (found["head"] != found["tail"]).all()


def test_an_export_holds_the_experts_and_rules_whose_records_are_true(made, tmp_path):
    files = pipelines.export(made.jury, out=tmp_path)
    assert all(f"`{name}`" in (tmp_path / "README.md").read_text() for name in files[1:])
    assert {"expert1_entities.parquet", "expert2_relations.parquet"} < set(files)
    assert RULE in set(pd.read_parquet(tmp_path / "path_rules.parquet").query("hits == tries == 130").rule)

    def answers(entity, relation, direction):
        rows = SPLITS["train"].query("relation == @relation")
        return set(rows[rows["head" if direction == "tail" else "tail"] == entity][direction])

    rules = pd.read_parquet(tmp_path / "constant_rules.parquet")
    assert len(rules) > 20
    for rule in rules[:: len(rules) // 20].itertuples(index=False):
        assert len(answers(*rule[:3]) & answers(*rule[3:6])) == rule.hits


def test_a_report_shows_the_best_single_model_the_rule_and_the_reliability(made, tmp_path):
    pipelines.report(made.jury, made.single, out=tmp_path / "page.html")
    page, best = (tmp_path / "page.html").read_text(), max(made.jury.rows()[:2], key=lambda row: row["valid_mrr"])
    assert page.count(f"{best['test_hits_10']:.4f}") >= 2
    for text in (
        RULE.replace("<", "&lt;"),
        "Reliability of the probability",
        "product (C)",
    ):
        assert text in page


def test_combine_takes_a_jurys_experts_and_rules_and_leaves_its_sources_alone(made, tmp_path, monkeypatch):
    before, mined, mine = contents(made.root), [], mining.mine_rules
    monkeypatch.setattr(mining, "mine_rules", lambda *given: mined.append(given[1].evidence) or mine(*given))
    settings = {"shortlist": 16, "rule_length": 2, "evidence": "counts+paths"}
    run = pipelines.combine(made.jury, made.single, out=tmp_path / "a", settings=settings)
    assert (mined, contents(made.root)) == (["none"], before)
    *experts, jury = run.rows()
    sources = [*made.jury.rows()[:2], made.single.best()]
    assert {(row["model"], row["pool"], row["test_mrr"]) for row in experts} == {
        (row["model"], row["pool"], row["test_mrr"]) for row in sources
    }
    assert (jury["model"], jury["evidence"], jury["test_mrr"] > 0.3) == ("jury", "counts+paths", True)
    assert pipelines.combine(made.jury, made.single, out=tmp_path / "a", settings=settings).rows() == run.rows()
    with pytest.raises(UserError, match="the content of the combined runs has changed"):
        pipelines.combine(made.jury, out=tmp_path / "a", settings=settings)
    assert list(pipelines.results(run, made.jury).model).count("jury") == 2
    assert results_text(run).split()[4:7] == ["model", "pool", "valid_mrr"]


def test_a_releases_run_is_combined_and_a_run_of_other_data_is_not(made, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "released" / "format-1.zip", tmp_path)
    old = pipelines.open_run(tmp_path / "link" / "run")
    with pytest.raises(UserError, match=r"their entities differ \(260 and 240\)"):
        pipelines.combine(made.jury, old, out=tmp_path / "no")
    assert not (tmp_path / "no").exists()
    run, source = pipelines.combine(old, out=tmp_path / "new", settings={"shortlist": 16}), old.best()
    shutil.rmtree(tmp_path / "link")
    expert, jury = run.rows()
    assert (expert["test_mrr"], expert["self_answers"]) == (source["test_mrr"], True)
    assert pipelines.evaluate(run).metrics["mrr"] == pytest.approx(jury["test_mrr"])


@pytest.mark.usefixtures("trials_in_process")
def test_a_search_begins_untuned_and_its_best_models_join_a_jury(tmp_path):
    data = write(tmp_path / "data", valid=SPLITS["valid"][:40])
    settings = {"model": "complex", "epochs": 2}
    run = pipelines.search("link", data, out=tmp_path / "run", settings=settings, trials=5, seeds=1, prune=False)
    trials = run.results().query("stage == 'search'")
    assert (trials.loss[0], trials.optimiser[0], set(trials.self_answers)) == ("cross_entropy", "adagrad", {False})
    combined = pipelines.combine(run, out=tmp_path / "jury")
    *experts, jury = combined.rows()
    assert sorted(row["lr"] for row in experts) == sorted(trials.nlargest(3, "valid_mrr").lr)
    assert all(row["test_mrr"] for row in experts)
    # With so little validation data the jury steps aside, and is the run's model all the same.
    assert (jury, jury["test_mrr"]) == (combined.best(), pytest.approx(run.best()["test_mrr"]))
    assert pipelines.predict(combined, [("p0", "knows", "?")]).probability.isna().all()
    with pytest.raises(UserError, match="too little validation data"):
        pipelines.evaluate(combined, negatives=SPLITS["false"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("search link names.csv --out new --set model=jury --race", "A race tries single models"),
        ("train link names.csv --out new --set false_triples=names.csv", "give them to model=jury"),
        ("combine jury --out jury", "is also an input"),
        ("combine jury --out jury/inner", "lies in the input"),
        ("combine jury --out single", "holds another run"),
        ("combine jury --out new --set lr=1", "takes no lr"),
        ("combine jury --out new --set false_triples=none.csv", "none.csv does not exist"),
        ("evaluate single --negatives names.csv", "needs a jury"),
        ("evaluate jury --negatives names.csv", "every triple has an id that is not in the graph"),
        ("discover jury --out new.csv --relation know", "did you mean 'knows'?"),
        ("discover jury --out new.csv --names names.csv", "holds none of the model's ids"),
        ("discover jury --out names.csv --names names.csv", "is also an input"),
        ("discover jury --out jury/results/new.parquet", "the run's own records"),
        ("discover single --out new.csv --explain", "needs a jury"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(made, monkeypatch, capsys, command, message):
    monkeypatch.chdir(made.root)
    Path("names.csv").write_text("x1,y1,z1\nx2,y2,z2\n")
    before = contents(made.root)
    assert cli.run(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents(made.root) == before
