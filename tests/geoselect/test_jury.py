"""The checks that make a jury's figures believable, on graphs with planted answers."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from geoselect import (
    Content,
    Graph,
    InputError,
    Jury,
    LinkSettings,
    LinkTraining,
    Wording,
    discover,
    evaluate_links,
    explain,
    fit_jury,
    train_jury,
)
from geoselect.link.graph import both_directions, known_answers
from geoselect.retrieval import fitting, reranker
from geoselect.retrieval.interfaces import Queries
from geoselect.retrieval.link import discovery
from geoselect.retrieval.link.classifier import classify
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.fitting import jury_of_one
from geoselect.retrieval.link.kernels.evidence import OF_HEAD
from geoselect.retrieval.link.reasons import constant_rules, path_rules
from geoselect.retrieval.link.rules import mine_rules, rules_of, steps_of

JURY = LinkSettings(model="jury", shortlist=30)
EXPERT = {"pool": "D8+E8", "epochs": 3, "lr": 0.02, "self_answers": False}
PEOPLE, TOWNS, LANDS = 500, 100, 40
BORN, LIES, CITIZEN, KNOWS = range(4)
NAMES = Wording(4, relation=("born_in", "lies_in", "citizen_of", "knows").__getitem__)


@functools.cache
def planted():
    """Everyone is a citizen of the land in which their town lies, and knows some people at random."""
    random = np.random.default_rng(0)
    town, land = PEOPLE + random.integers(TOWNS, size=PEOPLE), PEOPLE + TOWNS + np.arange(TOWNS) % LANDS
    fixed = [(p, BORN, town[p]) for p in range(PEOPLE)] + [(PEOPLE + t, LIES, land[t]) for t in range(TOWNS)]
    citizens = random.permutation([(p, CITIZEN, land[town[p] - PEOPLE]) for p in range(PEOPLE)])
    knows = random.permutation(sorted({(a, KNOWS, b) for a, b in random.integers(PEOPLE, size=(1200, 2)) if a != b}))
    valid = np.concatenate([citizens[:80], knows[:80]])
    graph = Graph(PEOPLE + TOWNS + LANDS + 1, 4, np.concatenate([fixed, citizens[110:], knows[80:]]), valid)
    return graph, citizens[80:110]


@functools.cache
def expert():
    return LinkTraining(planted()[0], LinkSettings(**EXPERT)).fit()


@pytest.fixture(scope="module")
def jury():
    return fit_jury(planted()[0], [expert()], JURY)


def everything(graph):
    return np.concatenate([graph.train, graph.valid])


def rows(triples):
    return set(map(tuple, np.asarray(triples).tolist()))


def test_a_planted_rule_answers_what_the_expert_cannot(jury):
    graph, missing = planted()
    assert jury.note is None
    assert evaluate_links(jury, missing, everything(graph)).metrics["mrr"] > 0.85
    assert evaluate_links(expert(), missing, everything(graph)).metrics["mrr"] < 0.5
    own, (alone,) = jury.validation()
    assert own.by_relation()[CITIZEN]["mrr"] > 0.6 > alone.by_relation()[CITIZEN]["mrr"]


def test_the_planted_rule_is_the_reason_with_its_record_and_its_grounds(jury):
    graph, missing = planted()
    person, _, land = missing[0]
    (town,) = graph.train[(graph.train[:, 0] == person) & (graph.train[:, 1] == BORN), 2]
    assert explain(jury, missing[:1], NAMES) == [
        "citizen_of(X, Y) <- born_in(X, A), lies_in(A, Y): right 390 times in 390; "
        f"here born_in({person}, {town}), lies_in({town}, {land})"
    ]
    assert explain(jury, graph.train[:1]) == ["Training holds this triple."]
    assert {"rule": "citizen_of(X, Y) <- born_in(X, A), lies_in(A, Y)", "hits": 390}.items() <= next(
        rule for rule in path_rules(jury.dataset, NAMES) if rule["relation"] == "citizen_of"
    ).items()


def test_every_reason_stands_on_training_triples_or_names_an_expert(jury):
    graph, queries = planted()[0], planted()[0].valid[::4]
    best = jury.scores(queries[:, 0], queries[:, 1]).topk(8).indices.numpy()
    triples = np.column_stack([queries[:, :2].repeat(8, 0), best.ravel()])
    train, kinds = {f"{r}({h}, {t})" for h, r, t in graph.train.tolist()}, set()
    for line in explain(jury, triples):
        kinds.add("rule" if "; here " in line else line.split()[0])
        if "; here " in line:
            assert set(line.partition("; here ")[2].replace("), ", ")|").split("|")) <= train
    assert kinds == {"rule", "geoselect", "Training"}


def test_the_planted_rules_missing_facts_head_the_discoveries(jury):
    graph, missing = planted()
    found = discover(jury, len(missing))
    assert rows(found.triples) == rows(missing)
    assert (np.diff(found.scores) <= 0).all()
    more = discover(jury, 300, known=missing[:5]).triples
    assert not rows(more) & (rows(everything(graph)) | rows(missing[:5]))
    assert len(rows(more)) == 300
    assert (more[:, 0] != more[:, 2]).all()
    assert set(discover(jury, 20, relations=[KNOWS]).triples[:, 1]) == {KNOWS}


def test_no_relation_fills_the_discoveries_while_others_are_nearly_as_likely():
    def batch(relation, odds):
        return discovery.Discoveries(np.array([(i, relation, i + 1) for i in range(100)]), odds - np.arange(100) / 1e3)

    batches = [batch(0, 6.0), batch(1, 5.5), batch(2, 5.0), batch(3, 0.0)]
    for order in (batches, batches[::-1]):
        assert np.bincount(discovery.chosen(order, 30).triples[:, 1]).tolist() == [10, 10, 10]


def test_a_single_model_discovers_too():
    graph = planted()[0]
    alone = jury_of_one(graph, expert())
    assert torch.equal(alone.scores([0], [CITIZEN]), expert().scores([0], [CITIZEN]))
    found = discover(alone, 50).triples
    assert len(rows(found) - rows(everything(graph))) == 50
    assert (found[:, 0] != found[:, 2]).all()


def test_a_probability_tells_facts_from_false_triples_and_is_sure_only_of_training(jury):
    graph, missing = planted()
    false = missing.copy()
    false[:, 2] = PEOPLE + TOWNS + (false[:, 2] + 1 - PEOPLE - TOWNS) % LANDS
    assert classify(jury.fact_scores(missing), jury.fact_scores(false))["accuracy"] > 0.9
    assert (jury.probabilities(graph.train[:9]) == 1).all()
    assert (jury.probabilities([(3, KNOWS, 3), (3, KNOWS, graph.entities - 1)]) < 1e-6).all()
    np.testing.assert_allclose(jury.probabilities(missing)[7], jury.probabilities(missing[7:8]), rtol=1e-4)
    share, said, true = jury.reliability.T
    assert share @ np.abs(said - true) < 0.1


def test_the_probability_of_an_answer_is_how_often_such_answers_are_true():
    """Only half the people are citizens where they were born. Such a fact is far likelier than a false one."""
    (graph, _), random = planted(), np.random.default_rng(1)
    facts = everything(graph)
    towns, lands = (dict(facts[facts[:, 1] == relation][:, ::2]) for relation in (BORN, LIES))
    home = np.array([lands[towns[person]] for person in range(PEOPLE)])
    land = np.where(random.random(PEOPLE) < 0.5, home, PEOPLE + TOWNS + random.integers(LANDS, size=PEOPLE))
    citizens = np.stack([np.arange(PEOPLE), np.full(PEOPLE, CITIZEN), land], 1)
    train = np.concatenate([facts[facts[:, 1] < CITIZEN], citizens[:200]])
    graph = Graph(graph.entities, 4, train, citizens[200:350])
    jury, asked = fit_jury(graph, [LinkTraining(graph, LinkSettings(**EXPERT)).fit()], JURY), citizens[350:, :2]
    chances = jury.answer_probabilities(asked, jury.scores(*asked.T), home[350:, None], known_answers(train, 4))
    assert chances.mean() == pytest.approx((land == home)[350:].mean(), abs=0.12)


def test_a_missing_mirror_is_found_though_validation_can_hold_none():
    random = np.random.default_rng(0)
    pairs = random.permutation(np.unique(np.sort(random.integers(300, size=(900, 2))), axis=0))
    facts = np.insert(pairs[pairs[:, 0] != pairs[:, 1]], 1, 0, axis=1)
    valid, lone, whole = np.split(facts, [200, 300])
    train, valid = np.concatenate([lone, whole, whole[:, ::-1]]), np.concatenate([valid, valid[:, ::-1]])
    graph = Graph(300, 1, train, valid, mirrors_together=True)
    jury = fit_jury(graph, [LinkTraining(graph, LinkSettings(**EXPERT)).fit()], JURY)
    assert len(rows(discover(jury, 50).triples) & rows(lone[:, ::-1])) >= 45
    assert jury.validation()[0].metrics["mrr"] < 0.1
    assert len(Jury.from_arrays(jury.arrays(), JURY).dataset.implied) == 2 * len(lone)


def test_known_false_triples_set_the_probabilitys_standard(jury):
    graph, missing = planted()
    liked = np.array([(p, KNOWS, (p + 7) % PEOPLE) for p in range(200)])
    liked = liked[~jury.dataset.holds(liked)]
    told = fit_jury(graph, [expert()], JURY, rules=jury.dataset.rules, false_triples=liked[:150])
    assert (told.false_triples, jury.false_triples) == (pytest.approx(150, abs=3), 0)
    assert told.probabilities(missing).min() > told.probabilities(liked[150:]).max()


def test_the_figures_of_a_classification_by_hand():
    found = classify(logit([0.95, 0.95, 0.25]), logit([0.95, 0.25, 0.25]))
    assert found == pytest.approx({"accuracy": 2 / 3, "f1": 2 / 3, "calibration_error": (0.95 - 2 / 3 + 1 / 12) / 2})


def test_on_random_triples_the_jury_is_at_chance():
    triples = np.random.default_rng(1).permutation(
        np.unique(np.random.default_rng(0).integers([200, 3, 200], size=(3000, 3)), axis=0)
    )
    graph, test = Graph(200, 3, triples[800:], triples[:400]), triples[400:800]
    jury = train_jury(graph, LinkSettings(model="jury", pool="E16", epochs=2, shortlist=60))
    assert [each.settings.pool for each in jury.experts] == ["E16", "E16"]
    chance = np.mean(1 / np.arange(1, 196))
    assert (1 / jury._findings["ranks"][-1]).mean() == pytest.approx(chance, abs=0.012)
    assert jury.validation()[0].metrics["mrr"] == pytest.approx(chance, abs=0.012)
    assert evaluate_links(jury, test, triples).metrics["mrr"] == pytest.approx(chance, abs=0.012)


def test_a_score_depends_on_its_query_alone(jury):
    queries = both_directions(planted()[0].valid, 4)[::9]
    together = jury.scores(queries[:, 0], queries[:, 1])
    for row in (0, 11, 30):
        torch.testing.assert_close(
            jury.scores(queries[row, :1], queries[row, 1:2])[0], together[row], rtol=1e-4, atol=1e-4
        )


def test_what_the_shortlist_leaves_out_ranks_below_it_in_the_experts_order(jury):
    query = Queries.of(np.array([[5, KNOWS]]))
    listed, scores = jury._pipeline.shortlist(query)[0], jury.scores([5], [KNOWS])[0].numpy()
    held = jury.dataset.answers(5, KNOWS)
    rest = np.setdiff1d(np.arange(jury.entities), [*listed, *held])
    assert len({*listed, *held, 5, jury.entities - 1}) == JURY.shortlist + len(held) + 2
    assert scores[held].min() > scores[listed].max() > scores[listed].min() > scores[rest].max()
    assert (np.diff(scores[rest][expert().scores([5], [KNOWS])[0, rest].argsort()]) >= 0).all()


def test_an_entity_that_training_never_saw_gets_no_credit_however_often_it_is_the_answer():
    graph = planted()[0]
    stranger = np.array([(p, KNOWS, graph.entities - 1) for p in range(60)])
    jury = fit_jury(
        Graph(graph.entities, 4, graph.train, np.concatenate([graph.valid, stranger[:50]])), [expert()], JURY
    )
    assert evaluate_links(jury, stranger[50:], []).tail_ranks.min() >= graph.entities - 1
    assert jury.validation()[0].tail_ranks[-50:].min() > graph.entities - 20
    assert jury.probabilities(stranger).max() < 1e-6


def test_the_judge_does_not_learn_from_validation_that_a_described_stranger_is_an_answer(monkeypatch):
    monkeypatch.setattr(reranker, "_MOST_STEPS", 100)
    monkeypatch.setattr(fitting, "_MOST_COLD_SHARDS", 1)
    graph, random = planted()[0], np.random.default_rng(0)
    count = graph.entities + 20
    strangers = np.array([(p, KNOWS, graph.entities + p % 20) for p in range(300)])
    content = Content.of(np.ones(count, bool), vectors=random.normal(size=(count, 8)))
    graph = Graph(count, 4, graph.train, np.concatenate([graph.valid, strangers[:250]]), content=content)
    jury = fit_jury(graph, [LinkTraining(graph, LinkSettings(**EXPERT)).fit()], JURY)
    # One who had learned it would put the 20 strangers first, for a mean of 0.18.
    assert np.mean(1 / evaluate_links(jury, strangers[250:], []).tail_ranks) < 0.06


def test_a_jury_comes_back_from_its_arrays_and_a_second_fit_gives_the_same(jury):
    graph, missing = planted()
    again = Jury.from_arrays(jury.arrays(), JURY)
    assert torch.equal(again.scores(*missing.T[:2]), jury.scores(*missing.T[:2]))
    np.testing.assert_array_equal(again.probabilities(missing), jury.probabilities(missing))
    np.testing.assert_equal(fit_jury(graph, [expert()], JURY).arrays(), again.arrays())


@pytest.mark.parametrize("valid", [0, 10])
def test_with_little_validation_data_the_jury_is_its_expert_and_says_so(valid):
    graph, missing = planted()
    jury = fit_jury(Graph(graph.entities, 4, graph.train, graph.valid[:valid]), [expert()], JURY)
    jury = Jury.from_arrays(jury.arrays(), JURY)
    assert "too little validation data" in jury.note
    assert torch.equal(jury.scores([0], [1]), expert().scores([0], [1]))
    assert np.isnan(jury.probabilities(missing)).all()
    assert len(discover(jury, 5).triples) == 5


def test_a_judge_that_cannot_beat_its_best_expert_steps_aside():
    graph = planted()[0]
    told = Graph(graph.entities, 4, everything(graph), graph.valid)
    perfect = LinkTraining(
        told, LinkSettings(model="complex", pool="E64", reg=0, epochs=12, lr=0.05, valid_every=12)
    ).fit()
    jury = fit_jury(graph, [expert(), perfect], JURY)
    assert jury.validation()[0].metrics == jury.validation()[1][0].metrics
    assert "did not beat the best expert on validation data, so the jury ranks as complex does" in jury.note


def test_the_rule_index_of_a_grown_graph_is_the_one_that_it_would_build(jury):
    dataset, new = jury.dataset, jury.entities
    assert len(dataset.rule_index.body)
    grown = dataset.with_triples(np.array([[new, 0, 1], [0, 1, new], [2, 2, 3], [3, 0, 2]]), new + 1)
    carried = vars(grown).pop("rule_index")
    np.testing.assert_equal(tuple(carried), tuple(grown.rule_index))


@pytest.mark.parametrize("head", [0, PEOPLE + TOWNS + LANDS], ids=["known", "unseen"])
def test_an_informed_jury_scores_as_one_that_inherits_nothing(jury, head):
    informed, asked = jury.informed([[head, KNOWS, 7]], jury.experts), (np.arange(20), np.full(20, KNOWS))
    assert ("_directions" in vars(informed._pipeline.groups["likeness"])) == (head == 0)
    assert torch.equal(informed.scores(*asked), Jury.from_arrays(informed.arrays(), JURY).scores(*asked))


def test_experts_of_another_graph_are_refused(jury):
    for experts in ([], [jury], [LinkTraining(Graph(3, 1, [[0, 0, 1]], []), LinkSettings(pool="E2")).model()]):
        with pytest.raises(InputError, match="single models"):
            fit_jury(planted()[0], experts)


def simple_paths(directed, path, steps):
    if not steps:
        return {path[-1]}
    following = (t for h, r, t in directed if (h, r) == (path[-1], steps[0]) and t not in path)
    return set().union(*(simple_paths(directed, [*path, t], steps[1:]) for t in following))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999))
def test_records_are_those_counted_by_hand_and_no_triple_is_evidence_for_itself(seed):
    triples = np.unique(np.random.default_rng(seed).integers([9, 2, 9], size=(40, 3)), axis=0)
    graph, directed = Graph(9, 2, triples, []), rows(both_directions(triples, 2))
    rules = mine_rules(graph, LinkSettings(model="jury", rule_length=3))
    np.testing.assert_equal(
        rules_of(mine_rules(graph, LinkSettings(model="jury", rule_length=3), i, 3)._asdict() for i in (2, 0, 1)), rules
    )
    assert len(rules.paths)
    assert len(rules.constants)
    for rule in rules.paths:
        relation, steps = int(rule[0]), steps_of(rule)
        said = {(h, relation, t) for h, r, _ in directed if r == relation for t in simple_paths(directed, [h], steps)}
        assert steps != (relation,)
        # Of several paths to an entity, only the first is followed further, so a longer rule may say less.
        assert (rule[1:3] == (len(said & directed), len(said))).all() or len(steps) > 2
        assert (rule[1:3] <= (len(said & directed), len(said))).all()
    columns = constant_rules(LinkDataset(graph, rules, JURY.evidence_kinds))
    for entity, relation, if_entity, if_relation, hits, tries, _ in zip(*columns.values(), strict=True):
        members = {t for h, r, t in directed if (h, r) == (if_entity, if_relation)}
        assert (entity, relation) != (if_entity, if_relation)
        assert hits == sum((entity, relation, x) in directed for x in members)
        assert tries == len(members & {t for _, r, t in directed if r == relation})


def test_a_detour_over_the_triple_itself_is_no_rule():
    """Each head has one answer with a leaf, so going to the answer, the leaf and back would always be right."""
    triples = [row for i in range(0, 90, 3) for row in ((i, 0, i + 1), (i + 1, 1, i + 2))]
    assert len(mine_rules(Graph(90, 2, triples, []), JURY).paths) == 0


def test_a_hub_costs_no_more_than_the_limits_of_the_walks():
    leaves = np.arange(2, 50_002)
    triples = np.concatenate([np.column_stack(np.broadcast_arrays(leaves[own::1], own, own)) for own in (0, 1)])
    graph = Graph(len(leaves) + 2, 2, triples, [])
    dataset = LinkDataset(graph, mine_rules(graph, JURY), JURY.evidence_kinds)
    queries = Queries.of(np.array([[2, 1], [1, 3], [0, 2]]))
    candidates = dataset.by_rules(queries, np.full((3, 1), -1), 10)
    assert candidates[0, 0] == 1
    assert dataset.walked(queries, candidates).values[0, 0, OF_HEAD] == pytest.approx(1, abs=0.01)
    assert len(dataset.rules.constants) == 2
    assert dataset.rules.constants[:, 3].max() <= 1000
