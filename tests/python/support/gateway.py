"""A server in one process: the real gateway, channel and runners, with neither Ray nor HTTP."""

import asyncio
import functools
import itertools
import json
import socket
import tempfile
import threading
from contextlib import asynccontextmanager

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

from offramp.ray._serving.channel import SocketPool, work_for_gateway
from offramp.ray._serving.gateway import Gateway
from offramp.ray._serving.protocol import JSON_LENGTH_HEADER
from offramp.ray._serving.replicas import runner_for
from support.server import PATIENCE, metrics_in


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), PATIENCE))

    return run


async def until(condition):
    while not await condition():
        await asyncio.sleep(0.005)


class Client:
    """One request, which starts at once. Awaiting it gives itself, with the response."""

    def __init__(self, application, path, body=b"", headers=(), method="POST"):
        """`body` may be an iterator over chunks."""
        self.status, self.headers, self.body = None, {}, b""
        self.has_begun = asyncio.Event()
        self._chunks = iter([body]) if isinstance(body, bytes) else body
        self._has_left = asyncio.Event()
        fields = [(name.lower().encode(), str(x).encode()) for name, x in dict(headers).items()]
        scope = {"type": "http", "method": method, "path": path, "headers": fields}
        self._task = asyncio.create_task(application(scope, self._receive, self._send))

    def __await__(self):
        yield from self._task
        return self

    def leave(self):
        self._has_left.set()

    def json(self):
        return json.loads(self.body[: int(self.headers.get(JSON_LENGTH_HEADER.lower(), 2**62))])

    def error(self, status=400):
        assert self.status == status, self.body
        return self.json()["error"]

    def events(self):
        assert self.headers["content-type"] == "text/event-stream; charset=utf-8"
        return events_in(self.body)

    def outputs(self):
        assert self.status == 200, self.body
        length = int(self.headers[JSON_LENGTH_HEADER.lower()])
        result = InferenceServerClient.parse_response_body(self.body, header_length=length)
        return {x["name"]: result.as_numpy(x["name"]) for x in self.json()["outputs"]}

    async def _receive(self):
        if self._chunks is None:
            await self._has_left.wait()
            return {"type": "http.disconnect"}
        chunk = next(self._chunks, None)
        if chunk is None:
            self._chunks = None
        return {"type": "http.request", "body": chunk or b"", "more_body": chunk is not None}

    async def _send(self, message):
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self.headers = {name.decode(): x.decode() for name, x in message["headers"]}
        else:
            self.body += message["body"]
            self.has_begun.set()


def events_in(body):
    *events, rest = body.decode().split("\n\n")
    assert not rest
    return [json.loads(event.removeprefix("data: ")) for event in events]


def triton_inputs(inputs, binary=True):
    return [
        InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in inputs.items()
    ]


class Gate:
    """A program, or its contexts, whose calls wait while it is shut."""

    def __init__(self, program, is_open=None):
        self._program = program
        self.is_open = is_open or threading.Event()
        self.calls = []

    def run(self, inputs):
        self.calls.append({name: np.array(x) for name, x in inputs.items()})
        assert self.is_open.wait(PATIENCE)
        return self._program.run(inputs)

    def context(self):
        gate = Gate(self._program.context(), self.is_open)
        gate.calls, gate.reset = self.calls, gate._program.reset
        return gate

    async def is_reached(self):
        return bool(self.calls)


class Site:
    def __init__(self, plan, path):
        self.pool = SocketPool()
        self.replicas = []
        self._plan, self._path = plan, path
        self._gateway = Gateway(self.pool, plan)
        self._names = map(str, itertools.count())

    async def add_replica(self, model):
        name = next(self._names)
        runner = runner_for(self._plan, model, name)
        self.replicas.append(asyncio.create_task(work_for_gateway(self._path, name, runner)))
        await self.pool.wait_for(sum(not x.cancelling() for x in self.replicas))

    async def kill(self, index):
        """And waits until the gateway has seen that."""
        self.replicas[index].cancel()
        await self.until("offramp_replicas", sum(not x.cancelling() for x in self.replicas))

    def get(self, path):
        return Client(self._gateway, path, method="GET")

    def post(self, action, body, headers=()):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        return Client(self._gateway, f"/v2/models/model/{action}", body, headers)

    def infer(self, inputs, binary=True, **arguments):
        given = triton_inputs(inputs, binary)
        body, length = InferenceServerClient.generate_request_body(given, **arguments)
        return self.post("infer", body, {JSON_LENGTH_HEADER: length} if length else {})

    async def metrics(self):
        return metrics_in((await self.get("/metrics")).body.decode())

    async def until(self, metric, value):
        async def holds():
            return (await self.metrics())[metric] == value

        await until(holds)


@asynccontextmanager
async def serving(plan, *models):
    """With a replica for each model."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        site = Site(plan, f"{folder}/gateway")
        server = await site.pool.accept(socket.create_server(site._path, family=socket.AF_UNIX))
        try:
            for model in models:
                await site.add_replica(model)
            yield site
        finally:
            server.close()
            for model in models:
                if isinstance(model, Gate):
                    model.is_open.set()
