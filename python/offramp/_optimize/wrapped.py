"""`generate` for what `torch.compile` returns, which would otherwise call the bare model."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

from offramp import _core
from offramp._optimize.compiler import Compiler
from offramp._optimize.install import installed_in, methods_for
from offramp._optimize.method import Method


def generate(wrapper: Any, options: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """The model is optimized only for the length of the call, since `torch.compile` leaves it as
    it is."""
    model = wrapper._orig_mod
    if "_offramp_methods" not in vars(wrapper):
        vars(wrapper).setdefault("_offramp_methods", _methods_for(model, options))
    methods = vars(wrapper)["_offramp_methods"]
    with contextlib.ExitStack() as undo:
        if methods:
            undo.enter_context(methods[0].compiler.turn)
            undo.callback(_take_back, methods, model)
        for method in methods:
            if vars(method.module).get(method.name) is method.replaced:
                method.install()
        return model.generate(*args, **kwargs)


def _take_back(methods: list[Method], model: Any) -> None:
    """The call may have added some."""
    methods += [
        x for x in installed_in(model) if x.compiler is methods[0].compiler and x not in methods
    ]
    for method in methods:
        method.uninstall()


def _methods_for(model: Any, options: Mapping[str, Any]) -> list[Method]:
    try:
        compiler = Compiler(options)
    except _core.OptionError as error:
        warnings.warn(f"Offramp leaves generate to PyTorch: {error}", stacklevel=1)
        return []
    return [x for x in methods_for(model, compiler) if not isinstance(x.replaced, Method)]
