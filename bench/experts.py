"""How long a layer of experts takes on the GPU: transformers' own block, router included, in bf16.

    python bench/experts.py [--layers mixtral olmoe] [--tokens 1 512] [--options '{}']

One program serves all the numbers of tokens. The peers are eager PyTorch and Inductor, each with
the faster of transformers' `grouped_mm` and, for few tokens, `batched_mm`. All replay a CUDA graph,
and the L2 cache is emptied before each run. The floor is the time to read the chosen experts.
"""

import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

import offramp

BYTES_A_MICROSECOND = 3.0e6  # What an H100 can read.
FEW_TOKENS = 4  # Beyond this, `batched_mm` copies more weights than there are.
RUNS = 20

# Those of Mixtral 8x7B, OLMoE-1B-7B and Qwen3-30B-A3B.
LAYERS: dict[str, dict[str, Any]] = {
    "mixtral": {"hidden_size": 4096, "intermediate_size": 14336, "num_local_experts": 8},
    "olmoe": {"hidden_size": 2048, "intermediate_size": 1024, "num_experts": 64},
    "qwen3_moe": {
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "norm_topk_prob": True,
    },
}


def block_of(kind: str) -> Any:
    configuration = transformers.AutoConfig.for_model(kind, num_hidden_layers=1, **LAYERS[kind])
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(configuration, dtype=torch.bfloat16)
    block = model.layers[0].mlp.to_empty(device="cuda").eval().requires_grad_(False)
    for weights in block.parameters():
        weights.normal_(std=weights.shape[-1] ** -0.5)
    return block


def microseconds(call: Callable[[], object]) -> float:
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        call()
    ballast = torch.zeros(1 << 26, device="cuda")
    times = []
    for _ in range(RUNS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        ballast.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3)
    return float(statistics.median(times))


def time_of_peer(block: Any, x: Tensor, compiles: bool) -> float:
    times = []
    for implementation in ["batched_mm"] * (x.shape[1] <= FEW_TOKENS) + ["grouped_mm"]:
        block.experts.config._experts_implementation = implementation
        torch.compiler.reset()
        times.append(microseconds(partial(torch.compile(block) if compiles else block, x)))
    return min(times)


def floor_of(block: Any, x: Tensor) -> float:
    chosen = block.gate(x[0])[-1].unique().numel()
    return float(
        chosen * sum(w[0].nbytes for w in block.experts.parameters()) / BYTES_A_MICROSECOND
    )


def compiled(block: Any, width: int, most: int, **options: Any) -> offramp.Program:
    example = torch.zeros(1, 2, width, dtype=torch.bfloat16, device="cuda")
    tokens = torch.export.Dim("tokens", min=1, max=max(most, 2))
    exported = torch.export.export(block, (example,), dynamic_shapes=[{1: tokens}])
    return offramp.compile(exported, **options)


def run_of(program: offramp.Program, x: Tensor) -> tuple[float, Tensor]:
    context = program.context(torch.cuda.current_stream())
    inputs = {program.inputs[0].name: x}
    outputs = {name: y.clone() for name, y in context.run(inputs).items()}
    context.bind(inputs, outputs)
    return microseconds(context.run), next(iter(outputs.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", nargs="+", choices=list(LAYERS), default=list(LAYERS))
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 32, 512, 4096])
    parser.add_argument("--options", type=json.loads, default={}, help="of compile, as JSON")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())

    titles = ["layer", "tokens", "Offramp, µs", "eager", "Inductor", "floor", "median error"]
    print("|", " | ".join(titles), "|\n|" + " --- |" * len(titles))
    for kind in arguments.layers:
        block = block_of(kind)
        width = LAYERS[kind]["hidden_size"]
        program = compiled(block, width, max(arguments.tokens), **arguments.options)
        for tokens in arguments.tokens:
            x = torch.randn(1, tokens, width, dtype=torch.bfloat16, device="cuda")
            ours, y = run_of(program, x)
            peers = [time_of_peer(block, x, compiles) for compiles in (False, True)]
            # A near tie may go to another expert, so a few tokens differ by far more.
            expected = block(x).float()
            error = ((y - expected).norm(dim=-1) / expected.norm(dim=-1)).median()
            cells = [f"{time:.0f}" for time in (ours, *peers, floor_of(block, x))]
            print("|", " | ".join([kind, str(tokens), *cells, f"{error:.4f}"]), "|", flush=True)


if __name__ == "__main__":
    main()
