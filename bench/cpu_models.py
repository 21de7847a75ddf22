"""The ONNX files that cpu.py times. ONNX Runtime's own quantizers make the quantized ones."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, Any]


def _dynamic(source: Path, target: Path, feeds: Feeds) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul", "Gather"])


def _static(source: Path, target: Path, feeds: Feeds) -> None:
    from onnxruntime import quantization

    class Samples:
        def __init__(self) -> None:
            self._left = [feeds]

        def get_next(self) -> Feeds | None:
            return self._left.pop() if self._left else None

    quantization.quantize_static(
        source, target, Samples(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def _four_bits(source: Path, target: Path, feeds: Feeds) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


QUANTIZERS: dict[str, Callable[[Path, Path, Feeds], None]] = {
    "dynamic": _dynamic,
    "static": _static,
    "int4": _four_bits,
}


def _export(name: str, batch: int, path: Path) -> None:
    import onnx
    import torch

    import networks

    network = (networks.NETWORKS | networks.SMALL)[name]
    inputs = network.inputs(batch, torch.float32)
    networks.export(network.module(), inputs, path)
    names = [port.name for port in onnx.load(path).graph.input]
    np.savez(path.with_suffix(".npz"), **{n: x.numpy() for n, x in zip(names, inputs, strict=True)})


def model_file(name: str, batch: int, folder: Path) -> tuple[Path, Feeds]:
    """The file for "network" or "network:quantizer", and its inputs. The folder keeps both."""
    network, _, quantizer = name.partition(":")
    floats = folder / f"{network}-{batch}.onnx"
    if not floats.with_suffix(".npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _export(network, batch, floats)
    feeds = dict(np.load(floats.with_suffix(".npz")))
    path = floats.with_suffix(f".{quantizer}.onnx") if quantizer else floats
    if not path.exists():
        QUANTIZERS[quantizer](floats, path, feeds)
    return path, feeds
