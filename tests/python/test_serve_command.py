"""`offramp serve` itself. Starting Ray is costly, so each test does all it can with its server."""

import itertools
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.http as triton

import offramp
from offramp._serve import flags
from support import command
from support.byte_tokenizers import byte_level
from support.gateway import triton_inputs
from support.language_models import language_model
from support.manual import DOCS, code_blocks
from support.ray_models import ENCODER, assert_right, sentence
from support.server import (
    PATIENCE,
    Server,
    addresses_of,
    environment,
    find,
    metrics,
    request,
    until,
)

INFER = "/v2/models/model/infer"
DIRECT = os.environ | {"no_proxy": "*"}


@pytest.fixture
def encoder(tmp_path):
    onnx.save(ENCODER, tmp_path / "encoder.onnx")
    return tmp_path / "encoder.onnx"


def connect(address):
    return triton.InferenceServerClient(
        address, connection_timeout=PATIENCE, network_timeout=PATIENCE
    )


def assert_answered_rightly(client, inputs):
    result = client.infer("model", triton_inputs(inputs))
    assert_right({name: result.as_numpy(name) for name in ("states", "pooled")}, inputs, ENCODER)


class Crowd:
    """32 clients of mixed lengths, and one that sends bad requests."""

    def __init__(self, address):
        self.answered, self.refused = [], []
        self._address, self._is_done = address, threading.Event()
        threads = ThreadPoolExecutor(33)
        self._clients = [threads.submit(self._send_good, seed) for seed in range(32)]
        self._clients.append(threads.submit(self._send_bad))
        threads.shutdown(wait=False)

    def wait_for(self, answers, seconds=PATIENCE * 2):
        goal, end = len(self.answered) + answers, time.monotonic() + seconds
        until(lambda: self._have_ended() or len(self.answered) >= goal or time.monotonic() > end)

    def stop(self, rows):
        """Full batches push out the last requests, which would wait for others."""
        self._is_done.set()
        with connect(self._address) as client:
            while not self._have_ended():
                assert_answered_rightly(client, sentence(4, rows=rows))
                self.answered.append(rows)

    def _have_ended(self):
        ended = [client.result() for client in self._clients if client.done()]
        return len(ended) == len(self._clients)

    def _send_good(self, seed):
        draws = np.random.default_rng(seed)
        with connect(self._address) as client:
            while not self._is_done.is_set():
                assert_answered_rightly(client, sentence(*draws.integers([4, 0], [100, 10**9])))
                self.answered.append(1)

    def _send_bad(self):
        def body(**data):
            entries = [{"name": x, "shape": [1, 20], "data": [data[x]] * 20} for x in data]
            return {"inputs": [entry | {"datatype": "INT64"} for entry in entries]}

        bodies = [body(ids=50, mask=1), b"{", body(ids=-99, mask=1), body(ids=1)]
        for bad in itertools.takewhile(
            lambda _: not self._is_done.is_set(), itertools.cycle(bodies)
        ):
            with request(self._address, INFER, bad) as response:
                assert response.status == 400
                self.refused.append(json.load(response)["error"])


def test_a_crowd_is_merged_and_answered_rightly_while_a_replica_is_killed(encoder):
    # A batch goes only once 16 requests wait, so the machine's speed decides nothing.
    settings = "--max-batch-size=16", "--batch-wait=1000", "--mask=mask", "--workers=2"
    with Server(encoder, *settings) as server:
        crowd = Crowd(server.address)
        crowd.wait_for(100)
        victim, _ = find(server.tree(), "ServeReplica")
        # Replicas take turns, so after a few more batches it holds one that it will never answer.
        # It may also hold so many that too few clients are left to fill another.
        victim.suspend()
        crowd.wait_for(64, seconds=5)
        victim.kill()
        crowd.wait_for(200)
        with connect(server.address) as client:
            (stats,) = client.get_inference_statistics("model")["model_stats"]
        crowd.stop(rows=16)
        assert stats["inference_count"] / stats["execution_count"] >= 8
        assert any("out of range" in message for message in crowd.refused)

        until(lambda: metrics(server.address)["offramp_replicas"] == 2)
        counted = metrics(server.address)
        assert counted["nv_inference_request_success"] == len(crowd.answered)
        assert counted["nv_inference_count"] == sum(crowd.answered)
        assert counted["nv_inference_request_failure:OTHER"] == len(crowd.refused)

        host, port = server.address.split(":")
        with socket.create_connection((host, port), PATIENCE) as connection:
            connection.sendall(b"GET /v2 HTTP/1.1\r\nName: ".ljust(2**16 + 1, b"a"))
            assert connection.recv(12) == b"HTTP/1.1 400"
        assert addresses_of(server.tree()) == {"127.0.0.1"}
        paths = {Path(x.laddr) for x in server.process.net_connections("unix") if x.laddr}
        (folder,) = (path.parent for path in paths if path.name == "gateway")
        assert folder.stat().st_mode & 0o777 == 0o700
        assert server.stop(signal.SIGINT) == []
        assert not folder.exists()
        assert "Traceback" not in server.log()


def test_a_saved_generator_streams_text_to_the_example(tmp_path):
    llama = language_model("llama", vocab_size=256, max_position_embeddings=2**16)
    generator, tokenizer = offramp.Generator(llama, 2**16), byte_level()
    generator.save(tmp_path / "llama.ofr")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (expected,) = generator.generate([tokenizer.encode("Grüße").ids], 40)

    settings = "--tokenizer", tmp_path / "tokenizer.json", "--name=llama", "--cache-tokens=65536"
    with Server(tmp_path / "llama.ofr", *settings) as server:
        url = server.url.removesuffix("/generate")
        example = [sys.executable, DOCS.parent / "examples/stream_text.py", "Grüße", "--url", url]
        printed = subprocess.check_output(example, env=DIRECT, timeout=PATIENCE)
        assert printed.decode() == tokenizer.decode(expected) + "\n"

        endless = {"text_input": "a", "max_tokens": 60_000}
        with request(server.address, "/v2/models/llama/generate_stream", endless) as response:
            assert response.readline().startswith(b"data: ")
            assert metrics(server.address)["offramp_cache_tokens"] == 65536
        until(lambda: metrics(server.address)["offramp_cache_used_tokens"] == 0)
        assert metrics(server.address)["nv_inference_request_failure:CANCELED"] == 1

        tree = server.tree()
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        assert not any(process.is_running() for process in tree)


@pytest.mark.parametrize("process", ["gcs_server", "ServeController"])
def test_a_signal_while_it_starts_leaves_nothing(encoder, full, process):
    if not full:
        pytest.skip("it starts Ray, so it needs --full")
    with Server(encoder, waits=False) as server:
        until(lambda: find(server.tree(), process))
        assert server.stop(signal.SIGTERM) == []


@pytest.mark.pretrained
def test_the_manual(full):
    if not full:
        pytest.skip("it starts two servers, so it needs --full")
    blocks = code_blocks(DOCS / "serving.md")
    printed = []
    for (_, start), (language, client) in zip(blocks[::2], blocks[1::2], strict=True):
        with Server(*shlex.split(start)[2:]) as server:
            program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            code = client.replace("127.0.0.1:8000", server.address)
            printed.append(subprocess.check_output([*program, code], env=DIRECT, timeout=PATIENCE))
    assert printed[0] == b"(1, 4, 384)\n"
    assert json.loads(printed[1])["text_output"]


def refusal(*arguments, status=1, program=command.PYTHON):
    result = subprocess.run(
        [*program, "serve", *map(str, arguments)], env=environment(), capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.startswith("error: ")
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_port_that_is_in_use(encoder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in refusal(encoder, "--port", port)


def test_a_bad_model(encoder):
    encoder.write_bytes(encoder.read_bytes()[:50])
    assert "encoder.onnx" in refusal(encoder, "--port=0")


def test_a_file_that_cannot_be_loaded(tmp_path):
    offramp.compile(ENCODER).save(tmp_path / "model.ofr")
    assert "device is 99" in refusal(tmp_path / "model.ofr", "--port=0", "--device=99", status=2)


def test_without_ray_or_python(encoder):
    code = "import sys; sys.modules['ray'] = None; from offramp.__main__ import *; exit(main())"
    assert "pip install 'offramp[ray]'" in refusal(encoder, program=[sys.executable, "-c", code])
    assert "python -m offramp serve" in refusal(encoder, program=command.NATIVE)
    assert re.search(r"^  serve ", command.succeeds("--help").stdout, re.MULTILINE)


def test_flags_go_to_the_server_the_compiler_or_the_machine():
    given = flags.parse(
        shlex.split(
            "m.onnx --mask m --padded-axis 2 --padded-axis x=1 --no-independent-rows --threads 3 "
            "--precision fp16 --shape x=1x2:2x2:3x2 --checked --max-tokens 9"
        )
    )
    assert (given.host, given.port, given.workers) == ("127.0.0.1", 8000, 1)
    assert given.settings == {
        "mask": "m",
        "padded_axis": {"m": 2, "x": 1},
        "independent_rows": False,
    }
    assert given.machine_options == {"threads": 3}
    shapes = {"x": [[1, 2], [2, 2], [3, 2]]}
    assert given.options == {
        "precision": "fp16",
        "shapes": shapes,
        "checked": True,
        "max_tokens": 9,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "MODEL"),
        ("m --port 70000", "0..65535"),
        ("m --padded-axis x", "must look like"),
        ("m --threads many", "--threads"),
        ("m --prot 1", "unrecognized"),
    ],
)
def test_wrong_usage(text, message):
    with pytest.raises(offramp.OptionError, match=message):
        flags.parse(shlex.split(text))
