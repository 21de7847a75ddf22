"""Times Offramp, TensorRT through NVIDIA's ONNX parser, and Inductor in fp16, in one run.

Each contender has a process of its own, since TensorRT keeps settings for the life of one. They
get ready side by side, and then take turns on the GPU.
"""

import argparse
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from contenders import CONTENDERS, Call
from networks import NETWORKS, export

ROUNDS = 5
CALLS_PER_ROUND = 100
MAX_ERROR = 2e-2
PROCESSES = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Job:
    network: str
    batch: int
    folder: Path

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.network}-{self.batch}.{suffix}"


@dataclass
class Entry:
    """One contender on one job."""

    pipe: Connection
    failure: str = ""
    error: float = 0
    times: list[float] = field(default_factory=list)


def write_files(job: Job) -> None:
    """Saves what PyTorch gives in fp32 on the CPU, and the model in fp16."""
    torch.set_num_threads(4)
    network = NETWORKS[job.network]
    module = network.module()
    torch.save(module(network.input(job.batch, torch.float32)), job.file("pt"))
    export(module.half(), network.input(job.batch, torch.float16), job.file("onnx"))


def time_calls(call: Call) -> list[float]:
    """The GPU's time for each call, in milliseconds, after as many to warm up."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2 * CALLS_PER_ROUND + 1)]
    for event in events:
        call()
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in itertools.pairwise(events[CALLS_PER_ROUND:])]


def serve(job: Job, contender: str, pipe: Connection) -> None:
    """Sends the relative error or why there is none, and then a round of times when asked."""
    try:
        torch.set_num_threads(2)
        torch.cuda.set_stream(torch.cuda.Stream())
        network = NETWORKS[job.network]
        expected = torch.load(job.file("pt")).cuda()
        x = network.input(job.batch, torch.float16).cuda()
        y = torch.full_like(expected, torch.nan, dtype=torch.float16)
        call = CONTENDERS[contender](job.file("onnx"), network.module, x, y)
        time_calls(call)
        pipe.send(float((y - expected).abs().max() / expected.abs().max()))
    except Exception as error:
        traceback.print_exc()
        pipe.send(str(error))
        return
    while pipe.recv():
        pipe.send(time_calls(call))


def start(job: Job, contender: str) -> Entry:
    ours, theirs = PROCESSES.Pipe()
    PROCESSES.Process(target=serve, args=(job, contender, theirs)).start()
    return Entry(ours)


def measure(entries: list[Entry]) -> None:
    for entry in entries:
        try:
            reply = entry.pipe.recv()
        except EOFError:
            reply = "its process died"
        entry.failure, entry.error = (reply, 0) if isinstance(reply, str) else ("", reply)
    ready = [entry for entry in entries if not entry.failure]
    for entry in ready * ROUNDS:
        entry.pipe.send(True)
        entry.times += entry.pipe.recv()
    for entry in ready:
        entry.pipe.send(False)
        if not entry.error <= MAX_ERROR:
            entry.failure = f"its result is off by {entry.error:.1e}"


def row(entry: Entry, peers: list[Entry | None]) -> str:
    if entry.failure:
        return f"failed: {entry.failure.splitlines()[0]} | | |"
    time = statistics.median(entry.times)
    ratios = [
        f"{time / statistics.median(peer.times):.3f}" if peer and not peer.failure else ""
        for peer in peers
    ]
    return " | ".join([f"{time:.3f}", *ratios, f"{entry.error:.1e}"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: the benchmark needs an NVIDIA GPU\n")

    with tempfile.TemporaryDirectory() as folder:
        jobs = [Job(n, b, Path(folder)) for n in arguments.networks for b in arguments.batches]
        print("exporting the models", file=sys.stderr)
        with ProcessPoolExecutor(len(jobs), PROCESSES) as pool:
            list(pool.map(write_files, jobs))
        print("compiling and timing them", file=sys.stderr)
        entries = {(job, name): start(job, name) for job in jobs for name in arguments.contenders}
        measure(list(entries.values()))

    print(f"{torch.cuda.get_device_name()}, fp16, median of {ROUNDS * CALLS_PER_ROUND} calls\n")
    print("| Model | Batch | Contender | ms | / parser | / Inductor | Error against fp32 |")
    print("| --- " * 7 + "|")
    for (job, name), entry in entries.items():
        peers = [entries.get((job, peer)) for peer in ("parser", "inductor")]
        print(f"| {job.network} | {job.batch} | {name} | {row(entry, peers)} |")
    return any(entry.failure for entry in entries.values())


if __name__ == "__main__":
    raise SystemExit(main())
