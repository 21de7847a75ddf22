"""Chooses the methods of a module that are compiled."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from offramp import _core
from offramp._optimize.compiler import Compiler
from offramp._optimize.forward import CompiledForward, callable_children, has_forward
from offramp._optimize.method import Method
from offramp._torch.repacking import put_channels_last


def install(module: Any, options: Mapping[str, Any]) -> None:
    if isinstance(module, torch.jit.ScriptModule | torch._dynamo.OptimizedModule):
        raise _core.Error(
            f"a {type(module).__name__} has been compiled already\n"
            "  hint: give optimize the module that it was made from"
        )
    compiler = Compiler(options)
    for method in installed_in(module):
        method.uninstall()
    for method in methods_for(module, compiler):
        method.install()
    if _is_instance(module, "diffusers", "ModelMixin"):
        put_channels_last(module)


def installed_in(module: Any) -> list[Method]:
    return [x for part in module.modules() for x in vars(part).values() if isinstance(x, Method)]


def methods_for(module: Any, compiler: Compiler) -> Iterator[Method]:
    """A model's other methods, such as `decode`, are Python that calls its children. So those are
    compiled too, but only if they are ever called from outside a graph."""
    # It only passes calls on to the model, whose layers it has changed.
    if _is_instance(module, "peft", "PeftModel"):
        module = module.get_base_model()
    models = [x for x in module.modules() if x is module or hasattr(type(x), "from_pretrained")]
    children = [
        child
        for model in models
        for child in callable_children(model, is_deep=not has_forward(model))
    ]
    for part in dict.fromkeys([*models, *children]):
        if has_forward(part):
            yield CompiledForward(part, compiler)
        if _is_instance(part, "transformers", "GenerationMixin"):
            from offramp._optimize.generate import CompiledGenerate

            yield CompiledGenerate(part, compiler)


def _is_instance(value: object, package: str, name: str) -> bool:
    """No package is imported for this."""
    return package in sys.modules and isinstance(value, getattr(sys.modules[package], name))
