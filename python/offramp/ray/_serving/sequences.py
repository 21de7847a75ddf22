"""The protocol's sequence extension: the gateway's table of who has which state."""

import asyncio
import contextlib
import uuid
from dataclasses import dataclass, field
from typing import NamedTuple

from offramp._core import Error
from offramp.ray._batching import Answer
from offramp.ray._serving.exchange import Refusal, busy
from offramp.ray._serving.plan import Settings
from offramp.ray._serving.pool import Pool, ReplicaLost, call_again_if_lost, detach
from offramp.ray._serving.protocol import Request
from offramp.ray._serving.statistics import Statistics


class _State(NamedTuple):
    """Each start draws a new key, so no step can meet the state of an earlier sequence."""

    replica: str
    key: str


@dataclass
class _Sequence:
    id: int | str
    state: _State | None = None
    requests: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    timer: asyncio.TimerHandle | None = None


class Sequences:
    """The steps of a sequence run one at a time, in the order in which they came."""

    def __init__(self, pool: Pool, settings: Settings, statistics: Statistics) -> None:
        self._pool, self._settings, self._statistics = pool, settings, statistics
        self._table: dict[int | str, _Sequence] = {}

    def gauges(self) -> dict[str, int]:
        waiting = sum(max(x.requests - 1, 0) for x in self._table.values())
        return {"waiting": waiting, "sequences": len(self._table)}

    async def answer(self, request: Request) -> Answer:
        sequence = self._enter(request)
        try:
            await sequence.turn.acquire()
        except asyncio.CancelledError:
            self._leave(sequence)
            raise
        # A step that has set out is seen through, or the table would not know where the state is.
        return await asyncio.shield(detach(self._take_turn(sequence, request)))

    def _enter(self, request: Request) -> _Sequence:
        if not request.sequence_id:
            raise Error(
                'the model has state, so a request needs the parameter "sequence_id"\n'
                '  hint: also give "sequence_start" in the first, and "sequence_end" in the last'
            )
        if request.sequence_id not in self._table:
            if not request.starts:
                raise self._not_open(request.sequence_id)
            if len(self._table) >= self._settings.max_sequences:
                raise busy(f"too many sequences: max_sequences is {self._settings.max_sequences}")
            self._table[request.sequence_id] = _Sequence(request.sequence_id)
        sequence = self._table[request.sequence_id]
        sequence.requests += 1
        if sequence.timer:
            sequence.timer.cancel()
        return sequence

    def _leave(self, sequence: _Sequence) -> None:
        sequence.requests -= 1
        if sequence.requests > 0:
            return
        if sequence.state:
            timeout = self._settings.sequence_timeout
            sequence.timer = asyncio.get_running_loop().call_later(timeout, self._expire, sequence)
        else:
            del self._table[sequence.id]

    def _expire(self, sequence: _Sequence) -> None:
        self._discard_state(sequence)
        del self._table[sequence.id]

    def _discard_state(self, sequence: _Sequence) -> None:
        async def release(state: _State) -> None:
            with contextlib.suppress(ReplicaLost):
                await self._pool.call("release", state.key, on=state.replica)

        if sequence.state:
            detach(release(sequence.state))
            sequence.state = None

    async def _take_turn(self, sequence: _Sequence, request: Request) -> Answer:
        try:
            answer = await (self._start if request.starts else self._go_on)(sequence, request)
            if request.ends:
                sequence.state = None
            self._statistics.count_call(answer.call)
            return answer
        finally:
            sequence.turn.release()
            self._leave(sequence)

    async def _start(self, sequence: _Sequence, request: Request) -> Answer:
        self._discard_state(sequence)
        key = uuid.uuid4().hex
        started: tuple[str, Answer] = await call_again_if_lost(self._pool, "start", key, request)
        replica, answer = started
        sequence.state = _State(replica, key)
        return answer

    async def _go_on(self, sequence: _Sequence, request: Request) -> Answer:
        if not (state := sequence.state):
            raise self._not_open(sequence.id)
        with contextlib.suppress(ReplicaLost):
            answer: Answer | None = await self._pool.call(
                "step", state.key, request, on=state.replica
            )
            if answer:
                return answer
        self._discard_state(sequence)
        raise Refusal(
            410,
            f"sequence {sequence.id!r} is lost, since the replica that had its state is gone\n"
            "  hint: start it again",
        )

    def _not_open(self, sequence_id: int | str) -> Error:
        return Error(
            f"sequence {sequence_id!r} is not open: it was never started, has ended, was lost, or "
            f"was idle for {self._settings.sequence_timeout:g} seconds\n"
            '  hint: its first request needs the parameter "sequence_start"'
        )
