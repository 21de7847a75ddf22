"""A call of `generate`, as transformers has prepared it, in the terms of a generator."""

import contextlib
import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers as tf

from offramp import _core
from offramp._generator import make_settings
from offramp._transformers.generation_config import NEUTRAL_CONFIG

# They do not change the tokens, or transformers has derived them from the mask.
_IDLE_ARGUMENTS = {"cache", "logits_to_keep", "past_key_values", "position_ids", "use_cache"}
_READ_ARGUMENTS = {"attention_mask", "decoder_attention_mask", "encoder_outputs"}
# In the order in which a generator applies them, after all else.
_WARPERS = {
    tf.TemperatureLogitsWarper: "temperature",
    tf.TopKLogitsWarper: "top_k",
    tf.TopPLogitsWarper: "top_p",
}


class Unsuitable(Exception):
    """A generator would not do what this call asks for."""


class Decoding:
    """Raises `Unsuitable` unless a generator gives the call's tokens."""

    def __init__(
        self,
        model: Any,
        input_ids: Any,
        processors: list[Any],
        criteria: list[Any],
        config: Any,
        arguments: Mapping[str, Any],
        streamer: Any,
    ) -> None:
        expect(not config.return_dict_in_generate, "return_dict_in_generate includes the cache")
        for name in arguments.keys() - _IDLE_ARGUMENTS - _READ_ARGUMENTS:
            value = arguments[name]
            expect(value is None or (isinstance(value, dict) and not value), f"it is given {name}")
        self._input_ids, self._pad = input_ids, config._pad_token_tensor
        self._width, self._streamer = input_ids.shape[1], streamer
        self._config = dict(NEUTRAL_CONFIG)
        self._settings: dict[str, Any] = {"temperature": 1.0}
        self.encoded_width: int | None = None

        has_encoder = model.config.is_encoder_decoder
        mask = arguments.get("decoder_attention_mask" if has_encoder else "attention_mask")
        self._prompts = _unpadded(input_ids, mask)
        is_padded = self._lengths() != {self._width}
        expect(not is_padded or "position_ids" in arguments, "its positions count the padding")
        self._sources = self._encoded(model, arguments) if has_encoder else None
        self._criteria = self._read_criteria(criteria)
        kinds = [type(x) for x in processors if type(x) is not tf.LogitNormalization]
        warpers = [kind for kind in _WARPERS if kind in kinds]
        is_in_order = len({*kinds}) == len(kinds) and kinds[len(kinds) - len(warpers) :] == warpers
        expect(is_in_order, "its logits processors come in an order of their own")
        for processor in processors:
            expect(self._read(processor), f"it has a {type(processor).__name__}")
        self._seeds = [0] * len(input_ids)
        if config.do_sample:
            self._seeds = torch.randint(1 << 62, (len(input_ids),), device="cpu").tolist()
        else:
            self._settings["temperature"] = 0.0

    @contextlib.contextmanager
    def start(
        self, generator: _core.Generator, weights: dict[str, Any]
    ) -> Iterator[_core.LentRequests]:
        rows: list[Any] = []
        for index, (prompt, seed) in enumerate(zip(self._prompts, self._seeds, strict=True)):
            start = None if self._sources is None else prompt
            settings = make_settings(**self._settings, seed=seed, decoder_input_ids=start)
            rows.append((prompt if self._sources is None else self._sources[index], settings))
        # A generator has a stream of its own.
        for device in {x.device for x in weights.values() if x.is_cuda}:
            torch.cuda.current_stream(device).synchronize()
        config, streams = json.dumps(self._config), self._streamer is not None or self._criteria
        try:
            requests = _core.LentRequests(generator, weights, rows, config, bool(streams))
        except _core.Error as error:
            raise Unsuitable(str(error)) from None
        with contextlib.closing(requests):
            yield requests

    def finish(self, requests: _core.LentRequests) -> Any:
        """The prompts and their new tokens, with padding after a row that has stopped."""
        stops, steps = self._config["stop_tokens"], []
        pad = int(self._pad) if stops else None
        finished = [False] * len(self._prompts)
        while not all(finished):
            drawn = requests.next()
            if all(x is None for x in drawn):
                break
            steps.append([pad if x is None else x for x in drawn])
            finished = [done or x in stops for done, x in zip(finished, drawn, strict=True)]
            if self._criteria:
                for row in self._criteria(self._joined(steps), None).nonzero()[:, 0].tolist():
                    finished[row] = True
                    if stops:  # Otherwise transformers goes on with the row, too.
                        requests.end(row)
            if self._streamer is not None:
                self._streamer.put(torch.tensor(steps[-1], device="cpu"))
        if self._streamer is not None:
            self._streamer.end()
        return self._joined(steps)

    def _joined(self, steps: list[Any]) -> Any:
        new = torch.tensor(steps, dtype=torch.int64, device=self._input_ids.device)
        return torch.cat([self._input_ids, new.T], dim=1)

    def _encoded(self, model: Any, arguments: Mapping[str, Any]) -> list[_core.Tensor]:
        states, mask = arguments["encoder_outputs"][0], arguments.get("attention_mask")
        expect(states.dim() == 3 and len(states) == len(self._prompts), "its encoder is unusual")
        self.encoded_width = states.shape[2]
        rows = list(states.cpu())
        takes_mask = (
            "encoder_attention_mask" in inspect.signature(model.get_decoder().forward).parameters
        )
        if takes_mask and mask is not None and not mask.all():
            expect(mask.shape == states.shape[:2], "its encoder's result is padded")
            rows = [row[seen] for row, seen in zip(rows, mask.bool().cpu(), strict=True)]
        return [_core.Tensor.of(row.contiguous()) for row in rows]

    def _lengths(self) -> set[int]:
        return set(map(len, self._prompts))

    def _read_criteria(self, criteria: list[Any]) -> Any:
        """Gives those that are left for the host to check."""
        lengths, others = [], tf.StoppingCriteriaList()
        for criterion in criteria:
            if type(criterion) is tf.MaxLengthCriteria:
                lengths.append(criterion.max_length)
            elif type(criterion) is tf.EosTokenCriteria:
                self._config["stop_tokens"] = self._stops() + _listed(criterion.eos_token_id)
            else:
                expect(not hasattr(criterion, "eos_token_id"), "it has stop tokens of its own")
                others.append(criterion)
        expect(bool(lengths) and min(lengths) > self._width, "it has no room for new tokens")
        expect(self._pad is not None or not self._stops(), "it has no token to pad with")
        self._settings["max_new_tokens"] = min(lengths) - self._width
        return others

    def _stops(self) -> list[int]:
        return list(self._config["stop_tokens"])

    def _read(self, x: Any) -> bool:
        """Whether a generator can do what this logits processor does."""
        kind, config, width = type(x), self._config, self._width
        if kind in _WARPERS:
            self._settings[_WARPERS[kind]] = getattr(x, _WARPERS[kind])
            keeps_one = getattr(x, "min_tokens_to_keep", 1) == 1
            return keeps_one and getattr(x, "filter_value", -torch.inf) == -torch.inf
        if kind is tf.RepetitionPenaltyLogitsProcessor:
            config["repetition_penalty"] = x.penalty
            ignored = getattr(x, "prompt_ignore_length", None)
            skips = {0} if ignored is None else set(_listed(ignored))
            return skips == {width - length for length in self._lengths()}
        if kind is tf.NoRepeatNGramLogitsProcessor:
            config["no_repeat_ngram_size"] = x.ngram_size
            return self._lengths() == {width}
        if kind in (tf.MinLengthLogitsProcessor, tf.MinNewTokensLengthLogitsProcessor):
            least = getattr(x, "min_length", None) or x.prompt_length_to_skip + x.min_new_tokens
            config["min_new_tokens"] = max(config["min_new_tokens"], least - width)
            return set(_listed(x.eos_token_id)) == set(self._stops())
        if kind is tf.SuppressTokensLogitsProcessor:
            config["suppressed_tokens"] = config["suppressed_tokens"] + _listed(x.suppress_tokens)
            return True
        if kind is tf.NoBadWordsLogitsProcessor:
            words = list(x.sequence_bias)
            config["suppressed_tokens"] = config["suppressed_tokens"] + [x[0] for x in words]
            return all(len(word) == 1 for word in words)
        if kind is tf.SuppressTokensAtBeginLogitsProcessor:
            config["suppressed_first_tokens"] = _listed(x.begin_suppress_tokens)
            return bool(x.begin_index == width + len(config["forced_first_token"]))
        if kind is tf.ForcedBOSTokenLogitsProcessor:
            config["forced_first_token"] = [x.bos_token_id] if width == 1 else []
            return bool(width > 1 or self._settings["max_new_tokens"] > 1)
        if kind is tf.ForcedEOSTokenLogitsProcessor:
            config["forced_last_token"] = last = _listed(x.eos_token_id)
            return len(last) == 1 and x.max_length == width + self._settings["max_new_tokens"]
        return kind is tf.LogitNormalization


def expect(holds: bool, reason: str) -> None:
    if not holds:
        raise Unsuitable(reason)


def _listed(ids: Any) -> list[int]:
    return [int(x) for x in torch.as_tensor(ids).flatten().tolist()]


def _unpadded(input_ids: Any, mask: Any) -> list[list[int]]:
    rows: list[list[int]] = input_ids.tolist()
    if mask is None:
        return rows
    expect(mask.shape == input_ids.shape, "its mask is longer than its prompts")
    masks = mask.bool().tolist()
    expect(all(seen == sorted(seen) for seen in masks), "its prompts are not padded on the left")
    return [row[seen.count(False) :] for row, seen in zip(rows, masks, strict=True)]
