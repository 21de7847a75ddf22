"""Walks Relax functions, and inlines those that they call."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from tvm import ir, relax, runtime, tirx

from offramp._core import Error
from offramp._relax import kernels, scalars, values
from offramp._relax.graph import Graph, Scalar, Source
from offramp._relax.operators import OPERATORS
from offramp._relax.site import Site
from offramp._relax.values import Closure, Value, Variables

_MAX_DEPTH = 64
_FOREIGN_CALLS = {
    "relax.call_dps_packed",
    "relax.call_inplace_packed",
    "relax.call_pure_packed",
    "relax.call_py_func",
    "relax.call_tir",
    "relax.call_tir_inplace",
    "relax.call_tir_with_grad",
}


class Interpreter:
    def __init__(self, graph: Graph, module: Any) -> None:
        self._graph = graph
        self._module = module
        self._weights: Variables = {}
        self._calls: list[Closure] = []
        self._variables: Variables = {}

    def call(self, closure: Closure, arguments: Sequence[Value]) -> Value:
        function = closure.function
        if any(function.same_as(outer.function) for outer in self._calls):
            raise Error(f'the function "{closure.name}" calls itself')
        if len(self._calls) == _MAX_DEPTH:
            raise Error(f"calls nest more than {_MAX_DEPTH} deep")
        outer, self._variables = self._variables, dict(closure.captured)
        self._calls.append(closure)
        values.bind(
            self._graph, self._variables, list(zip(function.params, arguments, strict=True))
        )
        result = self._evaluate(function.body)
        self._calls.pop()
        self._variables = outer
        return result

    def _evaluate(self, expression: Any) -> Value:
        match expression:
            case ir.Var():
                if expression not in self._variables:
                    raise Error(f'nothing defines "{expression.name}"')
                return self._variables[expression]
            case ir.GenericConst() if isinstance(expression.value, runtime.Tensor):
                return self._weight(expression)
            case ir.Tuple():
                return tuple(map(self._evaluate, expression.fields))
            case relax.ShapeExpr():
                return tuple(map(self._evaluate, expression.values))
            case ir.TupleGetItem():
                fields = values.as_tuple(self._evaluate(expression.tuple_value))
                return fields[int(expression.index)]
            case relax.SeqExpr():
                for block in expression.blocks:
                    for binding in block.bindings:
                        self._define(binding)
                return self._evaluate(expression.body)
            case relax.If():
                return self._branch(expression)
            case relax.Function():
                return Closure(self._graph.source.name, expression, self._variables)
            case ir.GlobalVar() if isinstance(self._module[expression], relax.Function):
                return Closure(expression.name_hint, self._module[expression], {})
            case ir.GlobalVar() | relax.ExternFunc():
                raise _foreign(expression)
            case _ if isinstance(expression.ty, ir.PrimType):
                return scalars.evaluate(self._graph, expression, self._scalar)
            case ir.Call():
                return self._apply(expression)
        raise Error(f"a {type(expression).__name__} is not supported")

    def _scalar(self, expression: Any) -> Scalar:
        if isinstance(expression, ir.Call):
            return values.as_scalar(self._apply(expression))
        if isinstance(expression, ir.Var | ir.TupleGetItem):
            return values.as_scalar(self._evaluate(expression))
        raise Error(f"the expression {expression} is not supported")

    def _weight(self, constant: Any) -> Value:
        if constant not in self._weights:
            self._weights[constant] = self._graph.add_weight("constant", constant.value.numpy())
        return self._weights[constant]

    def _define(self, binding: Any) -> None:
        with self._graph.at(_source_of(binding, self._calls[-1].name)):
            value = self._evaluate(binding.value)
            if isinstance(binding, relax.MatchCast):
                values.bind(self._graph, self._variables, [(binding.var, value)])
                value = values.with_type(self._graph, value, binding.var.ty)
        self._variables[binding.var] = value

    def _apply(self, call: Any) -> Value:
        if not isinstance(call.op, ir.Op):
            callee = self._evaluate(call.op)
            if not isinstance(callee, Closure):
                raise Error("what it calls is not a function")
            return self.call(callee, [self._evaluate(x) for x in call.args])
        if call.op.name == "relax.call_tir":
            return self._call_tir(call)
        if call.op.name in _FOREIGN_CALLS:
            raise _foreign(call.args[0])
        if call.op.name not in OPERATORS:
            raise self._unknown(call.op.name)
        site = Site(self._graph, call, [self._evaluate(x) for x in call.args])
        result = OPERATORS[call.op.name](self._graph, site)
        site.expect_all_read()
        return values.with_type(self._graph, result, call.ty)

    def _call_tir(self, call: Any) -> Value:
        callee, packed, *others = call.args
        function = self._module[callee] if isinstance(callee, ir.GlobalVar) else None
        if others or not isinstance(function, tirx.PrimFunc):
            raise _foreign(callee)
        arguments = values.as_tuple(self._evaluate(packed))
        try:
            result = kernels.translate(self._graph, function, arguments)
        except Error as error:
            raise _foreign(callee, f"is a TIR function, and {error}") from None
        return values.with_type(self._graph, result, call.ty)

    def _branch(self, choice: Any) -> Value:
        graph = self._graph
        condition = self._evaluate(choice.cond)
        if not isinstance(condition, int | str):
            condition = values.as_tensor(condition).name
        branches = {}
        outer = self._variables
        for name, body in ("then_branch", choice.true_branch), ("else_branch", choice.false_branch):
            self._variables = dict(outer)
            with graph.nested() as branches[name]:
                for x in values.flatten(graph, self._evaluate(body), choice.ty):
                    graph.add_output("%", x)
        self._variables = outer
        count = len(branches["then_branch"].output)
        results = graph.emit_several("If", count, graph.cast(condition, "bool"), **branches)
        return values.unflatten(graph, iter(results), choice.ty)

    def _unknown(self, name: str) -> Error:
        """Names the other unknown operators too, so that the user learns of them in one try."""
        used: set[str] = set()

        def note(expression: Any) -> None:
            if isinstance(expression, ir.Call) and isinstance(expression.op, ir.Op):
                used.add(expression.op.name)

        for closure in self._calls:
            relax.analysis.post_order_visit(closure.function, note)
        unknown = used - OPERATORS.keys() - _FOREIGN_CALLS - {name}
        others = ", ".join(sorted(op for op in unknown if op.startswith("relax.")))
        return Error(f"{name} is not supported" + (f", nor is {others}" if others else ""))


def _foreign(callee: Any, reason: str = "is not a Relax function") -> Error:
    name = getattr(callee, "name_hint", None) or getattr(callee, "global_symbol", callee)
    return Error(
        f'cannot translate "{name}", which {reason}\n'
        "  hint: give the module as it is before LegalizeOps and RunCodegen"
    )


def _source_of(binding: Any, function: str) -> Source:
    value = binding.value
    if isinstance(binding, relax.MatchCast) and not isinstance(value, ir.Call):
        op = "relax.match_cast"
    elif isinstance(value, ir.Call):
        op = value.op.name if isinstance(value.op, ir.Op) else "relax.Call"
    else:
        op = f"relax.{type(value).__name__}"
    span = value.span or binding.span or binding.var.span
    file = getattr(getattr(span, "source_name", None), "name", None)
    location = f"{PurePath(file).name}:{span.line}" if file else ""
    return Source(str(binding.var.name), op, function, location)
