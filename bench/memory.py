"""Shows the host's and the GPU's memory over many calls with changing shapes and streams.

The first fifth of the calls fills what is kept for each shape and stream. It fails if memory grows
after that.
"""

import argparse
import os
import random
import sys
import time
from pathlib import Path

import torch

import offramp

MAX_BATCH = 4
MAX_TOKENS = 64
WIDTH = 64
STREAMS = 4
STEPS = 10
MAX_GROWTH_MIB = 16


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.up = torch.nn.Linear(WIDTH, 4 * WIDTH)
        self.down = torch.nn.Linear(4 * WIDTH, WIDTH)
        self.norm = torch.nn.LayerNorm(WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(x + self.down(torch.nn.functional.gelu(self.up(x))))


def mebibytes_in_use(on_gpu: bool) -> tuple[float, float]:
    """Of the host and the GPU. The second counts other processes too."""
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    free = total = 0
    if on_gpu:
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
    return resident / 2**20, (total - free) / 2**20


def is_flat(backend: str, calls: int) -> bool:
    on_gpu = backend in ("tensorrt", "cuda")
    device, dtype = ("cuda", torch.float16) if on_gpu else ("cpu", torch.float32)
    model = Block().to(device, dtype).eval()
    inputs = [
        torch.randn(batch, tokens, WIDTH, device=device, dtype=dtype)
        for batch in range(1, MAX_BATCH + 1)
        for tokens in range(1, MAX_TOKENS + 1)
    ]
    sizes = torch.export.Dim("batch", max=MAX_BATCH), torch.export.Dim("tokens", max=MAX_TOKENS)
    program = offramp.compile(
        model,
        example_inputs=(inputs[-1],),
        dynamic_shapes={"x": dict(enumerate(sizes))},
        backends=[backend],
        require_full=on_gpu,
    )
    streams = [torch.cuda.Stream() if on_gpu else None for _ in range(STREAMS)]
    choices = random.Random(0)
    print(f"{backend}: {len(inputs)} shapes\n   calls  host MiB   GPU MiB  seconds")
    uses = [mebibytes_in_use(on_gpu)]
    start, done = time.perf_counter(), 0
    for step in range(1, STEPS + 1):
        while done < calls * step // STEPS:
            # A shape that comes a second time is captured, and evicts another's graph.
            x, repeats = choices.choice(inputs), choices.choice([1, 2, 3, 60])
            with torch.cuda.stream(choices.choice(streams)):
                for _ in range(repeats):
                    y = program(x)
            done += repeats
        uses.append(mebibytes_in_use(on_gpu))
        torch.testing.assert_close(y, model(x), rtol=2e-2, atol=2e-2)
        print(f"{done:8} {uses[-1][0]:9.1f} {uses[-1][1]:9.1f} {time.perf_counter() - start:8.1f}")
    # The first comparison loads PyTorch's own kernels.
    host, gpu = (last - settled for settled, last in zip(uses[2], uses[-1], strict=True))
    print(f"growth after the first fifth: {host:.1f} MiB on the host, {gpu:.1f} MiB on the GPU\n")
    return max(host, gpu) <= MAX_GROWTH_MIB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["tensorrt", "cuda"])
    parser.add_argument("--calls", type=int, default=100_000)
    arguments = parser.parse_args()
    with torch.no_grad():
        verdicts = [is_flat(backend, arguments.calls) for backend in arguments.backends]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
