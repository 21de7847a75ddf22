"""The queue in which requests gather, for all replicas."""

import asyncio
import math
import time
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from offramp.ray._batching import Answer
from offramp.ray._grouping import Grouping, Load, first_group
from offramp.ray._serving.plan import Plan
from offramp.ray._serving.pool import Pool, ReplicaLost, call_again_if_lost, detach
from offramp.ray._serving.protocol import Request
from offramp.ray._serving.statistics import Statistics

_TICK = 1e-3
"""The seconds to which an event loop rounds its timers."""
LONGEST_WAIT = 0.01
_GAP = 0.002
_COMPANY_MEMORY = 1


@dataclass(eq=False)
class _Waiting:
    request: Request
    load: Load
    arrival: float
    answer: asyncio.Future[Answer | Exception] = field(default_factory=asyncio.Future)


class Queue:
    """A batch is formed as late as it can be, around the request that has waited longest.

    One that is not full waits for an idle replica. A full one gains nothing by that, so it goes
    ahead, and the replica finds it there when it is done.
    """

    def __init__(self, pool: Pool, plan: Plan, grouping: Grouping, statistics: Statistics) -> None:
        self._pool, self._grouping, self._statistics = pool, grouping, statistics
        self._replicas = plan.replicas
        self._max_rows, self._wait = plan.settings.max_batch_size, plan.settings.batch_wait
        self._waiting: OrderedDict[_Waiting, None] = OrderedDict()
        self._rows: Counter[Hashable] = Counter()
        self._calls = 0
        self._last_arrival = self._last_company = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def gauges(self) -> dict[str, int]:
        return {"waiting": len(self._waiting)}

    async def answer(self, request: Request) -> Answer:
        load = self._grouping.load_of(request.inputs) or Load(None, self._max_rows)
        entry = _Waiting(request, load, time.monotonic())
        self._last_arrival = entry.arrival
        if self._waiting or self._calls:
            self._last_company = entry.arrival
        self._waiting[entry] = None
        self._rows[load.kind] += load.rows
        try:
            self._dispatch()
            answer = await entry.answer
        finally:
            if entry in self._waiting:
                self._remove(entry)
                self._dispatch()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _remove(self, entry: _Waiting) -> None:
        del self._waiting[entry]
        self._rows[entry.load.kind] -= entry.load.rows
        if not self._rows[entry.load.kind]:
            del self._rows[entry.load.kind]

    def _dispatch(self) -> None:
        while oldest := self._next_to_go():
            alike = [entry for entry in self._waiting if entry.load.kind == oldest.load.kind]
            batch = [alike[index] for index in first_group([x.load for x in alike], self._max_rows)]
            for entry in batch:
                self._remove(entry)
            self._calls += 1
            detach(self._run(batch))

    def _next_to_go(self) -> _Waiting | None:
        """The oldest that waits for nothing but a replica, once there is one for it."""
        if self._calls >= 2 * self._replicas:
            return None
        now = time.monotonic()
        for entry in self._waiting:
            if self._rows[entry.load.kind] >= self._max_rows:
                return entry
            if (delay := self._deadline(entry) - now) < _TICK / 2:
                return entry if self._calls < self._replicas else None
            self._timer = self._timer or asyncio.get_running_loop().call_later(delay, self._wake)
        return None

    def _deadline(self, entry: _Waiting) -> float:
        """With no `batch_wait`, a small batch waits for as long as others keep coming, and a
        client that has had the server to itself does not wait at all."""
        if self._wait is not None:
            return entry.arrival + self._wait
        if entry.arrival - self._last_company > _COMPANY_MEMORY:
            return entry.arrival
        if 2 * self._rows[entry.load.kind] >= self._max_rows:
            return entry.arrival + _GAP
        return min(self._last_arrival + _GAP, entry.arrival + LONGEST_WAIT)

    def _wake(self) -> None:
        self._timer = None
        self._dispatch()

    async def _run(self, batch: list[_Waiting]) -> None:
        try:
            await self._send(batch, is_last_try=len(batch) == 1)
            # If replicas keep dying, one of these may be the cause, and must not fail the others.
            for entry in batch:
                if not entry.answer.done():
                    await self._send([entry], is_last_try=True)
        finally:
            self._calls -= 1
            self._dispatch()

    async def _send(self, batch: list[_Waiting], is_last_try: bool) -> None:
        answers: list[Answer | Exception]
        try:
            answers = await call_again_if_lost(self._pool, "answer", [x.request for x in batch])
        except Exception as error:
            if isinstance(error, ReplicaLost) and not is_last_try:
                return
            answers = [error] * len(batch)
        for call in {id(x.call): x.call for x in answers if isinstance(x, Answer)}.values():
            self._statistics.count_call(call)
        for entry, answer in zip(batch, answers, strict=True):
            if not entry.answer.done():
                entry.answer.set_result(answer)
