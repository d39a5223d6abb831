"""The HTTP interface of one replica: its routes, its guard and its metrics."""

from __future__ import annotations

import asyncio
import gc
import hashlib
import hmac
import logging
import time
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from pydantic_core import to_json
from ray import serve

from pipelines.base.errors import GeoswiftError, UserError
from pipelines.engine.trials.loop import use_threads
from pipelines.service.answering import Answerer, Outcome
from pipelines.service.bodies import MOST_BYTES, Answers, Health, Predict, Similar

MOST_TOGETHER = 64
_SECONDS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10]
_SIZES = [1, 2, 4, 8, 16, 32, 64]
_Message = dict[str, Any]


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _refusal(message: str, status: int) -> Response:
    return JSONResponse({"error": message}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


async def _from_all(method: str) -> list[Any]:
    own = serve.get_replica_context()
    return await serve.get_deployment_handle(own.deployment, own.app_name).broadcast(method).results_async()


class _Guard:
    """Refuses a request without the token, and one that is too long, before its body is parsed."""

    def __init__(self, app: Callable[..., Awaitable[None]], token_digest: bytes | None) -> None:
        self._app, self._digest = app, token_digest

    async def __call__(self, scope: _Message, receive: Callable[[], Awaitable[_Message]], send: Any) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1").partition(" ")
        if self._digest and not (scheme.lower() == "bearer" and hmac.compare_digest(digest(token), self._digest)):
            return await _refusal("Send the server's token as Authorization: Bearer TOKEN.", 401)(scope, receive, send)
        body, message = b"", dict[str, Any](more_body=True)
        while message.get("more_body"):
            message = await receive()
            if len(body := body + message.get("body", b"")) > MOST_BYTES:
                return await _refusal(f"The body is over the limit of {MOST_BYTES:,} bytes.", 400)(scope, receive, send)
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> _Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)


class Replica:
    def __init__(self, run: str, names: str | None, token_digest: bytes | None, threads: int) -> None:
        use_threads(threads)
        self._source, self._token_digest = (run, names), token_digest
        self._answerer, self._reloading = Answerer(run, names), asyncio.Lock()
        self._name, self._registry = serve.get_replica_context().replica_id.unique_id, CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "geoswift", "registry": self._registry}
        self._requests = Counter("requests", "Requests that reached the model.", ["replica", "route", "status"], **ours)
        self._seconds = Histogram("batch_seconds", "The time to answer a batch.", ["replica"], buckets=_SECONDS, **ours)
        self._sizes = Histogram("batch_size", "Requests in a batch.", ["replica"], buckets=_SIZES, **ours)

    @serve.batch(max_batch_size=MOST_TOGETHER, batch_wait_timeout_s=0)
    async def _batched(self, bodies: list[Predict | Similar]) -> list[tuple[Outcome]]:
        """A batch is the requests that came while the one before it was answered."""
        began = time.perf_counter()
        outcomes = await asyncio.to_thread(self._answerer.answer, bodies)
        self._seconds.labels(self._name).observe(time.perf_counter() - began)
        self._sizes.labels(self._name).observe(len(bodies))
        return [(outcome,) for outcome in outcomes]

    async def _respond(self, body: Predict | Similar) -> Response:
        (outcome,) = await self._batched(body)
        if isinstance(outcome, UserError):
            response = _refusal(str(outcome), 400)
        elif isinstance(outcome, Exception):
            logging.getLogger("ray.serve").error("A request failed.", exc_info=outcome)
            response = _refusal("The model failed on this request; the replica's log has the cause.", 500)
        else:
            response = Response(to_json({"answers": outcome}, inf_nan_mode="null"), media_type="application/json")
        self._requests.labels(self._name, type(body).__name__.lower(), response.status_code).inc()
        return response

    async def measured(self) -> list[Metric]:
        return list(self._registry.collect())

    async def load_again(self) -> Health | str:
        """The old model answers until the new one is ready, and goes on if that cannot be read."""
        async with self._reloading:
            try:
                self._answerer = await asyncio.to_thread(Answerer, *self._source)
            except (GeoswiftError, OSError) as error:
                return str(error)
            gc.collect()
            return self._answerer.health

    def __serve_build_asgi_app__(self) -> FastAPI:
        # The interactive pages would fetch their scripts from another host.
        app = FastAPI(title="geoswift", version=self._answerer.health.geoswift, docs_url=None, redoc_url=None)
        app.add_middleware(_Guard, token_digest=self._token_digest)

        @app.exception_handler(RequestValidationError)
        async def invalid(request: Request, error: RequestValidationError) -> Response:
            """Of a field's several possible forms, the one that came furthest has the cause."""
            first = min(error.errors(), key=lambda each: each["type"].endswith("_type"))
            field = next((part for part in first["loc"][1:] if isinstance(part, str)), "The body")
            return _refusal(f"{field[:60]}: {first['msg']}.", 422)

        @app.post("/predict", response_model=Answers)
        async def predict(body: Predict) -> Response:
            """Answer queries, as `pipelines.predict` does."""
            return await self._respond(body)

        @app.post("/similar", response_model=Answers)
        async def similar(body: Similar) -> Response:
            """The nearest entities, items or samples."""
            return await self._respond(body)

        @app.get("/health")
        async def health() -> Health:
            return self._answerer.health

        @app.post("/reload", response_model=Health)
        async def reload() -> Any:
            """Load the run again in every replica."""
            outcomes = await _from_all("load_again")
            failure = next((outcome for outcome in outcomes if isinstance(outcome, str)), None)
            return outcomes[0] if failure is None else _refusal(f"The old model goes on answering. {failure}", 500)

        @app.get("/metrics", response_class=PlainTextResponse)
        async def prometheus() -> bytes:
            """Of every replica, since it started."""
            first, *others = await _from_all("measured")
            for families in others:
                for whole, part in zip(first, families, strict=True):
                    whole.samples += part.samples
            collector: Any = SimpleNamespace(collect=lambda: first)
            return generate_latest(collector)

        return app
