"""Compiles the PyTorch modules of an object in place. Only this file imports without PyTorch."""

import sys
from typing import Any, TypeVar

from offramp import _core
from offramp._report import Report

Thing = TypeVar("Thing")


def optimize(thing: Thing, **options: Any) -> Thing:
    """Has a PyTorch module, or a pipeline that holds some, run on Offramp, and returns it.

    It is then used as before. Its graphs compile when they are first called, and read its weights
    where they lie. docs/optimize.md lists the options.
    """
    modules = _modules_of(thing)
    from offramp._optimize.install import install

    for module in modules:
        install(module, options)
    return thing


def reports(thing: object) -> list[Report]:
    """One for each graph that was compiled for `thing`, and for each part that stays in PyTorch."""
    modules = _modules_of(thing)
    from offramp._optimize.install import installed_in

    compilers = dict.fromkeys(x.compiler for module in modules for x in installed_in(module))
    if not compilers:
        raise _core.Error(f"this {type(thing).__name__} has not been given to offramp.optimize")
    return [report for compiler in compilers for report in compiler.reports]


def _modules_of(thing: object) -> list[Any]:
    torch = sys.modules.get("torch")
    kind = torch.nn.Module if torch is not None else ()
    held = [thing] if isinstance(thing, kind) else getattr(thing, "__dict__", {}).values()
    modules = list(dict.fromkeys(x for x in held if isinstance(x, kind)))
    if not modules:
        raise _core.Error(
            "optimize takes a PyTorch module, or a pipeline that has some as attributes, "
            f"but this is a {type(thing).__name__}\n"
            "  hint: for a file, an ONNX model or an exported program, use offramp.compile"
        )
    return modules
