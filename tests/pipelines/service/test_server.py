"""The server, as a client meets it over loopback. It serves the runs of a release."""

import json
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from ray.serve.schema import ServeDeploySchema

import pipelines
from pipelines import UserError, cli
from pipelines.service.answering import Answerer
from pipelines.service.bodies import Predict, Similar

ROOT = Path(__file__).parents[3]
TOKEN = "a-token-for-this-test"
NEXT = [["cycle0/0", "next", "?"], ["?", "next", "cycle1/1"]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    shutil.unpack_archive(ROOT / "tests" / "released" / "format-1.zip", root := tmp_path_factory.mktemp("released"))
    return {task: root / task / "run" for task in ("link", "rank", "tensor")}


@pytest.fixture(scope="module")
def users(runs):
    return pipelines.predict(runs["rank"], top=1).user[:8].tolist()


@pytest.fixture(scope="module")
def server(runs, ray_instance, tmp_path_factory):
    (live := tmp_path_factory.mktemp("served") / "live").symlink_to(runs["rank"])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def call(path, body=None, token=TOKEN):
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
            text = body if isinstance(body, str | None) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, text, headers)
            response = connection.getresponse()
            return response.status, response.read().decode() if path == "/metrics" else json.load(response)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEOSWIFT_TOKEN", TOKEN)
        with pipelines.serving(live, port=port, replicas=2):
            yield SimpleNamespace(call=call, live=live)


def same(rows, frame):
    pd.testing.assert_frame_equal(pd.DataFrame(rows), frame, check_dtype=False, atol=1e-5)


def test_a_client_gets_the_rows_of_predict_and_similar(server, runs, users):
    items = pipelines.predict(runs["rank"], users[:1]).item.tolist()
    bodies = [{"queries": [user], "top": 3} for user in users] * 3
    bodies += [{"queries": ["new"], "given": {"new": items[:3]}, "deny": items[3:5]}, {"given": items[:3]}]
    with ThreadPoolExecutor(8) as pool:
        for body, (status, found) in zip(
            bodies, pool.map(lambda body: server.call("/predict", body), bodies), strict=True
        ):
            assert status == 200
            same(found["answers"], pipelines.predict(runs["rank"], **body))
    body = {"ids": items[:2], "top": 2, "allow": items}
    same(server.call("/similar", body)[1]["answers"], pipelines.similar(runs["rank"], **body))
    assert {"/predict", "/similar", "/health", "/reload"} < server.call("/openapi.json")[1]["paths"].keys()


def test_a_mistake_is_refused_with_its_cause_and_no_text_is_taken_for_a_path(server, users, tmp_path):
    (file := tmp_path / "users.txt").write_text(users[0])
    mistakes = [
        *(
            ({"queries": users[:1], field: str(file)}, field)
            for field in ("queries", "given", "allow", "deny", "names")
        ),
        ({"queries": users, "top": 1001}, "top"),
        ({"queries": users * 200}, "1000"),
        ({"queries": users * 100, "top": 1000}, "the limit is 100,000"),
        ({"queries": ["x" * (1 << 20)]}, "bytes"),
        ({"queries": users, "explain": True}, "needs a jury"),
        ({}, "queries is missing"),
        ("{", "JSON"),
    ]
    for body, cause in mistakes:
        status, found = server.call("/predict", body)
        assert (status in (400, 422), cause in found["error"]) == (True, True), found
    first = server.call("/predict", {"queries": [str(file)]})[1]["answers"][0]
    assert (first["user"], first["fallback"]) == (str(file), True)
    assert {server.call(path, token="wrong")[0] for path in ("/health", "/metrics", "/openapi.json")} == {401}


def test_the_metrics_count_requests(server, users):
    def answered():
        (family,) = (f for f in text_string_to_metric_families(server.call("/metrics")[1]) if f.type == "counter")
        return sum(sample.value for sample in family.samples if sample.labels["status"] == "200")

    before = answered()
    for user in users:
        server.call("/predict", {"queries": [user]})
    assert answered() == before + len(users)


def test_a_reload_reaches_every_replica_and_a_failed_one_changes_nothing(server, runs, users):
    before = server.call("/health")[1]
    server.live.unlink()
    status, found = server.call("/reload", "")
    assert (status, "not a run" in found["error"], server.call("/health")[1]) == (500, True, before)
    server.live.symlink_to(runs["link"])
    status, after = server.call("/reload", "")
    assert (status, after["task"], after["version"] != before["version"]) == (200, "link", True)
    for _ in range(12):
        same(server.call("/predict", {"queries": NEXT})[1]["answers"], pipelines.predict(runs["link"], NEXT))


def test_requests_that_are_answered_together_get_what_they_would_alone(runs, users):
    samples = pd.read_csv(next(runs["tensor"].parent.glob("*.csv")))[:20].to_dict("records")
    asked = {
        "rank": [users[:2], users[::-1], [users[0], "nobody", users[0]], [f" {users[1]}"], users[3:4]],
        "link": [NEXT, NEXT[::-1], NEXT[:1]],
        "tensor": [samples, samples[:5]],
    }
    for task, lists in asked.items():
        answerer, bodies = Answerer(str(runs[task]), None), [Predict(queries=queries) for queries in lists]
        for more in ([], [Predict(queries=[["nobody", "next", "?"]]), Similar(ids=["nobody"])]):
            outcomes = answerer.answer(bodies + more)
            for queries, rows in zip(lists, outcomes, strict=False):
                same(rows, pipelines.predict(runs[task], queries))
        assert isinstance(outcomes[-1], UserError)


def test_beyond_loopback_it_does_not_start_without_a_token(runs, monkeypatch, capsys):
    monkeypatch.delenv("GEOSWIFT_TOKEN", raising=False)
    assert cli.run(["serve", str(runs["rank"]), "--host", "0.0.0.0"]) == 2
    assert "GEOSWIFT_TOKEN" in capsys.readouterr().err


def test_sigterm_stops_a_server_that_is_still_starting(runs, monkeypatch):
    @contextmanager
    def starting_ray():
        signal.signal(signal.SIGTERM, lambda *_: pytest.fail("Ray's own handler would abort"))
        yield

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setattr("pipelines.service.running.ray_session", starting_ray)
    monkeypatch.setattr("ray.serve.status", lambda: signal.raise_signal(signal.SIGTERM))
    before = signal.getsignal(signal.SIGTERM)
    try:
        assert cli.run(["serve", str(runs["rank"]), f"--port={port}"]) == 0
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def test_the_rayservice_builds_the_application_and_gives_it_the_token(monkeypatch):
    from pipelines.service.running import application

    spec = yaml.safe_load((ROOT / "deploy" / "rayservice.yaml").read_text())["spec"]
    (app,) = ServeDeploySchema.model_validate(yaml.safe_load(spec["serveConfigV2"])).applications
    assert app.import_path == f"{application.__module__}:{application.__name__}"
    monkeypatch.delenv("GEOSWIFT_TOKEN", raising=False)
    with pytest.raises(UserError, match="needs a token"):
        application(app.args)
    monkeypatch.setenv(
        spec["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"][1]["name"], TOKEN
    )
    assert application(app.args)._bound_deployment.name == app.deployments[0].name
