"""How long a refit takes beside a cold compile, and whether it gives a fresh compile's values.

    python bench/refit.py [--networks resnet50 bert-base] [--backends default tensorrt cuda]

Each compile is in a new process with an empty cache, and starts from a `.pt2` file.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import offramp


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write_models(name: str, dtype: str, folder: Path) -> None:
    import safetensors.torch
    import torch

    from networks import NETWORKS

    network = NETWORKS[name]
    module = network.module(getattr(torch, dtype))
    np.save(folder / "x.npy", network.input(1, getattr(torch, dtype)).numpy())
    torch.export.save(network.exported(module, 1), folder / "old.pt2")
    for parameter in module.parameters():
        parameter *= 0.75 + torch.rand(parameter.shape) / 2
    torch.export.save(network.exported(module, 1), folder / "new.pt2")
    safetensors.torch.save_model(module, str(folder / "new.safetensors"))


def measure(model: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Every time includes the first result after it."""
    x = np.load(model.with_name("x.npy"))

    def call() -> Any:
        return next(iter(program.run({program.inputs[0].name: x}).values()))

    def refit() -> None:
        program.refit(model.with_name("new.safetensors"))
        call()

    start = time.perf_counter()
    program = offramp.compile(model, **options)
    first = call()
    figures: dict[str, Any] = {"open": time.perf_counter() - start}
    if options.get("refittable"):
        times = [seconds_for(refit) for _ in range(3)]
        figures |= {"refit": times[0], "again": min(times[1:])}
    regions = program.report.to_dict()["regions"]
    calls = min(int(2 / seconds_for(call)) + 1, 500)
    return figures | {
        "call": statistics.median(seconds_for(call) for _ in range(calls)),
        "before": first.astype(float).ravel().tolist(),
        "after": call().astype(float).ravel().tolist(),
        "backends": "+".join(sorted({region["backend"] for region in regions})),
    }


def in_new_process(model: Path, options: dict[str, Any]) -> dict[str, Any]:
    line = [sys.executable, __file__, "--measure", str(model), "--options", json.dumps(options)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"OFFRAMP_CACHE_DIR": cache}
        result = subprocess.run(line, stdout=subprocess.PIPE, env=environment, check=True)
    figures: dict[str, Any] = json.loads(result.stdout)
    return figures


def difference(ours: list[float], theirs: list[float]) -> str:
    return f"{np.abs(np.subtract(ours, theirs)).max() / np.abs(theirs).max():.0e}"


def compare(folder: Path, options: dict[str, Any]) -> dict[str, str]:
    fresh = in_new_process(folder / "new.pt2", options)
    ours = in_new_process(folder / "old.pt2", options | {"refittable": True})
    return {
        "back ends": ours["backends"],
        "cold, s": f"{fresh['open']:.2f}",
        "cold refittable, s": f"{ours['open']:.2f}",
        "refit, s": f"{ours['refit']:.2f}",
        "later refit, s": f"{ours['again']:.2f}",
        "refit / cold": f"{ours['refit'] / fresh['open']:.2f}",
        "difference before": difference(ours["before"], fresh["after"]),
        "difference after": difference(ours["after"], fresh["after"]),
        "call, ms": f"{fresh['call'] * 1e3:.3f}",
        "refitted call, ms": f"{ours['call'] * 1e3:.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=["resnet50", "bert-base"])
    parser.add_argument("--backends", nargs="+", default=["default", "tensorrt", "cuda"])
    parser.add_argument("--dtype", default="float16", help="of the model")
    parser.add_argument("--options", default="{}", help="of offramp.compile, as JSON")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    options = json.loads(arguments.options)
    if arguments.measure:
        print(json.dumps(measure(arguments.measure, options)))
        return

    has_titles = False
    for name in arguments.networks:
        with tempfile.TemporaryDirectory() as folder:
            write_models(name, arguments.dtype, Path(folder))
            for backend in arguments.backends:
                chosen = {} if backend == "default" else {"backends": [backend]}
                row = {"network": name, "asked for": backend}
                row |= compare(Path(folder), options | chosen)
                if not has_titles:
                    print("|", " | ".join(row), "|\n|" + " --- |" * len(row))
                    has_titles = True
                print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    main()
