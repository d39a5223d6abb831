"""`audit` on a graph with planted mistakes."""

import numpy as np
import pandas as pd
import pytest

from geoselect.retrieval import reranker
from pipelines import UserError
from pipelines.data.frames import as_location
from pipelines.tasks.contract import Request
from tests.pipelines.tasks.test_splits import ENDS, LINK, Made

WRONG = {f"p{person}": f"land{(person + 1) % 6}" for person in range(0, 300, 43)}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """Each person is a citizen of the land of the town that they live in, but for the `WRONG` ones."""
    rows = [(f"town{town}", "lies_in", f"land{town % 6}") for town in range(30)]
    rows += [(f"p{person}", relation, f"town{person % 30}") for person in range(300) for relation in ("lives", "works")]
    rows += [(f"p{person}", "citizen", WRONG.get(f"p{person}", f"land{person % 6}")) for person in range(300)]
    settings = {"model": "complex", "pool": "E16", "loss": "cross_entropy", "lr": 0.1, "epochs": 4}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reranker, "_LEAST_STEPS", 60)
        yield Made(LINK, tmp_path_factory.mktemp("audit"), pd.DataFrame(rows, columns=ENDS), **settings).answers()


def test_the_wrong_facts_come_first_each_with_the_right_one_and_its_reason(answers):
    found = answers.audit(Request(top=1000, explain=True))[0].to_pandas()
    assert list(found) == ["rank", *ENDS, "score", "instead", "why"]
    assert (len(found), found.score.is_monotonic_increasing) == (930, True)
    wrong = found[(found.relation == "citizen") & found["head"].isin(list(WRONG))]
    assert np.median(wrong["rank"]) <= 10
    assert (wrong.instead == [f"land{int(person[1:]) % 6}" for person in wrong["head"]]).mean() > 0.8
    assert wrong.why.str.contains("lies_in|town").mean() > 0.5
    assert (found.instead == found["tail"]).mean() > 0.9


def test_other_triples_are_scored_alike_whether_the_graph_has_them_or_not(answers):
    triples = [("p1", "citizen", "land1"), ("p2", "citizen", "land5"), ("p0", "citizen", "land0")]
    found = answers.audit(Request(as_location(triples, "triples")))[0].to_pandas()
    assert (found["head"][0], (found.score > 0).tolist()) == ("p2", [False, True, True])
    with pytest.raises(UserError, match="whole triples"):
        answers.audit(Request(as_location([("p1", "citizen", "?")], "triples")))
