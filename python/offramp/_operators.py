"""Lets users add PyTorch operators of their own."""

from collections.abc import Callable
from typing import Any, Literal

from offramp import _core

# By qualified name. Kernels are kept in the core, where C++ callers register theirs too.
lowerings: dict[str, Callable[..., Any]] = {}


def register_lowering(operator: str, function: Callable[..., Any]) -> None:
    """Has `function`, which is written in other torch operators, traced in place of `operator`.

    `operator` is a name such as "mylib::scale", and `function` takes the same arguments.
    """
    _core.check_operator_name(operator)
    lowerings[operator] = _checked(function)


def register_kernel(
    operator: str, function: Callable[..., None], device: Literal["cpu", "cuda"] = "cpu"
) -> None:
    """Has `function(inputs, outputs, stream, **attributes)` run each call of `operator`.

    `inputs` are the tensor arguments in order, and `outputs` are to be filled. They are NumPy
    arrays on the CPU, and DLPack tensors on the GPU, where work goes on the CUDA stream whose
    handle is `stream`. None of them may be kept. `attributes` are the other arguments.
    """
    if device not in ("cpu", "cuda"):
        raise _core.Error(f'the device is {device!r}, but must be "cpu" or "cuda"')
    _checked(function)

    def expose(tensor: _core.Tensor, *, writable: bool) -> Any:
        if device == "cuda":
            return tensor.dlpack()
        array = tensor.numpy()
        array.flags.writeable = writable
        return array

    def kernel(
        inputs: list[_core.Tensor],
        outputs: list[_core.Tensor],
        stream: int,
        attributes: dict[str, Any],
    ) -> None:
        function(
            [expose(tensor, writable=False) for tensor in inputs],
            [expose(tensor, writable=True) for tensor in outputs],
            stream,
            **attributes,
        )

    _core.register_kernel(operator, device == "cuda", kernel)
    lowerings.pop(operator, None)


def _checked(function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise _core.Error(f"a function is needed, but this is a {type(function).__name__}")
    return function
