"""The least time that a call can take on this GPU, from its FLOPs and its bytes."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode


@dataclass(frozen=True)
class Work:
    flops: float
    bytes: float

    @staticmethod
    def of(module: Any, inputs: tuple[Any, ...]) -> tuple["Work", Any]:
        """Runs the module, and also gives its result.

        The FLOPs are PyTorch's count, of products and convolutions. It includes padding and keys
        that a mask hides, so a compiler that skips those can pass the floor. The bytes are those of
        the inputs, the result, and the weights other than tables, of which little is read.
        """
        tables = torch.nn.Embedding, torch.nn.EmbeddingBag
        layers = [part for part in module.modules() if not isinstance(part, tables)]
        weights = {weight for part in layers for weight in part.parameters(recurse=False)}
        with FlopCounterMode(display=False) as counter:
            y = module(*inputs)
        return Work(counter.get_total_flops(), sum(x.nbytes for x in (*weights, *inputs, y))), y


@dataclass(frozen=True)
class Ceilings:
    flops_a_millisecond: float
    bytes_a_millisecond: float

    @staticmethod
    def measure() -> "Ceilings":
        """By a large product in fp16, and a large copy."""
        side = 8192
        x = torch.randn(side, side, dtype=torch.float16, device="cuda")
        source, target = torch.empty(2, 1 << 29, dtype=torch.uint8, device="cuda")
        return Ceilings(
            2 * side**3 / _milliseconds(lambda: x @ x),
            2 * source.nbytes / _milliseconds(lambda: target.copy_(source)),
        )

    def floor(self, work: Work) -> float:
        """In milliseconds."""
        return max(work.flops / self.flops_a_millisecond, work.bytes / self.bytes_a_millisecond)


def _milliseconds(call: Callable[[], Any]) -> float:
    spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(20)]
    for start, end in spans:
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in spans))
