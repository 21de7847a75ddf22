"""What an interface costs at fixed shapes: `program(x)` beside bound buffers, and `torch.compile`
beside Inductor with CUDA graphs, with PyTorch's freezing off in both and on in both.

The variants compile side by side, and then take turns.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from interfaces import OF_PROGRAMS, Entry, build, print_header, print_row, sessions
from networks import NETWORKS, STANDARD
from worker import PROCESSES, Worker

ROUNDS = 10
CALLS = 100
VARIANTS = {
    "bound": ("bound", False),
    "program": ("program", False),
    "torch.compile": ("torch.compile", False),
    "reduce-overhead": ("reduce-overhead", False),
    "torch.compile-frozen": ("torch.compile", True),
    "reduce-overhead-frozen": ("reduce-overhead", True),
}


def write_program(name: str, batch: int, path: Path) -> None:
    network, export = NETWORKS[name], path.with_suffix(".pt2")
    torch.export.save(network.exported(network.module(torch.float16), batch), export)
    build(export, path, {})


def report(name: str, workers: dict[str, Worker]) -> None:
    rounds = [
        {key: (x.ask("steady", CALLS), x.ask("in_a_row", CALLS)) for key, x in workers.items()}
        for _ in range(ROUNDS)
    ]
    for variant, worker in workers.items():
        error = worker.ask("error")
        if worker.failure:
            print_row(name, variant, worker.failure, *[""] * 3)
            continue
        rows = ((statistics.median(each[variant][0][0]), *each[variant][1]) for each in rounds)
        columns = zip(*rows, strict=True)
        print_row(name, variant, *map(statistics.median, columns), f"{error:.1e}")


def run(arguments: argparse.Namespace, scratch: Path) -> bool:
    """Returns whether every variant ran."""
    entries = {
        (name, variant): Entry(name, *VARIANTS[variant], not arguments.contiguous)
        for name in arguments.networks
        for variant in arguments.variants
    }
    shapes = {x: tuple(NETWORKS[x].draw_input(arguments.batch).shape) for x in arguments.networks}
    programs = {
        entry.network: scratch / f"{entry.network}.ofr"
        for entry in entries.values()
        if entry.interface in OF_PROGRAMS
    }
    with sessions(entries.values(), scratch) as workers:
        for entry, worker in workers.items():
            worker.send("prepare", [shapes[entry.network]] * 3, False)
        with ProcessPoolExecutor(len(shapes), PROCESSES) as pool:
            batches = [arguments.batch] * len(programs)
            list(pool.map(write_program, programs, batches, programs.values()))
        for entry, worker in workers.items():
            worker.receive()
            worker.ask("draw", [shapes[entry.network]])
            worker.ask("load", programs.get(entry.network))
        print_header(
            "Model", "Variant", "With a wait, ms", "In a row, ms", "Of that, on the host", "Error"
        )
        for name in arguments.networks:
            report(
                name, {variant: workers[entries[name, variant]] for variant in arguments.variants}
            )
        return not any(worker.failure for worker in workers.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=STANDARD, default=["resnet50", "bert-base"])
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    add("--batch", type=int, default=1)
    add("--contiguous", action="store_true", help="leave modules and images out of channels-last")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: the benchmark needs an NVIDIA GPU\n")
    print(f"{torch.cuda.get_device_name()}, fp16, batch {arguments.batch}", flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        return 0 if run(arguments, Path(scratch)) else 1


if __name__ == "__main__":
    raise SystemExit(main())
