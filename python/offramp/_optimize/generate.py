"""A model's `generate`, whose loop is a generator's wherever the call allows that.

transformers prepares each call as ever, and hands it to its `custom_generate`.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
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
from offramp._transformers.lending import LendingGenerator, Slots, Survey, addresses_in, weights_in

# With any of these arguments, the loop must be transformers' own.
_OWN_LOOP = (
    *("assistant_model", "custom_generate", "synced_gpus"),
    *("cache", "cache_params", "past_key_values", "position_ids", "decoder_position_ids"),
)
# These record outputs that a call asks for, and unpack weights that a generator reads packed.
_IDLE_HOOKS = ("transformers.", "compressed_tensors.")
_WORK = Work("the loop of generate", "python")


@dataclass
class _Latest:
    """The generator, or the reason why there is none, for a model that matches the record."""

    record: Any = None
    generator: LendingGenerator | str | None = None
    slots: Slots = field(default_factory=dict)
    addresses: list[int] | None = None  # Of the weights, when they were last lent.

    def start(self, decoding: Decoding) -> contextlib.AbstractContextManager[_core.LentRequests]:
        if not isinstance(self.generator, LendingGenerator):
            raise Unsuitable(self.generator)
        loan = self.generator.loan(weights_in(self.slots))
        self.addresses = addresses_in(self.slots)
        return decoding.start(self.generator.core, loan)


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

        expect(_takes_hook(self.module.__class__), "the model has a generate of its own")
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
        # Other threads' requests may join these, unless they would find the adapters hidden.
        waiting = contextlib.nullcontext() if is_changed else _released(self.compiler.turn)
        try:
            decoding = Decoding(model, *call, model_kwargs, streamer)
            with self._requests(decoding) as requests, waiting:
                return decoding.finish(requests)
        except Unsuitable as reason:
            self._note(reason)
        generation_config.disable_compile = True
        return model._sample(*call, streamer=streamer, **model_kwargs)

    @contextlib.contextmanager
    def _requests(self, decoding: Decoding) -> Iterator[_core.LentRequests]:
        """The generator is compiled again only if more than the weights' values have changed."""
        latest = self._latest
        # A survey takes as long as several tokens, so it is made once the generator is at work.
        if latest.addresses == addresses_in(latest.slots):
            with latest.start(decoding) as requests:
                survey = self._survey()
                if survey.matches(latest.record) and addresses_in(survey.slots) == latest.addresses:
                    yield requests
                    return
        survey = self._survey()
        if not survey.matches(latest.record):
            latest.record = latest.generator = latest.addresses = None
            latest.generator = self._compile(weights_in(survey.slots), decoding.encoded_width)
            latest.record = self._survey().record()
        latest.slots = survey.slots
        with latest.start(decoding) as requests:
            yield requests

    def _survey(self) -> Survey:
        survey = Survey(self.module, self.compiler.copies_for_generating)
        _expect_no_need_of_calls(survey.modules)
        return survey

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
def _takes_hook(kind: Any) -> bool:
    """Whether its `generate` is transformers' usual one, or passes its arguments on to that."""
    owner = next(x for x in kind.__mro__ if "generate" in vars(x))
    methods = [inspect.unwrap(x) for x in vars(owner).values() if inspect.isfunction(x)]
    passes_on = any({"super", "generate"} <= {*x.__code__.co_names} for x in methods)
    return (owner is GenerationMixin or passes_on) and kind._sample is GenerationMixin._sample


def _expect_no_need_of_calls(modules: list[Any]) -> None:
    """A generator calls none of the model's Python, which it has only traced once."""
    model, shared = modules[0], torch.nn.modules.module
    expect(not model.training, "the model is in training mode")
    expect(not torch.is_autocast_enabled(model.device.type), "autocast is on")
    preparer = getattr(model.prepare_inputs_for_generation, "__module__", "")
    expect(preparer.startswith("transformers."), "the model prepares its own inputs")
    hooks = [*shared._global_forward_hooks.values(), *shared._global_forward_pre_hooks.values()]
    for module in modules:
        attributes = vars(module)
        if attributes["_forward_hooks"] or attributes["_forward_pre_hooks"]:
            hooks += *module._forward_hooks.values(), *module._forward_pre_hooks.values()
        if attributes["training"]:
            expect(not getattr(module, "p", 0), "a dropout is in training mode")
        if (own := attributes.get("forward")) is not None:
            is_ours = isinstance(own, Method) and own.replaced is None
            expect(is_ours, f"a {type(module).__name__} has a forward of its own")
    origins = [getattr(hook, "__module__", "") for hook in hooks]
    expect(all(x.startswith(_IDLE_HOOKS) for x in origins), "a module has a hook")
