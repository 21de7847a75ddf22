"""Offramp as an execution provider of ONNX Runtime. `session` needs the `onnxruntime` package."""

import json
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offramp import _api, _core

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession, OrtEpDevice, SessionOptions

__all__ = ["NAME", "library_path", "session"]

NAME = "OfframpExecutionProvider"
"""What ONNX Runtime calls the provider."""

_HOST_BACKENDS = {"onednn", "reference"}
_registering = threading.Lock()


def library_path() -> str:
    """The plugin library, for `register_execution_provider_library` in any language."""
    path = Path(_core.__file__).with_name("libofframp_onnxruntime.so")
    if not path.exists():
        raise _core.Error(
            "this Offramp was built without its ONNX Runtime provider\n"
            "  hint: build it with ONNXRUNTIME_ROOT set to a folder with ONNX Runtime's headers"
        )
    return str(path)


def session(
    model: "str | os.PathLike[str] | bytes | ModelProto",
    sess_options: "SessionOptions | None" = None,
    *,
    user_compute_stream: int | None = None,
    **options: Any,
) -> "InferenceSession":
    """An `onnxruntime.InferenceSession` in which Offramp runs all the nodes that it can.

    The options are those of `offramp.compile`. The provider is added to `sess_options`, so each
    session needs its own. `user_compute_stream` is the address of a CUDA stream to run on.
    """
    import onnxruntime

    encoded = _api._encode(options)
    _core.check_options(encoded)
    values = {name: value for name, value in json.loads(encoded).items() if value is not None}
    sess_options = sess_options or onnxruntime.SessionOptions()
    if sess_options.has_providers():
        raise _core.OptionError(
            "sess_options has a provider already\n  hint: give each session a new SessionOptions"
        )
    if sess_options.intra_op_num_threads > 0:
        values.setdefault("threads", sess_options.intra_op_num_threads)
    if user_compute_stream is not None:
        values["user_compute_stream"] = user_compute_stream
    texts = {name: x if isinstance(x, str) else json.dumps(x) for name, x in values.items()}
    sess_options.add_provider_for_devices([_device_for(values)], texts)
    # Else ONNX Runtime would answer an error by running the whole model itself.
    return onnxruntime.InferenceSession(_api._source(model), sess_options, enable_fallback=False)


def _device_for(options: dict[str, Any]) -> "OrtEpDevice":
    """The GPU that the program runs on, or else the CPU. It is where ONNX Runtime keeps tensors."""
    backends = set(options.get("backends", ()))
    if not _core.has_gpu() or (backends and backends <= _HOST_BACKENDS):
        return _devices("CPU", "offramp.cpu")[0]
    index, gpus = options.get("device", 0), _devices("GPU", "offramp")
    for gpu in gpus:
        if gpu.device.device_id == index:
            return gpu
    raise _core.OptionError(f"device is {index}, but ONNX Runtime has {len(gpus)}, counted from 0")


def _devices(kind: str, registration: str) -> "list[OrtEpDevice]":
    import onnxruntime

    def registered() -> "list[OrtEpDevice]":
        devices = onnxruntime.get_ep_devices()
        return [one for one in devices if one.ep_name == NAME and one.device.type.name == kind]

    with _registering:
        if not registered():
            onnxruntime.register_execution_provider_library(registration, library_path())
        return registered()
