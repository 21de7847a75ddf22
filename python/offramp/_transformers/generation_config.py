"""What a model's author says of generating with it, as the C++ `GenerationConfig` has it."""

from typing import Any

from offramp import _core

_DETECTED = -1
_NEUTRAL = {
    "repetition_penalty": 1.0,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
}
_LISTS = ("stop", "start", "detected", "suppressed", "suppressed_first")
NEUTRAL_CONFIG: dict[str, Any] = (
    _NEUTRAL
    | {f"{name}_tokens": [] for name in _LISTS}
    | {"forced_first_token": [], "forced_last_token": []}
)


def generation_config_of(model: Any) -> dict[str, Any]:
    config = model.generation_config
    vocabulary = range(model.config.get_text_config(decoder=True).vocab_size)
    stops = _listed(config, "eos_token_id")
    words = [word[0] for word in _listed(config, "bad_words_ids") if len(word) == 1]
    starts = _start_tokens(config) if model.config.is_encoder_decoder else []
    tokens = {
        "stop_tokens": stops,
        "detected_tokens": list(config.lang_to_id.values()) if _DETECTED in starts else [],
        "suppressed_tokens": [*_listed(config, "suppress_tokens"), *sorted({*words} - {*stops})],
        "suppressed_first_tokens": _listed(config, "begin_suppress_tokens"),
        "forced_first_token": _listed(config, "forced_bos_token_id"),
        "forced_last_token": _listed(config, "forced_eos_token_id"),
    }
    return (
        {name: [int(x) for x in given if x in vocabulary] for name, given in tokens.items()}
        | {name: getattr(config, name, None) or neutral for name, neutral in _NEUTRAL.items()}
        | {"start_tokens": starts}
    )


def _listed(config: Any, name: str) -> list[Any]:
    value = getattr(config, name, None)
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _start_tokens(config: Any) -> list[int]:
    """A model of speech goes on with a language, a task, and whether to give timestamps."""
    tokens = _listed(config, "decoder_start_token_id") or _listed(config, "bos_token_id")
    language, task = getattr(config, "language", None), getattr(config, "task", None)
    languages = getattr(config, "lang_to_id", None)
    if language is None and task is None:
        forced = dict(_listed(config, "forced_decoder_ids"))
        while len(tokens) in forced:
            tokens.append(forced[len(tokens)])
    if languages and (language is not None or tokens[1:2] in ([], [None])):
        tokens[1:2] = [_DETECTED if language is None else _language_token(languages, language)]
    if language is not None or task is not None:
        tokens.append(config.task_to_id[task or "transcribe"])
    plain = getattr(config, "no_timestamps_token_id", None)
    if not getattr(config, "return_timestamps", False) and plain not in tokens:
        tokens.append(plain)
    return [int(x) for x in tokens if x is not None]


def _language_token(languages: dict[str, int], language: str) -> int:
    for name in (language, f"<|{language}|>"):
        if name in languages:
            return languages[name]
    raise _core.Error(
        f"the generation config's language is {language!r}, which is not in its lang_to_id\n"
        '  hint: give its code, such as "en"'
    )
