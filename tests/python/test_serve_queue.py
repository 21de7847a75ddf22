"""The gateway's queue, limits and statistics, with no cluster. Gates stand in for timing."""

import asyncio
import json

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict
from tritonclient.grpc import model_config_pb2, service_pb2

import offramp
from offramp.ray._serving import exchange
from offramp.ray._serving.gateway import Gateway
from offramp.ray._serving.plan import Settings, plan_program
from support.gateway import Client, Gate, on_a_loop, serving, until
from support.models import model
from support.ray_models import ENCODER, assert_right, compiled, sentence

FOREVER = 1000


@pytest.fixture(scope="module")
def encoder():
    return compiled(ENCODER, shapes={"ids": ((1, 1), (4, 16), (64, 6000))})


@pytest.fixture
def program(encoder):
    return encoder[0]


@pytest.fixture
def plan(encoder):
    def make(replicas=1, **settings):
        return plan_program(Settings(**{"mask": "mask"} | settings), replicas, encoder[1])

    return make


async def merged_rightly(clients, requests):
    for client, request in zip(clients, requests, strict=True):
        assert_right((await client).outputs(), request, ENCODER)
    return [client.json()["parameters"]["merged_requests"] for client in clients]


@on_a_loop
async def test_a_full_batch_does_not_wait(plan, program):
    async with serving(plan(max_batch_size=4, batch_wait=FOREVER), program) as site:
        requests = [sentence(3 + seed, seed) for seed in range(8)]
        assert await merged_rightly([*map(site.infer, requests)], requests) == [4] * 8


@on_a_loop
async def test_a_full_batch_passes_a_request_that_still_waits_for_its_like(plan, program):
    async with serving(plan(mask=None, max_batch_size=2, batch_wait=FOREVER), program) as site:
        first, *others = map(site.infer, [sentence(3), sentence(4), sentence(4)])
        assert await merged_rightly(others, [sentence(4)] * 2) == [2, 2]
        assert await merged_rightly([first, site.infer(sentence(3))], [sentence(3)] * 2) == [2, 2]


@pytest.mark.parametrize("wait", [None, 0, 0.002])
@on_a_loop
async def test_requests_gather_while_the_replica_is_busy(plan, program, wait):
    gate, requests = Gate(program), [sentence(3 + seed, seed) for seed in range(10)]
    async with serving(plan(batch_wait=wait), gate) as site:
        first = site.infer(requests[0])
        await until(gate.is_reached)
        others = [*map(site.infer, requests[1:])]
        await site.until("nv_inference_pending_request_count", 9)
        gate.is_open.set()
        assert await merged_rightly([first, *others], requests) == [1] + [9] * 9


@on_a_loop
async def test_a_long_request_is_not_passed_over(plan, program):
    gate = Gate(program)
    async with serving(plan(max_batch_size=4, batch_wait=0), gate) as site:
        requests = [sentence(4), sentence(300), *[sentence(4)] * 12]
        clients = [*map(site.infer, requests)]
        await site.until("offramp_held_requests", len(requests))
        gate.is_open.set()
        await merged_rightly(clients, requests)
        assert gate.calls[1]["ids"].shape == (2, 300)


@on_a_loop
async def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(plan, program):
    gate = Gate(program)
    async with serving(plan(max_queue=3, batch_wait=0), gate) as site:
        running = site.infer(sentence(3))
        await until(gate.is_reached)
        leaving, staying = site.infer(sentence(30)), site.infer(sentence(5))
        await site.until("nv_inference_pending_request_count", 2)

        refused = await site.infer(sentence(6))
        assert "max_queue is 3" in refused.error(503)
        assert refused.headers["retry-after"] == "1"
        assert (await site.get("/v2/health/ready")).status == 200

        leaving.leave()
        await leaving
        late = site.infer(sentence(7))
        await site.until("nv_inference_pending_request_count", 2)
        running.leave()
        await running
        gate.is_open.set()
        assert await merged_rightly([staying, late], [sentence(5), sentence(7)]) == [2, 2]
        assert max(call["ids"].shape[1] for call in gate.calls) == 7
        metrics = await site.metrics()
        assert metrics["offramp_held_requests"] == 0
        assert metrics["nv_inference_request_failure:CANCELED"] == 2
        assert metrics["nv_inference_request_failure:REJECTED"] == 1


@on_a_loop
async def test_the_queue_holds_a_bounded_number_of_bytes(plan, program):
    async with serving(plan(max_request_bytes=2000, batch_wait=FOREVER), program) as site:
        clients = [site.infer(sentence(100)) for _ in range(18)]
        assert "32000 bytes" in (await clients.pop()).error(503)
        for client in clients:
            client.leave()
            await client
        request = sentence(2, rows=32)
        await merged_rightly([site.infer(request)], [request])


@on_a_loop
async def test_a_body_that_stalls_loses_its_place(plan, monkeypatch):
    monkeypatch.setattr(exchange, "BODY_PATIENCE", 0)
    client = Client(Gateway(None, plan()), "/v2/models/model/infer", None)
    assert "stalled" in (await client).error(408)


@pytest.mark.parametrize(
    ("shape", "settings", "status", "message"),
    [
        ((5000, 1), {}, 413, "max_request_rows is 4096"),
        ((1, 101), {"max_length": 100}, 413, "max_length is 100"),
        ((1, 6001), {}, 400, "at most 6000 on axis 1"),
        ((2**30, 0), {"max_request_rows": None}, 413, "max_request_bytes"),
    ],
)
@on_a_loop
async def test_an_input_beyond_a_limit_never_reaches_a_replica(
    plan, shape, settings, status, message
):
    async with serving(plan(**settings)) as site:
        refused = await site.infer(dict.fromkeys(["ids", "mask"], np.ones(shape, np.int64)))
        assert message in refused.error(status)


@on_a_loop
async def test_large_json_is_read_and_written_by_a_replica(plan, program):
    async with serving(plan()) as site:
        request = sentence(100, rows=200)
        entries = [
            {"name": name, "datatype": "INT64", "shape": x.shape, "data": x.tolist()}
            for name, x in request.items()
        ]
        good, bad = site.post("infer", {"inputs": entries}), site.post("infer", b"[" * 10**5)
        await site.until("offramp_held_requests", 2)
        await site.add_replica(program)
        assert "not JSON" in (await bad).error()
        outputs = (await good).json()["outputs"]
        found = {x["name"]: np.float32(x["data"]).reshape(x["shape"]) for x in outputs}
        assert_right(found, request, ENCODER)


@on_a_loop
async def test_a_batch_outlives_its_replica_and_so_do_the_statistics(plan, program):
    gate, requests = Gate(program), [sentence(3 + seed, seed) for seed in range(4)]
    async with serving(plan(2, max_batch_size=4, batch_wait=FOREVER), gate) as site:
        gate.is_open.set()
        await merged_rightly([*map(site.infer, requests)], requests)
        gate.is_open.clear()
        gate.calls.clear()
        clients = [*map(site.infer, requests)]
        await until(gate.is_reached)
        await site.kill(0)
        await site.add_replica(program)
        assert await merged_rightly(clients, requests) == [4] * 4
        metrics = await site.metrics()
        assert metrics["nv_inference_request_success"] == metrics["nv_inference_count"] == 8
        assert metrics["nv_inference_exec_count"] == 2
        assert metrics["offramp_request_seconds_bucket:+Inf"] == 8


@on_a_loop
async def test_a_request_that_kills_replicas_fails_alone(plan, program):
    loop, requests = asyncio.get_running_loop(), [sentence(n) for n in (4, 13, 5)]

    class Fragile:
        def run(self, inputs):
            if inputs["ids"].shape[1] == 13:
                asyncio.run_coroutine_threadsafe(replace(), loop).result()
            return program.run(inputs)

    async def replace():
        await site.kill(-1)
        await site.add_replica(Fragile())

    async with serving(plan(max_batch_size=3, batch_wait=FOREVER), Fragile()) as site:
        first, fatal, last = map(site.infer, requests)
        assert "died" in (await fatal).error(503)
        await merged_rightly([first, last], requests[::2])
        assert len(site.replicas) == 4


@on_a_loop
async def test_the_configuration_and_statistics_are_tritons_messages(plan, program):
    async with serving(plan(2, max_batch_size=8), program, program) as site:
        for request in sentence(4, rows=3), sentence(4) | {"ids": np.full((1, 4), 99)}:
            await site.infer(request)
        described = (await site.get("/v2/models/model/versions/1/config")).json()
        config = ParseDict(described, model_config_pb2.ModelConfig())
        assert (config.max_batch_size, config.instance_group[0].count) == (8, 2)
        assert config.HasField("dynamic_batching")
        assert [list(x.dims) for x in (*config.input, *config.output)] == [[-1], [-1], [-1, 3], [3]]
        assert config.input[0].data_type == model_config_pb2.TYPE_INT64
        assert config.parameters["range of ids[1]"].string_value == "1..6000"

        counted = (await site.get("/v2/models/stats")).json()
        assert counted == (await site.get("/v2/models/model/stats")).json()
        (stats,) = ParseDict(counted, service_pb2.ModelStatisticsResponse()).model_stats
        assert (stats.inference_count, stats.execution_count) == (3, 1)
        times = stats.inference_stats
        assert times.success.count == times.fail.count == times.queue.count == 1
        assert 0 < times.compute_infer.ns + times.queue.ns < times.success.ns
        assert [(x.batch_size, x.compute_infer.count) for x in stats.batch_stats] == [(3, 1)]


@on_a_loop
async def test_a_model_whose_rows_meet_has_no_batch_axis_in_its_configuration():
    proto = model("(float[batch, 3] x) => (float[batch, 3] y) { y = Softmax<axis = 0>(x) }")
    program, signature = compiled(proto)
    with pytest.raises(offramp.OptionError, match=r"mask would do nothing.*not proved"):
        plan_program(Settings(mask="x"), 1, signature)
    with pytest.warns(UserWarning, match="run alone"):
        plan = plan_program(Settings(batch_wait=FOREVER), 1, signature)
    async with serving(plan, program) as site:
        config = json.loads((await site.get("/v2/models/model/config")).body)
        assert (config["max_batch_size"], config["input"][0]["dims"]) == (0, [-1, 3])
        requests = [{"x": np.eye(3, dtype=np.float32) * n} for n in range(4)]
        for request, client in zip(requests, [*map(site.infer, requests)], strict=True):
            assert_right((await client).outputs(), request, proto)


@pytest.mark.parametrize(
    "settings", [{"tokenizer": "x"}, {"max_sequences": 2}, {"mask": None, "mask_fill": 1}]
)
def test_a_setting_that_would_do_nothing(plan, settings):
    with pytest.raises(offramp.OptionError, match=f"{list(settings)[-1]} would do nothing"):
        plan(**settings)
