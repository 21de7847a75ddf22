"""Times `torch.compile` with and without `freeze`, beside Inductor with CUDA graphs.

The models are in fp16, with images channels-last. A time is that of a whole call, up to its result.
"""

import argparse
import itertools
import statistics
import time
from typing import Any

import torch

from networks import NETWORKS, STANDARD

CALLS = 500
VARIANTS: dict[str, dict[str, Any]] = {
    "offramp": {"backend": "offramp"},
    "offramp-frozen": {"backend": "offramp", "options": {"freeze": True}},
    "reduce-overhead": {"mode": "reduce-overhead"},
}


def row(name: str, variant: str, batch: int) -> str:
    network = NETWORKS[name]
    module = network.module(torch.float16, "cuda").to(memory_format=torch.channels_last)
    x = network.input(batch, torch.float16).cuda()
    if x.ndim == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    torch.compiler.reset()
    compiled = torch.compile(module, dynamic=False, **VARIANTS[variant])
    on_host, in_all = [], []
    for _ in range(CALLS):
        start = time.perf_counter()
        y = compiled(x)
        on_host.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        in_all.append(time.perf_counter() - start)
    cosine = torch.cosine_similarity(y.double().flatten(), module(x).double().flatten(), dim=0)
    times = " | ".join(f"{1000 * statistics.median(each):.3f}" for each in (in_all, on_host))
    return f"| {name} | {batch} | {variant} | {times} | {1 - float(cosine):.1e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=STANDARD, default=["resnet50", "bert-base"])
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    add("--batches", nargs="+", type=int, default=[1])
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: the benchmark needs an NVIDIA GPU\n")
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Model | Batch | Variant | ms | Of that, on the host | 1 - cosine |")
    print("| --- " * 6 + "|")
    with torch.no_grad():
        for case in itertools.product(arguments.networks, arguments.variants, arguments.batches):
            print(row(*case), flush=True)


if __name__ == "__main__":
    main()
