"""Times `torch.compile` with and without `freeze`, beside Inductor with CUDA graphs.

The models are in fp16, with images channels-last. The variants take turns in one process.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch

from networks import NETWORKS, STANDARD

ROUNDS = 50
CALLS = 100
VARIANTS: dict[str, dict[str, Any]] = {
    "offramp": {"backend": "offramp"},
    "offramp-frozen": {"backend": "offramp", "options": {"freeze": True}},
    "reduce-overhead": {"mode": "reduce-overhead"},
}


def time_call(compiled: Any, x: Any) -> tuple[float, float]:
    """The seconds until the result is there, and until the call returns."""
    start = time.perf_counter()
    compiled(x)
    returned = time.perf_counter()
    torch.cuda.synchronize()
    return time.perf_counter() - start, returned - start


def rows(name: str, batch: int) -> Iterator[str]:
    network = NETWORKS[name]
    module = network.module(torch.float16, "cuda").to(memory_format=torch.channels_last)
    x = network.input(batch, torch.float16).cuda()
    if x.ndim == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    torch.compiler.reset()
    field = {key: torch.compile(module, dynamic=False, **how) for key, how in VARIANTS.items()}
    rounds = [
        {key: [time_call(compiled, x) for _ in range(CALLS)] for key, compiled in field.items()}
        for _ in range(ROUNDS)
    ]
    expected = module(x).double().flatten()
    for key, compiled in field.items():
        cosine = torch.cosine_similarity(compiled(x).double().flatten(), expected, dim=0)
        columns = zip(*(call for each in rounds for call in each[key]), strict=True)
        times = " | ".join(f"{1000 * statistics.median(column):.3f}" for column in columns)
        yield f"| {name} | {batch} | {key} | {times} | {1 - float(cosine):.1e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=STANDARD, default=["resnet50", "bert-base"])
    add("--batches", nargs="+", type=int, default=[1])
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: the benchmark needs an NVIDIA GPU\n")
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Model | Batch | Variant | ms | Of that, on the host | 1 - cosine |")
    print("| --- " * 6 + "|")
    with torch.no_grad():
        for case in itertools.product(arguments.networks, arguments.batches):
            print(*rows(*case), sep="\n", flush=True)


if __name__ == "__main__":
    main()
