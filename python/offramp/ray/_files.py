"""Compiles a model once, into the file that all workers load."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from offramp import _api, _core
from offramp._generator import Generator
from offramp._program import Program
from offramp.ray._signature import Signature

GENERATOR_LOAD_OPTIONS = ("cache_tokens", "max_tokens")
_IMPORT_OPTIONS = ("dynamic_shapes", "example_inputs", "params", "profiles", "shapes")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    signature: Signature | None
    """None for a generator."""
    has_gpu_code: bool

    @property
    def is_generator(self) -> bool:
        return self.signature is None


def is_saved(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).suffix == ".ofr"


def generator_limits(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a generator that its file does not keep."""
    return {name: options[name] for name in GENERATOR_LOAD_OPTIONS if name in options}


def write_file(model: Any, options: Mapping[str, Any], folder: Path) -> ModelFile:
    path = folder / "model.ofr"
    if not (is_saved(model) or isinstance(model, Program | Generator)):
        return _with_unfixed_rows(_save(_api.compile(model, **options), path), model, options)
    file = _copy(Path(model), path) if is_saved(model) else _save(model, path)
    if unused := [x for x in options if not (file.is_generator and x in GENERATOR_LOAD_OPTIONS)]:
        raise _core.OptionError(
            f"the model is compiled already, so it takes no {', '.join(unused)}\n"
            "  hint: options about the workers' machines go in load_options"
        )
    return file


def _copy(source: Path, path: Path) -> ModelFile:
    """So that a worker that starts later has the same model, even if its file is replaced."""
    return replace(_describe(source), path=shutil.copyfile(source, path))


def _save(compiled: Program | Generator, path: Path) -> ModelFile:
    try:
        compiled.save(path)
    except _core.Error as error:
        raise _core.Error(f"cannot send the model to the workers: {error}") from None
    return _describe(path)


def _with_unfixed_rows(file: ModelFile, model: _api.Model, options: Mapping[str, Any]) -> ModelFile:
    """Where an option has fixed the batch size, a program no longer shows what depends on it."""
    kept = {name: options[name] for name in options.keys() & _IMPORT_OPTIONS}
    has_ranges = kept.get("shapes") or kept.get("profiles")
    if not (has_ranges and file.signature and file.signature.has_fixed_batch()):
        return file
    kept["grow_profiles"] = True
    unfixed, _ = _api._import(
        model, kept, lambda x, text, *_: _core.dependent_rows_in_model(x, text)
    )
    dependent_rows = {**file.signature.dependent_rows, **unfixed}
    return replace(file, signature=replace(file.signature, dependent_rows=dependent_rows))


def _describe(path: Path) -> ModelFile:
    # Unlike loading, inspecting needs none of the GPUs, libraries and kernels that workers have.
    command = [sys.executable, "-P", "-m", "offramp", "inspect", "--json", str(path.absolute())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if result.returncode != 0:
        raise _core.Error(result.stderr.strip().removeprefix("error: "))
    description = json.loads(result.stdout)
    signature = None
    if not description["generator"]:
        signature = Signature.parse(description, _core.dependent_rows_in_file(path))
    return ModelFile(path, signature, bool(description["regions"]))
