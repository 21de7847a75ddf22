"""Quantized layers beside the library that quantized them, on the GPU if there is one.

    python bench/checkpoints.py [--width 4096] [--layers 8] [--rows 1 512]

Each call takes its input from the host, goes through all the layers, and brings the result back.
ONNX Runtime uses the GPU only if its CUDA provider is installed, and the table says which it was.
"""

import argparse
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import onnx
import onnxruntime
import torch
import torchao.quantization as ao
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import offramp
from cpu import add_timing_arguments, milliseconds

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# A format's name, a program, its peer's name and a call of that.
Pair = tuple[str, offramp.Program, str, Callable[[Any], Any]]


def layers_of(arguments: argparse.Namespace, dtype: Any) -> Any:
    torch.manual_seed(0)
    width = arguments.width
    layers = [torch.nn.Linear(width, width, bias=False) for _ in range(arguments.layers)]
    for layer in layers:
        torch.nn.init.normal_(layer.weight, std=width**-0.5)
    return torch.nn.Sequential(*layers).to(dtype).eval().requires_grad_(False)


def of_onnx_runtime(arguments: argparse.Namespace, x: Any) -> Iterator[Pair]:
    file = io.BytesIO()
    names = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "dynamo": False}
    torch.onnx.export(layers_of(arguments, x.dtype), (x,), file, **names)
    quantizers = {
        "MatMulNBits": partial(MatMulNBitsQuantizer, block_size=128, is_symmetric=False),
        "NF4": partial(MatMulBnb4Quantizer, quant_type=MatMulBnb4Quantizer.NF4, block_size=64),
    }
    threads = onnxruntime.SessionOptions()
    threads.intra_op_num_threads = arguments.threads
    providers = ["CUDAExecutionProvider"] * (DEVICE == "cuda") + ["CPUExecutionProvider"]
    for name, make in quantizers.items():
        quantizer = make(onnx.load_from_string(file.getvalue()))
        quantizer.process()
        model = quantizer.model.model
        session = onnxruntime.InferenceSession(model.SerializeToString(), threads, providers)

        def peer(x: Any, session: Any = session) -> Any:
            return torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

        shapes = {"x": [(1, arguments.width), x.shape, x.shape]}
        program = offramp.compile(model, shapes=shapes, threads=arguments.threads)
        yield name, program, session.get_providers()[0], peer


def of_torchao(arguments: argparse.Namespace, x: Any) -> Iterator[Pair]:
    configs = {"int8": ao.Int8WeightOnlyConfig(), "fp8": ao.Float8WeightOnlyConfig()}
    if DEVICE == "cuda":
        configs |= {
            "int4": ao.Int4WeightOnlyConfig(128, int4_packing_format="tile_packed_to_4d"),
            "int8 inputs": ao.Int8DynamicActivationInt8WeightConfig(),
            "fp8 inputs": ao.Float8DynamicActivationFloat8WeightConfig(granularity=ao.PerRow()),
        }
    for name, config in configs.items():
        module = layers_of(arguments, x.dtype).to(DEVICE)
        ao.quantize_(module, config)

        def peer(x: Any, module: Any = module) -> Any:
            return module(x.to(DEVICE)).cpu()

        program = offramp.compile(
            module,
            example_inputs=(x.to(DEVICE),),
            dynamic_shapes=[{0: torch.export.Dim.AUTO}],
            threads=arguments.threads,
        )
        yield f"torchao {name}", program, "eager", peer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 512])
    add_timing_arguments(parser)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    print("| Format | Rows | Offramp, ms | Peer, ms | Peer | Relative error |")
    print("| --- | ---: | ---: | ---: | --- | ---: |")
    onnx_type = torch.float16 if DEVICE == "cuda" else torch.float32
    for pairs, dtype in (of_onnx_runtime, onnx_type), (of_torchao, torch.bfloat16):
        most = torch.randn(max(*arguments.rows, 2), arguments.width).to(dtype)
        for name, program, peer_name, peer in pairs(arguments, most):
            for x in (most[:rows] for rows in arguments.rows):
                ours, theirs = milliseconds([partial(program, x), partial(peer, x)], arguments)
                error = (program(x) - peer(x)).abs().max() / peer(x).abs().max()
                print(
                    f"| {name} | {len(x)} | {ours:.3g} | {theirs:.3g} | {peer_name} | {error:.1e} |"
                )


if __name__ == "__main__":
    main()
