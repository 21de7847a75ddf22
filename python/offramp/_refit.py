"""What `Program.refit` takes, in the forms that the C++ side does."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from offramp import _core, _torch


def named_weights(source: Any) -> Mapping[str, Any] | None:
    """None for a file or an exported model."""
    if isinstance(source, Mapping):
        return source
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.nn.Module):
        return None
    # Unlike a state dict, these have the buffers that are not persistent.
    return dict(source.named_parameters(remove_duplicate=False)) | dict(
        source.named_buffers(remove_duplicate=False)
    )


def to_tensor(value: Any) -> _core.Tensor:
    return _core.Tensor.of(value.detach().cpu() if hasattr(value, "detach") else value)


def read_model(model: Any, consume: Callable[["_core._Source"], None]) -> None:
    if isinstance(model, str | os.PathLike):
        consume(model)
    elif type(model).__name__ == "ModelProto":
        consume(bytes(model.SerializeToString()))
    elif _torch.is_model(model) and hasattr(model, "graph_signature"):
        from offramp._torch.translate import translate

        translate(model, lambda archive, _: consume(archive))
    else:
        raise _core.Error(
            "refit takes a dict of weights, a path, an onnx.ModelProto, or a PyTorch module or "
            f"exported program, but this is a {type(model).__name__}"
        )
