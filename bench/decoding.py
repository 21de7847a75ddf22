"""How long one layer's attention takes on the GPU when it decodes a token, in bf16.

    python bench/decoding.py [--batches 1 32] [--depths 64 128] [--keys 2000] [--capacity 4096]

A layer turns the query and the key of 32 heads and 8 key heads, writes a static cache, and attends
to it under a mask of positions. Each feeds the next, and their caches outgrow the L2 cache. The
peer is PyTorch's attention alone, given only the live keys. Both replay a CUDA graph.
"""

import argparse
import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

import offramp
from experts import microseconds

HEADS, KEY_HEADS = 32, 8
BYTES_IN_ALL = 250e6


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, batch: int, capacity: int, depth: int) -> None:
        super().__init__()
        for name in "keys", "values":
            self.register_buffer(name, torch.randn(batch, KEY_HEADS, capacity, depth))

    def forward(self, x: Tensor, at: Tensor, angles: Tensor, seen: Tensor) -> Tensor:
        def turned(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, -1)
            return heads * angles[0] + torch.cat([-second, first], -1) * angles[1]

        keys = self.keys.index_copy_(2, at, turned(x[:, :KEY_HEADS]))
        values = self.values.index_copy_(2, at, x[:, -KEY_HEADS:])
        return functional.scaled_dot_product_attention(
            turned(x), keys, values, seen, enable_gqa=True
        )


class Layers(nn.ModuleList):  # type: ignore[misc]
    def forward(self, x: Tensor, at: Tensor, angles: Tensor) -> Tensor:
        seen = torch.arange(self[0].keys.shape[2], device=at.device) <= at[:, None]
        for layer in self:
            x = layer(x, at, angles, seen)
        return x


def compare(batch: int, depth: int, keys: int, capacity: int) -> str:
    size = 4 * batch * KEY_HEADS * keys * depth
    count = min(max(round(BYTES_IN_ALL / size), 8), 64)
    with torch.device("cuda"):
        layers = Layers(Layer(batch, capacity, depth) for _ in range(count)).bfloat16()
        x, angles = torch.randn(batch, HEADS, 1, depth).bfloat16(), torch.rand(2, depth).bfloat16()
        inputs = x, torch.tensor([keys - 1]), angles
    program = offramp.compile(layers, example_inputs=inputs, backends=["cuda"])

    def peer() -> None:
        y = x
        for layer in layers:
            live = layer.keys[:, :, :keys], layer.values[:, :, :keys]
            y = functional.scaled_dot_product_attention(y, *live, enable_gqa=True)

    ours, theirs = (microseconds(call) / count for call in (lambda: program(*inputs), peer))
    return f"| {batch} | {depth} | {ours:.1f} | {size / ours / 1e6:.2f} | {theirs:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--depths", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--keys", type=int, default=2000)
    parser.add_argument("--capacity", type=int, default=4096)
    given = parser.parse_args()
    print("| Batch | Depth | Offramp, µs | TB/s | PyTorch, µs |\n| --- | --- | --- | --- | --- |")
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        for batch, depth in itertools.product(given.batches, given.depths):
            print(compare(batch, depth, given.keys, given.capacity), flush=True)


if __name__ == "__main__":
    main()
