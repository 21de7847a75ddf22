"""What a benchmark needs of a network: its module, its inputs and its exports."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._sympy.value_ranges import ValueRanges

TOKENS = 128
CACHE_LENGTH = 256
LARGEST_PROTOBUF = 2e9

# The arguments of one call of a module.
Inputs = tuple[Any, ...]


@dataclass(frozen=True)
class Network:
    create: Callable[[], Any]
    draw_input: Callable[[int], Any]  # For a batch size: a tensor, or a tuple of them.
    batches: tuple[int, ...] = (1, 32)

    def module(self, dtype: Any = torch.float32, device: str = "cpu") -> Any:
        torch.manual_seed(0)
        return self.create().eval().requires_grad_(False).to(device, dtype)

    def inputs(self, batch: int, dtype: Any) -> Inputs:
        torch.manual_seed(batch)
        drawn = self.draw_input(batch)
        tensors = drawn if isinstance(drawn, tuple) else (drawn,)
        return tuple(x.half().to(dtype) if x.is_floating_point() else x for x in tensors)

    def input(self, batch: int, dtype: Any) -> Any:
        (x,) = self.inputs(batch, dtype)
        return x

    def calls(self, batch: int, dtype: Any) -> dict[str, Inputs]:
        """What to time, by the suffix of its name. A call may need the state of those before."""
        return {"": self.inputs(batch, dtype)}

    def exported(self, module: Any, batch: int) -> Any:
        """One exported program that serves all the calls."""
        return torch.export.export(module, self.inputs(batch, next(module.parameters()).dtype))


class LanguageModel(Network):
    """It reads a prompt into a static cache, and then one more token."""

    def module(self, dtype: Any = torch.float32, device: str = "cpu") -> Any:
        model = super().module(torch.float32, device)
        # The rotary frequencies stay in fp32, as they do in a checkpoint that is loaded in fp16.
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
        return WithStaticCache(model).eval()

    def calls(self, batch: int, dtype: Any) -> dict[str, Inputs]:
        x = self.input(batch, dtype)
        return {
            "-prefill": (x[:, :-1].clone(), torch.arange(TOKENS)),
            "-decode": (x[:, -1:].clone(), torch.tensor([TOKENS])),
        }

    def exported(self, module: Any, batch: int) -> Any:
        length = torch.export.Dim.DYNAMIC
        prompt = self.calls(batch, torch.int64)["-prefill"]
        program = torch.export.export(module, prompt, dynamic_shapes=({1: length}, {0: length}))
        # PyTorch records a minimum of 2. Decoding is a call at 1, whose result is checked too.
        for symbol, limits in program.range_constraints.items():
            program.range_constraints[symbol] = ValueRanges(1, limits.upper)
        return program


class WithStaticCache(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        import transformers
        from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

        super().__init__()
        model.generation_config = transformers.GenerationConfig(
            use_cache=True,
            cache_implementation="static",
            cache_config={"batch_size": 1, "max_cache_len": CACHE_LENGTH},
        )
        self.model = TorchExportableModuleWithStaticCache(model)

    def forward(self, x: Any, positions: Any) -> Any:
        if not torch.onnx.is_in_onnx_export():
            return self.model(input_ids=x, cache_position=positions)
        # ONNX has no state, so there the cache is a constant, and each call writes to a copy.
        cache = self.model.static_cache
        layers = cache.layers
        cache.layers = [_with_copied_tensors(layer) for layer in layers]
        logits = self.model(input_ids=x, cache_position=positions)
        cache.layers = layers
        return logits


def _with_copied_tensors(holder: Any) -> Any:
    result = copy.copy(holder)
    vars(result).update({name: x.clone() for name, x in vars(holder).items() if torch.is_tensor(x)})
    return result


def export(module: Any, x: Any, path: Path, dynamic: dict[int, str] | None = None) -> None:
    """Writes an ONNX file whose first input is "x" and whose output is "y". `x` may be a tuple."""
    torch.onnx.export(
        module,
        x if isinstance(x, tuple) else (x,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=(dynamic,) if dynamic else None,
        external_data=sum(x.nbytes for x in module.parameters()) > LARGEST_PROTOBUF,
        verbose=False,
    )
