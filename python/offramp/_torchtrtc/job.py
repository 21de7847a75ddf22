"""Compiles TorchScript for the input specs, checks the program against it, and saves it."""

import inspect
import logging
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

import offramp
from offramp._torch.capture import capture, from_torchscript
from offramp._torchtrtc.flags import InputSpec, Shape

_OPTIONS = (
    *("target", "device", "calibration", "min_block_size", "debuggable", "engine_capability"),
    *("dla_sram", "dla_local_dram", "dla_global_dram", "max_error"),
)
# Unlike the other settings of TensorRT's builder, these are no loss where it has no part.
_TUNING = ("workspace_limit", "timing_iterations", "sparsity")
_TOLERANCES = {"fp32": 1e-4, "tf32": 0.01, "fp16": 0.01, "bf16": 0.05, "int8": 0.1}
_OWN_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}


class _Script:
    """A TorchScript file, as it is called with inputs of the specs' types."""

    def __init__(self, path: str, specs: Sequence[InputSpec]) -> None:
        try:
            self._module = torch.jit._serialization.load(path, map_location="cpu").eval()
            arguments = self._module.forward.schema.arguments[1:]
        except Exception as error:
            raise offramp.Error(f'PyTorch cannot load "{path}": {error}') from error
        required = sum(not argument.has_default_value() for argument in arguments)
        if not required <= len(specs) <= len(arguments):
            names = ", ".join(argument.name for argument in arguments)
            raise offramp.OptionError(
                f"forward({names}) needs a spec for each input, but there are {len(specs)}"
            )
        self.specs = {argument.name: spec for argument, spec in zip(arguments, specs, strict=False)}
        weights = [x.dtype for x in self._module.parameters() if x.is_floating_point()]
        self._floats = weights[0] if weights else None

    def inputs(self, shapes: Sequence[Shape]) -> list[Any]:
        """Integers are 0 or 1, which suits both indices and masks."""
        generator = torch.Generator().manual_seed(0)
        inputs = []
        for spec, shape in zip(self.specs.values(), shapes, strict=True):
            dtype = getattr(torch, spec.dtype) if spec.dtype else self._floats or torch.float32
            values = torch.randn(shape, generator=generator)
            inputs.append((values if dtype.is_floating_point else values > 0).to(dtype))
        return inputs

    def __call__(self, *inputs: Any) -> Any:
        with torch.no_grad():
            return self._module(*self._as_weights(inputs))

    def export(self) -> Any:
        specs = self.specs.values()
        examples = tuple(self.inputs([_example_shape(spec) for spec in specs]))
        try:
            converted = from_torchscript(self._module, self._as_weights(examples))
        except Exception as error:
            raise offramp.Error(f"PyTorch cannot convert the model: {error}") from error

        def forward(*inputs: Any) -> Any:
            return module.converted(*self._as_weights(inputs))

        parameters = inspect.signature(converted.forward).parameters
        forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [parameters[name] for name in self.specs]
        )
        module = torch.nn.Module()
        module.converted, module.forward = converted, forward
        varying = tuple(dict.fromkeys(_varying_axes(x), torch.export.Dim.DYNAMIC) for x in specs)
        return capture(module, examples, varying if any(varying) else None)

    def _as_weights(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """torchtrtc lets a float32 module take float16 inputs, which PyTorch does not."""
        return tuple(
            x.to(self._floats) if self._floats and x.is_floating_point() else x for x in inputs
        )


def compile_and_save(given: Namespace) -> None:
    # PyTorch's converter warns of each extent of 1, even where the spec fixes it.
    logging.getLogger("torch._export.non_strict_utils").setLevel(logging.ERROR)
    script = _Script(given.input, given.specs)
    exported = script.export()
    options = _options(given)
    options["shapes"] = {name: (x.min, x.opt, x.max) for name, x in script.specs.items()}
    options["fallback_ops"] = _exported_names(given.fallback_ops, exported)
    options |= _tuning(given, exported, options)
    program = offramp.compile(exported, **options)
    print(program.report)
    (program.export_plan if given.save_engine else program.save)(given.output)
    # Such engines run only in runtimes of their own.
    if not given.no_threshold_check and given.engine_capability in (None, "standard"):
        _check(given, program, script, options["precision"])


def _varying_axes(spec: InputSpec) -> list[int]:
    return [axis for axis in range(len(spec.opt)) if spec.min[axis] != spec.max[axis]]


def _example_shape(spec: InputSpec) -> Shape:
    """An export fixes an extent that is 0 or 1 in its example."""
    varying = _varying_axes(spec)
    return tuple(max(size, 2) if axis in varying else size for axis, size in enumerate(spec.opt))


def _warn(given: Namespace, message: str) -> None:
    if given.log_level != "error":
        print(f"warning: {message}", file=sys.stderr)


def _options(given: Namespace) -> dict[str, Any]:
    options = {name: getattr(given, name) for name in _OPTIONS}
    options["precision"] = _precision(given)
    options["truncate_long"] = options["truncate_double"] = given.truncate_long_double
    if given.require_full or given.save_engine:
        options |= {"require_full": True, "backends": ["tensorrt"]}
    if given.device_type == "dla":
        options |= {"dla_core": given.dla_core or 0, "dla_gpu_fallback": given.allow_gpu_fallback}
    return options


def _precision(given: Namespace) -> str:
    """Each -p allows a precision, so the narrowest that can be right is taken."""
    if "int8" in given.precisions and given.calibration:
        return "int8"
    floats = "fp32" if given.disable_tf32 else "tf32"
    floats = "bf16" if "bfloat16" in given.precisions else floats
    floats = "fp16" if "float16" in given.precisions else floats
    if "int8" in given.precisions:
        _warn(
            given,
            "with no --calibration-cache-file there are no ranges to quantize by, so only what the "
            f"model quantizes itself is in 8 bits, and the rest is in {floats}",
        )
    return floats


def _exported_names(operators: Sequence[str], exported: Any) -> list[str]:
    """TorchScript's aten::add stands for each overload, such as aten.add.Tensor."""
    present = sorted({str(node.target) for node in exported.graph.nodes})
    names = []
    for operator in operators:
        prefix = operator.replace("::", ".") + "."
        names += [name for name in present if name.startswith(prefix)] or [operator]
    return names


def _tuning(given: Namespace, exported: Any, options: dict[str, Any]) -> dict[str, Any]:
    """A command line that was written for a GPU should still give a program where there is none."""
    settings = {name: getattr(given, name) for name in _TUNING if getattr(given, name)}
    if settings:
        regions = offramp.explain(exported, **options).to_dict()["regions"]
        if all(region["backend"] != "tensorrt" for region in regions):
            names = ", ".join(settings)
            _warn(given, f"no node goes to TensorRT, so its settings are left out: {names}")
            return {}
    return settings


def _check(given: Namespace, program: offramp.Program, script: _Script, precision: str) -> None:
    """Also at the smallest shapes, where a size that tracing made a constant would show."""
    specs = script.specs.values()
    failures = []
    for shapes in dict.fromkeys([tuple(x.opt for x in specs), tuple(x.min for x in specs)]):
        inputs = script.inputs(shapes)
        place = ", ".join("x".join(map(str, shape)) or "a scalar" for shape in shapes)
        try:
            expected = pytree.tree_leaves(script(*inputs))
        except RuntimeError as error:
            _warn(given, f"nothing is checked at {place}, where TorchScript fails: {error}")
            continue
        actual = pytree.tree_leaves(program(*inputs))
        for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            if theirs is None:
                continue
            ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
            usual = max(
                _TOLERANCES[precision], _TOLERANCES[_OWN_PRECISIONS.get(ours.dtype, "fp32")]
            )
            rtol = usual if given.rtol is None else given.rtol
            difference, allowed = _compare(ours, theirs, given.atol, rtol)
            verdict = f"output {index} at {place} is off by {difference:.3g}"
            if difference <= allowed:
                print(f"checked: {verdict}, within {allowed:.3g}")
            else:
                failures.append(f"{verdict}, beyond {allowed:.3g}")
    if failures:
        raise offramp.Error(
            f"the check failed: {'; '.join(failures)}\n"
            f'  hint: "{given.output}" is kept; use a higher precision, or a larger --rtol'
        )


def _compare(ours: Any, theirs: Any, atol: float, rtol: float) -> tuple[float, float]:
    """The largest difference, and how large it may be."""
    if ours.shape != theirs.shape:
        return float("inf"), atol
    if ours.numel() == 0:
        return 0, atol
    share = rtol if theirs.is_floating_point() else 0
    ours, theirs = ours.double(), theirs.double()
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    largest = theirs.nan_to_num(0, 0, 0).abs().max().item()
    return torch.where(same, 0, ours - theirs).abs().max().item(), atol + share * largest
