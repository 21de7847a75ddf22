"""The protocol's HTTP endpoints, for one model, as an ASGI application."""

import asyncio
import logging
from collections import Counter
from time import perf_counter_ns
from typing import Any, Protocol

from starlette.types import Receive, Scope, Send

from offramp import _core
from offramp.ray._serving.admission import Admission
from offramp.ray._serving.exchange import CLIENT_LEFT, Exchange, Refusal, Reply, busy, to_json
from offramp.ray._serving.generation import Generation
from offramp.ray._serving.inference import Inference
from offramp.ray._serving.plan import Plan
from offramp.ray._serving.pool import Pool, call_again_if_lost
from offramp.ray._serving.protocol import MODEL_VERSION
from offramp.ray._serving.statistics import METRICS_TYPE, Statistics

_EXTENSIONS = [
    "binary_tensor_data",
    "generate",
    "model_configuration",
    "sequence",
    "sequence(string_id)",
    "statistics",
]
_READY_PATIENCE = 10


class Service(Protocol):
    """What differs between a program and a generator."""

    @property
    def actions(self) -> tuple[str, ...]: ...

    def gauges(self) -> dict[str, int]: ...

    def tensors(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """The inputs and the outputs, as in the model's metadata."""

    def scheduling(self) -> dict[str, Any]:
        """Its fields of Triton's model configuration."""

    def limits(self) -> dict[str, object]: ...

    async def respond(self, action: str, body: bytes, exchange: Exchange) -> Reply: ...


class Gateway:
    def __init__(self, pool: Pool, plan: Plan) -> None:
        self._pool, self._plan, self._name = pool, plan, plan.settings.name
        self._statistics = Statistics(self._name)
        self._admission = Admission(plan.settings.max_queue, plan.settings.max_request_bytes)
        self.service: Service = (
            Inference(pool, plan, plan.signature, self._statistics)
            if plan.signature
            else Generation(pool, plan, self._statistics)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            reply = await self._route(exchange)
        except Exception as error:
            refusal = Refusal.of(error)
            if refusal.status == 500:
                logging.getLogger("ray.serve").exception("a request failed")
            await exchange.refuse(refusal)
        else:
            await exchange.finish(reply)

    async def _route(self, exchange: Exchange) -> Reply:
        match exchange.path.strip("/").split("/"):
            case ["v2"]:
                server = {"name": "offramp", "version": _core.version, "extensions": _EXTENSIONS}
                return _got(exchange, server)
            case ["v2", "health", "live"]:
                return _got(exchange, {"live": True})
            case ["v2", "health", "ready"]:
                return await self._once_ready(_got(exchange, {"ready": True}))
            case ["v2", "models", "stats"] if self._name != "stats":
                return _got(exchange, self._statistics.for_triton())
            case ["v2", "models", name, "versions", version, *action]:
                return await self._route_model(exchange, name, version, action)
            case ["v2", "models", name, *action]:
                return await self._route_model(exchange, name, MODEL_VERSION, action)
            case ["metrics"]:
                exchange.expect_method("GET")
                text = self._statistics.for_prometheus(await self._gauges())
                return Reply(text.encode(), METRICS_TYPE)
        raise Refusal(404, f"there is no endpoint {exchange.path!r}")

    async def _route_model(
        self, exchange: Exchange, name: str, version: str, action: list[str]
    ) -> Reply:
        if name != self._name:
            raise Refusal(404, f"there is no model {name!r}, only {self._name!r}")
        if version != MODEL_VERSION:
            raise Refusal(404, f"the model has no version {version!r}")
        match action:
            case []:
                return _got(exchange, self._metadata())
            case ["ready"]:
                return await self._once_ready(_got(exchange, {"name": name, "ready": True}))
            case ["config"]:
                return _got(exchange, self._configuration())
            case ["stats"]:
                return _got(exchange, self._statistics.for_triton())
            case [verb] if verb in self.service.actions:
                exchange.expect_method("POST")
                return await self._serve(verb, exchange)
        raise Refusal(
            404,
            f"the model has no endpoint {'/'.join(action)!r}; "
            f"it answers at {' and '.join(self.service.actions)}",
        )

    async def _serve(self, action: str, exchange: Exchange) -> Reply:
        # Unless it ends otherwise, it was cancelled.
        started, status = perf_counter_ns(), CLIENT_LEFT
        try:
            with self._admission.place() as make_room:
                body = await exchange.read(self._plan.settings.max_request_bytes, make_room)
                async with exchange.attended():
                    reply = await self.service.respond(action, body, exchange)
            status = reply.status
            return reply
        except Exception as error:
            status = Refusal.of(error).status
            raise
        finally:
            self._statistics.count_request(status, perf_counter_ns() - started)

    async def _once_ready(self, reply: Reply) -> Reply:
        try:
            async with asyncio.timeout(_READY_PATIENCE):
                await call_again_if_lost(self._pool, "ping")
        except TimeoutError:
            raise busy("no replica has the model loaded") from None
        return reply

    async def _gauges(self) -> dict[str, int]:
        reports = await self._pool.call_all("gauges")
        gauges = Counter(replicas=len(reports), held=self._admission.requests)
        for report in self.service.gauges(), *reports:
            gauges.update(report)
        return gauges

    def _metadata(self) -> dict[str, Any]:
        inputs, outputs = self.service.tensors()
        return {
            "name": self._name,
            "versions": [MODEL_VERSION],
            "platform": "offramp",
            "inputs": inputs,
            "outputs": outputs,
        }

    def _configuration(self) -> dict[str, Any]:
        """Triton's `ModelConfig`, whose shapes leave out the axis that requests are merged on."""
        settings = self._plan.settings
        scheduling = {"max_batch_size": 0} | self.service.scheduling()

        def configure(tensor: dict[str, Any]) -> dict[str, Any]:
            return {
                "name": tensor["name"],
                "data_type": f"TYPE_{tensor['datatype']}".replace("BYTES", "STRING"),
                "dims": tensor["shape"][1 if scheduling["max_batch_size"] else 0 :],
            }

        inputs, outputs = self.service.tensors()
        limits = {"max_request_bytes": settings.max_request_bytes, "max_queue": settings.max_queue}
        return scheduling | {
            "name": self._name,
            "platform": "offramp",
            "backend": "offramp",
            "input": [*map(configure, inputs)],
            "output": [*map(configure, outputs)],
            "instance_group": [{"kind": "KIND_AUTO", "count": self._plan.replicas}],
            "parameters": {
                name: {"string_value": str(value)}
                for name, value in (limits | self.service.limits()).items()
            },
        }


def _got(exchange: Exchange, content: object) -> Reply:
    exchange.expect_method("GET")
    return Reply(to_json(content))
