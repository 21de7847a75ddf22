"""Offramp against ONNX Runtime on the CPU, in float32, with the same threads in the same run.

    python bench/cpu.py [--threads 2] [--batch 1] [--networks resnet50 minilm] [--folder DIR]

The two take turns. The idle threads of both spin for a while, so each turn begins with a pause and
a call that is not timed. A time is the median over all turns.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import offramp

NETWORKS = ["resnet50", "mobilenet-v3", "minilm", "vit-b16"]
TOLERANCE = 1e-4
PAUSE = 0.3


def model_file(name: str, batch: int, folder: Path) -> Path:
    """Exports the network, with an input beside it, unless an earlier run has."""
    path = folder / f"{name}-{batch}.onnx"
    if not path.with_suffix(".npy").exists():
        import torch

        import networks

        network = (networks.NETWORKS | networks.SMALL)[name]
        x = network.input(batch, torch.float32)
        folder.mkdir(parents=True, exist_ok=True)
        networks.export(network.module(), x, path)
        np.save(path.with_suffix(".npy"), x.numpy())
    return path


def contenders(path: Path, threads: int) -> list[Callable[[], Any]]:
    inputs = {"x": np.load(path.with_suffix(".npy"))}
    program = offramp.compile(path, backends=["onednn"], threads=threads)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return [lambda: program.run(inputs)["y"], lambda: session.run(["y"], inputs)[0]]


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--calls", type=int, default=10, help="timed calls in a turn")
    parser.add_argument(
        "--cpu-time", action="store_true", help="count CPU time, for one thread on a busy machine"
    )


def milliseconds(calls: list[Callable[[], Any]], arguments: argparse.Namespace) -> list[float]:
    clock = time.thread_time if arguments.cpu_time else time.perf_counter
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(arguments.turns):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(PAUSE)
            call()
            for _ in range(arguments.calls):
                start = clock()
                call()
                taken.append(clock() - start)
    return [1000 * statistics.median(taken) for taken in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=NETWORKS)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="keeps the models")
    add_timing_arguments(parser)
    arguments = parser.parse_args()
    if arguments.cpu_time and arguments.threads != 1:
        parser.error("--cpu-time needs --threads 1")

    print(f"ONNX Runtime {onnxruntime.__version__}, ", end="")
    print(f"batch {arguments.batch}, threads {arguments.threads}\n")
    print("| Network | Offramp, ms | ONNX Runtime, ms | Ratio | Relative error |")
    print("| --- | ---: | ---: | ---: | ---: |")
    ratios = []
    for name in arguments.networks:
        calls = contenders(model_file(name, arguments.batch, arguments.folder), arguments.threads)
        got, expected = (call() for call in calls)
        error = np.abs(got - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCE:
            raise SystemExit(f"{name} differs from ONNX Runtime by {error:.1e}")
        ours, theirs = milliseconds(calls, arguments)
        ratios.append(ours / theirs)
        print(
            f"| {name} | {ours:.2f} | {theirs:.2f} | {ratios[-1]:.2f} | {error:.0e} |", flush=True
        )
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} | |")


if __name__ == "__main__":
    main()
