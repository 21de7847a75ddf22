"""Runs the offramp command."""

import subprocess
import sys
from pathlib import Path

from offramp import _core

PYTHON = [sys.executable, "-m", "offramp"]
NATIVE = [Path(_core.__file__).parent / "offramp"]


def run(*arguments, program=PYTHON):
    return subprocess.run([*program, *arguments], capture_output=True, text=True, check=False)


def succeeds(*arguments, program=PYTHON):
    result = run(*arguments, program=program)
    assert result.returncode == 0, result.stderr
    return result
