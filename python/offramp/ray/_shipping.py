"""Compiles a model once, and carries its file to the workers through Ray's object store."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import ray
from numpy.typing import NDArray

from offramp import _api, _core
from offramp._program import Program
from offramp.ray._signature import Signature

# An array, since the object store gives one out without copying it.
Contents: TypeAlias = NDArray[np.uint8]
Shipped: TypeAlias = "ray.ObjectRef[Contents]"

_NAMESPACE = "offramp"
# Those that a task, an actor of Ray Data and a replica of Ray Serve all take.
_WORKER_OPTIONS = (
    "accelerator_type",
    "fallback_strategy",
    "label_selector",
    "memory",
    "num_cpus",
    "num_gpus",
    "resources",
    "runtime_env",
)
_IMPORT_OPTIONS = ("dynamic_shapes", "example_inputs", "params", "profiles", "shapes")


@dataclass(frozen=True)
class ProgramFile:
    contents: Contents
    signature: Signature
    has_gpu_code: bool


def compile_file(model: "_api.Model | Program", options: Mapping[str, Any]) -> ProgramFile:
    suffix = Path(model).suffix if isinstance(model, str | os.PathLike) else None
    if options and (isinstance(model, Program) or suffix == ".ofr"):
        raise _core.OptionError(
            f"the model is compiled already, so it takes no {', '.join(options)}\n"
            "  hint: options about the workers' machines go in load_options"
        )
    if isinstance(model, str | os.PathLike) and suffix == ".ofr":
        return _read(Path(model))
    program = model if isinstance(model, Program) else _api.compile(model, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ofr")
        try:
            program.save(path)
        except _core.Error as error:
            raise _core.Error(f"cannot send the model to the workers: {error}") from None
        file = _read(path)
    if isinstance(model, Program) or not file.signature.has_fixed_batch():
        return file
    dependent_rows = {**file.signature.dependent_rows, **_dependent_rows_unfixed(model, options)}
    return replace(file, signature=replace(file.signature, dependent_rows=dependent_rows))


def _dependent_rows_unfixed(model: _api.Model, options: Mapping[str, Any]) -> dict[str, str]:
    """Where an option has fixed the batch size, a program no longer shows what depends on it."""
    kept = {name: options[name] for name in options.keys() & _IMPORT_OPTIONS}
    if not (kept.get("shapes") or kept.get("profiles")):
        return {}
    kept["grow_profiles"] = True
    return _api._import(model, kept, lambda x, text, *_: _core.dependent_rows_in_model(x, text))[0]


def _read(path: Path) -> ProgramFile:
    # Unlike loading, inspecting needs none of the GPUs, libraries and kernels that workers have.
    command = [sys.executable, "-P", "-m", "offramp", "inspect", "--json", str(path.absolute())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if result.returncode != 0:
        raise _core.Error(result.stderr.strip().removeprefix("error: "))
    description = json.loads(result.stdout)
    if description["states"]:
        raise _core.Error(
            "the model has state, which workers cannot share or recover\n"
            "  hint: make the state an input and an output"
        )
    contents = np.fromfile(path, np.uint8)
    signature = Signature.parse(description, _core.dependent_rows_in_file(path))
    return ProgramFile(contents, signature, bool(description["regions"]))


class Worker:
    """What a worker asks of Ray, and how it loads the program."""

    def __init__(
        self, options: Mapping[str, Any] | None, load_options: Mapping[str, Any] | None
    ) -> None:
        self.options: dict[str, Any] = {"num_cpus": 1, **(options or {})}
        for name in self.options.keys() - _WORKER_OPTIONS:
            raise _core.OptionError(
                f"worker_options has {name!r}, but takes only {', '.join(_WORKER_OPTIONS)}"
            )
        # By default a program would use the cores of its node's other workers too.
        threads = max(1, int(self.options["num_cpus"]))
        self._load_options = {"threads": threads, **(load_options or {})}
        _core.check_options(_api._encode(self._load_options))

    def ship(self, file: ProgramFile) -> Shipped:
        """Has one GPU worker build what the file lacks, so that not every one does."""
        contents = file.contents
        if self.options.get("num_gpus") and not file.has_gpu_code:
            contents = ray.get(ray.remote(_build).options(**self.options).remote(self, contents))
        return ray.put(contents)

    def load(self, contents: Contents, **overrides: Any) -> Program:
        # The program maps the file, which keeps it after its name is gone.
        with tempfile.NamedTemporaryFile(suffix=".ofr") as file:
            file.write(contents.data)
            file.flush()
            return _api.load(file.name, **self._load_options | overrides)


def _build(worker: Worker, contents: Contents) -> Contents:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ofr")
        worker.load(contents, no_rebuild=False).save(path)
        return np.fromfile(path, np.uint8)


class _Keeper:
    """An object dies with the process that stored it, and replicas start after the driver ends."""

    def __init__(self) -> None:
        self._file: Shipped | None = None

    def keep(self, contents: Contents) -> None:
        if self._file is None:
            self._file = ray.put(contents)

    def file(self) -> "Shipped | None":
        return self._file


def keep(model_name: str, file: Shipped) -> str:
    """Keeps the file for as long as the cluster runs, under the name that it returns."""
    name = f"{model_name}-{hashlib.sha256(ray.get(file).data).hexdigest()[:16]}"
    keeper: Any = (
        ray.remote(_Keeper)
        .options(
            name=name,
            namespace=_NAMESPACE,
            lifetime="detached",
            get_if_exists=True,
            num_cpus=0,
            # The one node that an autoscaler never removes.
            resources={"node:__internal_head__": 0.001},
        )
        .remote()
    )
    ray.get(keeper.keep.remote(file))
    return name


def fetch(name: str) -> Contents:
    try:
        file = ray.get(ray.get_actor(name, _NAMESPACE).file.remote())
    except (ValueError, ray.exceptions.RayActorError):
        raise _core.Error(
            f'the actor "{name}", which kept the program, is gone\n  hint: deploy the model again'
        ) from None
    contents: Contents = ray.get(file)
    return contents
