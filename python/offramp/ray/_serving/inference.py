"""The gateway's side of a program: the route `infer`."""

import math
from time import perf_counter_ns
from typing import Any

from offramp._core import Error
from offramp._program import Port
from offramp.ray._grouping import Grouping
from offramp.ray._serving import protocol
from offramp.ray._serving.exchange import Exchange, Refusal, Reply
from offramp.ray._serving.merging import LONGEST_WAIT, Queue
from offramp.ray._serving.plan import Plan
from offramp.ray._serving.pool import Pool, convert
from offramp.ray._serving.sequences import Sequences
from offramp.ray._serving.statistics import Statistics
from offramp.ray._signature import Signature, Tensors

_JSON_BYTES_OF_A_NUMBER = 16


class Inference:
    actions = ("infer",)

    def __init__(
        self, pool: Pool, plan: Plan, signature: Signature, statistics: Statistics
    ) -> None:
        self._pool, self._signature, self._statistics = pool, signature, statistics
        self._settings, self._padding = plan.settings, plan.padding
        self._has_rows = not signature.why_no_rows()
        grouping = Grouping(signature, plan.settings.independent_rows, plan.padding)
        self._merges = grouping.merges and not signature.has_state
        self._scheduler = (
            Sequences(pool, plan.settings, statistics)
            if signature.has_state
            else Queue(pool, plan, grouping, statistics)
        )

    def gauges(self) -> dict[str, int]:
        return self._scheduler.gauges()

    def tensors(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        def describe(port: Port) -> dict[str, Any]:
            shape = [extent if isinstance(extent, int) else -1 for extent in port.shape]
            return {"name": port.name, "datatype": protocol.datatype_of(port.dtype), "shape": shape}

        return [*map(describe, self._signature.inputs)], [*map(describe, self._signature.outputs)]

    def scheduling(self) -> dict[str, Any]:
        settings = self._settings
        if self._signature.has_state:
            idle = round(settings.sequence_timeout * 1e6)
            return {"sequence_batching": {"max_sequence_idle_microseconds": idle}}
        if not self._merges:
            return {}
        wait = LONGEST_WAIT if settings.batch_wait is None else settings.batch_wait
        return {
            "max_batch_size": settings.max_batch_size,
            "dynamic_batching": {"max_queue_delay_microseconds": round(wait * 1e6)},
        }

    def limits(self) -> dict[str, object]:
        limits = {
            "max_request_rows": self._has_rows and self._settings.max_request_rows,
            "max_length": self._padding and self._settings.max_length,
            "max_sequences": self._signature.has_state and self._settings.max_sequences,
        }
        ranges = {
            f"range of {port.name}[{axis}]": "{}..{}".format(*self._signature.sizes[extent])
            for port in self._signature.inputs
            for axis, extent in enumerate(port.shape)
            if isinstance(extent, str) and extent in self._signature.sizes and axis >= self._merges
        }
        return {name: value for name, value in (limits | ranges).items() if value}

    async def respond(self, action: str, body: bytes, exchange: Exchange) -> Reply:
        length = exchange.length(protocol.JSON_LENGTH_HEADER)
        size = len(body) if length is None else length
        request = await convert(
            self._pool, size, protocol.parse_request, body, length, self._signature
        )
        if request.sequence_id and not self._signature.has_state:
            raise Error('the request has a "sequence_id", but the model has no state')
        self._expect_within_limits(request.inputs)

        started = perf_counter_ns()
        answer = await self._scheduler.answer(request)
        self._statistics.count_answer(answer.call, perf_counter_ns() - started)

        numbers = sum(x.size for name, x in answer.outputs.items() if not request.outputs[name])
        return await convert(
            self._pool,
            numbers * _JSON_BYTES_OF_A_NUMBER,
            protocol.format_response,
            self._settings.name,
            request._replace(inputs={}),
            answer,
        )

    def _expect_within_limits(self, inputs: Tensors) -> None:
        settings = self._settings
        shapes = {name: x.shape for name, x in inputs.items()}
        self._signature.expect_within_range(shapes, first_axis=int(self._merges))
        most_rows = (self._has_rows and settings.max_request_rows) or math.inf
        for name, shape in shapes.items():
            if self._has_rows and shape[0] > most_rows:
                raise _too_large(name, shape, "max_request_rows", most_rows)
            # An empty tensor takes no bytes, whatever its other extents ask of the model.
            if math.prod(filter(None, shape)) > settings.max_request_bytes:
                raise _too_large(name, shape, "max_request_bytes", settings.max_request_bytes)
            if self._padding and self._padding.longest({name: inputs[name]}) > settings.max_length:
                raise _too_large(name, shape, "max_length", settings.max_length)


def _too_large(name: str, shape: tuple[int, ...], limit: str, value: float) -> Refusal:
    return Refusal(413, f'input "{name}" has shape {list(shape)}, but {limit} is {value}')
