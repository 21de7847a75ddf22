"""What the C++ side calls: the counterpart of its Driver, Engine and Execution interfaces."""

import json
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from offramp import _core
from offramp._tensorrt.layers import TYPE_NAMES, Adder, Dims, data_type
from offramp._tensorrt.library import IS_RTX, LOGGER, VERSION, checked, trt

__all__ = ["IS_RTX", "VERSION", "Engine", "build", "builder_command"]


def builder_command() -> list[str]:
    """The builder process finds its packages where this one does."""
    code = "import sys; sys.path[:] = sys.argv[1:]; import offramp; offramp._core.serve_builds()"
    return [sys.executable, "-c", code, *map(str, sys.path)]


def build(text: str, weights: Sequence[_core.Tensor]) -> tuple[Any, list[tuple[str, Dims]]]:
    """Returns the plan, and the type and shape that TensorRT infers for each output."""
    request = json.loads(text)
    builder = checked(trt.Builder(LOGGER), "create a builder")
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = checked(builder.create_network(flags), "create a network")
    outputs = _replay(request, weights, network)

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # It keeps the metadata.
    # GPUs that RTX has no target for run what is built for its default ones.
    target = IS_RTX and getattr(trt.ComputeCapability, f"SM{request['capability']}", None)
    if target:
        config.num_compute_capabilities = 1
        checked(config.set_compute_capability(target, 0), "build for this target")
    if request["profile"]:
        profile = builder.create_optimization_profile()
        for binding, shapes in zip(request["inputs"], request["profile"], strict=True):
            profile.set_shape(binding["name"], shapes["min"], shapes["opt"], shapes["max"])
        checked(config.add_optimization_profile(profile) >= 0, "use a profile")

    dtypes = {theirs: ours for ours, theirs in TYPE_NAMES.items()}
    inferred: list[tuple[str, Dims]] = [
        (dtypes[output.dtype.name], _to_list(output.shape)) for output in outputs
    ]
    return checked(builder.build_serialized_network(network, config), "build it"), inferred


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


def _to_list(dims: Any) -> list[int]:
    checked(dims.__len__() >= 0, "infer a shape")
    return list(dims)


class Engine:
    def __init__(
        self,
        plan: memoryview,
        kernel_cache: memoryview,
        inputs: list[str],
        outputs: list[str],
        specializes: bool,
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        # The contexts of TensorRT for RTX share a kernel cache, which it does not promise to guard.
        self.turn: AbstractContextManager[object] = threading.RLock() if IS_RTX else nullcontext()
        self._config: Any = None
        self._kernels: Any = None
        self._engine: Any = None
        self._runtime = checked(trt.Runtime(LOGGER), "create a runtime")
        self._engine = checked(self._runtime.deserialize_cuda_engine(plan), "load an engine")
        if not IS_RTX:
            return
        self._config = config = checked(self._engine.create_runtime_config(), "configure an engine")
        config.set_execution_context_allocation_strategy(
            trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        # A CUDA graph would freeze the slow kernels that stand in while fast ones compile lazily.
        strategy = trt.DynamicShapesKernelSpecializationStrategy
        config.dynamic_shapes_kernel_specialization_strategy = (
            strategy.EAGER if specializes else strategy.NONE
        )
        self._kernels = checked(config.create_runtime_cache(), "create a kernel cache")
        if kernel_cache and not self._kernels.deserialize(kernel_cache):
            _core.take_tensorrt_errors()
        checked(config.set_runtime_cache(self._kernels), "use a kernel cache")

    def __del__(self) -> None:
        # In this order, whichever way Python would clear the attributes.
        del self._config, self._kernels, self._engine

    def create_execution(self) -> "Execution":
        settings = self._config or trt.ExecutionContextAllocationStrategy.USER_MANAGED
        with self.turn:
            context = self._engine.create_execution_context(settings)
        return Execution(self, checked(context, "create a context"))

    def kernel_cache(self) -> Any:
        with self.turn:
            return checked(self._kernels.serialize(), "save its kernels") if IS_RTX else b""


class _Profiler(trt.IProfiler):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.times: list[tuple[str, float]] = []

    def report_layer_time(self, name: str, milliseconds: float) -> None:
        self.times.append((name, milliseconds))


class Execution:
    def __init__(self, engine: Engine, context: Any) -> None:
        self._engine = engine
        self._context = context
        self._profiler = _Profiler()

    def __del__(self) -> None:
        with self._engine.turn:
            del self._context  # Before the engine can go.

    def set_shapes(
        self, shapes: Sequence[Dims], for_any_shape: bool
    ) -> tuple[int, list[list[int]]]:
        """Returns the scratch memory that is needed, and the shapes of the outputs."""
        context = self._context
        with self._engine.turn:
            for name, shape in zip(self._engine.inputs, shapes, strict=True):
                checked(context.set_input_shape(name, trt.Dims(shape)), "set a shape")
            outputs = [_to_list(context.get_tensor_shape(name)) for name in self._engine.outputs]
            if for_any_shape:
                return context.engine.device_memory_size_v2, outputs
            return context.update_device_memory_size_for_shapes(), outputs

    def enqueue(self, addresses: list[int], scratch: int, scratch_bytes: int, stream: int) -> None:
        context = self._context
        with self._engine.turn:
            context.set_device_memory(scratch, scratch_bytes)
            names = self._engine.inputs + self._engine.outputs
            for name, address in zip(names, addresses, strict=True):
                checked(context.set_tensor_address(name, address), "bind a tensor")
            checked(context.execute_async_v3(stream), "run an engine")

    def can_capture(self, stream: int) -> bool:
        with self._engine.turn:
            return not IS_RTX or bool(self._context.is_stream_capturable(stream))

    def start_profiling(self) -> None:
        self._context.profiler = self._profiler

    def take_layer_times(self) -> list[tuple[str, float]]:
        times, self._profiler.times = self._profiler.times, []
        return times

    def describe_layers(self) -> str:
        inspector = checked(self._context.engine.create_engine_inspector(), "inspect an engine")
        inspector.execution_context = self._context
        return str(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
