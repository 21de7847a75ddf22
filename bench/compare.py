"""Times Offramp, TensorRT through NVIDIA's ONNX parser, and Inductor in fp16, in one run.

The peers compile side by side. Offramp times kernels while it compiles, so it then compiles one
model at a time on an idle GPU. After each, the contenders take turns at running it.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from contenders import CONTENDERS, PEERS
from floors import Ceilings
from jobs import Job, write_files
from networks import NETWORKS
from results import HEADER, MAX_ERROR, Case, Result, speedup
from worker import PROCESSES, TIMED_CALLS, Session, Worker

ROUNDS = 5


class Heat:
    """All the contenders on one job."""

    def __init__(self, job: Job, contenders: list[str], scratch: str) -> None:
        self._job = job
        self._workers = {}
        for name in contenders:
            caches = job.caches(name) if name in PEERS else Path(tempfile.mkdtemp(dir=scratch))
            caches.mkdir(exist_ok=True)
            self._workers[name] = Worker(partial(Session, job, name), caches)
        self._seconds: dict[str, float | None] = {}

    def prepare(self, compile_peers: bool) -> None:
        """Does what may share the machine with other heats."""
        exporter = PROCESSES.Process(
            target=write_files, args=(self._job, "parser" in self._workers)
        )
        exporter.start()
        for worker in self._workers.values():
            worker.send("load")
        for worker in self._workers.values():
            worker.receive()
        with ThreadPoolExecutor() as pool:
            if compile_peers:
                pool.submit(self._compile, "inductor")
            exporter.join()
            if compile_peers:
                self._compile("parser")

    def run(self, ceilings: Ceilings) -> Iterator[Case]:
        for name in self._workers:
            self._compile(name)
        for case in self._job.cases():
            if not self._job.expected(case).exists():
                print(f"{self._job.name}{case} is left out: PyTorch failed on it", file=sys.stderr)
                continue
            known = self._job.expectation(case)
            floor, results = ceilings.floor(known.work), self._measure(case)
            yield Case(self._job.name + case, self._job.batch, floor, known.eager_error, results)
        self.stop()

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def _compile(self, name: str) -> None:
        if name in self._workers and name not in self._seconds:
            self._seconds[name] = self._workers[name].ask("compile")

    def _measure(self, case: str) -> dict[str, Result]:
        errors = {name: worker.ask("select", case) for name, worker in self._workers.items()}
        rounds = [
            {name: worker.ask("time") for name, worker in self._workers.items()}
            for _ in range(ROUNDS)
        ]
        results = {}
        for name, worker in self._workers.items():
            result = results[name] = Result(worker.failure, self._seconds[name], errors[name])
            if worker.failure:
                continue
            result.milliseconds = statistics.median(t for r in rounds for t in r[name][0])
            result.host_microseconds = statistics.median(t for r in rounds for t in r[name][1])
            if not errors[name] <= MAX_ERROR:
                result.failure = "its result is wrong"
        return results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    add("--batches", nargs="+", type=int, help="default: the usual ones of each network")
    add("--contenders", nargs="+", choices=CONTENDERS, default=[*PEERS, "offramp"])
    add("--pt2", action="store_true", help="give Offramp PyTorch's export in place of ONNX")
    add("--alone", action="store_true", help="let the peers too compile on an idle machine")
    add("--folder", type=Path, help="keep the exports and the peers' compiles, for the next run")
    add("--side-by-side", type=int, default=10, help="how many models are prepared at once")
    add("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: the benchmark needs an NVIDIA GPU\n")
    return arguments


def run_heats(
    jobs: list[Job], arguments: argparse.Namespace, scratch: str, ceilings: Ceilings
) -> Iterator[Case]:
    start = time.perf_counter()
    with ExitStack() as stack:
        heats = []
        for job in jobs:
            heats.append(Heat(job, arguments.contenders, scratch))
            stack.callback(heats[-1].stop)
        with ThreadPoolExecutor(len(heats)) as pool:
            list(pool.map(lambda heat: heat.prepare(not arguments.alone), heats))
        print(f"prepared in {time.perf_counter() - start:.0f} s", file=sys.stderr)
        for heat in heats:
            yield from heat.run(ceilings)


def run_all(arguments: argparse.Namespace) -> Iterator[Case]:
    if not arguments.alone:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    ceilings = Ceilings.measure()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        jobs = [
            Job(name, batch, folder, arguments.pt2)
            for name in arguments.networks
            for batch in arguments.batches or NETWORKS[name].batches
        ]
        for first in range(0, len(jobs), arguments.side_by_side):
            yield from run_heats(
                jobs[first : first + arguments.side_by_side], arguments, scratch, ceilings
            )


def main() -> int:
    arguments = parse_arguments()
    gpu = torch.cuda.get_device_name()
    print(f"{gpu}, fp16, median of {ROUNDS * TIMED_CALLS} calls\n\n{HEADER}", flush=True)
    cases = []
    for case in run_all(arguments):
        cases.append(case)
        print(*case.rows(), sep="\n", flush=True)
        if arguments.json:
            document = {"gpu": gpu, "cases": [asdict(case) for case in cases]}
            arguments.json.write_text(json.dumps(document, indent=2))
    for name in arguments.contenders:
        if name not in PEERS and (mean := speedup(cases, name)):
            print(
                f"\n{name} is {mean[0]:.3f} times as fast as the faster peer, "
                f"in the geometric mean of {mean[1]} of {len(cases)} cases."
            )
    return any(case.faults() for case in cases)


if __name__ == "__main__":
    raise SystemExit(main())
