"""One network at one batch size, and the files that the contenders share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from floors import Work
from networks import NETWORKS, Inputs, LanguageModel, Network, export


@dataclass(frozen=True)
class Expectation:
    """What PyTorch gives in fp32, and how far from that it is in fp16."""

    result: Any
    eager_error: float
    work: Work


def relative_error(y: Any, expected: Any) -> float:
    return float((y.cpu() - expected).abs().max() / expected.abs().max())


@dataclass(frozen=True)
class Job:
    name: str
    batch: int
    folder: Path
    prefers_pt2: bool

    @property
    def network(self) -> Network:
        return NETWORKS[self.name]

    @property
    def source(self) -> Path:
        """What Offramp compiles. ONNX has no way to say that a cache is state."""
        if self.prefers_pt2 or isinstance(self.network, LanguageModel):
            return self._file(".pt2")
        return self.onnx("")

    def onnx(self, case: str) -> Path:
        return self._file(f"{case}.onnx")

    def expected(self, case: str) -> Path:
        return self._file(f"{case}.pt")

    def expectation(self, case: str) -> Expectation:
        loaded: Expectation = torch.load(self.expected(case), weights_only=False)
        return loaded

    def caches(self, peer: str) -> Path:
        """Where a peer keeps what it has compiled."""
        return self._file(f"-{peer}")

    def cases(self, dtype: Any = torch.float16, device: str = "cpu") -> dict[str, Inputs]:
        calls = self.network.calls(self.batch, dtype)
        return {case: tuple(x.to(device) for x in inputs) for case, inputs in calls.items()}

    def _file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}-{self.batch}{suffix}"


def write_files(job: Job, with_onnx: bool) -> None:
    """Saves what PyTorch gives in fp32, and the model in fp16, unless they are there already."""
    torch.set_num_threads(2)
    if not all(job.expected(case).exists() for case in job.cases()):
        _write_expected(job)
    if job.source.suffix == ".pt2" and not job.source.exists():
        module = job.network.module(torch.float16)
        torch.export.save(job.network.exported(module, job.batch), job.source)
    with_onnx = with_onnx or job.source.suffix == ".onnx"
    if with_onnx and not all(job.onnx(case).exists() for case in job.cases()):
        _write_onnx(job)


def _write_expected(job: Job) -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    exact, half = (job.network.module(dtype, "cuda") for dtype in (torch.float32, torch.float16))
    halves = job.cases(torch.float16, "cuda")
    for case, inputs in job.cases(torch.float32, "cuda").items():
        result = exact(*inputs).cpu()
        work, y = Work.of(half, halves[case])
        torch.save(Expectation(result, relative_error(y, result), work), job.expected(case))


def _write_onnx(job: Job) -> None:
    module = job.network.module(torch.float16)
    earlier = None
    for case, inputs in job.cases().items():
        if earlier:
            module(*earlier)
        export(module, inputs, job.onnx(case))
        earlier = inputs
