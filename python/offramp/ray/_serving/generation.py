"""The gateway's side of a generator: the routes `generate` and `generate_stream`."""

from contextlib import aclosing
from time import perf_counter_ns
from typing import Any

from offramp.ray._batching import Call
from offramp.ray._serving.exchange import Exchange, Reply, to_json
from offramp.ray._serving.plan import Plan
from offramp.ray._serving.pool import Pool, ReplicaLost, convert
from offramp.ray._serving.prompts import Prompt, describe_piece, parse_prompt
from offramp.ray._serving.protocol import heading
from offramp.ray._serving.statistics import Statistics


class Generation:
    actions = ("generate", "generate_stream")

    def __init__(self, pool: Pool, plan: Plan, statistics: Statistics) -> None:
        self._pool, self._name, self._statistics = pool, plan.settings.name, statistics
        self._has_tokenizer = plan.tokenizer is not None

    def gauges(self) -> dict[str, int]:
        return {}

    def tensors(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        ids, text = {"datatype": "INT64", "shape": [-1]}, {"datatype": "BYTES", "shape": [1]}
        outputs = [{"name": "output_ids"} | ids]
        if not self._has_tokenizer:
            return [{"name": "input_ids"} | ids], outputs
        return [{"name": "text_input"} | text], [{"name": "text_output"} | text, *outputs]

    def scheduling(self) -> dict[str, Any]:
        return {"model_transaction_policy": {"decoupled": True}}

    def limits(self) -> dict[str, object]:
        return {}

    async def respond(self, action: str, body: bytes, exchange: Exchange) -> Reply:
        prompt = await convert(self._pool, len(body), parse_prompt, body, self._has_tokenizer)
        streams, started = action == "generate_stream", perf_counter_ns()
        try:
            reply = await self._generate(prompt, streams, exchange)
        except ReplicaLost:
            # Another replica need not repeat the tokens that the client has.
            if exchange.is_streaming:
                raise
            reply = await self._generate(prompt, streams, exchange)
        call = Call(infer_ns=perf_counter_ns() - started)
        self._statistics.count_call(call)
        self._statistics.count_answer(call, call.infer_ns)
        return reply

    async def _generate(self, prompt: Prompt, streams: bool, exchange: Exchange) -> Reply:
        start, body = heading(self._name, prompt.id), b""
        async with aclosing(self._pool.stream("generate", prompt, streams)) as arrivals:
            async for pieces in arrivals:
                self._statistics.generated_tokens += sum(len(piece.tokens) for piece in pieces)
                contents = [start | describe_piece(x, prompt, self._has_tokenizer) for x in pieces]
                if streams:
                    await exchange.send_events(*contents)
                else:
                    body = to_json(*contents)
        return Reply(body)
