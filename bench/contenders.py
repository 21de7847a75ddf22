"""Each contender makes a model ready, and returns a call that queues one run on the current stream.

All of them replay a CUDA graph on fixed buffers.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

Call = Callable[[], object]


def _offramp(driver: str, path: Path, _module: Callable[[], Any], x: Any, y: Any) -> Call:
    import offramp

    program = offramp.compile(
        path, backends=["tensorrt"], require_full=True, tensorrt_driver=driver
    )
    context = program.context(stream=torch.cuda.current_stream())
    context.bind({"x": x}, {"y": y})
    return context.run


def _parser(path: Path, _module: Callable[[], Any], x: Any, y: Any) -> Call:
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(path)):
        raise RuntimeError(parser.get_error(0).desc())
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(plan)
    context = engine.create_execution_context()
    context.set_tensor_address("x", x.data_ptr())
    context.set_tensor_address("y", y.data_ptr())
    enqueue = partial(context.execute_async_v3, torch.cuda.current_stream().cuda_stream)
    return _Captured(enqueue, engine, runtime, logger)


def _inductor(_path: Path, module: Callable[[], Any], x: Any, y: Any) -> Call:
    model = module().to("cuda", y.dtype)
    if x.ndim == 4:
        model = model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    compiled = torch.compile(model, options={"freezing": True})
    with torch.no_grad():
        captured = _Captured(lambda: compiled(x))
    captured()
    y.copy_(captured.result)
    return captured


class _Captured:
    def __init__(self, enqueue: Call, *owners: object) -> None:
        self._owners = (enqueue, *owners)
        for _ in range(3):
            enqueue()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
            self.result = enqueue()

    def __call__(self) -> None:
        self._graph.replay()


# Each takes the ONNX file, a maker of the PyTorch module, the input, and the output to fill.
CONTENDERS: dict[str, Callable[[Path, Callable[[], Any], Any, Any], Call]] = {
    "parser": _parser,
    "inductor": _inductor,
    "offramp-python": partial(_offramp, "python"),
    "offramp-cpp": partial(_offramp, "cpp"),
}
