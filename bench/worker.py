"""A contender in a process of its own, since TensorRT keeps settings for the life of one."""

import itertools
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from contenders import CONTENDERS, Call
from jobs import Job, relative_error

PROCESSES = multiprocessing.get_context("spawn")
WARM_UP_CALLS = 10
TIMED_CALLS = 40
PATIENCE_SECONDS = 300
CACHES = ["OFFRAMP_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]


def time_calls(call: Call) -> tuple[list[float], list[float]]:
    """Gives the GPU's milliseconds for each of some calls, and the host's microseconds."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(WARM_UP_CALLS + TIMED_CALLS)]
    host = []
    for event in events:
        start = time.perf_counter()
        call()
        host.append((time.perf_counter() - start) * 1e6)
        event.record()
    torch.cuda.synchronize()
    spans = itertools.pairwise(events[WARM_UP_CALLS - 1 :])
    return [first.elapsed_time(last) for first, last in spans], host[WARM_UP_CALLS:]


class Worker:
    """Has the process run the methods of a session. After a failure, every answer is None."""

    def __init__(self, create_session: Callable[[], Any], caches: Path) -> None:
        self.failure = ""
        self._pipe, theirs = PROCESSES.Pipe()
        self._process = PROCESSES.Process(target=_serve, args=(create_session, caches, theirs))
        self._process.start()
        theirs.close()

    def send(self, method: str, *arguments: Any) -> None:
        if not self.failure and self._process.is_alive():
            self._pipe.send((method, arguments))

    def receive(self) -> Any:
        if self.failure:
            return None
        try:
            timely = self._pipe.poll(PATIENCE_SECONDS)
            self.failure, answer = self._pipe.recv() if timely else ("it gave no answer", None)
        except (EOFError, ConnectionError):
            self.failure, answer = "its process died", None
        if self.failure:
            self.stop()
        return answer

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


class Session:
    def __init__(self, job: Job, contender: str) -> None:
        self._job = job
        self._create = CONTENDERS[contender]

    def load(self) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())
        self._contender = self._create(self._job)
        torch.cuda.synchronize()

    def compile(self) -> float:
        """Gives the seconds that it took."""
        start = time.perf_counter()
        self._contender.compile()
        return time.perf_counter() - start

    def select(self, case: str) -> float:
        """Gives the relative error of a replay."""
        self._call, y = self._contender.select(case)
        for _ in range(3):
            y.fill_(torch.nan)
            self._call()
        return relative_error(y, self._job.expectation(case).result)

    def time(self) -> tuple[list[float], list[float]]:
        return time_calls(self._call)


def _serve(create_session: Callable[[], Any], caches: Path, pipe: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ.update({name: str(caches / name.lower()) for name in CACHES})
    torch.set_num_threads(2)
    session = create_session()
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send(("", getattr(session, method)(*arguments)))
        except Exception as error:
            traceback.print_exc()
            pipe.send((f"{type(error).__name__}: {error}".splitlines()[0], None))
