"""Opens a quantized checkpoint of transformers without the library that wrote it."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from offramp import _core
from offramp._quantized import compressed_tensors, words
from offramp._quantized.float8 import read_float8
from offramp._quantized.layers import PackedLinear, PackedWeights

Settings = Mapping[str, Any]
Tensors = dict[str, Any]
Reader = Callable[[str, Tensors, Settings], PackedLinear]


def _gptq(_name: str, tensors: Tensors, settings: Settings) -> PackedLinear:
    form = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    if form not in ("gptq", "gptq_v2"):
        raise _core.Error(f"its format is {form!r}, and not 'gptq' or 'gptq_v2'")
    return words.read_gptq(tensors, settings.get("group_size", -1), 1 if form == "gptq" else 2)


def _awq(_name: str, tensors: Tensors, settings: Settings) -> PackedLinear:
    form = settings.get("version") or settings.get("format") or "gemm"
    if form.lower() != "gemm":
        raise _core.Error(f"its version is {form!r}, and not 'gemm'")
    return words.read_awq(tensors, settings.get("group_size", -1))


def _float8(_name: str, tensors: Tensors, settings: Settings) -> PackedLinear:
    scales = tensors["weight_scale_inv" if "weight_scale_inv" in tensors else "weight_scale"]
    tile = settings.get("weight_block_size", (128, 128)) if scales.numel() > 1 else None
    return PackedLinear(read_float8(tensors["weight"], scales, tile))


def _compressed(name: str, tensors: Tensors, settings: Settings) -> PackedLinear:
    if settings.get("transform_config") or settings.get("sparsity_config", {}).get(
        "format"
    ) not in (None, "dense"):
        raise _core.Error("its weights are rotated or sparse")
    return compressed_tensors.read(tensors, compressed_tensors.scheme_of(settings, name))


# By `quant_method`: the tensors that mark a quantized layer, and what reads it.
_METHODS: dict[str, tuple[tuple[str, ...], Reader]] = {
    "awq": (("qweight",), _awq),
    "compressed-tensors": (("weight_scale",), _compressed),
    "fp8": (("weight_scale_inv", "weight_scale"), _float8),
    "gptq": (("qweight",), _gptq),
}


def is_quantized(folder: str | os.PathLike[str], config: Any) -> bool:
    """Whether it is so in a way that `load` knows."""
    return _settings_of(config).get("quant_method") in _METHODS and bool(_files_in(Path(folder)))


def load(loader: Any, folder: str | os.PathLike[str], config: Any) -> Any:
    """`loader` is one of transformers' `AutoModel` classes."""
    settings = _settings_of(config)
    for part in config, config.get_text_config(decoder=True):
        vars(part).pop("quantization_config", None)
    tensors = _read_tensors(Path(folder))
    layers = _take_layers(tensors, settings)
    dtype = config.dtype or next(x.dtype for x in tensors.values() if x.is_floating_point())
    with torch.device("meta"):
        skeleton = loader.from_config(config, trust_remote_code=False)

    targets = _by_parameter(layers, skeleton, tensors)
    for target in targets:  # These take no memory.
        shape = skeleton.get_parameter(target).shape
        tensors[target] = torch.zeros((), dtype=dtype).expand(shape)
    model, found = type(skeleton).from_pretrained(
        None, config=skeleton.config, state_dict=tensors, dtype=dtype, output_loading_info=True
    )
    if found["missing_keys"]:
        raise _core.Error(f"the checkpoint has no {min(found['missing_keys'])}")
    for target, layer in targets.items():
        _install(model, target, layer)
    if Path(folder, "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model.eval()


def _settings_of(config: Any) -> Settings:
    parts = config, config.get_text_config(decoder=True)
    return next(filter(None, (getattr(x, "quantization_config", None) for x in parts)), {})


def _files_in(folder: Path) -> list[Path]:
    if (index := folder / "model.safetensors.index.json").exists():
        names = set(json.loads(index.read_text())["weight_map"].values())
        return [folder / Path(name).name for name in sorted(names)]
    return [x for x in [folder / "model.safetensors"] if x.exists()]


def _read_tensors(folder: Path) -> Tensors:
    tensors: Tensors = {}
    for path in _files_in(folder):
        try:
            tensors |= load_file(path)
        except SafetensorError as error:
            raise _core.Error(f"cannot read {os.fspath(path)!r}: {error}") from None
    return tensors


def _take_layers(tensors: Tensors, settings: Settings) -> dict[str, PackedLinear]:
    """Takes all but their biases out of `tensors`."""
    markers, read = _METHODS[settings["quant_method"]]
    parts = defaultdict(list)
    for key in tensors:
        name, _, part = key.rpartition(".")
        parts[name].append(part)
    layers = {}
    for name, own in parts.items():
        if not any(marker in own for marker in markers):
            continue
        try:
            taken = {part: tensors.pop(f"{name}.{part}") for part in own if part != "bias"}
            layers[name] = read(name, taken, settings)
        except KeyError as error:
            raise _core.Error(f"the quantized layer {name!r} has no {error}") from None
        except _core.Error as error:
            raise _core.Error(f"the quantized layer {name!r}: {error}") from None
    for key, tensor in tensors.items():
        if tensor.is_floating_point() and tensor.element_size() == 1:
            raise _core.Error(f"{key} holds codes, and Offramp finds no scales for it")
    return layers


def _by_parameter(
    layers: dict[str, PackedLinear], skeleton: Any, floats: Tensors
) -> dict[str, Any]:
    """By the parameter that each becomes as transformers loads a checkpoint: a layer, or the
    weights of all experts. One that it would convert in any other way is added to `floats`."""
    mapping = get_model_conversion_mapping(skeleton)
    renamings = [x for x in mapping if isinstance(x, loading.WeightRenaming)]
    converters = [x for x in mapping if isinstance(x, loading.WeightConverter)]
    converter_of = {pattern: x for x in converters for pattern in x.source_patterns}
    parameters = skeleton.state_dict()
    targets: dict[str, Any] = {}
    experts: dict[str, dict[str, list[Any]]] = {}
    for name in sorted(layers, key=loading.dot_natural_key):
        key, layer = f"{name}.weight", layers.pop(name)
        target, pattern = loading.rename_source_key(
            key, renamings, converters, skeleton.base_model_prefix, parameters
        )
        if target not in parameters and key in parameters:
            target, pattern = key, None
        if target not in parameters:
            continue
        if pattern is None:
            targets[target] = layer
            _drop_idle_bias(floats, name, target.removesuffix("weight") + "bias" in parameters)
        elif _joins_experts(converter_of[pattern]) and layer.order is None:
            parts = experts.setdefault(
                target, {x: [] for x in converter_of[pattern].source_patterns}
            )
            parts[pattern].append(layer.packed)
        else:
            warnings.warn("Offramp expands weights that transformers rearranges", stacklevel=1)
            floats[key] = layer.weight
    for target in list(experts):
        targets[target] = PackedWeights.of_experts(list(experts.pop(target).values()))
    return targets


def _drop_idle_bias(floats: Tensors, name: str, is_wanted: bool) -> None:
    """GPTQ writes zeros for a layer that has no bias."""
    bias = floats.get(f"{name}.bias")
    if bias is not None and not is_wanted and not bias.any():
        del floats[f"{name}.bias"]


def _joins_experts(converter: Any) -> bool:
    steps = [(type(x), getattr(x, "dim", None)) for x in converter.operations]
    return steps == [(loading.MergeModulelist, 0), (loading.Concatenate, 1)][: len(steps)]


def _install(model: Any, target: str, layer: Any) -> None:
    path, _, name = target.rpartition(".")
    owner = model.get_submodule(path)
    old = getattr(owner, name)
    packed = layer.packed if isinstance(layer, PackedLinear) else layer
    packed.dtype = old.dtype
    is_transposed = isinstance(owner, transformers.pytorch_utils.Conv1D)
    shape = tuple(old.shape[::-1] if is_transposed else old.shape)
    if packed.shape != shape:
        raise _core.Error(f"the checkpoint's {target} is {packed.shape}, and the model's {shape}")
    if is_transposed or type(owner) is torch.nn.Linear:
        layer.bias = None if owner.bias is None else owner.bias.detach()
        model.set_submodule(path, layer)
    elif getattr(layer, "order", None) is not None:
        setattr(owner, name, torch.nn.Parameter(layer.weight))
    else:
        packed.stand_for(owner, name)
