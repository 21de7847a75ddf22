"""The Open Inference Protocol with no cluster. NVIDIA's client writes and reads the messages."""

import asyncio
import itertools
import json

import ml_dtypes
import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import triton_to_np_dtype

import offramp
from offramp.ray._batching import Answer, Call
from offramp.ray._serving.gateway import Gateway
from offramp.ray._serving.plan import Plan, Settings
from offramp.ray._serving.protocol import JSON_LENGTH_HEADER, expect_datatypes
from offramp.ray._signature import Signature
from support.gateway import Client

INFER = "/v2/models/echo/infer"
INTEGERS = [f"{kind}{bits}" for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)]


def signature_of(dtype):
    ports = [offramp.Port(name, np.dtype(dtype), ("rows", "columns")) for name in "xy"]
    return Signature(ports, ports, {}, [], {})


def send(body=b"", headers=(), dtype="float32", method="POST", path=INFER, error=None):
    """To a model that returns its inputs. `body` may be an iterator over chunks."""

    class Echo:
        async def call(self, _, requests):
            return [error or Answer(request.inputs, Call()) for request in requests]

    async def exchange():
        settings = Settings("echo", independent_rows=False, max_request_bytes=10_000)
        gateway = Gateway(Echo(), Plan(settings, 1, signature_of(dtype)))
        return await Client(gateway, path, body, headers, method)

    return asyncio.run(exchange())


def refusal(response, status=400):
    assert response.status == status
    [(key, message)] = json.loads(response.body).items()
    assert key == "error"
    return message


def message(x=(), **fields):
    entry = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]} | dict(x)
    return json.dumps({"inputs": [entry], "outputs": [{"name": "x"}]} | fields).encode()


@pytest.mark.parametrize("datatype", ["BOOL", "FP16", "BF16", "FP32", "FP64", *INTEGERS])
def test_each_datatype_goes_there_and_back(datatype):
    dtype = triton_to_np_dtype(datatype)
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if datatype in INTEGERS else (-0.375, np.inf)
    arrays = {"y": np.array([[0, *ends]], dtype), "x": np.array([[1], [0]], dtype)}
    # The client holds bfloat16 in float32, and has no JSON for it.
    forms, dtype = ([True], "bfloat16") if datatype == "BF16" else ([True, False], dtype)
    for binary in itertools.product(forms, repeat=2):
        inputs = [
            InferInput(name, x.shape, datatype).set_data_from_numpy(x, form)
            for (name, x), form in zip(arrays.items(), binary, strict=True)
        ]
        outputs = list(map(InferRequestedOutput, "xy", binary))
        body, length = InferenceServerClient.generate_request_body(inputs, outputs)
        response = send(body, {JSON_LENGTH_HEADER: length} if length else {}, dtype)
        length = int(response.headers.get(JSON_LENGTH_HEADER.lower(), 0)) or None
        result = InferenceServerClient.parse_response_body(response.body, header_length=length)
        for name, expected in arrays.items():
            np.testing.assert_array_equal(result.as_numpy(name), expected, strict=True)


def test_a_plain_request_with_nested_data():
    body = message({"datatype": "BF16", "data": [[1, 2.5]]}, id="7")
    assert json.loads(send(body, dtype="bfloat16").body) == {
        "model_name": "echo",
        "model_version": "1",
        "id": "7",
        "parameters": {"merged_requests": 1},
        "outputs": [{"name": "x", "datatype": "BF16", "shape": [1, 2], "data": [1.0, 2.5]}],
    }


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"", "not JSON"),
        (b"\xff{", "not JSON"),
        (b"[" * 9000, "not JSON"),
        (b"[]", "must be an object"),
        (b"{}", 'has no "inputs"'),
        (message(inputs=[1]), "an input must be an object"),
        (message(id=1), '"id" of the request must be text'),
        (message(outputs=[{"name": "z"}]), "no output 'z'"),
        (message(outputs=[{"name": "x"}] * 2), "given twice"),
        (message(outputs=[{"name": "x", "parameters": {"classification": 3}}]), "classification"),
        (message(parameters={"sequence_id": 1}), "sequence_id"),
        (message(parameters={"sequence_start": True}), 'has no "sequence_id"'),
        *[(message(parameters={"sequence_id": x}), "64 bits") for x in (-1, 2**64, True, 1.5, [1])],
        (message(parameters={"sequence_id": "a" * 257}), "256 characters"),
        (message({"name": "\ud800"}), "no input"),
        (message({"datatype": "FP64"}), "takes FP32"),
        (message({"shape": [2]}), "has 1 axes"),
        (message({"shape": [-1, -2]}), "integers from 0"),
        (message({"shape": [True, 2]}), "integers from 0"),
        (message({"shape": [2**30, 2**30]}), "has shape [2]"),
        (message({"data": [[1], [2]]}), "has shape [2, 1]"),
        (message({"data": [1, [2]]}), "cannot hold"),
        (message({"data": None}), 'has no "data"'),
        (message({"parameters": {"binary_data_size": 8}}), "has both"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request(body, expected):
    assert expected in refusal(send(body))


@pytest.mark.parametrize(
    ("datatype", "value"),
    [
        *[("FP32", value) for value in ("1", None, True, 1e39)],
        pytest.param("FP64", 10**400, id="FP64-huge"),
        ("FP16", 70000),
        ("INT32", 1.5),
        ("INT64", 2**63),
        ("UINT8", -1),
        ("BOOL", 2),
    ],
)
def test_a_value_is_never_bent_to_its_datatype(datatype, value):
    body = message({"datatype": datatype, "data": [value, value]})
    assert f"{datatype} cannot hold" in refusal(send(body, dtype=triton_to_np_dtype(datatype)))


@pytest.mark.parametrize(
    ("size", "sent", "length", "expected"),
    [
        (4, 4, None, "needs 8"),
        (8, 7, None, "only 7 are left"),
        (8, 9, None, "1 bytes that belong to no input"),
        (8, 8, 999, "is 999, but the body has"),
        (8, 8, -1, "must be a number of bytes"),
    ],
)
def test_binary_data_of_the_wrong_length(size, sent, length, expected):
    head = message({"data": None, "parameters": {"binary_data_size": size}})
    assert expected in refusal(send(head + bytes(sent), {JSON_LENGTH_HEADER: length or len(head)}))


@pytest.mark.parametrize(("headers", "read"), [({"Content-Length": 20_000}, 0), ({}, 11)])
def test_a_large_request_is_not_read_whole(headers, read):
    chunks = iter([bytes(1000)] * 20)
    assert "10000" in refusal(send(chunks, headers), 413)
    assert len(list(chunks)) == 20 - read


def test_other_errors_have_their_status():
    assert "'other'" in refusal(send(path="/v2/models/other/infer"), 404)
    assert "'2'" in refusal(send(path="/v2/models/echo/versions/2/infer"), 404)
    assert "/v1" in refusal(send(path="/v1"), 404)
    assert "POST" in refusal(send(method="GET"), 405)
    assert "gzip" in refusal(send(headers={"Content-Encoding": "gzip"}), 415)
    assert "memory" in refusal(send(message(), error=offramp.Error("out of GPU memory")), 503)
    assert "fault" in refusal(send(message(), error=RuntimeError("fault")), 500)


def test_a_type_that_the_protocol_lacks():
    with pytest.raises(offramp.Error, match='"x" is of float8_e4m3fn'):
        expect_datatypes(signature_of(ml_dtypes.float8_e4m3fn))
