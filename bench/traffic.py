"""Sends requests of random shapes through each of Offramp's interfaces, beside eager and Inductor.

A program is loaded in a new process, and its very first request counts. `torch.compile` is first
called at two shapes, since Dynamo compiles once for a batch of 1 and once for all others.

A request is late if it takes over 1.25 times the steady time of its shape, plus 0.2 ms. As many
steady calls are held to that limit too, to show the machine's own noise. Then, at
shapes that are drawn afterwards, steady times are compared with a program for that one shape.
"""

import argparse
import json
import random
import statistics
import tempfile
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from interfaces import Entry, Shape, build, print_header, print_row, sessions
from networks import NETWORKS
from worker import PROCESSES, Worker

INTERFACES = ["program", "bound", "torch.compile"]
PEERS = ["eager", "inductor"]
LATE_FACTOR = 1.25
LATE_MARGIN_MS = 0.2
LISTED = 5
FIXED_REPEATS = 10
FIXED_TURNS = 5


@dataclass(frozen=True)
class Traffic:
    least: Shape
    typical: Shape
    most: Shape
    steps: Shape

    def draw(self, source: random.Random, count: int) -> list[Shape]:
        ends = [most + 1 for most in self.most]
        return [tuple(map(source.randrange, self.least, ends, self.steps)) for _ in range(count)]


TRAFFIC = {
    "bert-base": Traffic((1, 16), (16, 128), (64, 512), (1, 1)),
    # PyTorch guards the remainder that the strided pool leaves.
    "resnet50": Traffic((1, 3, 128, 128), (8, 3, 224, 224), (32, 3, 384, 384), (1, 1, 4, 4)),
}


def write_export(name: str, path: Path) -> None:
    traffic, network = TRAFFIC[name], NETWORKS[name]
    sizes = {
        axis: torch.export.Dim.DYNAMIC
        for axis, (least, most) in enumerate(zip(traffic.least, traffic.most, strict=True))
        if least != most
    }
    x = torch.zeros(traffic.typical, dtype=network.input(1, torch.float16).dtype)
    exported = torch.export.export(network.module(torch.float16), (x,), dynamic_shapes=(sizes,))
    torch.export.save(exported, path)


class Trial:
    """One network's requests, and the programs that it needs."""

    def __init__(self, name: str, arguments: argparse.Namespace, folder: Path) -> None:
        self.name = name
        self.traffic = TRAFFIC[name]
        source = random.Random(arguments.seed)
        self.requests = self.traffic.draw(source, arguments.requests)
        self.later = self.traffic.draw(source, arguments.fixed)
        self.export = folder / f"{name}.pt2"

    def program(self, shape: Shape | None = None) -> Path:
        """For one shape, or for the whole range."""
        return self.export.with_name(f"{self.name}-{text_of(shape) if shape else 'range'}.ofr")

    def start_builds(self, pool: Executor, options: dict[str, Any]) -> list[Future[None]]:
        whole = self.traffic.least, self.traffic.typical, self.traffic.most
        return [
            pool.submit(
                build, self.export, self.program(shape), options | {"shapes": {"x": shape or whole}}
            )
            for shape in [None, *self.later]
        ]


def text_of(shape: Shape) -> str:
    return "x".join(map(str, shape))


def limit_of(steady: float) -> float:
    return LATE_FACTOR * steady + LATE_MARGIN_MS


def report_requests(trial: Trial, workers: dict[str, Worker], repeats: int) -> None:
    titles = ["First pass: median, ms", "p99", "Worst", "Steady: median", "Late requests"]
    print_header(trial.name, *titles, "Late among as many steady calls")
    notes = []
    for interface, worker in workers.items():
        worker.ask("draw", trial.requests)
        worker.ask("load", trial.program())
        latencies, repeated = worker.ask("first_pass"), worker.ask("steady", repeats)
        worker.ask("draw", [])
        if worker.failure:
            print_row(interface, worker.failure, *[""] * len(titles))
            continue
        first = [x.whole for x in latencies]
        steady = [statistics.median(times) for times in repeated]
        excess = [x - limit_of(y) for x, y in zip(first, steady, strict=True)]
        late = sorted((i for i, x in enumerate(excess) if x > 0), key=lambda i: -excess[i])
        print_row(
            interface,
            statistics.median(first),
            statistics.quantiles(first, n=100, method="inclusive")[-1],
            max(first),
            statistics.median(steady),
            len(late),
            sum(times[-1] > limit_of(x) for times, x in zip(repeated, steady, strict=True)),
        )
        notes += [
            f"- {interface}: request {i} of {text_of(trial.requests[i])} took {first[i]:.3f} ms "
            f"({latencies[i].on_host:.3f} on the host) against a steady {steady[i]:.3f}, "
            f"which is {excess[i]:.3f} late"
            for i in late[:LISTED]
        ]
    print("", *notes, sep="\n")


def report_later_shapes(trial: Trial, workers: dict[str, Worker], fixed: Worker) -> None:
    print_header(trial.name, "Compiled for the shape, ms", *(f"{x} / that" for x in workers))
    errors: dict[str, list[float]] = {interface: [] for interface in workers}
    for shape in trial.later:
        fixed.ask("load", trial.program(shape))
        field = [fixed, *workers.values()]
        for worker in field:
            worker.ask("draw", [shape])
        # In turns, since the card slows down as it warms up.
        turns = [
            [np.median(worker.ask("steady", FIXED_REPEATS) or np.nan) for worker in field]
            for _ in range(FIXED_TURNS)
        ]
        times = np.median(turns, axis=0).tolist()
        print_row(text_of(shape), times[0], *(time / times[0] for time in times[1:]))
        for interface, worker in workers.items():
            errors[interface].append(worker.ask("error"))
    worst = (np.array(each, float).max() for each in errors.values())
    print_row("Error against eager", "", *(f"{error:.1e}" for error in worst))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=TRAFFIC, default=list(TRAFFIC))
    add("--interfaces", nargs="*", choices=INTERFACES, default=INTERFACES)
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--requests", type=int, default=400)
    add("--repeats", type=int, default=3, help="the calls that give a request's steady time")
    add("--fixed", type=int, default=10, help="how many shapes to draw afterwards")
    add("--seed", type=int, default=0)
    add("--options", type=json.loads, default={}, help="of offramp.compile, as JSON")
    add("--jobs", type=int, default=6, help="programs to compile at once; each times kernels")
    add("--folder", type=Path, help="keep the exported models here, for the next run")
    arguments = parser.parse_args()
    if arguments.requests < 2 or arguments.repeats < 1:
        parser.error("it takes at least 2 requests and 1 repeat")
    if not torch.cuda.is_available():
        parser.exit(1, "error: the benchmark needs an NVIDIA GPU\n")
    return arguments


def run(arguments: argparse.Namespace, scratch: Path) -> bool:
    """Returns whether every interface served every request."""
    folder = arguments.folder or scratch
    folder.mkdir(parents=True, exist_ok=True)
    trials = {name: Trial(name, arguments, folder) for name in arguments.networks}
    entries = [Entry(name, x) for name in trials for x in arguments.interfaces + arguments.peers]
    references = [Entry(name, "program") for name in trials if arguments.fixed]
    with sessions(entries, scratch) as workers, sessions(references, scratch) as fixed:
        everyone = [*workers.items(), *fixed.items()]
        for entry, worker in everyone:
            typical = trials[entry.network].traffic.typical
            # Dynamo would take extents that are equal for one.
            unequal = (*typical[:-1], typical[-1] + 32)
            worker.send("prepare", [unequal, (1, *unequal[1:])], True)
        with ProcessPoolExecutor(arguments.jobs, PROCESSES) as pool:
            missing = {x.name: x.export for x in trials.values() if not x.export.exists()}
            list(pool.map(write_export, missing, missing.values()))
            builds = [x for y in trials.values() for x in y.start_builds(pool, arguments.options)]
            for future in builds:
                future.result()
        for _, worker in everyone:
            worker.receive()
        for name, trial in trials.items():
            field = {entry.interface: x for entry, x in workers.items() if entry.network == name}
            report_requests(trial, field, arguments.repeats)
            if trial.later:
                report_later_shapes(trial, field, fixed[Entry(name, "program")])
        return not any(worker.failure for _, worker in everyone)


def main() -> int:
    arguments = parse_arguments()
    print(f"{torch.cuda.get_device_name()}, fp16, {arguments.requests} requests", flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return 0 if run(arguments, Path(scratch)) else 1


if __name__ == "__main__":
    raise SystemExit(main())
