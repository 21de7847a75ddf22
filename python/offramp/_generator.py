"""Generates tokens with a model of transformers."""

import array
import atexit
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import (
    Any,
    Generic,
    Literal,
    NamedTuple,
    Self,
    SupportsIndex,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from offramp import _core, _samples
from offramp._api import _encode
from offramp._report import Report

DEFAULT_MAX_TOKENS = 8192
DEFAULT_MAX_BATCH = 128

Item = TypeVar("Item")


class Token(NamedTuple):
    id: int
    logprob: float


class Usage(NamedTuple):
    """Counts requests, and tokens in whole pages of the cache."""

    running: int
    waiting: int
    cache_tokens: int
    used_tokens: int
    reused_tokens: int


class Settings(TypedDict, total=False):
    """docs/generating.md describes these. None stands for the default."""

    min_new_tokens: int | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    eos_token_id: int | Iterable[int] | None
    decoder_input_ids: Iterable[int] | None
    seed: int | None


class TokenStream(Generic[Item]):
    """The new tokens of one request. Closing or dropping it ends the request."""

    def __init__(self, generator: "Generator", stream: _core.TokenStream, logprobs: bool) -> None:
        self._generator, self._stream, self._logprobs = generator, stream, logprobs

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        token = self._stream.next()
        if token is None:
            raise StopIteration
        item: Any = Token(*token) if self._logprobs else token[0]
        return item  # type: ignore[no-any-return]

    def close(self) -> None:
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Generator:
    """Generates tokens. Calls from any number of threads join and leave one running batch.

    `model` is a model of transformers, its folder or its name on the Hub, or a file that `save`
    wrote. A sequence has at most `max_tokens` with its prompt: by default 8,192, or the model's
    limit if that is lower. docs/generating.md lists the other options.
    """

    def __init__(
        self,
        model: Any,
        max_tokens: int | None = None,
        *,
        max_batch: int | None = None,
        cache_tokens: int | None = None,
        cache_precision: Literal["fp8"] | None = None,
        **options: Any,
    ) -> None:
        max_tokens, max_batch, cache_tokens = check_sizes(
            max_tokens, max_batch, cache_tokens, cache_precision
        )
        if _is_file(model):
            for name, value in ("max_batch", max_batch), ("cache_precision", cache_precision):
                if value is not None:
                    raise _core.OptionError(f"{name} cannot be set for a saved generator")
            self._core = _core.load_generator(model, _encode(options), max_tokens, cache_tokens)
        else:
            self._core = compile_generator(
                model, options, max_tokens, max_batch, cache_tokens, cache_precision
            )
        ALIVE.add(self)

    @overload
    def generate(
        self,
        prompts: Iterable[Any],
        max_new_tokens: int = ...,
        temperature: float = ...,
        *,
        logprobs: Literal[False] = ...,
        **settings: Unpack[Settings],
    ) -> list[list[int]]: ...

    @overload
    def generate(
        self,
        prompts: Iterable[Any],
        max_new_tokens: int = ...,
        temperature: float = ...,
        *,
        logprobs: Literal[True],
        **settings: Unpack[Settings],
    ) -> list[list[Token]]: ...

    def generate(
        self,
        prompts: Iterable[Any],
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        *,
        logprobs: bool = False,
        **settings: Unpack[Settings],
    ) -> list[list[int]] | list[list[Token]]:
        """The new token ids for each prompt, or with `logprobs` pairs of id and log-probability.

        A prompt is a list of ids, or for a model of speech an array of features. A stop token
        that ends a result is part of it.
        """
        if isinstance(prompts, str | Mapping) or not isinstance(prompts, Iterable):
            raise _core.Error(f"prompts must be lists of token ids, but is {_kind_of(prompts)}")
        results = self._core.generate(
            [_prompt(x, f"the prompt at index {index}") for index, x in enumerate(prompts)],
            make_settings(max_new_tokens=max_new_tokens, temperature=temperature, **settings),
        )
        if logprobs:
            return [[Token(*token) for token in tokens] for tokens in results]
        return [[token for token, _ in tokens] for tokens in results]

    @overload
    def stream(
        self,
        prompt: Any,
        max_new_tokens: int = ...,
        temperature: float = ...,
        *,
        logprobs: Literal[False] = ...,
        **settings: Unpack[Settings],
    ) -> TokenStream[int]: ...

    @overload
    def stream(
        self,
        prompt: Any,
        max_new_tokens: int = ...,
        temperature: float = ...,
        *,
        logprobs: Literal[True],
        **settings: Unpack[Settings],
    ) -> TokenStream[Token]: ...

    def stream(
        self,
        prompt: Any,
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        *,
        logprobs: bool = False,
        **settings: Unpack[Settings],
    ) -> TokenStream[Any]:
        """As `generate`, for one prompt, whose tokens come as they are made. It starts at once."""
        stream = self._core.stream(
            _prompt(prompt, "the prompt"),
            make_settings(max_new_tokens=max_new_tokens, temperature=temperature, **settings),
        )
        return TokenStream(self, stream, logprobs)

    @property
    def max_tokens(self) -> int:
        return self._core.max_tokens()

    @property
    def usage(self) -> Usage:
        return Usage(*self._core.usage())

    @property
    def report(self) -> Report:
        """Where each node of the decoder's step went, and why."""
        return Report(self._core.report())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one `.ofr` file, which `Generator` opens in Python and in C++."""
        self._core.save(path)


# Whatever has a generator as its `_core`.
ALIVE: "weakref.WeakSet[Any]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A request may still be running, and must not meet the libraries as they are torn down."""
    for generator in list(ALIVE):
        generator._core.stop()


def _is_file(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and (
        Path(model).is_file() or Path(model).suffix == ".ofr"
    )


def check_sizes(
    max_tokens: Any = None,
    max_batch: Any = None,
    cache_tokens: Any = None,
    cache_precision: Any = None,
) -> tuple[int | None, int | None, int | None]:
    if cache_precision not in (None, "fp8"):
        raise _core.OptionError(
            f'cache_precision is {cache_precision!r}, but must be "fp8" or None'
        )
    return (
        _count("max_tokens", max_tokens),
        _count("max_batch", max_batch),
        _count("cache_tokens", cache_tokens),
    )


def weights_only(options: Mapping[str, Any]) -> dict[str, Any]:
    """With 8 bits for the weights alone, which need no samples."""
    is_full = options.get("precision") in ("int8", "fp8")
    return dict(options) | ({"precision": options["precision"] + "_weights"} if is_full else {})


def compile_generator(
    model: Any,
    options: Mapping[str, Any],
    max_tokens: int | None = None,
    max_batch: int | None = None,
    cache_tokens: int | None = None,
    cache_precision: str | None = None,
    export: Callable[[], Any] | None = None,
) -> _core.Generator:
    """`export` is as `decoder_of` takes it."""
    options, max_batch = weights_only(options), max_batch or DEFAULT_MAX_BATCH
    batches = _take_samples(options)
    checked = {name: value for name, value in options.items() if name != "example_inputs"}
    _core.check_generator_options(_encode(checked), batches, max_batch)
    try:
        from offramp._transformers import decoder_of
    except ModuleNotFoundError as error:
        raise _core.Error(
            f"compiling a generator needs PyTorch and transformers, but {error.name} is missing"
        ) from error
    decoder = decoder_of(model, options, max_tokens or DEFAULT_MAX_TOKENS, cache_precision, export)
    return _core.compile_generator(decoder, _encode(options), batches, max_batch, cache_tokens)


def _take_samples(options: dict[str, Any]) -> _samples.Batches | None:
    import numpy as np

    samples = options.get("samples")
    if isinstance(samples, str | os.PathLike | None):
        return None
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise _core.OptionError(f"samples must be lists of token ids, but is {_kind_of(samples)}")
    options["samples"] = [
        {"tokens": np.array(_ids(sample, f"the sample at index {index}"), np.int64)}
        for index, sample in enumerate(samples)
    ]
    return _samples.take_batches(options)


def _kind_of(value: object) -> str:
    hint = "\n  hint: use the model's tokenizer, and give its input_ids"
    return f"a {type(value).__name__}{hint if isinstance(value, str | Mapping) else ''}"


def _count(name: str, value: Any) -> int | None:
    if value is None:
        return None
    if not isinstance(value, SupportsIndex) or not 1 <= operator.index(value) < 2**31:
        raise _core.OptionError(f"{name} is {value!r}, but must be a positive integer of 32 bits")
    return operator.index(value)


def _ids(values: Any, name: str) -> list[int]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise _core.Error(f"{name} must be a list of token ids, but is {_kind_of(values)}")
    given, ids = list(values), array.array("q")
    try:
        ids.extend(given)
    except (TypeError, OverflowError):
        value = given[len(ids)]
        found = "a list" if isinstance(value, list) else repr(value)
        raise _core.Error(f"{name} has {found} at index {len(ids)}, which is no token id") from None
    return ids.tolist()


def _prompt(prompt: Any, name: str) -> list[int] | _core.Tensor:
    if "float" not in str(getattr(prompt, "dtype", "")):
        return _ids(prompt, name)
    return _core.Tensor.of(prompt.detach().cpu() if hasattr(prompt, "detach") else prompt)


def make_settings(**given: Any) -> _core.GenerationSettings:
    settings = _core.GenerationSettings()
    for name, value in given.items():
        if name not in (names := ["max_new_tokens", "temperature", *Settings.__annotations__]):
            raise _core.OptionError(f"there is no setting {name}; they are {', '.join(names)}")
        if value is None:
            continue
        converted = value
        if name in ("eos_token_id", "decoder_input_ids"):
            is_one = isinstance(value, SupportsIndex) and getattr(value, "ndim", 0) == 0
            converted = _ids([value] if is_one else value, name)
        try:
            setattr(settings, name, converted)
        except TypeError:
            raise _core.OptionError(f"{value!r} cannot be the value of {name}") from None
    return settings
