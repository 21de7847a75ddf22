"""Models with state, by the protocol's sequence extension, with no cluster."""

import numpy as np
import pytest
import torch

from offramp.ray._serving.plan import Settings, plan_program
from support.gateway import Gate, on_a_loop, serving, until
from support.ray_models import compiled
from support.stateful import EXAMPLE, Recurrent, assert_steps_right


@pytest.fixture(scope="module")
def recurrent():
    return compiled(Recurrent(), example_inputs=EXAMPLE)


@pytest.fixture
def program(recurrent):
    return recurrent[0]


@pytest.fixture
def plan(recurrent):
    return lambda **settings: plan_program(Settings(**settings), 2, recurrent[1])


def step(site, sequence, token, start=False, end=False):
    inputs = {"token": np.array([token])}
    return site.infer(inputs, sequence_id=sequence, sequence_start=start, sequence_end=end)


async def assert_right(clients, tokens):
    assert_steps_right([(await client).outputs()["output"] for client in clients], tokens)


@on_a_loop
async def test_each_sequence_has_its_own_state_and_its_steps_keep_their_order(plan, program):
    torch.manual_seed(0)
    sequences = dict(zip([1, "1", 2**64 - 1, "é"], torch.randint(9, (4, 6)).tolist(), strict=True))
    async with serving(plan(), program, program) as site:
        # The second time, the contexts have been used.
        for _ in range(2):
            rounds = [
                [step(site, name, tokens[n], n == 0, n == 5) for name, tokens in sequences.items()]
                for n in range(6)
            ]
            for clients, tokens in zip(zip(*rounds, strict=True), sequences.values(), strict=True):
                await assert_right(clients, tokens)
        metrics = await site.metrics()
        assert (metrics["offramp_open_sequences"], metrics["nv_inference_exec_count"]) == (0, 48)
        config = (await site.get("/v2/models/model/config")).json()
        assert config["sequence_batching"] == {"max_sequence_idle_microseconds": 60_000_000}


@on_a_loop
async def test_no_step_gets_a_fresh_state_without_asking(plan, program):
    async with serving(plan(), program) as site:
        assert '"sequence_id"' in (await step(site, 0, 1)).error()
        assert "not open" in (await step(site, 7, 1)).error()
        await assert_right([step(site, 7, 1, start=True, end=True)], [1])
        assert "not open" in (await step(site, 7, 1)).error()
        failed, next_one = step(site, 7, 99, start=True), step(site, 7, 1)
        assert "out of range" in (await failed).error()
        assert "not open" in (await next_one).error()
        assert (await site.metrics())["offramp_open_sequences"] == 0


@on_a_loop
async def test_a_bad_step_changes_nothing_and_a_start_begins_again(plan, program):
    async with serving(plan(), program, program) as site:
        first, bad, second = step(site, 1, 3, True), step(site, 1, 99, end=True), step(site, 1, 4)
        assert "out of range" in (await bad).error()
        await assert_right([first, second], [3, 4])
        await assert_right([step(site, 1, 5, start=True), step(site, 1, 6)], [5, 6])


@on_a_loop
async def test_open_sequences_are_limited(plan, program):
    async with serving(plan(max_sequences=2), program) as site:
        first, _ = [await step(site, name, 3, start=True) for name in "ab"]
        assert "max_sequences is 2" in (await step(site, "c", 3, start=True)).error(503)
        await assert_right([first, step(site, "a", 4, end=True)], [3, 4])
        await assert_right([step(site, "c", 5, start=True)], [5])


@on_a_loop
async def test_a_sequence_ends_when_it_is_idle_but_not_while_it_runs(plan, program):
    gate = Gate(program)
    async with serving(plan(max_sequences=1, sequence_timeout=0.001), gate) as site:
        clients = [step(site, 1, 3, start=True), step(site, 1, 4)]
        await until(gate.is_reached)
        gate.is_open.set()
        await assert_right(clients, [3, 4])
        await site.until("offramp_open_sequences", 0)
        assert "idle for 0.001 seconds" in (await step(site, 1, 5)).error()
        await assert_right([step(site, 2, 5, start=True)], [5])


@on_a_loop
async def test_a_step_that_set_out_counts_even_if_its_client_left(plan, program):
    gate = Gate(program)
    async with serving(plan(), gate) as site:
        running, waiting = step(site, 1, 3, start=True), step(site, 1, 8)
        await until(gate.is_reached)
        for client in running, waiting:
            client.leave()
            await client
        gate.is_open.set()
        assert_steps_right([None, (await step(site, 1, 4)).outputs()["output"]], [3, 4])


@pytest.mark.parametrize("during_a_step", [False, True])
@on_a_loop
async def test_a_sequence_dies_with_its_replica_and_says_so(plan, program, during_a_step):
    gate = Gate(program)
    gate.is_open.set()
    async with serving(plan(), gate, program) as site:
        _, safe = [await step(site, name, 3, start=True) for name in ("doomed", "safe")]
        gate.is_open.clear()
        gate.calls.clear()
        if during_a_step:
            lost = step(site, "doomed", 4)
            await until(gate.is_reached)
        await site.kill(0)
        await site.add_replica(program)
        if not during_a_step:
            lost = step(site, "doomed", 4)
        assert "'doomed' is lost" in (await lost).error(410)
        assert "not open" in (await step(site, "doomed", 4)).error()
        await assert_right([safe, step(site, "safe", 4)], [3, 4])
        await assert_right([step(site, "doomed", 5, start=True)], [5])
