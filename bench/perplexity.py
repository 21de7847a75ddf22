"""Scores a language model's perplexity in each precision, beside llama.cpp's and ONNX Runtime's.

    python bench/perplexity.py
    python bench/perplexity.py --precisions int4 --peers Q4_0 IQ4_NL ort32 --samples

It scores the Python Language Reference, which Python ships for `help` (copyright Python Software
Foundation). With --samples it calibrates on other text, the docstrings of some standard modules.

Offramp's programs really run. A peer only quantizes: PyTorch runs what its codes stand for, in
float32, on the same tokens. llama.cpp's types need `llama-quantize` and the package gguf, and a
model of Llama's kind. Bits count scales, zero points, the output layer and the embeddings.
"""

import argparse
import copy
import importlib
import logging
import math
import struct
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import llama_cpp_peer
import offramp

WINDOW = 512
EXAMPLE = 24  # As many tokens as a Generator tries a model on.
MODULES = (
    "pickletools doctest difflib heapq argparse ftplib statistics tempfile timeit configparser"
)


class Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.model(tokens, use_cache=False).logits


def windows(tokenizer: Any, texts: list[str], count: int) -> torch.Tensor:
    """[count, 1, WINDOW], spread over the texts."""
    tokens = tokenizer(" ".join(" ".join(texts).split()), verbose=False).input_ids
    every = torch.tensor(tokens[: len(tokens) // WINDOW * WINDOW]).view(-1, 1, WINDOW)
    return every[torch.linspace(0, len(every) - 1, count).long()]


def perplexity(run: Callable[[torch.Tensor], Any], text: torch.Tensor) -> float:
    losses = [
        torch.nn.functional.cross_entropy(run(x)[0, :-1].float().cpu(), x[0, 1:]) for x in text
    ]
    return math.exp(sum(losses) / len(losses))


def by_offramp(model: Any, precision: str, samples: torch.Tensor, folder: Path) -> tuple[Any, int]:
    """The program, and the bytes of its weights."""
    program = offramp.compile(
        Logits(model),
        example_inputs=(torch.arange(1, EXAMPLE + 1)[None] * 211 % model.config.vocab_size,),
        dynamic_shapes={"tokens": {1: torch.export.Dim.DYNAMIC}},
        precision=precision,
        backends=["cuda"] if torch.cuda.is_available() else ["onednn"],
        **({"samples": [{"tokens": x} for x in samples]} if len(samples) else {}),
    )
    program.save(folder / "model.ofr")
    return program, (folder / "model.ofr").stat().st_size


def write_importance(model: Any, samples: torch.Tensor, names: Any, path: Path) -> None:
    """The mean squares of each layer's input, in the form of llama.cpp's importance matrix."""
    squares: dict[str, Any] = {}

    def watch(name: str) -> Callable[..., None]:
        return lambda _, x: squares.update({name: squares.get(name, 0) + x[0][0].square().mean(0)})

    hooks = [
        layer.register_forward_pre_hook(watch(f"{names.get_name(name)}.weight"))
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear)
    ]
    for tokens in samples:
        model(tokens)
    for hook in hooks:
        hook.remove()
    with path.open("wb") as file:
        file.write(struct.pack("i", len(squares)))
        for name, sums in squares.items():
            file.write(
                struct.pack(f"=i{len(name)}sii", len(name), name.encode(), len(samples), len(sums))
            )
            file.write(sums.numpy().tobytes())


def by_llama_cpp(model: Any, kind: str, samples: torch.Tensor, folder: Path) -> int:
    """Rounds the model's weights, and returns their bytes."""
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    whole, rounded, importance = (folder / name for name in ("a.gguf", "b.gguf", "imatrix.dat"))
    if not whole.exists():
        llama_cpp_peer.write_gguf(model, whole)
    if len(samples) and not importance.exists():
        write_importance(model, samples, names, importance)
    flags = ["--imatrix", str(importance)] if len(samples) else []
    subprocess.run(
        ["llama-quantize", *flags, whole, rounded, kind], check=True, capture_output=True
    )
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(rounded).tensors}
    for name, weight in model.named_parameters():
        tensor = stored[names.get_name(name, [".weight"])]
        weight.copy_(torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type)))
    return sum(int(tensor.n_bytes) for tensor in stored.values())


def by_onnx_runtime(model: Any, block_size: int) -> int:
    """Likewise, with zero points and scales of 16 bits. As in ours, the vocabulary gets 8 bits."""
    total = 0
    vocabulary = (model.get_input_embeddings().weight, model.get_output_embeddings().weight)
    for weight in model.parameters():
        if weight.dim() < 2:
            total += 2 * weight.numel()
            continue
        bits, size = (8, 64) if any(weight is x for x in vocabulary) else (4, block_size)
        depth = weight.shape[1]
        proto = onnx.parser.parse_model(
            f"""<ir_version: 10, opset_import: ["" : 21]>
            product (float[N,{depth}] x) => (float[N,?] y) {{ y = MatMul(x, w) }}"""
        )
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight.T.numpy(), "w"))
        quantizer = MatMulNBitsQuantizer(proto, bits=bits, block_size=size, is_symmetric=False)
        quantizer.process()
        session = onnxruntime.InferenceSession(quantizer.model.model.SerializeToString())
        weight.copy_(torch.tensor(session.run(None, {"x": np.eye(depth, dtype=np.float32)})[0].T))
        total += int(weight.numel() * (bits + (16 + bits) / size) / 8)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--precisions", nargs="*", default=["int8_weights", "fp8_weights", "int4", "fp4"]
    )
    parser.add_argument("--peers", nargs="*", default=["Q8_0", "Q4_0", "IQ4_NL", "ort32", "ort64"])
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens, to score")
    parser.add_argument(
        "--samples", type=int, nargs="?", const=8, default=0, help="windows to calibrate on"
    )
    arguments = parser.parse_args()

    logging.disable(logging.INFO)  # ONNX Runtime's quantizer tells of every node.
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model)
    wide = copy.deepcopy(model).float()
    text = windows(tokenizer, list(topics.values()), arguments.windows)
    manuals = [importlib.import_module(name).__doc__ or "" for name in MODULES.split()]
    samples = windows(tokenizer, manuals, arguments.samples)
    exact = perplexity(Logits(wide), text)
    print(f"{'PyTorch, float32':27} 32.00 bits  {exact:7.3f}", flush=True)

    def show(name: str, run: Any, size: int) -> None:
        bits, found = 8 * size / model.num_parameters(), perplexity(run, text)
        print(f"{name:27} {bits:5.2f} bits  {found:7.3f}  {found / exact - 1:+6.1%}", flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for precision in arguments.precisions:
            show(f"Offramp, {precision}", *by_offramp(model, precision, samples, folder))
        for peer in arguments.peers:
            rounded = copy.deepcopy(wide)
            if peer.startswith("ort"):
                size = by_onnx_runtime(rounded, int(peer.removeprefix("ort")))
                show(f"ONNX Runtime, blocks of {peer.removeprefix('ort')}", Logits(rounded), size)
            else:
                show(
                    f"llama.cpp, {peer}",
                    Logits(rounded),
                    by_llama_cpp(rounded, peer, samples, folder),
                )


if __name__ == "__main__":
    main()
