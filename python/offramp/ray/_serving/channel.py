"""Carries a runner's calls over a Unix socket, where gateway and replicas share a machine.

A call through Serve's handles takes more CPU time than all the rest of a request. The socket
carries pickles, so it must lie in a folder that only the server's user can enter.
"""

import asyncio
import itertools
import pickle
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from offramp.ray._serving.pool import SURVEY_PATIENCE, ReplicaLost, detach, unless_error
from offramp.ray._serving.runners import Runner

_LENGTH_BYTES = 8
_BUFFER_BYTES = 64 << 20


class _Channel:
    """The gateway sends a call's number with its request, or alone to cancel it. The replica
    sends the number with each result, and alone after the last of a stream."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, *message: Any) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        if not self._writer.is_closing():
            self._writer.writelines([len(data).to_bytes(_LENGTH_BYTES), data])

    async def messages(self) -> AsyncIterator[tuple[Any, ...]]:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
                yield pickle.loads(await self._reader.readexactly(length))

    def close(self) -> None:
        self._writer.close()


async def work_for_gateway(path: str, name: str, runner: Runner) -> None:
    """The replica's end."""
    channel = _Channel(*await asyncio.open_unix_connection(path, limit=_BUFFER_BYTES))
    tasks: dict[int, asyncio.Task[None]] = {}

    async def run(number: int, streams: bool, *request: Any) -> None:
        try:
            if not streams:
                channel.send(number, await runner.call(*request))
                return
            async with aclosing(runner.stream(*request)) as items:
                async for item in items:
                    channel.send(number, item)
            channel.send(number)
        except Exception:
            # What cannot be sent must not leave its caller waiting.
            channel.send(number, RuntimeError("a replica cannot send its result"))
            raise

    try:
        channel.send(name)
        async for number, *request in channel.messages():
            if request:
                tasks[number] = asyncio.create_task(run(number, *request))
                tasks[number].add_done_callback(partial(tasks.pop, number))
            elif number in tasks:
                tasks[number].cancel()
    finally:
        channel.close()
        for task in tasks.values():
            task.cancel()


class _Replica:
    def __init__(self, channel: _Channel) -> None:
        self.channel = channel
        self.calls: dict[int, asyncio.Queue[list[Any]]] = {}


class SocketPool:
    """The gateway's end. A replica belongs to it for as long as it is connected."""

    def __init__(self) -> None:
        self._replicas: dict[str, _Replica] = {}
        self._joined = asyncio.Event()
        self._numbers = itertools.count()

    async def accept(self, listener: socket.socket) -> asyncio.Server:
        def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            detach(self._attend(_Replica(_Channel(reader, writer))))

        return await asyncio.start_unix_server(connected, sock=listener, limit=_BUFFER_BYTES)

    async def wait_for(self, replicas: int) -> None:
        while len(self._replicas) < replicas:
            self._joined.clear()
            await self._joined.wait()

    async def call(self, method: str, *arguments: Any, on: str = "") -> Any:
        async with aclosing(self._results(on, False, method, *arguments)) as results:
            return await anext(results)

    def stream(self, method: str, *arguments: Any) -> AsyncGenerator[Any, None]:
        return self._results("", True, method, *arguments)

    async def call_all(self, method: str) -> list[Any]:
        calls = (asyncio.wait_for(self.call(method, on=x), SURVEY_PATIENCE) for x in self._replicas)
        results = await asyncio.gather(*calls, return_exceptions=True)
        return [result for result in results if not isinstance(result, BaseException)]

    async def _results(self, on: str, streams: bool, *request: Any) -> AsyncGenerator[Any, None]:
        replica, number = await self._choose(on), next(self._numbers)
        replica.channel.send(number, streams, *request)
        arrivals = replica.calls[number] = asyncio.Queue()
        is_running = True
        try:
            while result := await arrivals.get():
                is_running = streams
                yield unless_error(*result)
            is_running = False
        finally:
            del replica.calls[number]
            if is_running:
                replica.channel.send(number)

    async def _choose(self, name: str) -> _Replica:
        if name:
            if name not in self._replicas:
                raise ReplicaLost
            return self._replicas[name]
        await self.wait_for(1)
        name = min(self._replicas, key=lambda other: len(self._replicas[other].calls))
        # To the back, so that idle replicas take turns, and so share the sequences.
        self._replicas[name] = self._replicas.pop(name)
        return self._replicas[name]

    async def _attend(self, replica: _Replica) -> None:
        name = ""
        try:
            async for first, *result in replica.channel.messages():
                if not name:
                    name = first
                    self._replicas[name] = replica
                    self._joined.set()
                elif first in replica.calls:
                    replica.calls[first].put_nowait(result)
        finally:
            self._replicas.pop(name, None)
            replica.channel.close()
            for arrivals in replica.calls.values():
                arrivals.put_nowait([ReplicaLost()])
