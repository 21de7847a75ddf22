"""Quantized layers that another library has loaded, and whose kernels an export cannot follow."""

import contextlib
import copy
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch

from offramp import _core
from offramp._quantized import compressed_tensors, words
from offramp._quantized.float8 import read_float8
from offramp._quantized.layers import PackedLinear

Reader = Callable[[Mapping[str, Any], int], PackedLinear]

_WORD_READERS: list[Reader] = [
    functools.partial(words.read_gptq, version=1),
    functools.partial(words.read_gptq, version=2),
    words.read_awq,
]
_FLOAT8_SCALES = "_scale_inv"
_LARGEST_DIFFERENCE = 0.03


@contextlib.contextmanager
def packed_layers(model: Any) -> Iterator[None]:
    """Meanwhile our own layers stand in for those in the model."""
    readers: dict[type, Reader] = {}
    with contextlib.ExitStack() as stack:
        for path, owner in (
            list(model.named_modules()) if isinstance(model, torch.nn.Module) else []
        ):
            for name, module in list(owner.named_children()):
                try:
                    other = _stand_in_for(module, readers)
                except _core.Error as error:
                    where = f"{path}.{name}".removeprefix(".")
                    raise _core.Error(f"the quantized layer {where!r}: {error}") from None
                if other is not None:
                    stack.callback(setattr, owner, name, module)
                    setattr(owner, name, other.eval())
            if own := _without_hooks_of_compressed_tensors(owner):
                stack.enter_context(mock.patch.dict(vars(owner), own))
        yield


def _without_hooks_of_compressed_tensors(module: Any) -> dict[str, Any]:
    """The attributes that differ then. That library expands all the weights at the first call, and
    from then on moves each module's tensors at each call, in a way that cannot be traced."""
    own: dict[str, Any] = {}
    if hook := vars(module).get("ct_decompress_hook"):
        hooks = module._forward_pre_hooks
        own["_forward_pre_hooks"] = {key: x for key, x in hooks.items() if key != hook.id}
    if forward := vars(module).get("_original_forward_func"):
        own["forward"] = types.MethodType(forward, module)
        own |= {"_parameters": dict(module._parameters), "_buffers": dict(module._buffers)}
    return own


def _stand_in_for(module: Any, readers: dict[type, Reader]) -> Any:
    if isinstance(module, torch.jit.ScriptModule):
        return None
    tensors = {
        name: tensor.detach()
        for name, tensor in (*module._parameters.items(), *module._buffers.items())
        if tensor is not None
    }
    if all(name in tensors for name in words.NAMES):
        layer = _of_words(module, tensors, readers)
    elif "weight_scale" in tensors and hasattr(module, "quantization_scheme"):
        if not isinstance(module, torch.nn.Linear):
            return _table_of(module, tensors)
        layer = compressed_tensors.read(tensors, _scheme_of(module))
    elif type(module).__module__ == "transformers.integrations.finegrained_fp8":
        return _of_float8(module, tensors)
    else:
        return None
    layer.bias = tensors.get("bias")
    return layer


def _scheme_of(module: Any) -> Any:
    return module.quantization_scheme.model_dump(mode="json")


def _table_of(module: Any, tensors: Mapping[str, Any]) -> Any:
    if not isinstance(module, torch.nn.Embedding):
        return None
    table = _bare_copy(module)
    vars(table).pop("forward", None)
    compressed_tensors.read(tensors, _scheme_of(module)).packed.stand_for(table, "weight")
    return table


def _of_words(module: Any, tensors: Mapping[str, Any], readers: dict[type, Reader]) -> PackedLinear:
    """Libraries rewrite these tensors to suit their kernels, so the first layer of each class is
    called to learn what they mean."""
    group_size = getattr(module, "group_size", -1)
    if type(module) in readers:
        return readers[type(module)](tensors, group_size)
    differences = {}
    for reader in _WORD_READERS:
        with contextlib.suppress(_core.Error):
            layer = reader(tensors, group_size)
            layer.bias = tensors.get("bias")
            differences[reader] = _difference(layer, module, tensors["scales"])
    best = min(differences, key=differences.__getitem__, default=None)
    if best is None or not differences[best] < _LARGEST_DIFFERENCE:
        raise _core.Error(
            f"{type(module).__name__} holds its weights neither as GPTQ nor as AWQ stores them\n"
            '  hint: load the model with backend="torch", or give Generator the folder'
        )
    readers[type(module)] = best
    return best(tensors, group_size)


@torch.no_grad()  # type: ignore[untyped-decorator]
def _difference(layer: PackedLinear, module: Any, like: Any) -> float:
    # Inputs of one sign show a zero point that is off by one.
    x = torch.rand(1, 2, layer.in_features, generator=torch.Generator().manual_seed(0)).to(like)
    expected, actual = module(x).float(), layer(x).float()
    if actual.shape != expected.shape:
        raise _core.Error("its result has another shape")
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-30))


def _of_float8(module: Any, tensors: Mapping[str, Any]) -> Any:
    from transformers.integrations import moe

    names = [name.removesuffix(_FLOAT8_SCALES) for name in tensors if name.endswith(_FLOAT8_SCALES)]
    if not names or tensors[names[0]].element_size() > 1 or hasattr(module, "n_groups"):
        return None
    packed = {
        name: read_float8(tensors[name], tensors[name + _FLOAT8_SCALES], module.block_size)
        for name in names
    }
    if isinstance(module, torch.nn.Linear):
        layer = PackedLinear(packed["weight"])
        layer.bias = tensors.get("bias")
        return layer

    def forward(experts: Any, x: Any, *routes: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for weights in packed.values():
                stack.enter_context(mock.patch.object(weights, "dtype", x.dtype))
            return moe.batched_mm_experts_forward(experts, x, *routes)

    experts = _bare_copy(module)
    for name, weights in packed.items():
        weights.stand_for(experts, name)
    experts.forward = types.MethodType(forward, experts)
    return experts


def _bare_copy(module: Any) -> Any:
    """With the same settings and parts, and no tensors."""
    other = copy.copy(module)
    vars(other).update(_parameters={}, _buffers={}, _modules=dict(module._modules))
    return other
