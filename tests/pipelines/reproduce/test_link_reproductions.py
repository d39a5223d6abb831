import shutil
from pkgutil import resolve_name

import pandas as pd
import pytest

from geoselect import LinkSettings, Pool
from pipelines.reproduce import (
    REPRODUCTIONS,
    find_reproduction,
    link_gate,
    link_geometry,
    link_jury,
    link_nk,
    link_quality,
    link_table1,
)
from pipelines.reproduce.link_lines import LinkStudy
from pipelines.reproduce.study import Line
from pipelines.tasks.link.demo import write_demo_graph


def settings_of(study):
    graphs, lines = study.graphs.values(), study.lines
    return [LinkSettings(**{**shared, **given}) for shared in graphs for line in lines for given in line.candidates()]


def test_every_name_leads_to_a_function():
    assert all(callable(resolve_name(find_reproduction(name))) for name in REPRODUCTIONS)


@pytest.mark.parametrize(("study", "width"), [(link_table1.FULL, 500), (link_table1.REDUCED, 100)])
def test_table_1_compares_equal_widths_after_equal_tuning(study, width):
    papers = [settings for settings in settings_of(study) if settings.model == "paper"]
    assert {Pool.parse(settings.pool).dimensions for settings in papers} == {width}
    assert 9 * sum(settings.is_gated for settings in papers) == 4 * len(papers)
    assert len({len(line.grid) for line in study.lines[:9]}) == 1


@pytest.mark.parametrize("study", [link_nk.FULL, link_nk.REDUCED])
def test_lines_have_the_n_and_k_of_their_labels(study):
    found = [{"n": len(Pool.parse(settings.pool)), "k": settings.k} for settings in settings_of(study)]
    assert all(shape.items() < line.labels.items() for shape, line in zip(found, study.lines, strict=False))


def test_the_gates_rivals_have_the_active_dimensions_of_their_labels():
    for line in link_gate.STUDY.lines:
        candidates = [LinkSettings(**given) for given in line.candidates()]
        assert {each.k * Pool.parse(each.pool).sizes[0] for each in candidates} == {line.labels["active"]}


@pytest.mark.parametrize("study", [link_gate.STUDY, link_quality.RIVALS, link_quality.VARIANTS, link_quality.BEST])
def test_every_line_gets_as_many_distinct_candidates(study):
    assert len({len(line.grid) for line in study.lines}) == 1
    assert len(set(settings_of(study))) == len(study.graphs) * len(study.lines) * len(study.lines[0].grid)


def test_a_gate_that_has_not_learned_sends_relations_by_chance(monkeypatch):
    monkeypatch.setattr(link_geometry, "_RECIPE", {"epochs": 1, "lr": 1e-9})
    rows = link_geometry.table(8)
    assert [row["chance"] for row in rows] == pytest.approx([1 / 3, 1 / 3, 0.4, 0.4])
    assert all(row["share_se"] > 0 and abs(row["share"] - row["chance"]) < 4 * row["share_se"] for row in rows)


@pytest.mark.usefixtures("trials_in_process")
def test_a_study_chooses_on_validation_averages_its_seeds_and_resumes(tmp_path, capsys):
    graph, out = str(write_demo_graph(tmp_path, trees=0, cycles=3)), tmp_path / "out"
    rates = [{"lr": 1e-9}, {"lr": 0.03}, {"lr": 1e30}]
    lines = [
        Line({"model": "tuned"}, {"model": "rotate", "pool": "E8"}, rates, {graph: {"published": "none"}}),
        Line({"model": "plain"}, {"model": "distmult", "pool": "E4"}),
    ]
    study = LinkStudy("Toy.", lines, {graph: {"epochs": 10, "batch_size": 100}}, seeds=2)
    study.run(str(out), gpu=False)
    table = pd.read_parquet(out / "table.parquet").set_index("model")
    runs = out / "trees-and-cycles.tsv"
    trials = pd.concat(pd.read_parquet(runs / name / "results") for name in ("tuning", "seeds"))
    tuned = trials.query("model == 'rotate' and lr == 0.03")
    assert (table.chosen["tuned"], table.published["tuned"], list(tuned.seed)) == ("lr=0.03", "none", [0, 1])
    assert (table.mrr["tuned"], table.mrr_se["tuned"]) == pytest.approx((tuned.test_mrr.mean(), tuned.test_mrr.sem()))
    assert list(table.parameters) == [60 * 8 + 8 * 4, 60 * 4 + 8 * 4]
    assert f"{table.mrr['tuned']:.4f} ± {table.mrr_se['tuned']:.4f}" in capsys.readouterr().out

    shutil.move(out / "table.parquet", tmp_path)
    study.run(str(out), gpu=False)
    again = pd.concat(pd.read_parquet(runs / name / "results") for name in ("tuning", "seeds"))
    assert list(again.seconds.dropna()) == list(trials.seconds.dropna())
    assert list(pd.read_parquet(out / "table.parquet").mrr) == list(table.mrr)


@pytest.mark.usefixtures("trials_in_process")
def test_the_jurys_table_has_its_experts_and_ablations_from_their_runs(tmp_path, monkeypatch):
    monkeypatch.setitem(link_jury.PROTOCOLS, "link", link_jury.PROTOCOLS["link"] | {"pool": "E8", "epochs": 2})
    monkeypatch.setattr(link_jury, "ABLATIONS", ("none",))
    graph, out = write_demo_graph(tmp_path, trees=1, cycles=6), tmp_path / "out"
    link_jury.run(str(out), gpu=False, graphs={str(graph): "none"})
    table = pd.read_parquet(out / "table.parquet")
    assert list(table.model) == ["geoselect", "complex", "jury", "jury"]
    assert list(table["with"]) == ["E8", "E8", "none", "counts+paths+constants+types+content"]
    assert table.mrr[3] == pd.read_parquet(out / graph.name / "jury" / "results").test_mrr.iloc[-1]
    assert table.mrr[3] > table.mrr[:3].max() + 0.2
