"""Carries a model's file to the workers, through Ray's object store."""

import hashlib
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import ray
from numpy.typing import NDArray

from offramp import _api, _core
from offramp._generator import Generator
from offramp.ray._files import GENERATOR_LOAD_OPTIONS, ModelFile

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
        options = {x: y for x, y in self._load_options.items() if x not in GENERATOR_LOAD_OPTIONS}
        _core.check_options(_api._encode(options))

    def ship(self, file: ModelFile) -> Shipped:
        """Has one GPU worker build what the file lacks, so that not every one does."""
        contents = np.fromfile(file.path, np.uint8)
        if self.options.get("num_gpus") and not file.has_gpu_code:
            build = ray.remote(_build).options(**self.options)
            contents = ray.get(build.remote(self, contents, file.is_generator))
        return ray.put(contents)

    def open(self, path: str | Path, is_generator: bool, **overrides: Any) -> Any:
        """A `Generator` or a `Program`."""
        opener: Callable[..., Any] = Generator if is_generator else _api.load_for_serving
        return opener(path, **self._load_options | overrides)

    def load(self, contents: Contents, is_generator: bool = False, **overrides: Any) -> Any:
        # The program maps the file, which keeps it after its name is gone.
        with tempfile.NamedTemporaryFile(suffix=".ofr") as file:
            file.write(contents.data)
            file.flush()
            return self.open(file.name, is_generator, **overrides)

    def load_kept(self, name: str, is_generator: bool) -> Any:
        return self.load(_fetch(name), is_generator)


def _build(worker: Worker, contents: Contents, is_generator: bool) -> Contents:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ofr")
        worker.load(contents, is_generator, no_rebuild=False).save(path)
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


def _fetch(name: str) -> Contents:
    try:
        file = ray.get(ray.get_actor(name, _NAMESPACE).file.remote())
    except (ValueError, ray.exceptions.RayActorError):
        raise _core.Error(
            f'the actor "{name}", which kept the program, is gone\n  hint: deploy the model again'
        ) from None
    contents: Contents = ray.get(file)
    return contents
