"""Tests that share one cluster. test_ray_cluster.py runs them, in the environment they need."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import psutil
import pyarrow
import pyarrow.parquet
import pytest
import ray
import tritonclient.http as triton
from ray import serve
from ray.cluster_utils import Cluster
from tritonclient.utils import InferenceServerException

import offramp
from support import server
from support.gateway import events_in, triton_inputs
from support.manual import DOCS, code_blocks
from support.models import floats, model
from support.ray_models import EMBEDDER, assert_right, tokens

LOOPBACK = "127.0.0.1"
LIMIT = 100_000
PATIENCE = 300


@pytest.fixture(scope="module", autouse=True)
def cluster():
    """The head has no cores to give, so all work is on the other node. Its GPU is only a count."""
    common = {"node_ip_address": LOOPBACK, "resources": {"TPU": 0}}
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=0, include_dashboard=False, no_monitor=True, **common)
        cluster.add_node(num_cpus=2, num_gpus=1, **common)
        ray.init(address=cluster.address, _node_ip_address=LOOPBACK)
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == [LOOPBACK] * 2
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_a_job_whose_worker_is_killed_returns_every_row_once(tmp_path):
    inputs, victim = tokens(120, 4), tmp_path / "victim"
    table = pyarrow.table(
        {"row": range(120), "note": [None, 2**60 + 1] * 60}
        | {name: list(values) for name, values in inputs.items()}
    )

    def die_midway(block):
        # Ray fuses this step with the next, so it runs in the worker that holds the program.
        assert "offramp.ray._data" in sys.modules
        if block["row"][0].as_py() == 60 and not victim.exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return block.append_column("pid", [[os.getpid()] * len(block)])

    dataset = ray.data.from_arrow([table.slice(start, 20) for start in range(0, 120, 20)])
    dataset = dataset.map_batches(die_midway, batch_format="pyarrow", udf_modifying_row_count=False)
    shapes = {"ids": ((1, 1), (4, 4), (8, 16))}
    rows = offramp.ray.infer(dataset, EMBEDDER, batch_size=20, workers=1, shapes=shapes).take_all()

    rows.sort(key=lambda row: row["row"])
    assert [row["row"] for row in rows] == list(range(120))
    assert [row["note"] for row in rows] == table["note"].to_pylist()
    assert int(victim.read_text()) in {row["pid"] for row in rows[:60]}
    assert rows[60]["pid"] != int(victim.read_text())
    outputs = {name: np.stack([row[name] for row in rows]) for name in ("states", "pooled")}
    assert_right(outputs, inputs)


@pytest.fixture
def manual(tmp_path, monkeypatch):
    """The examples of docs/ray.md, which are to join this cluster and start none."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "init", lambda: None)
    batch, serving, request = (code for _, code in code_blocks(DOCS / "ray.md"))
    return {"batch": batch, "serving": serving, "request": request}


def save_classifier(input_name):
    weights = floats(2, 3)
    text = f"(float[N, 2] {input_name}) => (y) {{ y = MatMul({input_name}, w) }}"
    onnx.save(model(text, w=weights), "model.onnx")
    return weights


# Before the deployment below takes the only GPU.
def test_the_manuals_batch_job(manual):
    weights, pixels = save_classifier("pixels"), floats(5, 2)
    os.mkdir("images")
    table = pyarrow.table({"id": range(5), "pixels": list(pixels)})
    pyarrow.parquet.write_table(table, "images/0.parquet")
    # This cluster's workers started in another folder.
    exec(re.sub(r'_parquet\("', rf"\g<0>{os.getcwd()}/", manual["batch"]), {})
    scores = pyarrow.parquet.read_table("scores").sort_by("id").to_pydict()
    assert list(scores) == ["id", "y"]
    np.testing.assert_allclose(scores["y"], pixels @ weights, atol=4e-3)


@pytest.fixture(scope="module")
def address():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"port": port})

    def deploy():
        application = offramp.ray.deployment(
            EMBEDDER,
            name="embedder",
            max_batch_size=4,
            batch_wait=0.5,
            max_request_bytes=LIMIT,
            worker_options={"num_gpus": 1},
        )
        return os.getpid(), application

    # As under `serve deploy`, the process that builds the application is gone before it starts.
    builder, application = ray.get(ray.remote(max_calls=1, num_cpus=0)(deploy).remote())
    assert builder != os.getpid()
    serve.run(application)
    return f"{LOOPBACK}:{port}"


def connect(address):
    return triton.InferenceServerClient(
        address, connection_timeout=PATIENCE, network_timeout=PATIENCE
    )


def infer(address, inputs, binary=True, name="embedder", **arguments):
    given = triton_inputs(inputs, binary)
    with connect(address) as client:
        result = client.infer(name, given, **arguments)
    response = result.get_response()
    return {x["name"]: result.as_numpy(x["name"]) for x in response["outputs"]}, response


def test_tritonclient_sees_health_and_metadata(address):
    with connect(address) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("embedder", "1")
        assert not client.is_model_ready("other")
        assert client.get_server_metadata()["extensions"][0] == "binary_tensor_data"
        assert client.get_model_config("embedder")["max_batch_size"] == 4
        assert client.get_model_metadata("embedder")["inputs"] == [
            {"name": "ids", "datatype": "INT64", "shape": [-1, -1]},
            {"name": "bias", "datatype": "FP32", "shape": [-1, 3]},
        ]


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_gets_right_answers(address, binary):
    inputs = tokens(5, 7)
    wanted = None if binary else [triton.InferRequestedOutput("pooled", binary_data=False)]
    outputs, response = infer(address, inputs, binary, outputs=wanted, request_id="first")
    assert list(outputs) == (["states", "pooled"] if binary else ["pooled"])
    assert response["id"] == "first"
    assert_right(outputs, inputs)


def test_requests_are_merged_and_a_bad_one_fails_alone(address):
    def send(inputs):
        try:
            outputs, response = infer(address, inputs)
        except InferenceServerException as error:
            return error
        assert_right(outputs, inputs)
        return response["parameters"]["merged_requests"]

    requests = [tokens(1, 4 + seed % 2, seed) for seed in range(16)]
    requests[5]["ids"][0, 0] = 50
    with ThreadPoolExecutor(len(requests)) as threads:
        results = list(threads.map(send, requests))
    refusal = results.pop(5)
    assert refusal.status() == "400"
    assert "50" in refusal.message()
    assert 1 < max(results) <= 4


def test_a_large_request_is_refused_before_its_body_is_sent(address):
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    connection.request("POST", "/v2/models/embedder/infer", headers={"Content-Length": 2**40})
    response = connection.getresponse()
    assert response.status == 413
    assert str(LIMIT) in json.load(response)["error"]
    connection.close()
    with pytest.raises(InferenceServerException, match="max_request_bytes"):
        infer(address, tokens(1000, 100))


def test_the_manuals_service_beside_another(address, manual, monkeypatch):
    def run_beside(application, blocking, run=serve.run):
        run(application, name="manual", route_prefix="/manual")

    weights = save_classifier("x")
    monkeypatch.setattr(serve, "run", run_beside)
    exec(manual["serving"], {})
    before, after = manual["request"].split("127.0.0.1:8000")
    command = ["bash", "-ec", f"{before}{address}/manual{after}"]
    printed = subprocess.check_output(command, env=os.environ | {"no_proxy": "*"}, timeout=PATIENCE)
    (output,) = json.loads(printed)["outputs"]
    np.testing.assert_allclose(output["data"], [0.5, 1] @ weights, rtol=1e-5)


def test_sequences_stay_with_their_replicas(address):
    from support.stateful import EXAMPLE, Recurrent, assert_steps_right

    application = offramp.ray.deployment(
        Recurrent(), example_inputs=EXAMPLE, workers=2, worker_options={"num_cpus": 0}
    )
    serve.run(application, name="state", route_prefix="/state")

    def step(sequence, token, **flags):
        arguments = {"name": "model", "sequence_id": sequence, **flags}
        return infer(f"{address}/state", {"token": np.array([token])}, **arguments)[0]["output"]

    # Each goes to either replica, so that both have some in all but one of 500,000 runs.
    outputs = {n: [step(n, n % 9, sequence_start=True), step(n, 2)] for n in range(1, 21)}
    victim, _ = server.find(psutil.Process().children(recursive=True), r"Replica:state:model(?!-)")
    victim.kill()
    lost = 0
    for n, steps in outputs.items():
        try:
            steps.append(step(n, 3, sequence_end=True))
        except InferenceServerException as error:
            lost += error.status() == "410"
            steps.append(None)
        assert_steps_right(steps, [n % 9, 2, 3])
    assert 0 < lost == sum(steps[-1] is None for steps in outputs.values()) < 20


def test_a_generator_streams_and_a_dropped_stream_ends(address, full):
    if not full:
        pytest.skip("it starts two more replicas, so it needs --full")
    from support.language_models import language_model

    generator = offramp.Generator(language_model("llama", max_position_embeddings=2**16), 2**16)
    application = offramp.ray.deployment(generator, name="llama", worker_options={"num_cpus": 0})
    serve.run(application, name="llama", route_prefix="/llama")
    address, path = f"{address}/llama", "/v2/models/llama/generate_stream"

    with server.request(address, path, {"input_ids": [5], "max_tokens": 9}) as response:
        ids = [token for event in events_in(response.read()) for token in event["output_ids"]]
    assert [ids] == generator.generate([[5]], 9)
    with server.request(address, path, {"input_ids": [5], "max_tokens": 60_000}) as response:
        response.readline()
        assert server.metrics(address)["offramp_cache_used_tokens"] > 0
    server.until(lambda: server.metrics(address)["offramp_cache_used_tokens"] == 0)
    assert server.metrics(address)["offramp_generated_tokens"] < 60_000


def test_the_cluster_listens_on_loopback_alone(address):
    assert server.addresses_of(psutil.Process().children(recursive=True)) == {LOOPBACK}
