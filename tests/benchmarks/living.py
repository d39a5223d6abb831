"""Models after their training: newcomers, other graphs, updates and audits."""

import os
import time
from dataclasses import replace

import numpy as np

from tests.benchmarks.harness import Contender, row


def coded_data(task, name):
    from pipelines.reproduce.rank_baselines import unsplit
    from tests.benchmarks.link_speed import coded

    if task == "link":
        return coded(task, name)
    with unsplit(name) as file:
        return coded(task, file)


@row(on_request=True)
def newcomers_rank(bench):
    """A tenth of MovieLens 1M's users, given by their training pairs, beside a training that had them."""
    from geoselect import Interactions, RankTraining, evaluate_ranking
    from geoselect.rank.newcomers import RankFoldIn

    data = coded_data("rank", "ml-1m")
    (train, valid, test), (users, items) = data.splits.values(), data.sizes
    new = np.random.default_rng(0).random(users) < 0.1
    whole = Interactions(users, items, train, valid)
    without = Interactions(users, items, train[~new[train[:, 0]]], valid[~new[valid[:, 0]]])
    full, blind = (RankTraining(own, RankTraining.suited(own)).fit() for own in (whole, without))
    fold_in = RankFoldIn(blind, without)
    given = fold_in.model_for(fold_in.histories(np.full(users, -1), train))
    asked = test[new[test[:, 0]]], np.concatenate([train, valid])
    trained, welcomed = (evaluate_ranking(model, *asked).metrics["ndcg_10"] for model in (full, given))
    bench.record("NDCG@10, trained", trained)
    bench.record("NDCG@10, given", welcomed)
    bench.record("given / trained", welcomed / trained, at_least=0.95)


@row(on_request=True)
def newcomers_link(bench):
    """A twentieth of CoDEx-S's entities, given by their training triples, on the test triples that hold one."""
    from geoselect import Graph, LinkTraining, evaluate_links
    from geoselect.link.newcomers import LinkFoldIn

    data = coded_data("link", "codex-s")
    (train, valid, test), sizes = data.splits.values(), data.sizes[:2]
    new = np.random.default_rng(0).random(sizes[0]) < 0.05
    in_train, in_valid, in_test = (new[rows[:, ::2]].any(1) for rows in (train, valid, test))
    whole, without = Graph(*sizes, train, valid), Graph(*sizes, train[~in_train], valid[~in_valid])
    full, blind = (LinkTraining(own, LinkTraining.suited(own)).fit() for own in (whole, without))
    given = LinkFoldIn(blind, without.train).model_for(train[in_train])
    asked = test[in_test], np.concatenate([train, valid, test])
    trained, welcomed = (evaluate_links(model, *asked).metrics["mrr"] for model in (full, given))
    bench.record("MRR, trained", trained)
    bench.record("MRR, given", welcomed)
    bench.record("given / trained", welcomed / trained, at_least=0.9)


@row(on_request=True)
def other_graphs(bench):
    """An untuned jury on two of GraIL's inductive splits, ranked among all entities."""
    import pipelines

    with pipelines.ray_session():
        for name, least in (("fb237_v1", 0.38), ("WN18RR_v1", 0.70)):
            folder = os.path.join(os.environ["GEOSWIFT_DATA"], "inductive", name)
            run = pipelines.train("link", folder, out=bench.folder / name, settings={"model": "jury"})
            found = pipelines.evaluate(run, on=f"{folder}_ind").metrics
            bench.record(f"{name}: MRR", found["mrr"], at_least=least)
            bench.record(f"{name}: Hits@10", found["hits_10"])


def updates():
    """In processor time, with validation and the test, and without Ray's start."""
    from pipelines.tasks.contract import Summary, Worker
    from pipelines.tasks.link import TASK

    whole = coded_data("link", "fb15k-237")
    train = whole.splits["train"]
    added = np.random.default_rng(0).random(len(train)) < 0.05
    summary = Summary(
        {"entities": whole.sizes[0], "unseen_entities": 0, "train": len(train), "added_train": added.sum()}
    )
    settings = TASK.settings(**TASK.plan({"model": "complex"}, summary)[0])

    def finished(start, *given):
        began = time.process_time()
        list((training := start(*given, Worker())).epochs())
        return training, training.test()["mrr"], time.process_time() - began

    while True:
        parent, before, _ = finished(
            TASK.start, replace(whole, splits={**whole.splits, "train": train[~added]}), settings
        )
        onward = settings.model_copy(update={"update_epochs": TASK.update_epochs(settings, summary)})
        _, updated, short = finished(TASK.start_from, parent.model().arrays, whole, onward)
        _, retrained, long = finished(TASK.start, whole, settings)
        yield {"before": before, "updated": updated, "retrained": retrained, "time": short / long}


@row(on_request=True)
def update_link(bench):
    """ComplEx with its defaults on FB15K-237, whose last 5% of training triples, in a random order, are added."""
    found = bench.compare({"ours": Contender(updates)}, 1)["ours"]
    for name in ("before", "updated", "retrained"):
        bench.record(f"MRR {name}", 1000 * found[name], "/ 1000")
    bench.record("retrained - updated", found["retrained"] - found["updated"], at_most=0.005)
    bench.record("the update's time / the retraining's", found["time"], at_most=0.2)


def with_false_triples(triples, share, seed):
    """That share gets a head or a tail that also stands there under its relation. Also gives which are false."""
    random, true, changed = np.random.default_rng(seed), set(map(tuple, triples.tolist())), triples.copy()
    for place in random.choice(len(triples), round(share * len(triples)), replace=False):
        for _ in range(100):
            triple, end = triples[place].copy(), random.choice([0, 2])
            triple[end] = random.choice(np.unique(triples[triples[:, 1] == triple[1], end]))
            if tuple(triple) not in true and triple[0] != triple[2]:
                changed[place] = triple
                break
    return changed, (changed != triples).any(1)


@row(on_request=True)
def audit(bench):
    """CoDEx-S with 1% of its triples replaced by false ones of the right type, under the default model's settings."""
    from sklearn.metrics import roc_auc_score

    from geoselect import Graph, LinkTraining
    from geoselect.retrieval.link.audit import Audit

    data = coded_data("link", "codex-s")
    triples, is_false = with_false_triples(data.joined(data.splits), 0.01, 0)
    graph, began = Graph(*data.sizes[:2], triples, ()), time.process_time()
    scores = Audit(graph, LinkTraining.suited(graph), triples).scores
    bench.record("processor time", time.process_time() - began, "s")
    bench.record("AUC", 1000 * roc_auc_score(is_false, -scores), "/ 1000", at_least=900)
    bench.record("planted among the top 100", is_false[np.argsort(scores)[:100]].sum(), at_least=50)
