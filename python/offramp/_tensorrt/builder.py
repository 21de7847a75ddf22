"""Builds a plan from a list of layers. It runs in the builder process."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from offramp import _core
from offramp._tensorrt.layers import OUR_TYPES, Adder, Dims, data_type
from offramp._tensorrt.library import IS_RTX, checked, created, to_list, trt
from offramp._tensorrt.stripping import strip


class Built(NamedTuple):
    plan: Any
    outputs: list[tuple[str, Dims]]  # As TensorRT infers them.
    settings: list[int]  # What its configuration held for each.
    timing_cache: Any


def build(text: str, weights: Sequence[_core.Tensor], timing_cache: memoryview) -> Built:
    # A timing cache must outlive its builder, which goes when this call returns.
    built = _build(json.loads(text), weights, bytes(timing_cache))
    saved = b"" if IS_RTX else checked(built.timing_cache.serialize(), "save its timings")
    return built._replace(timing_cache=saved)


def _build(request: dict[str, Any], weights: Sequence[_core.Tensor], saved: bytes) -> Built:
    builder = created(trt.Builder, "a builder")
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = checked(builder.create_network(flags), "create a network")
    network.name = _core.NETWORK_NAME
    outputs = _replay(request, weights, network)

    config = checked(builder.create_builder_config(), "configure a build")
    config.clear_flag(trt.BuilderFlag.TF32)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # It keeps the metadata.
    # GPUs that RTX has no target for run what is built for its default ones.
    target = IS_RTX and getattr(trt.ComputeCapability, f"SM{request['capability']}", None)
    if target:
        config.num_compute_capabilities = 1
        checked(config.set_compute_capability(target, 0), "build for this target")
    strip(request, weights, network, config)
    held = _configure(config, request.get("settings", []))
    # Else 0 * x, x - x and x / x are taken for constants. Sparse kernels need the first.
    if not config.get_flag(trt.BuilderFlag.SPARSE_WEIGHTS):
        config.set_flag(trt.BuilderFlag.STRICT_NANS)
    timings = None if IS_RTX else _use_timing_cache(config, saved)
    if request["profile"]:
        profile = builder.create_optimization_profile()
        for binding, shapes in zip(request["inputs"], request["profile"], strict=True):
            profile.set_shape(binding["name"], shapes["min"], shapes["opt"], shapes["max"])
        checked(config.add_optimization_profile(profile) >= 0, "use a profile")

    inferred: list[tuple[str, Dims]] = [
        (OUR_TYPES[output.dtype.name], to_list(output.shape)) for output in outputs
    ]
    plan = checked(builder.build_serialized_network(network, config), "build it")
    return Built(plan, inferred, held, timings)


def _configure(config: Any, settings: list[dict[str, Any]]) -> list[int]:
    """Writes the settings, and returns what the configuration then holds for each."""
    readers = [_write(config, setting) for setting in settings]
    return [int(read()) for read in readers]


def _write(config: Any, setting: dict[str, Any]) -> Callable[[], Any]:
    kind, _, name = setting["name"].rpartition(".")
    value = setting["value"]
    if not kind:
        # A property holds a number or an enum.
        setattr(config, name, type(getattr(config, name))(value))
        return lambda: getattr(config, name)
    member = getattr(getattr(trt, kind), name)
    if kind == "BuilderFlag":
        config.set_flag(member)
        return lambda: config.get_flag(member)
    config.set_memory_pool_limit(member, value)
    return lambda: config.get_memory_pool_limit(member)


def _use_timing_cache(config: Any, saved: bytes) -> Any:
    cache = config.create_timing_cache(saved)
    if cache is not None and config.set_timing_cache(cache, False):
        return cache
    checked(len(saved) > 0, "use a timing cache")
    _core.take_tensorrt_errors()
    return _use_timing_cache(config, b"")


def _replay(request: dict[str, Any], weights: Sequence[_core.Tensor], network: Any) -> list[Any]:
    tensors = []
    for binding in request["inputs"]:
        name, shape = binding["name"], binding["shape"]
        tensor = network.add_input(name, data_type(binding["dtype"]), trt.Dims(shape))
        tensors.append(checked(tensor, f'add the input "{name}"'))
        for axis, size in enumerate(binding["sizes"]):
            if shape[axis] < 0:
                tensor.set_dimension_name(axis, size)
    for layer in request["layers"]:
        inputs = [tensors[index] if index >= 0 else None for index in layer["inputs"]]
        adder = Adder(network, weights, layer["name"], inputs)
        added = getattr(adder, layer["kind"])(**layer["settings"])
        added.name = layer["name"]
        added.metadata = layer["metadata"]
        tensors += map(added.get_output, range(len(layer["outputs"])))
    for binding in request["outputs"]:
        tensors[binding["tensor"]].name = binding["name"]
        network.mark_output(tensors[binding["tensor"]])
    return [tensors[binding["tensor"]] for binding in request["outputs"]]
