"""A jury with `types`, and on a graph of other entities."""

import numpy as np
import pandas as pd
import pytest

import pipelines
from pipelines import UserError, cli

ENDS = ["head", "relation", "tail"]
WEAK = {"model": "jury", "experts": "distmult", "pool": "E2", "epochs": 1, "shortlist": 32, "rule_length": 2}


def write(folder, **splits):
    folder.mkdir()
    for name, rows in splits.items():
        pd.DataFrame(rows, columns=ENDS).to_csv(folder / f"{name}.csv", index=False)
    return folder


def citizens(prefix, seed):
    """Everyone is a citizen of the land in which their town lies."""
    towns = np.random.default_rng(seed).integers(40, size=300)
    facts = [(f"{prefix}p{p}", "born_in", f"{prefix}t{t}") for p, t in enumerate(towns)]
    facts += [(f"{prefix}t{t}", "lies_in", f"{prefix}l{t % 20}") for t in range(40)]
    return facts, [(f"{prefix}p{p}", "citizen_of", f"{prefix}l{t % 20}") for p, t in enumerate(towns)]


@pytest.mark.usefixtures("trials_in_process")
def test_a_rule_carries_over_to_a_graph_that_has_no_example_of_it(tmp_path):
    facts, asked = citizens("", 0)
    home = write(tmp_path / "home", train=facts + asked[120:], valid=asked[:100], test=asked[100:120])
    run = pipelines.train("link", home, out=tmp_path / "run", settings=WEAK)
    facts, asked = citizens("other ", 1)
    abroad = pipelines.evaluate(run, on=write(tmp_path / "abroad", train=facts, test=asked[:60]))
    assert abroad.metrics["mrr"] > 0.5
    assert abroad.breakdowns["direction"][0]["mrr"] > 0.95

    lands = np.random.default_rng(0).integers(20, size=60)
    wrong = [(head, relation, f"other l{land}") for (head, relation, _), land in zip(asked, lands, strict=False)]
    assert pipelines.evaluate(run, on=write(tmp_path / "random", train=facts, test=wrong)).metrics["hits_1"] < 0.15
    with pytest.raises(UserError, match="1 test triple has a new relation, such as 'hates'"):
        pipelines.evaluate(run, on=write(tmp_path / "new", train=facts, test=[("other p1", "hates", "other p2")]))
    with pytest.raises(UserError, match="needs a train file, which is given, and a valid file"):
        pipelines.evaluate(run, on=tmp_path / "abroad", split="valid")


@pytest.mark.usefixtures("trials_in_process")
def test_types_tell_what_the_triples_do_not_and_narrow_the_answers(tmp_path, capsys):
    trades = np.random.default_rng(0).integers(8, size=400)
    known = [(f"p{p}", "lives_in", "town") for p in range(400)]
    uses = [(f"p{p}", "uses", f"tool{trade}") for p, trade in enumerate(trades)]
    data = write(tmp_path / "data", train=known + uses[200:], valid=uses[:150], test=uses[150:200])
    types = [(f"p{p}", kind) for p, trade in enumerate(trades) for kind in ("person", f"trade {trade}")]
    types += [("tool0", "blade"), ("tool1", "blade"), ("stranger", "person")]
    pd.DataFrame(types, columns=["Entity", "Type"]).to_csv(data / "kinds.tsv", sep="\t", index=False)
    settings = {"types": "kinds.tsv", "pool": "E8", "epochs": 4, "batch_size": 50, "lr": 0.05}
    run = pipelines.train("link", data, out=tmp_path / "run", settings=WEAK | settings)
    blind = pipelines.combine(run, out=tmp_path / "blind", settings={"evidence": "counts+paths+constants"})
    with_types, without = (pipelines.evaluate(each).breakdowns["direction"][0]["mrr"] for each in (run, blind))
    assert with_types > 0.9 > 0.6 > without

    assert set(pipelines.predict(run, [("p0", "uses", "?")], type="blade")["tail"]) == {"tool0", "tool1"}
    assert set(pipelines.discover(run, top=20, type="blade")["tail"]) == {"tool0", "tool1"}
    assert cli.run(["discover", str(tmp_path / "run"), "--type", "blades", "--out", str(tmp_path / "new.csv")]) == 2
    assert "did you mean 'blade'?" in capsys.readouterr().err
