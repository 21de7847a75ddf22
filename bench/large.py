"""How long a cold `compile` of a large model takes, by phase, and how much of the host's memory.

    python bench/large.py [--models 1b 8b unet] [--options '{"refittable": true}'] [--device cpu]

Each model has seeded weights in 16 bits, and a process and an empty cache of its own. A decoder is
compiled for one token, with its cache as state. The UNet is Stable Diffusion's, from diffusers.
Phases may run side by side, or within another.
"""

import argparse
import collections
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch

import offramp
from networks import WithStaticCache

# The figures of one run, and the time of each phase in it.
Figures = dict[str, Any]
Phases = dict[str, float]


def decoder(device: str, dtype: Any, **sizes: Any) -> tuple[Any, tuple[Any, ...]]:
    import transformers

    config = transformers.LlamaConfig(
        **{"vocab_size": 128256, "num_attention_heads": 32, "num_key_value_heads": 8} | sizes
    )
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
        return WithStaticCache(model), (torch.tensor([[1000]]), torch.tensor([0]))


def unet(device: str, dtype: Any) -> tuple[Any, tuple[Any, ...]]:
    import diffusers

    with torch.device(device):
        model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768).to(dtype)
        latents, text = torch.randn(2, 4, 64, 64), torch.randn(2, 77, 768)
        return _Denoiser(model), (latents.to(dtype), torch.tensor(500.0), text.to(dtype))


class _Denoiser(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, latents: Any, timestep: Any, text: Any) -> Any:
        return self.model(latents, timestep, text).sample


def _llama(layers: int, width: int, hidden: int, **others: Any) -> Any:
    sizes: dict[str, Any] = {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": hidden,
    }
    return partial(decoder, dtype=torch.bfloat16, **sizes, **others)


MODELS = {
    "100m": _llama(16, 512, 2048, tie_word_embeddings=True, num_attention_heads=8),
    "1b": _llama(16, 2048, 8192, tie_word_embeddings=True),
    "8b": _llama(32, 4096, 14336),
    "unet": partial(unet, dtype=torch.float16),
}


def host_bytes(field: str, process: str = "self") -> int:
    status = Path("/proc", process, "status").read_text()
    return 1024 * sum(map(int, re.findall(rf"{field}:\s*(\d+)", status)))


def watch_builders(totals: list[int]) -> None:
    """TensorRT builds in processes of its own, which come and go."""
    while True:
        with contextlib.suppress(OSError):
            lists = Path("/proc/self/task").glob("*/children")
            children = [child for path in lists for child in path.read_text().split()]
            totals.append(sum(host_bytes("VmRSS", child) for child in children))
        time.sleep(0.25)


def measure(name: str, device: str, options: dict[str, Any]) -> Figures:
    """Runs in a process that has done nothing yet."""
    torch.manual_seed(0)
    module, inputs = MODELS[name](device)
    module.eval().requires_grad_(False)
    before, builders = host_bytes("VmRSS"), [0]
    threading.Thread(target=watch_builders, args=(builders,), daemon=True).start()
    start = time.perf_counter()
    program = offramp.compile(module, example_inputs=inputs, **options)
    figures = {
        "seconds": time.perf_counter() - start,
        "weights": sum(x.nbytes for x in module.parameters()),
        "before": before,
        "peak": host_bytes("VmHWM"),
        "builders": max(builders),
        "backends": "+".join(sorted({x["backend"] for x in program.report.to_dict()["regions"]})),
    }
    if "target" not in options:
        actual, expected = program(*inputs).float(), module(*inputs).float()
        figures["error"] = float((actual - expected).norm() / expected.norm())
    return figures


def in_new_process(name: str, device: str, options: str) -> tuple[Figures, Phases]:
    line = [sys.executable, __file__, "--measure", name, "--device", device, "--options", options]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"OFFRAMP_CACHE_DIR": cache, "OFFRAMP_LOG": "debug"}
        result = subprocess.run(line, capture_output=True, text=True, env=environment, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr[-4000:])
    figures: Figures = json.loads(result.stdout)
    phases: Phases = collections.defaultdict(float)
    for work, seconds in re.findall(r"^debug: (.+) took ([\d.]+) s$", result.stderr, re.MULTILINE):
        phases[re.sub(r"\d+ ", "", work)] += float(seconds)
    return figures, {"tracing in PyTorch": figures["seconds"] - phases.pop("compiling")} | phases


def print_run(name: str, figures: Figures, phases: Phases) -> None:
    weights, before, peak = (figures[key] / 1e9 for key in ("weights", "before", "peak"))
    print(f"{name}: {figures['seconds']:.1f} s, on {figures['backends']}")
    for work, seconds in phases.items():
        print(f"  {seconds:6.1f} s  {work}")
    print(
        f"  host memory: {before:.2f} GB before and {peak:.2f} GB at the peak, which is "
        f"{peak / weights:.2f} times the {weights:.2f} GB of weights\n"
        f"  TensorRT's builder processes: {figures['builders'] / 1e9:.2f} GB at their peak"
    )
    if "error" in figures:
        print(f"  relative error against PyTorch: {figures['error']:.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["1b", "8b", "unet"])
    parser.add_argument("--device", default="cuda", help="where the module is")
    parser.add_argument("--options", default="{}", help="of offramp.compile, as JSON")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        options = json.loads(arguments.options)
        print(json.dumps(measure(arguments.measure, arguments.device, options)))
        return
    for name in arguments.models:
        print_run(name, *in_new_process(name, arguments.device, arguments.options))


if __name__ == "__main__":
    main()
