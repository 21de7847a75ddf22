"""Carries a runner's calls through Ray Serve: the replica, and the gateway's pool of them."""

import asyncio
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

from offramp.ray._serving.channel import work_for_gateway
from offramp.ray._serving.generator_runner import GeneratorRunner
from offramp.ray._serving.loopback import keep_replica_on_loopback
from offramp.ray._serving.plan import Plan
from offramp.ray._serving.pool import SURVEY_PATIENCE, ReplicaLost, unless_error
from offramp.ray._serving.runners import BatchRunner, Runner, SequenceRunner


class Replica:
    """With a `gateway`, the path of a socket, it also takes calls from there."""

    def __init__(self, plan: Plan, load: Callable[[], Any], gateway: str | None) -> None:
        keep_replica_on_loopback()
        name = serve.get_replica_context().replica_id.unique_id
        self._runner = runner_for(plan, load(), name)
        self._channel = gateway and asyncio.create_task(
            work_for_gateway(gateway, name, self._runner)
        )

    async def call(self, method: str, *arguments: Any) -> Any:
        return await self._runner.call(method, *arguments)

    async def stream(self, method: str, *arguments: Any) -> AsyncIterator[Any]:
        async with aclosing(self._runner.stream(method, *arguments)) as items:
            async for item in items:
                yield item

    async def check_health(self) -> None:
        if self._channel and self._channel.done():
            raise ConnectionError("the gateway is out of reach") from self._channel.exception()
        self._runner.check_health()


def runner_for(plan: Plan, model: Any, name: str) -> Runner:
    if plan.signature is None:
        return GeneratorRunner(model, plan.tokenizer)
    if plan.signature.has_state:
        return SequenceRunner(model, plan, name)
    return BatchRunner(model, plan, plan.signature)


class Router(RequestRouter):  # type: ignore[misc]
    """Takes a call's session for the name of a replica. Serve picks the least busy candidate."""

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        name = pending_request and pending_request.metadata.session_id
        named = [replica for replica in candidate_replicas if replica.replica_id.unique_id == name]
        if pending_request:
            pending_request.routing_context.should_backoff = True
        return [named or random.sample(candidate_replicas, len(candidate_replicas))]


class ServePool:
    def __init__(self, handle: serve.handle.DeploymentHandle) -> None:
        self._handle = handle
        self._call = handle.options(method_name="call")
        self._stream = handle.options(method_name="stream", stream=True)

    async def call(self, method: str, *arguments: Any, on: str = "") -> Any:
        handle = self._call.options(session_id=on) if on else self._call
        with _awaiting(handle.remote(method, *arguments)) as response:
            return unless_error(await response)

    async def stream(self, method: str, *arguments: Any) -> AsyncGenerator[Any, None]:
        with _awaiting(self._stream.remote(method, *arguments)) as response:
            async for item in response:
                yield unless_error(item)

    async def call_all(self, method: str) -> list[Any]:
        try:
            results = await self._handle.broadcast("call", method).results_async(
                timeout_s=SURVEY_PATIENCE, return_exceptions=True
            )
        except (RayServeException, TimeoutError):
            return []
        return [result for result in results if not isinstance(result, BaseException)]


@contextmanager
def _awaiting(response: Any) -> Iterator[Any]:
    try:
        yield response
    except (RayError, RayServeException):
        raise ReplicaLost from None
    except (asyncio.CancelledError, GeneratorExit):
        response.cancel()
        raise
