"""The messages of the Open Inference Protocol, with its extension for binary tensors."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from offramp._core import Error
from offramp._program import Port
from offramp.ray._batching import Answer, Tensors
from offramp.ray._signature import Signature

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
_REFUSED_PARAMETERS = ("classification", "sequence_id", "shared_memory_region")
_KINDS = {bool: "true or false", dict: "an object", int: "an integer", list: "a list", str: "text"}
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}}
_REQUIRED: Any = object()

Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Request:
    id: str | None
    inputs: Tensors
    outputs: dict[str, bool]
    """Those that are wanted, in order, and whether as binary."""


def expect_datatypes(signature: Signature) -> None:
    for port in signature.inputs + signature.outputs:
        if port.dtype.name not in _DATATYPES:
            raise Error(f'"{port.name}" is of {port.dtype}, which the protocol cannot carry')


def describe_model(name: str, signature: Signature) -> dict[str, Any]:
    def describe(port: Port) -> dict[str, Any]:
        shape = [extent if isinstance(extent, int) else -1 for extent in port.shape]
        return {"name": port.name, "datatype": _DATATYPES[port.dtype.name], "shape": shape}

    return {
        "name": name,
        "versions": [MODEL_VERSION],
        "platform": "offramp",
        "inputs": list(map(describe, signature.inputs)),
        "outputs": list(map(describe, signature.outputs)),
    }


def parse_request(body: bytes, json_length: int | None, signature: Signature) -> Request:
    """The first `json_length` bytes are JSON, and the rest are the binary inputs, in order."""
    length = len(body) if json_length is None else json_length
    if length > len(body):
        raise Error(f"{JSON_LENGTH_HEADER} is {length}, but the body has {len(body)} bytes")
    try:
        message = json.loads(body[:length])
    except (RecursionError, ValueError) as error:
        raise Error(f"the request is not JSON: {error}") from None

    where = "the request"
    binary = memoryview(body)[length:]
    inputs = {}
    for port, entry in _named(_field(message, "inputs", list, where), signature.inputs, "input"):
        inputs[port.name], binary = _parse_input(entry, port, binary)
    if binary:
        raise Error(f"the body has {len(binary)} bytes that belong to no input")

    as_binary = _field(_parameters(message, where), "binary_data_output", bool, where, False)
    wanted = _field(message, "outputs", list, where, [])
    outputs = {}
    for port, entry in _named(wanted, signature.outputs, "output"):
        output = f'output "{port.name}"'
        parameters = _parameters(entry, output)
        outputs[port.name] = _field(parameters, "binary_data", bool, output, as_binary)
    everything = {port.name: as_binary for port in signature.outputs}
    return Request(_field(message, "id", str, where, None), inputs, outputs or everything)


def format_response(model: str, request: Request, answer: Answer) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary outputs follow that."""
    entries: list[dict[str, Any]] = []
    blobs = []
    for name, as_binary in request.outputs.items():
        array = answer.outputs[name]
        entry: dict[str, Any] = {
            "name": name,
            "datatype": _DATATYPES[array.dtype.name],
            "shape": array.shape,
        }
        if as_binary:
            blobs.append(array.tobytes())
            entries.append(entry | {"parameters": {"binary_data_size": array.nbytes}})
        else:
            entries.append(entry | {"data": array.ravel().tolist()})
    message = {
        "model_name": model,
        "model_version": MODEL_VERSION,
        **({} if request.id is None else {"id": request.id}),
        "parameters": {"merged_requests": answer.merged_requests},
        "outputs": entries,
    }
    text = json.dumps(message, separators=(",", ":")).encode()
    return b"".join([text, *blobs]), len(text) if blobs else None


def _field(holder: Any, key: str, kind: type[Kind], where: str, default: Any = _REQUIRED) -> Kind:
    if not isinstance(holder, dict):
        raise Error(f"{where} must be an object")
    value: Kind = default if holder.get(key) is None else holder[key]
    if value is _REQUIRED:
        raise Error(f'{where} has no "{key}"')
    if value is not default and type(value) is not kind:
        raise Error(f'"{key}" of {where} must be {_KINDS[kind]}')
    return value


def _parameters(holder: Any, where: str) -> Mapping[str, Any]:
    parameters: dict[str, Any] = _field(holder, "parameters", dict, where, {})
    for name in _REFUSED_PARAMETERS:
        if parameters.get(name):
            raise Error(f'{where} has the parameter "{name}", which is not supported')
    return parameters


def _named(entries: list[Any], ports: Sequence[Port], role: str) -> list[tuple[Port, Any]]:
    known = {port.name: port for port in ports}
    found = {}
    for entry in entries:
        name = _field(entry, "name", str, f"an {role}")
        if name not in known:
            raise Error(f"the model has no {role} {name[:200]!r}; its {role}s are {list(known)}")
        if name in found:
            raise Error(f'{role} "{name}" is given twice')
        found[name] = known[name], entry
    return list(found.values())


def _parse_input(entry: Any, port: Port, binary: memoryview) -> tuple[NDArray[Any], memoryview]:
    """Also gives the binary data that is left."""
    where = f'input "{port.name}"'
    datatype, expected = _field(entry, "datatype", str, where), _DATATYPES[port.dtype.name]
    if datatype != expected:
        raise Error(f"{where} holds {datatype[:200]!r}, but the model takes {expected}")
    shape = _field(entry, "shape", list, where)
    if len(shape) != len(port.shape):
        raise Error(f"{where} has {len(shape)} axes, but the model takes {list(port.shape)}")
    if not all(type(extent) is int and 0 <= extent < 2**31 for extent in shape):
        raise Error(f"the shape of {where} must hold integers from 0 to {2**31 - 1}")

    size = _field(_parameters(entry, where), "binary_data_size", int, where, None)
    needed = math.prod(shape) * port.dtype.itemsize
    if size is None:
        values = _from_json(_field(entry, "data", list, where), port.dtype, shape, where)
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


def _from_json(data: list[Any], dtype: np.dtype[Any], shape: list[int], where: str) -> NDArray[Any]:
    # As objects, since NumPy would make numbers of text and of true, and cut 1.5 to 1.
    nested = np.array(data, dtype=object)
    if list(nested.shape) not in (shape, [math.prod(shape)]):
        raise Error(f"the data of {where} has shape {list(nested.shape)}, and not {shape}")
    values = nested.ravel().tolist()
    allowed = _JSON_TYPES.get(dtype.kind, {int, float})
    unfit = Error(f"the data of {where} has a value that {_DATATYPES[dtype.name]} cannot hold")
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
