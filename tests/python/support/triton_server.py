"""The real Triton Inference Server, on loopback."""

import contextlib
import os
import socket
import subprocess
import time

import pytest
from tritonclient import grpc, http
from tritonclient.utils import np_to_triton_dtype

HOST = "127.0.0.1"
PROGRAM = os.environ.get("TRITON_SERVER")
needed = pytest.mark.skipif(not PROGRAM, reason="it needs Triton: run scripts/test-triton.sh")


class Server:
    """It loads a model when it is asked to."""

    def __init__(self, repository):
        with contextlib.ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(3)]
            ports = [listener.getsockname()[1] for listener in sockets]
        flags = [f"--model-repository={repository}", "--model-control-mode=explicit"]
        for protocol, port in zip(("http", "grpc", "metrics"), ports, strict=True):
            flags += [f"--{protocol}-address={HOST}", f"--{protocol}-port={port}"]
        self.repository, self.log = repository, repository.parent / "triton.log"
        with self.log.open("w") as log:
            self._process = subprocess.Popen([PROGRAM, *flags], stdout=log, stderr=log)
        self.url = f"{HOST}:{ports[0]}"
        self.http = http.InferenceServerClient(self.url)
        self.grpc = grpc.InferenceServerClient(f"{HOST}:{ports[1]}")

    def wait_until_ready(self):
        deadline = time.monotonic() + 120
        while "Started Metrics Service" not in self.log.read_text():
            assert self._process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)

    def stop(self):
        self.http.close()
        self.grpc.close()
        self._process.terminate()
        try:
            assert self._process.wait(120) == 0, self.log.read_text()
        finally:
            self._process.kill()

    def infer(self, model, arrays, protocol=grpc, outputs=(), **settings):
        inputs = [
            protocol.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for name, x in arrays.items()
        ]
        wanted = [protocol.InferRequestedOutput(name) for name in outputs] or None
        if protocol is grpc:
            result = self.grpc.infer(model, inputs, outputs=wanted, **settings)
            names = [output.name for output in result.get_response().outputs]
        else:
            result = self.http.infer(model, inputs, outputs=wanted, **settings)
            names = [output["name"] for output in result.get_response()["outputs"]]
        return {name: result.as_numpy(name) for name in names}

    def rows_and_runs(self, model):
        (totals,) = self.http.get_inference_statistics(model)["model_stats"]
        return totals["inference_count"], totals["execution_count"]
