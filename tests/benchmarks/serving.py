"""Where users wait: a loaded model's answers, a jury's, and the server under load."""

import asyncio
import random
import socket
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from tests.benchmarks.harness import Contender, row, seconds

CALLS, CLIENTS, REPLICAS = 200, 32, 2
STEADY_S, TROUBLED_S = 15, 120


def median_ms(call, arguments):
    return 1000 * np.median([seconds(lambda each=each: call(each)) for each in arguments])


def loaded_shop(run):
    import pandas as pd

    import pipelines
    from pipelines.tasks.rank.data import SCHEMA
    from pipelines.tasks.retrieval.coded import Coded

    model, data = pipelines.load(run), Coded.of_model(pipelines.open_run(run).model(), SCHEMA)
    users, train = data.ids["users"][:CALLS].to_pylist(), data.splits["train"]
    likes = [data.ids["items"].take(train[train[:, 0] == user, 1]).to_pylist() for user in range(CALLS)]
    pd.testing.assert_frame_equal(model.predict(users), pipelines.predict(run, users))
    while True:
        yield {
            "user": median_ms(lambda user: model.predict([user]), users),
            "batch of 64": median_ms(lambda at: model.predict(users[at : at + 64]), range(CALLS - 64)),
            "newcomer": median_ms(lambda own: model.predict(["new"], given={"new": own}), likes),
        }


def loaded_als():
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    from tests.benchmarks.rank_speed import movielens

    x, model = csr_matrix(movielens().matrix()), AlternatingLeastSquares(factors=200, iterations=1, num_threads=1)
    model.fit(x, show_progress=False)
    while True:
        yield {
            "user": median_ms(lambda user: model.recommend(user, x[user]), range(CALLS)),
            "batch of 64": median_ms(
                lambda at: model.recommend(np.arange(at, at + 64), x[at : at + 64]), range(CALLS - 64)
            ),
            "newcomer": median_ms(lambda user: model.recommend(0, x[user], recalculate_user=True), range(CALLS)),
        }


def loaded_graph(run):
    import pandas as pd
    import torch

    import pipelines

    model, tables = pipelines.load(run), pipelines.open_run(run).model().tables
    queries = [
        (head, tables["relations"]["id"][0].as_py(), "?") for head in tables["entities"]["id"][:CALLS].to_pylist()
    ]
    pd.testing.assert_frame_equal(model.predict(queries), pipelines.predict(run, queries))
    table = torch.randn(len(tables["entities"]), 500)
    while True:
        yield {
            "query": median_ms(lambda query: model.predict([query]), queries),
            "read": median_ms(lambda _: table.sum(), range(CALLS)),
        }


@row(on_request=True)
def serving(bench):
    """One request to a loaded model of the default size, beside `implicit`'s `recommend`. One epoch trains each."""
    import pipelines
    from pipelines.reproduce.rank_baselines import unsplit
    from pipelines.reproduce.study import PROTOCOLS

    with pipelines.ray_session(), unsplit("ml-1m") as file:
        for task, data in (("rank", file), ("link", "wn18rr")):
            pipelines.train(task, data, out=bench.folder / task, settings={**PROTOCOLS[task], "epochs": 1})
    shop, graph = Contender(loaded_shop, bench.folder / "rank"), Contender(loaded_graph, bench.folder / "link")
    found = bench.compare({"shop": shop, "als": Contender(loaded_als), "graph": graph})
    for name, most in (("user", 2), ("batch of 64", 1), ("newcomer", 4)):
        bench.record(f"MovieLens 1M, the top 10 of a {name}", found["shop"][name], "ms")
        bench.record("over implicit's time", found["shop"][name] / found["als"][name], "times", at_most=most)
    bench.record("WN18RR, a query's top 10", found["graph"]["query"], "ms", at_most=3)
    bench.record("over the time to read its table once", found["graph"]["query"] / found["graph"]["read"], "times")


def citizens(people):
    """The graph of the tutorial, without its false facts."""
    draw, rows = random.Random(0), [(f"town {town}", "lies in", f"land {town % 12}") for town in range(60)]
    for number in range(people):
        person, town = f"person {number}", draw.randrange(60)
        rows += [(person, "born in", f"town {town}"), (person, "knows", f"person {draw.randrange(people)}")]
        rows += [(person, "citizen of", f"land {town % 12}")] * bool(number % 3)
    return rows


def loaded_jury(run):
    import pipelines

    model, people = pipelines.load(run), [f"person {number}" for number in range(20)]

    def ask(person, given=None):
        return model.predict([(person, "citizen of", "?")], given=given)

    pipelines.discover(run, relations=["lies in"])
    while True:
        yield {
            "plain": median_ms(ask, people),
            "of a known entity": median_ms(lambda person: ask(person, [(person, "born in", "town 1")]), people),
            "of a new entity": median_ms(lambda _: ask("new", [("new", "born in", "town 1")]), people[:5]),
            "discover": seconds(lambda: pipelines.discover(run), time.process_time),
        }


@row(on_request=True)
def jury_answers(bench):
    """A jury of 10,000 triples: an answer with and without `given`, and `discover`."""
    import pipelines

    run = bench.folder / "run"
    pipelines.train("link", citizens(3750), out=run, settings={"model": "jury", "epochs": 3})
    found = bench.compare({"ours": Contender(loaded_jury, run)})["ours"]
    bench.record("an answer", found["plain"], "ms")
    for name in ("of a known entity", "of a new entity"):
        bench.record(f"with a given triple {name}", found[name] / found["plain"], "times", at_most=2)
    bench.record("discover, in processor time", found["discover"], "s", at_most=7.7)


def clients(url, users, duration):
    """A row for each request: when it began, its seconds, its user, and its items or None."""
    import aiohttp

    async def client(session, draw, log):
        while (began := time.time()) < end:
            user, items = draw.choice(users), None
            async with session.post(f"{url}/predict", json={"queries": [user]}) as response:
                if response.status == 200:
                    items = [each["item"] for each in (await response.json())["answers"]]
            log.append((began, time.time() - began, user, items))

    async def everyone():
        log = []
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(client(session, random.Random(seed), log) for seed in range(CLIENTS)))
        return log

    end = time.time() + duration
    return asyncio.run(everyone())


def record_pace(bench, name, log):
    waits = 1000 * np.array([each[1] for each in log])
    bench.record(f"{name}: requests a second", len(log) / STEADY_S)
    for percentile in (50, 99):
        bench.record(f"{name}: percentile {percentile}", np.percentile(waits, percentile), "ms")


def replica_sizes():
    import psutil

    found = [each for each in psutil.Process().children(recursive=True) if "ServeReplica" in " ".join(each.cmdline())]
    return {each.pid: each.memory_info().rss / 1e6 for each in found}


def trouble(url, live, newer):
    """A reload after a third of the time, and a killed replica after two. Gives their times, and the memory."""
    from urllib.request import urlopen

    import ray

    pause = threading.Event().wait
    pause(TROUBLED_S / 3)
    before, began = replica_sizes(), time.time()
    live.unlink()
    live.symlink_to(newer)
    urlopen(f"{url}/reload", b"").close()
    reloaded = time.time()
    pause(TROUBLED_S / 3)
    actors = ray.util.list_named_actors(all_namespaces=True)
    killed = time.time()
    ray.kill(ray.get_actor(**next(each for each in actors if each["name"].startswith("SERVE_REPLICA"))))
    return began, reloaded, killed, before


@row(on_request=True)
def serve_load(bench):
    """32 clients ask two replicas for MovieLens 100K's users, beside an empty handler; then with trouble."""
    from ray import serve

    import pipelines

    runs, live = [bench.folder / name for name in ("old", "new")], bench.folder / "live"
    for seed, run in enumerate(runs):
        pipelines.train("rank", "ml-100k", out=run, settings={"epochs": 1 + seed, "seed": seed})
    old, new = (pipelines.predict(run).groupby("user")["item"].agg(list).to_dict() for run in runs)
    live.symlink_to(runs[0])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as outside,
        pipelines.serving(live, port=port, replicas=REPLICAS) as url,
    ):
        outside.submit(clients, url, list(old), 2).result()
        steady = outside.submit(clients, url, list(old), STEADY_S).result()
        running = outside.submit(clients, url, list(old), TROUBLED_S)
        began, reloaded, killed, before = trouble(url, live, runs[1])
        log, after = running.result(), replica_sizes()

        async def empty(request):
            return {"answers": []}

        options = {"num_replicas": REPLICAS, "max_ongoing_requests": 128, "ray_actor_options": {"num_cpus": 0}}
        handler = serve.deployment(empty, logging_config={"enable_access_log": False}, **options)
        serve.delete("geoswift")
        serve.run(handler.bind())
        outside.submit(clients, url, list(old), 2).result()
        bare = outside.submit(clients, url, list(old), STEADY_S).result()

    def is_right(at, took, user, items):
        return (at < reloaded and items == old[user]) or (at + took > began and items == new[user])

    record_pace(bench, "ours", steady)
    record_pace(bench, "empty", bare)
    bench.record("our share of the empty handler's throughput", len(steady) / len(bare), at_least=0.5)
    failed = [at + took for at, took, _, items in log if items is None]
    bench.record("requests with trouble", len(log))
    bench.record("wrong answers", sum(not is_right(*each) for each in log if each[3] is not None), at_most=0)
    bench.record("failures before the kill", sum(at < killed for at in failed), at_most=0)
    bench.record("failures after it", sum(at >= killed for at in failed))
    (survivor,) = before.keys() & after.keys()
    bench.record("the other replica's memory before the reload", before[survivor], "MB")
    bench.record("and at the end", after[survivor], "MB", at_most=1.1 * before[survivor])
