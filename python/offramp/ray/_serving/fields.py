"""Reads JSON that anyone may have written."""

import json
from typing import Any, TypeVar

from offramp._core import Error

Kind = TypeVar("Kind")

_KINDS = {bool: "true or false", dict: "an object", int: "an integer", list: "a list", str: "text"}
_REQUIRED: Any = object()


def parse_json(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (RecursionError, ValueError) as error:
        raise Error(f"the request is not JSON: {error}") from None


def field(holder: Any, key: str, kind: type[Kind], where: str, default: Any = _REQUIRED) -> Kind:
    if not isinstance(holder, dict):
        raise Error(f"{where} must be an object")
    value: Kind = default if holder.get(key) is None else holder[key]
    if value is _REQUIRED:
        raise Error(f'{where} has no "{key}"')
    if value is not default and type(value) is not kind:
        raise Error(f'"{key}" of {where} must be {_KINDS[kind]}')
    return value
