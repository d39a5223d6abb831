import subprocess
import sys

import numpy as np
import pytest
import torch

from geoselect import Diverged, LinkModel, LinkSettings, evaluate_links
from geoselect.kernels.choosing import kernels_for
from geoselect.ranking import Known, best, mean_ranks

NOTHING = np.empty((0, 3), np.int64)


def by_bias(biases, **settings):
    """A model whose entities differ in their tail bias alone."""
    model = LinkModel(len(biases), 1, LinkSettings(**{"pool": "D4+P4+E4", **settings}))
    with torch.no_grad():
        model.embeddings[:] = 0.1
        model.biases[:, 1] = torch.tensor(biases)
    return model


def test_l2_a_constant_score_gets_the_middle_rank():
    found = evaluate_links(by_bias([0.0] * 5), [[0, 0, 1]], NOTHING)
    assert (found.tail_ranks[0], found.head_ranks[0]) == (3, 3)
    assert found.metrics == {"mrr": pytest.approx(1 / 3), "hits_1": 0, "hits_3": 1, "hits_10": 1}


@pytest.mark.parametrize("biases", [[np.nan, 0.2, 0.9], [0.2, np.nan, 0.9], [np.inf, 0.2, 0.9]])
def test_l3_scores_that_are_not_numbers_give_no_metric(biases):
    with pytest.raises(Diverged):
        evaluate_links(by_bias(biases), [[2, 0, 0]], NOTHING)


@pytest.mark.parametrize("model", ["geoselect", "paper"])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_l4_the_answer_is_scored_like_its_rivals(model, k):
    scorer = by_bias([0.0, 1.0, 2.0], model=model, k=k)
    for triples in [[0, 0, 1]], [[0, 0, 1], [2, 0, 1]], [[2, 0, 1], [1, 0, 1], [0, 0, 1]] * 20:
        for chunk in (None, None, 1, 2, 7):
            assert set(evaluate_links(scorer, triples, NOTHING, chunk=chunk).tail_ranks) == {2}


def test_l5_both_directions_count_equally():
    found = evaluate_links(by_bias([0.0, 1.0, 2.0, 3.0]), [[0, 0, 3]], NOTHING)
    assert (found.tail_ranks[0], found.head_ranks[0], found.metrics["mrr"]) == (1, 4, 0.625)
    assert found.by_relation() == {0: found.metrics}


def test_other_known_answers_do_not_count_against_the_answer():
    found = evaluate_links(by_bias([0.0, 1.0, 2.0, 3.0]), [[0, 0, 1]], [[0, 0, 3], [0, 0, 3], [2, 0, 1], [3, 0, 1]])
    assert (found.tail_ranks[0], found.head_ranks[0]) == (2, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_l7_a_large_graph_is_ranked_in_little_memory_at_any_chunk_size():
    code = """
import re, numpy as np
from pathlib import Path
from geoselect import *
def memory(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024
settings = LinkSettings(pool="D32+P32", init_scale=0.05)
evaluate_links(LinkModel(9, 3, settings), [[0, 0, 1]], [])
model = LinkModel(200_000, 3, settings)
triples = np.random.default_rng(0).integers([200_000, 3, 200_000], size=(256, 3))
Path("/proc/self/clear_refs").write_text("5")
before = memory("VmRSS")
found = evaluate_links(model, triples, [])
assert memory("VmHWM") - before < 256, memory("VmHWM") - before
for chunk, count in (1, 8), (37, 256), (200, 256):
    again = evaluate_links(model, triples[:count], [], chunk=chunk)
    assert (again.tail_ranks == found.tail_ranks[:count]).all() and (again.head_ranks == found.head_ranks[:count]).all()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("ties", [False, True])
def test_metrics_agree_with_pykeen_on_the_same_scores(ties, tmp_path, monkeypatch):
    monkeypatch.setenv("PYSTOW_HOME", str(tmp_path))
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import FixedModel
    from pykeen.triples import KGInfo

    model = LinkModel(40, 3, LinkSettings(pool="2D4+P4", k=2, init_scale=0.3))
    if ties:
        with torch.no_grad():
            model.embeddings[:] = model.embeddings[torch.arange(40) % 7]

    class Same(FixedModel):
        def score_t(self, hr_batch, **_):
            return model.scores(hr_batch[:, 0], hr_batch[:, 1])

        def score_h(self, rt_batch, **_):
            return model.scores(rt_batch[:, 1], rt_batch[:, 0] + 3)

    rng = np.random.default_rng(0)
    triples = torch.tensor(rng.permutation(np.unique(rng.integers([40, 3, 40], size=(900, 3)), axis=0)))
    theirs = RankBasedEvaluator().evaluate(
        Same(triples_factory=KGInfo(40, 3, False)),
        triples[:100],
        additional_filter_triples=[triples[100:]],
        batch_size=16,
        use_tqdm=False,
    )
    names = {"mrr": "inverse_harmonic_mean_rank", **{f"hits_{k}": f"hits_at_{k}" for k in (1, 3, 10)}}
    wanted = {ours: theirs.get_metric(f"both.realistic.{name}") for ours, name in names.items()}
    assert evaluate_links(model, triples[:100], triples[100:]).metrics == pytest.approx(wanted, abs=1e-6)


def test_ranks_are_those_of_counting():
    rng = np.random.default_rng(0)
    scores, answers = rng.integers(6, size=(50, 30)).astype(np.float32), rng.integers(30, size=50)
    hidden = rng.random((50, 30)) < 0.3
    rivals = ~hidden & (np.arange(30) != answers[:, None])
    own = scores[np.arange(50), answers, None]
    wanted = 1 + ((scores > own) & rivals).sum(1) + ((scores == own) & rivals).sum(1) / 2
    found = mean_ranks(
        kernels_for(torch.tensor(scores)), torch.tensor(scores), answers, Known(*hidden.nonzero()), np.arange(50)
    )
    np.testing.assert_array_equal(found, wanted)


def test_the_best_candidates_break_ties_by_code_and_never_include_hidden_ones():
    scores = torch.tensor([[1.0, 5.0, 5.0, 5.0, 5.0], [-torch.inf, 2.0, -torch.inf, -torch.inf, -torch.inf]])
    assert best(scores, 2)[0].tolist() == [[1, 2], [1, -1]]
