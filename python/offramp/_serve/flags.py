"""Reads the arguments of `offramp serve`."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from offramp import _core
from offramp._core import OptionError

# The flag, its placeholder, its type and its help. Those that are not given keep the defaults
# that docs/serving.md has.
_Flag = tuple[str, str, type, str]
_SETTINGS: dict[str, list[_Flag]] = {
    "Merging": [
        ("--max-batch-size", "ROWS", int, "The most rows that requests are merged into (32)"),
        ("--batch-wait", "SECONDS", float, "How long a request waits for others (by the traffic)"),
        ("--mask", "INPUT", str, "Merge requests of different lengths, and pad this mask"),
        ("--mask-fill", "VALUE", float, "What the mask holds where there is padding (0)"),
    ],
    "Limits": [
        ("--max-queue", "N", int, "The most requests that wait or run (1024)"),
        ("--max-request-bytes", "N", int, "The largest body (64 MiB)"),
        ("--max-request-rows", "N", int, "The most rows of one request (4096)"),
        ("--max-length", "N", int, "The longest request on the padded axis (8192)"),
    ],
    "Models with state": [
        ("--max-sequences", "N", int, "The most that are open at once (64)"),
        ("--sequence-timeout", "SECONDS", float, "How long one may be idle (60)"),
    ],
    "Generators": [
        ("--tokenizer", "SOURCE", str, "A tokenizer.json, a folder or a name (the model's own)"),
    ],
}
_GENERATOR_OPTIONS: list[_Flag] = [
    ("--max-tokens", "N", int, "The longest sequence, with its prompt"),
    ("--max-batch", "N", int, "The most requests that a worker runs at once"),
    ("--cache-tokens", "N", int, "The size of each worker's cache"),
    ("--cache-precision", "fp8", str, "Store keys and values in 8 bits"),
]


@dataclass(frozen=True)
class Given:
    model: str
    host: str
    port: int
    workers: int
    is_verbose: bool
    settings: dict[str, Any]
    options: dict[str, Any]
    """Those that shape the program."""
    machine_options: dict[str, Any]


def parse(arguments: Sequence[str]) -> Given:
    given = vars(_parser().parse_args(arguments))
    if not 0 <= given["port"] < 2**16:
        raise OptionError(f"--port is {given['port']}, but must lie in 0..65535")
    if "padded_axis" in given:
        axes = dict(given["padded_axis"])
        if None in axes and len(axes) > 1:
            axes[given.get("mask")] = axes.pop(None)
        given["padded_axis"] = axes.get(None, axes)
    options = json.loads(_core.options_from_flags(given.pop("options", [])))
    of_machine = {name for name, *_, is_machine in _core.option_flags() if is_machine}
    machine_options = {name: options.pop(name) for name in of_machine & options.keys()}
    for flag, *_ in _GENERATOR_OPTIONS:
        if (name := flag.removeprefix("--").replace("-", "_")) in given:
            options[name] = given.pop(name)
    own = {name: given.pop(name) for name in ("model", "host", "port", "workers", "is_verbose")}
    return Given(**own, settings=given, options=options, machine_options=machine_options)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}\n  hint: see offramp serve --help")


def _parser() -> _Parser:
    parser = _Parser(
        "offramp serve",
        "%(prog)s MODEL [--port N] [options]",
        "Serves a model over HTTP, by the Open Inference Protocol, until it is interrupted.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="An .onnx, .pt2 or .ofr file, or a transformers folder or name",
    )
    add("--host", default="127.0.0.1", help="The address to listen on (127.0.0.1)")
    add("--port", type=int, default=8000, metavar="N", help="0 takes any that is free (8000)")
    add("--name", help="Of the model in URLs (model)")
    add("--workers", type=int, default=1, metavar="N", help="The replicas of the model (1)")
    add(
        "-v",
        "--verbose",
        dest="is_verbose",
        action="store_true",
        default=False,
        help="Show progress and Ray's log",
    )

    groups = {title: parser.add_argument_group(title) for title in _SETTINGS}
    for title, listed in [*_SETTINGS.items(), ("Generators", _GENERATOR_OPTIONS)]:
        for flag, placeholder, kind, text in listed:
            groups[title].add_argument(flag, metavar=placeholder, type=kind, help=text)
    groups["Merging"].add_argument(
        "--padded-axis",
        metavar="[INPUT=]N",
        type=_axis,
        action="append",
        help="The mask's axis that is padded (1), or another input's",
    )
    groups["Merging"].add_argument(
        "--independent-rows",
        action=argparse.BooleanOptionalAction,
        help="Whether no row affects another (proved from the graph)",
    )

    add = parser.add_argument_group("Compile options").add_argument
    for name, flag, placeholder, text, _ in _core.option_flags():
        form: dict[str, Any] = {"action": "append_const", "const": (name, "")}
        if placeholder:
            form = {"action": "append", "metavar": placeholder, "type": lambda x, n=name: (n, x)}
        add(flag, dest="options", help=text.replace("%", "%%"), **form)
    return parser


def _axis(text: str) -> tuple[str | None, int]:
    name, _, axis = text.rpartition("=")
    try:
        return name or None, int(axis)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} must look like 1 or input_ids=1") from None
