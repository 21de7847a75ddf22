"""The replicas, as the gateway sees them."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Protocol, TypeVar

from offramp.ray._serving.exchange import Refusal

Result = TypeVar("Result")

SURVEY_PATIENCE = 5
"""The seconds that `call_all` waits."""
# JSON of this size takes milliseconds to read or to write.
_LARGE_JSON_BYTES = 64 << 10
_DETACHED: set[asyncio.Task[Any]] = set()


class ReplicaLost(Refusal):
    """It may have done the work first."""

    def __init__(self) -> None:
        super().__init__(503, "the replica that ran the request died")


class Pool(Protocol):
    """Each of these runs a method of a replica's runner, and raises what that does."""

    async def call(self, method: str, *arguments: Any, on: str = "") -> Any:
        """On the least busy replica, or on the named. If that is gone, another may answer."""

    def stream(self, method: str, *arguments: Any) -> AsyncGenerator[Any, None]:
        """Closing it cancels the method."""

    async def call_all(self, method: str) -> list[Any]:
        """The results of those that answer soon."""


def unless_error(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    return result


async def call_again_if_lost(pool: Pool, method: str, *arguments: Any) -> Any:
    """Only once more, since it may be the request that kills them."""
    try:
        return await pool.call(method, *arguments)
    except ReplicaLost:
        return await pool.call(method, *arguments)


async def convert(
    pool: Pool, json_bytes: int, function: Callable[..., Result], *arguments: Any
) -> Result:
    """Leaves large JSON to a replica: it would stall the gateway, of which there is only one."""
    if json_bytes < _LARGE_JSON_BYTES:
        return function(*arguments)
    result: Result = await call_again_if_lost(pool, "apply", function, *arguments)
    return result


def detach(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """Outside the request's context, whose calls Serve would cancel if that client left."""
    task = asyncio.create_task(work, context=contextvars.Context())
    _DETACHED.add(task)
    task.add_done_callback(_DETACHED.discard)
    return task
