"""What a replica does with a program. Its calls run on one thread, off the event loop."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any, TypeVar

from offramp._core import Error
from offramp._program import Context, Program
from offramp.ray._batching import Answer, Batcher, Call
from offramp.ray._health import Health
from offramp.ray._serving.plan import Plan
from offramp.ray._serving.protocol import Request
from offramp.ray._signature import Signature, Tensors

Result = TypeVar("Result")

_ORPHAN_SECONDS = 600


class Runner:
    def __init__(self, health: Health) -> None:
        self._health = health
        self._thread = ThreadPoolExecutor(1)

    async def call(self, method: str, *arguments: Any) -> Any:
        """An error goes back as a result, since Ray would wrap one that is raised."""
        try:
            return await getattr(self, method)(*arguments)
        except Exception as error:
            return _logged(error)

    async def stream(self, method: str, *arguments: Any) -> AsyncGenerator[Any, None]:
        try:
            async with aclosing(getattr(self, method)(*arguments)) as items:
                async for item in items:
                    yield item
        except Exception as error:
            yield _logged(error)

    def check_health(self) -> None:
        self._health.check()

    async def ping(self) -> None:
        pass

    async def gauges(self) -> dict[str, int]:
        return {}

    async def apply(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.to_thread(function, *arguments)

    async def _in_turn(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))


class BatchRunner(Runner):
    def __init__(self, program: Program, plan: Plan, signature: Signature) -> None:
        self._batcher = Batcher(program, signature, plan.settings.independent_rows, plan.padding)
        self._max_rows = plan.settings.max_batch_size
        super().__init__(self._batcher.health)

    async def answer(self, requests: list[Request]) -> list[Answer | Exception]:
        inputs = [request.inputs for request in requests]
        answers = await self._in_turn(self._batcher.answer, inputs, self._max_rows)
        return [
            _as_wanted(answer, request) if isinstance(answer, Answer) else answer
            for answer, request in zip(answers, requests, strict=True)
        ]


class SequenceRunner(Runner):
    """Each open sequence has a context, which is kept for another when it ends."""

    def __init__(self, program: Program, plan: Plan, name: str) -> None:
        super().__init__(Health())
        self._program, self._name = program, name
        self._patience = plan.settings.sequence_timeout + _ORPHAN_SECONDS
        self._open: dict[str, tuple[Context, float]] = {}
        self._spare: list[Context] = []

    async def start(self, key: str, request: Request) -> tuple[str, Answer]:
        """Also says which replica this is."""
        return self._name, await self._in_turn(self._start, key, request)

    async def step(self, key: str, request: Request) -> Answer | None:
        """None if the state is not here."""
        return await self._in_turn(lambda: self._step(key, request) if key in self._open else None)

    async def release(self, key: str) -> None:
        await self._in_turn(self._release, key)

    def _start(self, key: str, request: Request) -> Answer:
        # A gateway ends idle sequences itself, unless it has died.
        now = time.monotonic()
        for orphan in [x for x, (_, used) in self._open.items() if now - used > self._patience]:
            self._release(orphan)
        self._open[key] = self._fresh_context(), now
        try:
            answer = self._step(key, request)
        except Exception:
            self._release(key)
            raise
        self._health.note_success(lambda: self._run_first_step(request.inputs))
        return answer

    def _step(self, key: str, request: Request) -> Answer:
        context, _ = self._open[key]
        self._open[key] = context, time.monotonic()
        started = time.perf_counter_ns()
        try:
            outputs = context.run(request.inputs)
        except Exception as error:
            raise self._health.blame(error) from None
        call = Call(infer_ns=time.perf_counter_ns() - started)
        if request.ends:
            self._release(key)
        return _as_wanted(Answer(outputs, call), request)

    def _run_first_step(self, inputs: Tensors) -> None:
        context = self._fresh_context()
        context.run(inputs)
        self._spare.append(context)

    def _fresh_context(self) -> Context:
        if not self._spare:
            return self._program.context()
        context = self._spare.pop()
        context.reset()
        return context

    def _release(self, key: str) -> None:
        if key in self._open:
            self._spare.append(self._open.pop(key)[0])


def _logged(error: Exception) -> Exception:
    if not isinstance(error, Error):
        logging.getLogger("ray.serve").exception("a call failed")
    return error


def _as_wanted(answer: Answer, request: Request) -> Answer:
    return Answer({name: answer.outputs[name] for name in request.outputs}, answer.call)
