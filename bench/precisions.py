"""Times a float32 model in each of Offramp's precisions, beside the same model exported in fp16.

All are compiled in one process, and then take turns at running on bound buffers.
"""

import argparse
import itertools
import statistics
from collections.abc import Iterator
from typing import Any

import torch

import offramp
from networks import NETWORKS, STANDARD, Network
from worker import time_calls

ROUNDS = 5
EXPORT = "fp16 export"

# What max_error leaves in floats in the pretrained model. Seeded weights would not need it.
FLOAT_MODULES = {"resnet50": ["conv1", "layer1.0"]}


class Entrant:
    def __init__(self, exported: Any, x: Any, **options: Any) -> None:
        program = offramp.compile(exported, no_cache=True, **options)
        report = program.report.to_dict()
        self.backends = " + ".join(dict.fromkeys(part["backend"] for part in report["regions"]))
        self.quantized = sum(not layer["reason"] for layer in report["quantized"])
        self.context = program.context(stream=torch.cuda.current_stream())
        inputs = {program.inputs[0].name: x}
        outputs = {name: y.clone() for name, y in self.context.run(inputs).items()}
        self.context.bind(inputs, outputs)
        (self.y,) = outputs.values()


def entrants(name: str, batch: int, arguments: argparse.Namespace) -> Iterator[tuple[str, Entrant]]:
    network: Network = NETWORKS[name]
    common = {"backends": arguments.backends}
    halved = network.exported(network.module(torch.float16), batch)
    yield EXPORT, Entrant(halved, network.input(batch, torch.float16).cuda(), **common)

    exported = network.exported(network.module(), batch)
    torch.manual_seed(0)
    samples = [{"x": network.draw_input(batch)} for _ in range(2)]
    x = network.input(batch, torch.float32).cuda()
    for precision in arguments.precisions:
        options = common | {"precision": precision}
        if precision in ("int8", "fp8"):
            options |= {"samples": samples, "float_modules": FLOAT_MODULES.get(name, [])}
        yield precision, Entrant(exported, x, **options)


def rows(name: str, batch: int, arguments: argparse.Namespace) -> Iterator[str]:
    network = NETWORKS[name]
    expected = network.module(device="cuda")(network.input(batch, torch.float32).cuda())
    field = dict(entrants(name, batch, arguments))
    rounds = [
        {key: time_calls(e.context.run)[0] for key, e in field.items()} for _ in range(ROUNDS)
    ]
    times = {key: statistics.median(t for r in rounds for t in r[key]) for key in field}
    for key, entrant in field.items():
        cosine = torch.cosine_similarity(entrant.y.double().flatten(), expected.flatten(), dim=0)
        speed = times.get("fp16", times[EXPORT]) / times[key]
        cells = [name, batch, key, entrant.backends, entrant.quantized]
        figures = f"{times[key]:.3f} | {speed:.3f} | {1 - float(cosine):.1e}"
        yield f"| {' | '.join(map(str, cells))} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=STANDARD, default=["resnet50", "vit-b16", "bert-base"])
    add("--batches", nargs="+", type=int, default=[32])
    add("--precisions", nargs="+", default=["fp16", "int8", "fp8"])
    add("--backends", nargs="+")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: the benchmark needs an NVIDIA GPU\n")
    torch.backends.cudnn.allow_tf32 = False
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Model | Batch | Precision | Ran on | Quantized | ms | Speed / fp16 | 1 - cosine |")
    print("| --- " * 8 + "|")
    for name, batch in itertools.product(arguments.networks, arguments.batches):
        print(*rows(name, batch, arguments), sep="\n", flush=True)


if __name__ == "__main__":
    main()
