"""The messages of the protocol's generate extension."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from offramp._core import Error
from offramp._generator import Settings, Token
from offramp.ray._serving.fields import field, parse_json
from offramp.ray._serving.protocol import from_json

_SOURCES = ("text_input", "input_ids", "input_features")
_SETTINGS = ("max_new_tokens", "temperature", *Settings.__annotations__)
_PARAMETERS = (*_SETTINGS, "max_tokens", "stop", "logprobs", "stream")
_DEFAULT_NEW_TOKENS = 64
_MOST_STOPS = 16
_LONGEST_STOP = 256
_LONGEST_ID = 1024


class Prompt(NamedTuple):
    id: str | None
    source: str | NDArray[Any]
    settings: dict[str, Any]
    """The keywords of `Generator.stream`, which checks them."""
    stops: list[str]
    logprobs: bool


class Piece(NamedTuple):
    """Some of a result. The last has the reason why it is."""

    text: str
    tokens: list[Token]
    finish_reason: str | None = None

    @staticmethod
    def join(pieces: Sequence["Piece"]) -> "Piece":
        tokens = [token for piece in pieces for token in piece.tokens]
        return Piece("".join(piece.text for piece in pieces), tokens, pieces[-1].finish_reason)


def parse_prompt(body: bytes, has_tokenizer: bool) -> Prompt:
    message, where = parse_json(body), "the request"
    identity = field(message, "id", str, where, None)
    if len(identity or "") > _LONGEST_ID:
        raise Error(f'"id" may have at most {_LONGEST_ID} characters')
    # As in Triton, a parameter may also stand beside the prompt.
    given = {name: x for name, x in message.items() if name not in ("id", "parameters", *_SOURCES)}
    given |= field(message, "parameters", dict, where, {})
    for name in given.keys() - _PARAMETERS:
        raise Error(f"there is no parameter {name[:200]!r}; they are {', '.join(_PARAMETERS)}")
    settings = {name: given[name] for name in _SETTINGS if given.get(name) is not None}
    if "max_new_tokens" in settings and "max_tokens" in given:
        raise Error('"max_tokens" is another name for "max_new_tokens", so give only one')
    settings.setdefault(
        "max_new_tokens", field(given, "max_tokens", int, where, _DEFAULT_NEW_TOKENS)
    )
    source, stops = _parse_source(message), _parse_stops(given.get("stop"))
    if not has_tokenizer and (isinstance(source, str) or stops):
        raise Error(
            "the request has text, but the server has no tokenizer\n"
            '  hint: send "input_ids" and "eos_token_id", or start the server with --tokenizer'
        )
    return Prompt(identity, source, settings, stops, field(given, "logprobs", bool, where, False))


def describe_piece(piece: Piece, prompt: Prompt, has_tokenizer: bool) -> dict[str, Any]:
    content: dict[str, Any] = {"text_output": piece.text} if has_tokenizer else {}
    content["output_ids"] = [token.id for token in piece.tokens]
    if prompt.logprobs:
        content["logprobs"] = [token.logprob for token in piece.tokens]
    if piece.finish_reason:
        content["finish_reason"] = piece.finish_reason
    return content


def _parse_source(message: dict[str, Any]) -> str | NDArray[Any]:
    match [name for name in _SOURCES if message.get(name) is not None]:
        case ["text_input"]:
            text = field(message, "text_input", str, "the request")
            try:
                text.encode()
            except UnicodeError as error:
                raise Error(f'"text_input" is not Unicode: {error}') from None
            return text
        case ["input_ids"]:
            ids = field(message, "input_ids", list, "the request")
            return from_json(ids, np.dtype(np.int64), [len(ids)], '"input_ids"')
        case ["input_features"]:
            data = field(message, "input_features", list, "the request")
            shape = list(np.array(data, dtype=object).shape)
            return from_json(data, np.dtype(np.float32), shape, '"input_features"').reshape(shape)
    raise Error(f"the request must have exactly one of {', '.join(_SOURCES)}")


def _parse_stops(given: Any) -> list[str]:
    stops = [] if given is None else given if isinstance(given, list) else [given]
    if len(stops) > _MOST_STOPS or not all(
        isinstance(stop, str) and 0 < len(stop) <= _LONGEST_STOP for stop in stops
    ):
        raise Error(
            f'"stop" must be at most {_MOST_STOPS} texts of 1 to {_LONGEST_STOP} characters'
        )
    return stops
