import numpy as np
import pytest
import torch

import geoselect
from geoselect.geometry import distance, expmap0, mobius_add
from geoselect.models.link_baselines import NAMES as BASELINES
from pipelines.base import storage
from pipelines.tasks.contract import SavedModel
from pipelines.tasks.link import TASK
from pipelines.tasks.link.data import code_graph
from pipelines.tasks.link.reading import open_splits


def score_by_the_note(tables, settings, given, relation, direction, answer):
    def row(table, **keys):
        return next(r for r in tables[table].to_pylist() if all(r.get(key, v) == v for key, v in keys.items()))

    g, a = row("entities", entity=given), row("entities", entity=answer)
    r, choice = (row(name, entity=given, relation=relation, direction=direction) for name in ("relations", "choices"))
    scores = []
    for i in choice["spaces"]:
        space, c = row("spaces", space=i), torch.tensor(r["curvature"][i])
        if space["kind"] == "C":
            parts = (
                np.split(np.array(v[space["start"] : space["stop"]]), 2)
                for v in (g["embedding"], r["alpha"], a["embedding"])
            )
            head, alpha, tail = (real + 1j * imaginary for real, imaginary in parts)
            scores.append(8 * np.vdot(head * alpha, tail).real)
            continue
        head, alpha, beta, tail = (
            expmap0(torch.tensor(vector[space["start"] : space["stop"]]), c)
            for vector in (g["embedding"], r["alpha"], r["beta"], a["embedding"])
        )
        x, angles = mobius_add(head, alpha, c), torch.tensor(r["angles"][space["angles_start"] : space["angles_stop"]])
        u, v, rest = x[: len(angles)], x[len(angles) : 2 * len(angles)], x[2 * len(angles) :]
        x = torch.cat([u * angles.cos() - v * angles.sin(), u * angles.sin() + v * angles.cos(), rest])
        scores.append(-(float(distance(mobius_add(x, beta, c), tail, c)) ** 2))
    combined = sum(scores) if settings.combine == "sum" else np.log(np.dot(choice["weights"], np.exp(scores)))
    return settings.scale * (combined + g["given_bias"] + a["answer_bias"]) - 1000 * (r["loopless"] and given == answer)


@pytest.mark.parametrize("values", [{"k": 3}, {"k": 2}, {"model": "paper"}, {"pool": "P4+C6+C4", "k": 2}])
def test_scores_can_be_computed_from_the_export_by_its_note(tmp_path, values):
    (tmp_path / "g.tsv").write_text("NA\tnear\tnull\nnan\tnear\tNone\nNA\tfar\tNone")
    settings = TASK.settings(**{"pool": "P4+D5+E4", "init_scale": 0.1} | values)
    data, _ = code_graph(open_splits(storage.locate(tmp_path / "g.tsv"), settings), settings)
    model = geoselect.LinkModel(4, 2, settings).eval()
    model.biases.data.normal_(generator=torch.Generator().manual_seed(0))
    model.loopless[1] = True
    export = TASK.answers(SavedModel(model.arrays(), data.tables()), settings).export()
    tables = export.tables
    assert ("8 * dot(q, embedding_a)" in export.note) == ("C" in settings.pool)
    assert "a is g, add -1000" in export.note

    entities = tables["entities"]["entity"].to_pylist()
    assert entities == ["NA", "None", "nan", "null"]
    for given, relation, direction, code in [("NA", "far", "tail", 0), ("null", "near", "head", 3)]:
        by_note = [score_by_the_note(tables, settings, given, relation, direction, answer) for answer in entities]
        np.testing.assert_allclose(by_note, model.scores([entities.index(given)], [code])[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baselines_scores_can_be_computed_from_the_export_by_its_note(tmp_path, name):
    (tmp_path / "g.tsv").write_text("a\tnear\tb\nc\tnear\td\na\tfar\td")
    settings = TASK.settings(model=name, pool="E6", init_scale=0.3)
    data, _ = code_graph(open_splits(storage.locate(tmp_path / "g.tsv"), settings), settings)
    model = geoselect.Baseline(4, 2, settings)
    export = TASK.answers(SavedModel(model.arrays(), data.tables()), settings).export()
    entities, relation = export.tables["entities"].to_pylist(), export.tables["relations"].to_pylist()[3]
    assert (relation["relation"], relation["direction"]) == ("near", "head")

    def vector(values):
        return np.array(values[:3]) + 1j * np.array(values[3:]) if "complex" in export.note else np.array(values)

    names = {"norm": np.linalg.norm, "dot": lambda x, y: np.vdot(x, y).real, "vector": vector(relation["vector"])}
    by_note = []
    for answer in entities:
        names |= {"embedding_g": vector(entities[1]["embedding"]), "embedding_a": vector(answer["embedding"])}
        names["answer_bias_a"] = answer["answer_bias"]
        exec("\n".join(line.strip() for line in export.note.splitlines() if line.startswith("    ")), names)
        by_note.append(names["score"])
    np.testing.assert_allclose(by_note, model.scores([1], [3])[0], rtol=1e-4, atol=1e-4)
