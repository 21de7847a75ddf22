"""What the C++ side calls: the counterpart of its Driver, Engine and Execution interfaces."""

import json
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from offramp import _core
from offramp._tensorrt.builder import build
from offramp._tensorrt.layers import OUR_TYPES, Dims
from offramp._tensorrt.library import IS_RTX, LOGGER, VERSION, checked, created, to_list, trt
from offramp._tensorrt.stripping import supply_weights

__all__ = [
    "IS_RTX",
    "VERSION",
    "Engine",
    "build",
    "builder_command",
    "register_plugins",
    "register_standard_plugins",
]


def builder_command() -> list[str]:
    """The builder process finds its packages where this one does."""
    code = "import sys; sys.path[:] = sys.argv[1:]; import offramp; offramp._core.serve_builds()"
    return [sys.executable, "-c", code, *map(str, sys.path)]


def register_plugins(path: str) -> bool:
    return trt.get_plugin_registry().load_library(path) is not None


def register_standard_plugins() -> None:
    if not IS_RTX:
        checked(trt.init_libnvinfer_plugins(LOGGER, ""), "register its own plugins")


def _create_runtime(dla_core: int | None, allows_host_code: bool) -> Any:
    runtime = created(trt.Runtime, "a runtime")
    if allows_host_code:
        runtime.engine_host_code_allowed = True
    if dla_core is not None:
        if dla_core >= (count := runtime.num_DLA_cores):
            raise _core.Error(f"dla_core is {dla_core}, but this machine has {count} DLA cores")
        runtime.DLA_core = dla_core
    return runtime


class Engine:
    def __init__(
        self,
        plan: memoryview,
        kernel_cache: memoryview,
        inputs: list[str],
        outputs: list[str],
        dla_core: int | None,
        weight_budget: int | None,
        allows_host_code: bool,
        weights: Sequence[tuple[str, _core.Tensor]],
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        # The contexts of TensorRT for RTX share a kernel cache, which it does not promise to guard.
        self.turn: AbstractContextManager[object] = threading.RLock() if IS_RTX else nullcontext()
        self._configs: dict[bool, Any] = {}  # By whether they specialize.
        self._kernels: Any = None
        self._engine: Any = None
        self._runtime = _create_runtime(dla_core, allows_host_code)
        self._engine = checked(self._runtime.deserialize_cuda_engine(plan), "load an engine")
        if weights:
            supply_weights(self._engine, weights)
        self.streams_weights = weight_budget is not None and self._keep_to(weight_budget)
        if not IS_RTX:
            return
        strategy = trt.DynamicShapesKernelSpecializationStrategy
        # A CUDA graph would freeze the slow kernels that stand in while fast ones compile lazily.
        self._configs = {True: self._config(strategy.EAGER), False: self._config(strategy.NONE)}
        self._kernels = checked(self._configs[True].create_runtime_cache(), "create a kernel cache")
        if kernel_cache and not self._kernels.deserialize(kernel_cache):
            _core.take_tensorrt_errors()
        for config in self._configs.values():
            checked(config.set_runtime_cache(self._kernels), "use a kernel cache")

    def __del__(self) -> None:
        # In this order, whichever way Python would clear the attributes.
        del self._configs, self._kernels, self._engine

    def _config(self, strategy: Any) -> Any:
        config = checked(self._engine.create_runtime_config(), "configure an engine")
        config.set_execution_context_allocation_strategy(
            trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        config.dynamic_shapes_kernel_specialization_strategy = strategy
        return config

    def _keep_to(self, budget: int) -> bool:
        """Returns whether any weights are then streamed."""
        streamable: int = self._engine.streamable_weights_size
        if streamable > 0:
            wanted = min(budget, streamable)
            self._engine.weight_streaming_budget_v2 = wanted
            is_held = self._engine.weight_streaming_budget_v2 <= wanted
            checked(is_held, "keep to the budget of weight_streaming")
        return budget < streamable

    def create_execution(self, specializes: bool) -> "Execution":
        settings = self._configs.get(
            specializes, trt.ExecutionContextAllocationStrategy.USER_MANAGED
        )
        with self.turn:
            context = self._engine.create_execution_context(settings)
        return Execution(self, checked(context, "create a context"))

    def kernel_cache(self) -> Any:
        with self.turn:
            return checked(self._kernels.serialize(), "save its kernels") if IS_RTX else b""

    def describe_tensors(self) -> str:
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        return json.dumps([_describe_tensor(self._engine, name) for name in names])


def _describe_tensor(engine: Any, name: str) -> dict[str, Any]:
    shape = to_list(engine.get_tensor_shape(name))
    tensor = {
        "name": name,
        "is_input": engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT,
        "dtype": OUR_TYPES.get(engine.get_tensor_dtype(name).name, ""),
        "shape": shape,
        "is_linear": engine.get_tensor_format(name) == trt.TensorFormat.LINEAR,
        "is_on_host": engine.is_shape_inference_io(name)
        or engine.get_tensor_location(name) == trt.TensorLocation.HOST,
    }
    if tensor["is_input"]:
        ends = engine.get_tensor_profile_shape(name, 0) if -1 in shape else [shape] * 3
        tensor["profile"] = list(map(to_list, ends))
    return tensor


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
            outputs = [to_list(context.get_tensor_shape(name)) for name in self._engine.outputs]
            # Only the engine's figure is said to count the memory that streaming needs.
            if for_any_shape or self._engine.streams_weights:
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
