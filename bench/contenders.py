"""The compilers that are compared. All of them replay a CUDA graph on fixed buffers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from jobs import Job

# Queues one run on the current stream.
Call = Callable[[], object]


class Contender(ABC):
    """Making one loads what it needs, which does not count as compiling."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.cases = job.cases(device="cuda")

    @abstractmethod
    def compile(self) -> None:
        """Does all that comes before the first result of each case."""

    @abstractmethod
    def select(self, case: str) -> tuple[Call, Any]:
        """The call for that case, and the tensor that it writes."""


class _Offramp(Contender):
    def __init__(self, job: Job, **options: Any) -> None:
        import offramp

        super().__init__(job)
        self._compile = partial(offramp.compile, job.source, **options)

    def compile(self) -> None:
        program = self._compile()
        self._context = program.context(stream=torch.cuda.current_stream())
        names = [port.name for port in program.inputs]
        self._buffers = {}
        for case, arguments in self.cases.items():
            inputs = dict(zip(names, arguments, strict=True))
            outputs = {name: y.clone() for name, y in self._context.run(inputs).items()}
            self._buffers[case] = inputs, outputs
            _warm_up(self.select(case)[0])

    def select(self, case: str) -> tuple[Call, Any]:
        inputs, outputs = self._buffers[case]
        self._context.bind(inputs, outputs)
        (y,) = outputs.values()
        return self._context.run, y


class _Peer(Contender):
    """It compiles each case apart, for that case's shapes."""

    @abstractmethod
    def prepare(self, case: str) -> Callable[[], Any]:
        """Gives a function that queues a run, and returns the output."""

    def compile(self) -> None:
        self._captured = {}
        for case in self.cases:
            enqueue = self.prepare(case)
            _warm_up(enqueue)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                self._captured[case] = graph, enqueue(), enqueue

    def select(self, case: str) -> tuple[Call, Any]:
        graph, y, _owner_of_the_weights = self._captured[case]
        return graph.replay, y


class _Parser(_Peer):
    def __init__(self, job: Job) -> None:
        import tensorrt_rtx

        super().__init__(job)
        self._trt = tensorrt_rtx
        self._logger = tensorrt_rtx.Logger(tensorrt_rtx.Logger.ERROR)
        self._runtime = tensorrt_rtx.Runtime(self._logger)
        self._engines: list[Any] = []

    def _build(self, case: str) -> bytes:
        trt = self._trt
        builder = trt.Builder(self._logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse_from_file(str(self.job.onnx(case))):
            raise RuntimeError(parser.get_error(0).desc())
        plan = builder.build_serialized_network(network, builder.create_builder_config())
        if plan is None:
            raise RuntimeError("TensorRT built no engine")
        return bytes(plan)

    def prepare(self, case: str) -> Callable[[], Any]:
        kept = self.job.caches("parser") / f"engine{case}.plan"
        if not kept.exists():
            kept.write_bytes(self._build(case))
        engine = self._runtime.deserialize_cuda_engine(kept.read_bytes())
        self._engines.append(engine)
        context = engine.create_execution_context()
        for index, x in enumerate(self.cases[case]):
            context.set_tensor_address(engine.get_tensor_name(index), x.data_ptr())
        y = torch.empty(tuple(engine.get_tensor_shape("y")), dtype=torch.float16, device="cuda")
        context.set_tensor_address("y", y.data_ptr())

        def enqueue() -> Any:
            context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
            return y

        return enqueue


class _Inductor(_Peer):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._module = job.network.module(torch.float16, "cuda")

    def prepare(self, case: str) -> Callable[[], Any]:
        inputs = self.cases[case]
        if inputs[0].ndim == 4:
            self._module.to(memory_format=torch.channels_last)
            inputs = (inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:])
        compiled = torch.compile(self._module, dynamic=False, options={"freezing": True})
        return partial(torch.no_grad()(compiled), *inputs)


def _warm_up(call: Call) -> None:
    for _ in range(3):
        call()
    torch.cuda.synchronize()


PEERS: dict[str, Callable[[Job], Contender]] = {"parser": _Parser, "inductor": _Inductor}

CONTENDERS: dict[str, Callable[[Job], Contender]] = {
    **PEERS,
    "offramp": _Offramp,
    "offramp-tensorrt": partial(_Offramp, backends=["tensorrt"], require_full=True),
    "offramp-cuda": partial(_Offramp, backends=["cuda"], require_full=True),
}
