"""A model's `generate`, whose loop is a generator's wherever the call allows that.

transformers prepares each call as ever, and hands it to its `custom_generate`.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.generation import GenerationMixin, GenerationMode

from offramp import _core
from offramp._optimize.adapters import Adapters
from offramp._optimize.method import Method, is_watched
from offramp._report import Report, Work
from offramp._torch.tensors import default_to_own_device
from offramp._transformers.decoding import Decoding, Unsuitable, expect
from offramp._transformers.lending import LendingGenerator, Survey

# With any of these arguments, the loop must be transformers' own.
_OWN_LOOP = (
    *("assistant_model", "custom_generate", "synced_gpus"),
    *("cache", "cache_params", "past_key_values", "position_ids", "decoder_position_ids"),
)
_WORK = Work("the loop of generate", "python")


@dataclass
class _Latest:
    """The generator, or the reason why there is none, for a model that matches the record."""

    record: Any = None
    generator: LendingGenerator | str | None = None


class CompiledGenerate(Method):
    name = "generate"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self.original(*args, **kwargs)
        with self.compiler.turn:
            if is_watched():
                return self.original(*args, **kwargs)
            with torch.no_grad(), self._adapters.hidden() as is_changed:
                try:
                    return self.original(*args, **self._hooked(args, kwargs, is_changed))
                except Unsuitable as reason:
                    self._note(reason)
                return self.original(*args, **kwargs)

    @functools.cached_property
    def _adapters(self) -> Adapters:
        return Adapters(self.module, merges=not self.compiler.freezes)

    @functools.cached_property
    def _latest(self) -> _Latest:
        return _Latest()

    def _note(self, reason: Unsuitable) -> None:
        self.compiler.leave([_WORK], f"it calls the compiled forward, since {reason}")

    def _hooked(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_changed: bool
    ) -> dict[str, Any]:
        """transformers keeps the streamer and the tokenizer from a `custom_generate`."""
        given = args[1] if len(args) > 1 else kwargs.get("generation_config")

        def configured(name: str) -> Any:
            return getattr(given, name, None) or getattr(self.module.generation_config, name, None)

        expect(_takes_hook(type(self.module)), "the model has a generate of its own")
        expect(len(args) <= 2, "it is given more than two arguments by position")
        for name in _OWN_LOOP:
            expect(kwargs.get(name) is None or kwargs[name] is False, f"it is given {name}")
        expect((kwargs.get("num_beams") or configured("num_beams") or 1) == 1, "it has beams")
        heals = kwargs.get("token_healing") or configured("token_healing")
        expect(not heals and not configured("stop_strings"), "its config needs the tokenizer")
        hooked = dict(kwargs)
        if hooked.get("stop_strings") and hooked.get("tokenizer") is not None:
            stop = transformers.StopStringCriteria(hooked["tokenizer"], hooked.pop("stop_strings"))
            criteria = [*(hooked.get("stopping_criteria") or ()), stop]
            hooked["stopping_criteria"] = transformers.StoppingCriteriaList(criteria)
        loop = functools.partial(self._loop, hooked.pop("streamer", None), is_changed)
        return hooked | {"custom_generate": loop}

    def _loop(
        self,
        streamer: Any,
        is_changed: bool,
        model: Any,
        input_ids: Any,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        mode = generation_config.get_generation_mode()
        # Such a call starts again, since its loop needs arguments that this one has not been given.
        is_plain = mode in (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE)
        expect(is_plain, f"its mode is {mode.value}")
        if streamer is not None:
            streamer.put(input_ids.cpu())
        call = input_ids, logits_processor, stopping_criteria, generation_config
        try:
            decoding = Decoding(model, *call, model_kwargs)
            generator, weights = self._generator(decoding.encoded_width)
            requests = decoding.start(generator, weights, streams=streamer is not None)
        except Unsuitable as reason:
            self._note(reason)
        else:
            # Other threads' requests may join these, unless they would find the adapters hidden.
            waiting = contextlib.nullcontext() if is_changed else _released(self.compiler.turn)
            with waiting, contextlib.closing(requests):
                return decoding.finish(requests, streamer)
        generation_config.disable_compile = True
        return model._sample(*call, streamer=streamer, **model_kwargs)

    def _generator(self, width: int | None) -> tuple[_core.Generator, dict[str, Any]]:
        """With its weights. It is compiled again only if more than their values have changed."""
        latest, copies = self._latest, self.compiler.copies_for_generating
        survey = Survey(self.module, copies)
        if reason := _what_needs_calls(survey.modules):
            raise Unsuitable(reason)
        if latest.record is None or not survey.matches(latest.record):
            latest.record = latest.generator = None
            latest.generator = self._compile(survey.lent, width)
            latest.record = Survey(self.module, copies).record()
        if not isinstance(latest.generator, LendingGenerator):
            raise Unsuitable(latest.generator)
        return latest.generator.core, latest.generator.loan(survey.lent)

    def _compile(self, lent: Mapping[str, Any], width: int | None) -> LendingGenerator | str:
        """Or the reason why that cannot be done."""
        options = dict(self.compiler.options)
        default_to_own_device(options, self.module, None)
        name = type(self.module).__name__
        try:
            with contextlib.closing(_core.Progress(f"optimizing {name}.generate")):
                generator = LendingGenerator(
                    self.module, lent, width, options, self.compiler.generator_options
                )
        except _core.Error as error:
            return str(error)
        self.compiler.add(Report(generator.core.report()))
        return generator


@contextlib.contextmanager
def _released(turn: Any) -> Iterator[None]:
    turn.release()
    try:
        yield
    finally:
        turn.acquire()


@functools.cache
def _takes_hook(kind: type[Any]) -> bool:
    """Whether its `generate` is transformers' usual one, or passes its arguments on to that."""
    owner = next(x for x in kind.__mro__ if "generate" in vars(x))
    methods = [inspect.unwrap(x) for x in vars(owner).values() if inspect.isfunction(x)]
    passes_on = any({"super", "generate"} <= {*x.__code__.co_names} for x in methods)
    return (owner is GenerationMixin or passes_on) and kind._sample is GenerationMixin._sample


def _what_needs_calls(modules: list[Any]) -> str | None:
    """A generator never calls the modules."""
    shared = torch.nn.modules.module
    if shared._global_forward_hooks or shared._global_forward_pre_hooks:
        return "all modules have a hook"
    for module in modules:
        if module.training and (module is modules[0] or getattr(module, "p", 0)):
            return "the model is in training mode"
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
            # Its own record the outputs that a call asks for.
            if not getattr(hook, "__module__", "").startswith("transformers."):
                return f"a {type(module).__name__} has a hook"
        own = vars(module).get("forward")
        if (own.replaced if isinstance(own, Method) else own) is not None:
            return f"a {type(module).__name__} has a forward of its own"
    return None
