import csv
import gc
import json
import shutil
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest
import ray

import pipelines
from pipelines import UserError, cli
from pipelines.api import answers as calls
from pipelines.api.training import train_many
from pipelines.base import storage
from pipelines.data.writing import write_tables
from pipelines.tasks import answering
from pipelines.tasks.contract import Request
from pipelines.tasks.link import TASK
from tests.pipelines.cluster.harness import wait_until

ENDS = ["head", "relation", "tail"]


@pytest.fixture(scope="module")
def graph(in_process, tmp_path_factory):
    """A trained run that has been moved and whose training files are gone, and its splits."""
    root = tmp_path_factory.mktemp("answers")
    triples = pd.read_csv(TASK.demo(root)[0], sep="\t", names=ENDS).sample(frac=1, random_state=0)
    splits = {"test": triples[:60], "valid": triples[60:120], "train": triples[120:]}
    (root / "data").mkdir()
    for name, split in splits.items():
        split.to_csv(root / "data" / f"{name}.csv", index=False)
    settings = {"pool": "P8+D8+E8", "k": 2, "epochs": 6, "lr": 0.03}
    with in_process():
        train_many("link", root / "data", out=root / "run", grid=[settings])
    shutil.rmtree(root / "data")
    return (root / "run").rename(root / "moved"), splits


@pytest.fixture
def run(graph):
    return graph[0]


def spelled(frame):
    return set(frame[ENDS].itertuples(index=False, name=None))


def test_filtered_mrr_from_the_predictions_of_a_moved_run_is_its_test_mrr_and_needs_no_ray(graph, tmp_path):
    run, splits = graph
    test = splits["test"]
    pd.concat([test.assign(tail="?"), test.assign(head="?")]).to_csv(tmp_path / "queries.csv", index=False)
    program = (
        "import sys; from pipelines import cli; assert cli.run(sys.argv[1:]) == 0; assert 'ray' not in sys.modules"
    )
    arguments = ["predict", run, "queries.csv", "--out", "out.parquet", "--top", "100000", "--keep-known"]
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, check=True)

    answers = pd.read_parquet(tmp_path / "out.parquet")
    assert list(answers) == ["query", "rank", "head", "relation", "tail", "score"]
    true, reciprocals = spelled(pd.concat(splits.values())), []
    for query, rows in answers.groupby("query"):
        scores = dict(zip(rows[ENDS].itertuples(index=False, name=None), rows["score"], strict=True))
        own = scores[tuple(test.iloc[query % len(test)])]
        rivals = [score for triple, score in scores.items() if triple not in true]
        reciprocals.append(1 / (1 + sum(score > own for score in rivals) + rivals.count(own) / 2))
    assert len(reciprocals) == 120
    assert sum(reciprocals) / 120 == pytest.approx(pipelines.open_run(run).best()["test_mrr"], abs=1e-12)


@pytest.mark.parametrize("split", ["valid", "test"])
def test_evaluate_repeats_the_run_and_every_breakdown_adds_up(run, split, capsys):
    assert cli.run(["evaluate", str(run), "--split", split, "--json"]) == 0
    result, row = json.loads(capsys.readouterr().out), pipelines.open_run(run).best()
    for metric in TASK.metrics:
        assert result[metric] == pytest.approx(row[f"{split}_{metric}"], abs=1e-12)
    assert list(result["breakdowns"]) == ["direction", "relation", "entity_frequency"]
    for rows in result["breakdowns"].values():
        assert sum(group["count"] * group["mrr"] for group in rows) == pytest.approx(120 * result["mrr"])


def test_what_training_knew_is_left_out_but_a_test_file_is_not(graph):
    run, splits = graph
    queries = pd.concat(splits.values()).assign(tail="?").drop_duplicates()
    every, fresh = (spelled(pipelines.predict(run, queries, top=1000, keep_known=keep)) for keep in (True, False))
    loops = {(head, relation, head) for head, relation, _ in every}
    assert every - fresh == spelled(splits["train"]) | spelled(splits["valid"]) | loops


def test_a_whole_triple_gets_the_score_and_rank_of_its_place_among_tails(run):
    tails = pipelines.predict(run, [("cycle0/0", "next", "?")], top=5)
    whole = pipelines.predict(run, tails[ENDS])
    pd.testing.assert_frame_equal(whole.drop(columns="query"), tails.drop(columns="query"))


def test_allow_and_deny_lists_bound_the_answers(run, capsys):
    allow = ["cycle1/1", "cycle1/2", "cycle1/3", "nowhere"]
    found = pipelines.predict(run, [("?", "next", "cycle0/0")], allow=allow, deny=["cycle1/2"])
    assert sorted(found["head"]) == ["cycle1/1", "cycle1/3"]
    assert "1 unknown id, such as 'nowhere'" in capsys.readouterr().err


def test_a_cluster_gives_the_same_answers_in_the_same_order(graph, monkeypatch):
    run, splits = graph
    queries = splits["test"].assign(head="?")
    alone = pipelines.predict(run, queries)
    monkeypatch.setattr(answering, "_ROWS_AT_ONCE", 70)
    used, spread = [], calls.answer_on_cluster
    monkeypatch.setattr(calls, "answer_on_cluster", lambda *arguments: used.append(1) or spread(*arguments))
    pd.testing.assert_frame_equal(pipelines.predict(run, queries), alone)
    assert used


def test_answers_that_fail_on_a_cluster_leave_no_idle_actor_with_a_cpu(run):
    """Neither while the error is kept, as a notebook keeps it, nor until garbage is next collected."""
    gc.disable()
    try:
        with pytest.raises(ray.exceptions.RayTaskError) as kept:
            list(calls.answer_on_cluster(pipelines.open_run(run), [pa.table({"no": ["queries"]})] * 4, Request()))
        wait_until(lambda: ray.available_resources().get("CPU") == 2, seconds=40)
    finally:
        gc.enable()
    assert "KeyError" in str(kept.value)


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        ("cycle0/0,next,?\nnobody,next,?", [], "query 1 (from 0): the head 'nobody' is not in the graph"),
        ("cycle0/0,?,?", [], "the relation and an end are ?"),
        ("cycle0/0,next,?", ["--explain"], "geoswift combine RUN"),
        ("?,next,?", [], "both ends are ?"),
        ("cycle0/0,next,?\ncycle0/1,next", [], "line 2: expected 3 fields"),
        ("cycle0/0,next,?", ["--top", "0"], "must be at least 1"),
        ("cycle0/0,next,?", ["--set", "lr=1"], "predict takes layout"),
        ("cycle0/0,next,?", ["--out", "out.xlsx"], "end it in .parquet or .csv"),
        ("cycle0/0,next,?", ["--out", "queries.csv"], "is also an input"),
    ],
)
def test_a_bad_query_gets_one_line_and_harms_no_file(run, tmp_path, monkeypatch, capsys, queries, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "queries.csv").write_text(queries)
    (tmp_path / "out.csv").write_text("earlier")
    assert cli.run(["predict", str(run), "queries.csv", "--out", "out.csv", *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "queries.csv": queries,
        "out.csv": "earlier",
    }


def test_an_export_can_be_repeated_but_replaces_nothing_else(run, tmp_path):
    for _ in range(2):
        assert "entities.parquet" in pipelines.export(run, out=tmp_path / "export")
    assert "cycle0/0" in set(pd.read_parquet(tmp_path / "export" / "entities.parquet")["entity"])
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UserError, match=r"already holds a README\.md"):
        pipelines.export(run, out=tmp_path)
    with pytest.raises(UserError, match="the run's own records"):
        pipelines.export(run, out=run / "results")


def test_a_csv_turns_no_id_into_a_formula_and_parquet_changes_none(tmp_path):
    ids = ["=1+1", "+a", "-a", "@sum", "\tx", "-5", 'a,"b"', "007"]
    table = pa.table({"id": ids, "=score": [-1.5] * len(ids)})
    for name in ("out.csv", "out.parquet"):
        assert write_tables(iter([table[:3], table[3:]]), storage.locate(tmp_path / name)) == len(ids)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["id", "'=score"]
    assert rows == [[text, "-1.5"] for text in ["'=1+1", "'+a", "'-a", "'@sum", "'\tx", "-5", 'a,"b"', "007"]]
    assert list(pd.read_parquet(tmp_path / "out.parquet")["id"]) == ids
