"""Measures what `offramp serve` adds to a call, and how many requests it answers.

The clients send token ids of mixed lengths, each as soon as it has its last answer. By default the
model does almost nothing, so the figures are the server's own. Flags that this script does not
know go to the server.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import psutil
from numpy.typing import NDArray

import offramp

MASK = "attention_mask"
TRIVIAL = f"""<ir_version: 10, opset_import: ["" : 20]>
trivial (int64[batch, length] input_ids, int64[batch, length] {MASK}) => (int64[batch] sum) {{
    kept = Mul(input_ids, {MASK})
    axes = Constant<value_ints = [1]>()
    sum = ReduceSum<keepdims = 0>(kept, axes)
}}"""
DISTINCT_REQUESTS = 64
TITLES = ["Clients", "Requests/s", "Median ms", "p99 ms", "Requests a call"]
TITLES += ["Gateway's CPU µs a request", "Replicas' CPU µs a request"]


class Connection:
    """As lean a client as can be, since it shares the cores with the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def send(self, message: bytes) -> bytes:
        self.writer.write(message)
        head = await self.reader.readuntil(b"\r\n\r\n")
        body = await self.reader.readexactly(int(re.findall(rb"\ncontent-length: (\d+)", head)[0]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(body.decode())
        return body

    async def count_calls(self) -> int:
        text = await self.send(b"GET /v2/models/stats HTTP/1.1\r\nHost: bench\r\n\r\n")
        return int(json.loads(text)["model_stats"][0]["execution_count"])


def message_of(inputs: dict[str, NDArray[np.int64]]) -> bytes:
    entries = [
        {"name": name, "datatype": "INT64", "shape": x.shape}
        | {"parameters": {"binary_data_size": x.nbytes}}
        for name, x in inputs.items()
    ]
    text = json.dumps({"inputs": entries, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([text, *(x.tobytes() for x in inputs.values())])
    return (
        "POST /v2/models/model/infer HTTP/1.1\r\nHost: bench\r\n"
        f"Content-Length: {len(body)}\r\nInference-Header-Content-Length: {len(text)}\r\n\r\n"
    ).encode() + body


@contextmanager
def server(path: Path, flags: list[str]) -> Iterator[tuple[psutil.Process, int]]:
    command = [sys.executable, "-m", "offramp", "serve", str(path), "--port=0", "--mask", MASK]
    with subprocess.Popen(command + flags, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            (port,) = re.findall(r":(\d+)/", process.stdout.readline())
            yield psutil.Process(process.pid), int(port)
        finally:
            process.terminate()


def cpu_seconds(gateway: psutil.Process) -> NDArray[np.float64]:
    """Of the gateway, and of the replicas together."""
    replicas = [x for x in gateway.children(recursive=True) if "ServeReplica" in x.name()]
    return np.array([sum(sum(x.cpu_times()[:2]) for x in part) for part in ([gateway], replicas)])


async def measure(
    gateway: psutil.Process, port: int, messages: list[bytes], clients: int, count: int
) -> list[Any]:
    connections = [
        Connection(*await asyncio.open_connection("127.0.0.1", port)) for _ in range(clients)
    ]
    latencies: list[float] = []

    async def drive(connection: Connection, turns: Iterator[int]) -> None:
        for turn in turns:
            sent = time.perf_counter()
            await connection.send(messages[turn % len(messages)])
            latencies.append(1000 * (time.perf_counter() - sent))

    for total in count // 10, count:  # The first round warms up.
        latencies.clear()
        calls, cpu = await connections[0].count_calls(), cpu_seconds(gateway)
        turns, started = iter(range(total)), time.perf_counter()
        await asyncio.gather(*(drive(connection, turns) for connection in connections))
        seconds = time.perf_counter() - started
    cpu = 1e6 * (cpu_seconds(gateway) - cpu) / count
    merged = count / (await connections[0].count_calls() - calls)
    for connection in connections:
        connection.writer.close()
    median, p99 = np.percentile(latencies, [50, 99])
    times = f"{median:.2f}", f"{p99:.2f}"
    return [clients, round(count / seconds), *times, f"{merged:.1f}", *map(round, cpu)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", type=Path, help=f"An ONNX text encoder with an {MASK}")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 32, 256])
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--longest", type=int, default=128)
    arguments, flags = parser.parse_known_args()

    program = offramp.compile(arguments.model or onnx.parser.parse_model(TRIVIAL))
    requests = [
        {port.name: np.ones((1, length), np.int64) for port in program.inputs}
        for length in np.random.default_rng(0).integers(8, arguments.longest, DISTINCT_REQUESTS)
    ]
    times = []
    for inputs in requests * 2:
        started = time.perf_counter()
        program.run(inputs)
        times.append(1000 * (time.perf_counter() - started))
    print(f"A call of program.run takes {statistics.median(times):.3f} ms.\n")

    print(f"| {' | '.join(TITLES)} |\n{'| --- ' * len(TITLES)}|")
    messages = [message_of(inputs) for inputs in requests]
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder, "model.ofr"))
        with server(path, flags) as (gateway, port):
            for clients in arguments.clients:
                row = asyncio.run(measure(gateway, port, messages, clients, arguments.requests))
                print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
