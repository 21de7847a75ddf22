"""Reads torchtrtc's arguments. A flag that is simply one of our options has that as its `dest`."""

import argparse
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from offramp import OptionError

Shape = tuple[int, ...]

_TYPES = {
    "float32": ("float", "float32", "f32", "fp32"),
    "float16": ("half", "float16", "f16", "fp16"),
    "bfloat16": ("bfloat16", "bf16"),
    "int8": ("char", "int8", "i8"),
    "int32": ("int", "int32", "i32"),
    "int64": ("long", "int64", "i64"),
    "bool": ("bool", "b"),
}
_PRECISIONS = ("float32", "float16", "bfloat16", "int8")
_FORMATS = {
    "contiguous": ("contiguous", "linear", "nchw", "chw"),
    "channels_last": ("channels_last", "channel_last", "nhwc", "hwc"),
}
_SHAPE = r"\((?:\d+(?:,\d+)*,?)?\)"
_SPEC = re.compile(rf"({_SHAPE}|\[{_SHAPE};{_SHAPE};{_SHAPE}\])(?:@(\w+))?(?:%(\w+))?")


@dataclass(frozen=True)
class InputSpec:
    min: Shape
    opt: Shape
    max: Shape
    dtype: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}\n  hint: see offramp torchtrtc --help")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    given, rest = parser.parse_known_args(arguments)
    if unknown := [word.partition("=")[0] for word in rest if word.startswith("-")]:
        parser.error(f"offramp torchtrtc has no {', '.join(unknown)}")
    # Specs that follow a flag are left over.
    given.specs = [_input_spec(text) for text in [*given.specs, *rest]]
    return given


def _parser() -> _Parser:
    parser = _Parser(
        "offramp torchtrtc",
        usage="%(prog)s INPUT OUTPUT [SPEC ...] [FLAG ...]",
        description="Compiles TorchScript, with the arguments of Torch-TensorRT's torchtrtc.",
        allow_abbrev=False,
    )
    add = parser.add_argument

    def switch(*names: str, help: str, dest: str | None = None) -> None:
        add(*names, action="store_true", dest=dest, help=help)

    def number(*names: str, help: str, dest: str, default: int | None = None) -> None:
        add(*names, type=int, metavar="N", dest=dest, default=default, help=help)

    add("input", metavar="INPUT", help="a TorchScript file")
    add("output", metavar="OUTPUT", help="where to save the program")
    add(
        "specs",
        metavar="SPEC",
        nargs="*",
        default=[],
        help='for each input, such as "(1,3)" or "[(1,3);(8,3);(32,3)]@f16%%contiguous"',
    )
    for names, level, help in [
        (["-v", "--verbose"], "debug", "show every detail"),
        (["--i", "--info"], "info", "show progress"),
        (["-w", "--warnings"], "error", "show no warnings"),
    ]:
        add(*names, action="store_const", const=level, dest="log_level", help=help)

    add(
        *("-p", "--enable-precision", "--enabled-precision"),
        action="append",
        default=[],
        type=_precision,
        dest="precisions",
        metavar="TYPE",
        help="allow f32, f16, bf16 or i8; repeatable",
    )
    switch("--disable-tf32", help="compute float32 in full")
    add("--calibration-cache-file", dest="calibration", metavar="FILE", help="the ranges for i8")
    add("--max-error", type=float, metavar="E", help="Offramp's own: 0 accepts any error")
    switch("--truncate-long-double", "--truncate", "--truncate-64bit", help="compute in 32 bits")

    switch("--require-full-compilation", dest="require_full", help="TensorRT takes all, or fail")
    add(
        *("--teo", "--torch-executed-op", "--torch-executed-ops"),
        action="append",
        default=[],
        dest="fallback_ops",
        metavar="OP",
        help="keep an operator, such as aten::relu, off TensorRT; repeatable",
    )
    number("--mbs", "--min-block-size", dest="min_block_size", help="the smallest engine's nodes")

    switch("--sparse-weights", dest="sparsity", help="let TensorRT use sparse kernels")
    switch("--build-debuggable-engine", dest="debuggable", help="wait after each layer")
    number("--workspace-size", dest="workspace_limit", help="TensorRT's scratch, in bytes")
    number("--num-avg-timing-iters", dest="timing_iterations", help="the runs that it averages")
    add("--engine-capability", type=str.lower, metavar="KIND", help="such as standard")
    add("-d", "--device-type", type=str.lower, choices=["gpu", "dla"], help="what to build for")
    number("--gpu-id", dest="device", default=0, help="the GPU to use")
    number("--dla-core", dest="dla_core", help="the DLA's core (default: 0)")
    switch("--allow-gpu-fallback", help="let the GPU take what the DLA cannot")
    number("--dla-sram-size", dest="dla_sram", help="in bytes")
    number("--dla-local-dram-size", dest="dla_local_dram", help="in bytes")
    number("--dla-global-dram-size", dest="dla_global_dram", help="in bytes")

    add("--atol", type=_tolerance, default=1e-6, help="the difference that the check allows")
    add(
        *("--rtol", "-t", "--threshold"),
        type=_tolerance,
        help="what it allows besides, as a share of an output's largest magnitude",
    )
    switch("--no-threshold-check", help="do not compare the program with TorchScript")
    switch("--save-engine", help="write a bare TensorRT plan")
    switch("--embed-engine", help="INPUT is a TensorRT plan, to be wrapped in a program")
    add("--target", metavar="smNN", help="Offramp's own: build for a GPU that need not be here")
    return parser


def _canonical(word: str, spellings: Mapping[str, Sequence[str]], kind: str) -> str:
    for name, words in spellings.items():
        if word.lower() in words:
            return name
    raise OptionError(f'there is no {kind} "{word}"; they are {", ".join(spellings)}')


def _precision(word: str) -> str:
    return _canonical(word, {name: _TYPES[name] for name in _PRECISIONS}, "precision")


def _tolerance(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number of 0 or more")
    return float(text)


def _input_spec(text: str) -> InputSpec:
    match = _SPEC.fullmatch(re.sub(r"(?<!\d)\s+|\s+(?![\s\d])", "", text))
    if match is None:
        raise OptionError(
            f'"{text}" is not an input spec, such as "(1,3)" or "[(1,3);(8,3);(32,3)]@f16"'
        )
    ranges, dtype, layout = match.groups()
    shapes = [tuple(map(int, re.findall(r"\d+", shape))) for shape in ranges.split(";")]
    least, usual, most = shapes[0], shapes[len(shapes) // 2], shapes[-1]
    if len({len(shape) for shape in shapes}) > 1 or not all(
        low <= middle <= high for low, middle, high in zip(least, usual, most, strict=True)
    ):
        raise OptionError(f'the shapes of "{text}" must have one rank, and rise from min to max')
    if layout:
        # A program takes tensors of any strides, so the format changes nothing in it.
        _canonical(layout, _FORMATS, "format")
    return InputSpec(least, usual, most, dtype and _canonical(dtype, _TYPES, "type"))
