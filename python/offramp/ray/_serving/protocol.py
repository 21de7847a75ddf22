"""The messages of the Open Inference Protocol, with its extension for binary tensors."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from offramp._core import Error
from offramp._program import Port
from offramp.ray._batching import Answer
from offramp.ray._serving.exchange import Reply, to_json
from offramp.ray._serving.fields import field, parse_json
from offramp.ray._signature import Signature, Tensors

MODEL_VERSION = "1"
JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

_DATATYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{
        f"{kind}{bits}": f"{kind.upper()}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
}
# Those of Triton's other extensions. To ignore one would be to answer another question.
_REFUSED_PARAMETERS = ("classification", "shared_memory_region")
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}}
_LONGEST_SEQUENCE_ID = 256


class Request(NamedTuple):
    id: str | None
    inputs: Tensors
    outputs: dict[str, bool]
    """Those that are wanted, in order, and whether as binary."""
    sequence_id: int | str = 0
    starts: bool = False
    ends: bool = False


def expect_datatypes(signature: Signature) -> None:
    for port in signature.inputs + signature.outputs:
        if port.dtype.name not in _DATATYPES:
            raise Error(f'"{port.name}" is of {port.dtype}, which the protocol cannot carry')


@cache
def datatype_of(dtype: np.dtype[Any]) -> str:
    return _DATATYPES[dtype.name]


def parse_request(body: bytes, json_length: int | None, signature: Signature) -> Request:
    """The first `json_length` bytes are JSON, and the rest are the binary inputs, in order."""
    length = len(body) if json_length is None else json_length
    if length > len(body):
        raise Error(f"{JSON_LENGTH_HEADER} is {length}, but the body has {len(body)} bytes")
    message = parse_json(body[:length])

    where = "the request"
    binary = memoryview(body)[length:]
    inputs = {}
    for port, entry in _named(field(message, "inputs", list, where), signature.inputs, "input"):
        inputs[port.name], binary = _parse_input(entry, port, binary)
    if binary:
        raise Error(f"the body has {len(binary)} bytes that belong to no input")

    settings = _parameters(message, where)
    as_binary = field(settings, "binary_data_output", bool, where, False)
    wanted = field(message, "outputs", list, where, [])
    outputs = {}
    for port, entry in _named(wanted, signature.outputs, "output"):
        output = f'output "{port.name}"'
        parameters = _parameters(entry, output)
        outputs[port.name] = field(parameters, "binary_data", bool, output, as_binary)
    everything = {port.name: as_binary for port in signature.outputs}
    identity = field(message, "id", str, where, None)
    return Request(identity, inputs, outputs or everything, *_parse_sequence(settings))


def format_response(model: str, request: Request, answer: Answer) -> Reply:
    entries: list[dict[str, Any]] = []
    blobs = []
    for name, as_binary in request.outputs.items():
        array = answer.outputs[name]
        entry: dict[str, Any] = {
            "name": name,
            "datatype": datatype_of(array.dtype),
            "shape": array.shape,
        }
        if as_binary:
            blobs.append(array.tobytes())
            entries.append(entry | {"parameters": {"binary_data_size": array.nbytes}})
        else:
            entries.append(entry | {"data": array.ravel().tolist()})
    parameters = {"merged_requests": answer.call.requests}
    text = to_json(heading(model, request.id) | {"parameters": parameters, "outputs": entries})
    if not blobs:
        return Reply(text)
    headers = {JSON_LENGTH_HEADER: str(len(text))}
    return Reply(b"".join([text, *blobs]), "application/octet-stream", headers)


def heading(model: str, request_id: str | None) -> dict[str, Any]:
    """What every response starts with."""
    identity = {} if request_id is None else {"id": request_id}
    return {"model_name": model, "model_version": MODEL_VERSION, **identity}


def _parse_sequence(parameters: Mapping[str, Any]) -> tuple[int | str, bool, bool]:
    starts = field(parameters, "sequence_start", bool, "the request", False)
    ends = field(parameters, "sequence_end", bool, "the request", False)
    match parameters.get("sequence_id"):
        case None | 0 | "" if starts or ends:
            raise Error('the request starts or ends a sequence, but has no "sequence_id"')
        case None:
            return 0, False, False
        case int(number) if 0 <= number < 2**64 and type(number) is int:
            return number, starts, ends
        case str(text) if len(text) <= _LONGEST_SEQUENCE_ID:
            return text, starts, ends
    raise Error(
        '"sequence_id" must be an unsigned integer of 64 bits, '
        f"or text of at most {_LONGEST_SEQUENCE_ID} characters"
    )


def _parameters(holder: Any, where: str) -> Mapping[str, Any]:
    parameters: dict[str, Any] = field(holder, "parameters", dict, where, {})
    for name in _REFUSED_PARAMETERS:
        if parameters.get(name):
            raise Error(f'{where} has the parameter "{name}", which is not supported')
    return parameters


def _named(entries: list[Any], ports: Sequence[Port], role: str) -> list[tuple[Port, Any]]:
    known = {port.name: port for port in ports}
    found = {}
    for entry in entries:
        name = field(entry, "name", str, f"an {role}")
        if name not in known:
            raise Error(f"the model has no {role} {name[:200]!r}; its {role}s are {list(known)}")
        if name in found:
            raise Error(f'{role} "{name}" is given twice')
        found[name] = known[name], entry
    return list(found.values())


def _parse_input(entry: Any, port: Port, binary: memoryview) -> tuple[NDArray[Any], memoryview]:
    """Also gives the binary data that is left."""
    where = f'input "{port.name}"'
    datatype, expected = field(entry, "datatype", str, where), datatype_of(port.dtype)
    if datatype != expected:
        raise Error(f"{where} holds {datatype[:200]!r}, but the model takes {expected}")
    shape = field(entry, "shape", list, where)
    if len(shape) != len(port.shape):
        raise Error(f"{where} has {len(shape)} axes, but the model takes {list(port.shape)}")
    if not all(type(extent) is int and 0 <= extent < 2**31 for extent in shape):
        raise Error(f"the shape of {where} must hold integers from 0 to {2**31 - 1}")

    size = field(_parameters(entry, where), "binary_data_size", int, where, None)
    needed = math.prod(shape) * port.dtype.itemsize
    if size is None:
        values = from_json(field(entry, "data", list, where), port.dtype, shape, where)
    elif entry.get("data") is not None:
        raise Error(f'{where} has both "data" and "binary_data_size"')
    elif size != needed:
        raise Error(f"{where} has {size} bytes, but the shape {shape} needs {needed}")
    elif size > len(binary):
        raise Error(f"{where} has {size} bytes, but only {len(binary)} are left in the body")
    else:
        # Either way a copy, which aligns the values.
        raw, binary = np.frombuffer(binary[:size], np.uint8), binary[size:]
        values = raw != 0 if port.dtype.kind == "b" else raw.copy().view(port.dtype)
    try:
        return values.reshape(shape), binary
    except ValueError:
        raise Error(f"the shape of {where}, {shape}, is too large") from None


def from_json(data: list[Any], dtype: np.dtype[Any], shape: list[int], where: str) -> NDArray[Any]:
    values = data
    if len(data) != math.prod(shape) or (data and type(data[0]) is list):
        # As objects, since NumPy would make numbers of text and of true, and cut 1.5 to 1.
        nested = np.array(data, dtype=object)
        if list(nested.shape) != shape:
            raise Error(f"the data of {where} has shape {list(nested.shape)}, and not {shape}")
        values = nested.ravel().tolist()
    allowed = _JSON_TYPES.get(dtype.kind, {int, float})
    unfit = Error(f"the data of {where} has a value that {datatype_of(dtype)} cannot hold")
    if not set(map(type, values)) <= allowed:
        raise unfit
    if float not in allowed:
        limits = np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
        if values and not limits.min <= min(values) <= max(values) <= limits.max:
            raise unfit
        return np.array(values, dtype)
    try:
        exact = np.array(values, np.float64)
    except OverflowError:
        raise unfit from None
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    if (np.isinf(rounded) & np.isfinite(exact)).any():
        raise unfit
    return rounded
