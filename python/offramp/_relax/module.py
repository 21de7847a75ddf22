"""The entry function of a module: its inputs, its weights and its outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto
from tvm import ir, relax
from tvm.ir import prim

from offramp._core import Error
from offramp._relax import values
from offramp._relax.graph import Graph, Names, Source
from offramp._relax.interpreter import Interpreter
from offramp._relax.scalars import dtype_of
from offramp._relax.values import Closure, Value

Params: TypeAlias = Mapping[str, Any] | Sequence[Any] | None


def translate_module(module: Any, params: Params) -> ModelProto:
    try:
        return _translate(module, params)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        # Asked only now, since few faults that it finds get in the way.
        if isinstance(error, Error) or relax.analysis.check_well_formed(module):
            raise
        raise Error(f"the Relax module is not well formed: {error}") from error


def _translate(module: Any, params: Params) -> ModelProto:
    name, function = _entry(module)
    weights = _weights(name, function, params)
    graph = Graph()
    graph.source = Source(name, "relax.Function", name)
    inputs = _Inputs(graph)
    arguments = []
    for var in function.params:
        try:
            if var in weights:
                arguments.append(_add_weight(graph, var.name, var.ty, weights[var]))
            else:
                arguments.append(inputs.add(var.name, var.ty))
        except Error as error:
            raise Error(f'parameter "{var.name}": {error}') from None

    result = Interpreter(graph, module).call(Closure(name, function, {}), arguments)
    outputs = values.flatten(graph, result, function.body.ty)
    for index, x in enumerate(outputs):
        graph.add_output("output" if len(outputs) == 1 else f"output_{index}", x)
    return graph.model


def _entry(module: Any) -> tuple[str, Any]:
    functions = {
        str(var.name_hint): function
        for var, function in module.functions_items()
        if isinstance(function, relax.Function)
    }
    public = [name for name, function in functions.items() if "global_symbol" in function.attrs]
    for candidates in functions.keys() & {"main"}, public, functions:
        if len(candidates) == 1:
            (name,) = candidates
            return name, functions[name]
    raise Error(
        'the module needs a Relax function named "main", or only one that is public, '
        f"but has {sorted(public or functions)}"
    )


def _weights(name: str, function: Any, params: Params) -> dict[Any, Any]:
    """The value of each parameter that is not an input. The caller's replace the function's."""
    weights = _last_parameters(function, function.attrs.get("params", []))
    if params is None:
        return weights
    if not isinstance(params, Mapping):
        return weights | _last_parameters(function, params)
    names = [var.name for var in function.params]
    # `detach_params` gives a list for each function.
    if name in params and name not in names:
        return weights | _last_parameters(function, params[name])
    for key, value in params.items():
        if names.count(key) != 1:
            raise Error(f'params has "{key}", which must name one of the parameters {names}')
        weights[function.params[names.index(key)]] = value
    return weights


def _last_parameters(function: Any, given: object) -> dict[Any, Any]:
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise Error(f"params must be a dict by name or a list, but is a {type(given).__name__}")
    if not given:
        return {}
    first = int(function.attrs.get("num_input", max(len(function.params) - len(given), 0)))
    parameters = list(function.params)[first:]
    if len(given) != len(parameters):
        raise Error(f"params has {len(given)} values, for {[var.name for var in parameters]}")
    return dict(zip(parameters, given, strict=True))


def _add_weight(graph: Graph, name: str, type_: Any, given: Any) -> Value:
    if isinstance(type_, ir.TupleType):
        if not isinstance(given, Sequence) or len(given) != len(type_.fields):
            raise Error(f"it needs a list of {len(type_.fields)} tensors")
        fields = enumerate(zip(type_.fields, given, strict=True))
        return tuple(_add_weight(graph, f"{name}.{index}", *field) for index, field in fields)
    if not isinstance(type_, relax.TensorType):
        raise Error(f"only tensors can be given, but it is {type_}")
    try:
        array = np.asarray(given.numpy() if hasattr(given, "numpy") else given)
    except (RuntimeError, TypeError, ValueError) as error:
        raise Error(f"cannot read its value: {error}") from None
    return graph.add_weight(name, array)


class _Inputs:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._names = Names()
        self._sizes: dict[Any, str] = {}

    def add(self, name: str, type_: Any) -> Value:
        shape: list[int | str | None]
        match type_:
            case ir.TupleType():
                fields = enumerate(type_.fields)
                return tuple(self.add(f"{name}.{index}", field) for index, field in fields)
            case relax.TensorType():
                dtype, shape = dtype_of(type_), [*map(self._extent, values.stated_extents(type_))]
            case relax.ShapeType():
                dtype, shape = "int64", [values.rank_of(type_)]
            case ir.PrimType():
                dtype, shape = dtype_of(type_), []
            case _:
                raise Error(f"it must be a tensor, a shape, a scalar or a tuple, but is {type_}")
        return values.with_type(self._graph, self._graph.add_input(name, dtype, shape), type_)

    def _extent(self, stated: Any) -> int | str | None:
        """A formula is left open here, and checked when the parameter is bound."""
        if isinstance(stated, prim.IntImm):
            return int(stated.value)
        if not isinstance(stated, ir.Var):
            return None
        if stated not in self._sizes:
            self._sizes[stated] = self._names.fresh(stated.name or "size")
        return self._sizes[stated]
