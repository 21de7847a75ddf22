"""`offramp torchtrtc`. It lives in Python, since only PyTorch reads TorchScript."""

import importlib.util
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

import offramp
from offramp import _torch
from offramp._torchtrtc import flags


def main(arguments: Sequence[str]) -> int:
    try:
        _run(flags.parse(arguments))
    except offramp.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, offramp.OptionError) else 1
    return 0


def _run(given: Namespace) -> None:
    if given.log_level:
        offramp.set_log_level(given.log_level)
    _check_paths(given.input, given.output)
    if given.embed_engine:
        offramp.load(given.input, device=given.device).save(given.output)
        return
    if not _torch.is_model(given.input):
        raise offramp.Error(
            f'"{given.input}" is not TorchScript\n'
            "  hint: offramp compile takes .onnx and .pt2 files, and --embed-engine takes a plan"
        )
    if importlib.util.find_spec("torch") is None:
        raise offramp.Error("only PyTorch reads TorchScript\n  hint: pip install torch")

    from offramp._torchtrtc.job import compile_and_save

    compile_and_save(given)


def _check_paths(source: str, output: str) -> None:
    if not os.path.isfile(source):
        raise offramp.Error(f'there is no file "{source}"')
    if not os.path.isdir(os.path.dirname(os.path.abspath(output))):
        raise offramp.Error(f'cannot write "{output}": its folder does not exist')
    if os.path.exists(output) and os.path.samefile(source, output):
        raise offramp.OptionError(f'the output "{output}" would replace a file that is being read')
