"""Decides which of an export's questions about sizes become guards.

PyTorch asks many only to find an operator's strides or kernel: whether an extent is 1, whether a
pool leaves a remainder. Such an operator is one node whatever the answer, and the importer has its
own rule for it, whose result it requires to be the recorded one. So those get no guard. All that
the model's own code asks does, and so does all that an operator insists on.
"""

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

import sympy
import torch
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from offramp import _core
from offramp._torch import frames, results, rewriting, rounding
from offramp._torch.stand_ins import replaced

# Stands for a size that depends on data, where any would do.
_ORDINARY = sympy.Integer(5)
# Their sizes are what the answers make them.
_CLAMPING = frozenset({"chunk", "narrow", "slice", "split", "tensor_split"})
# They give a view or a copy, as the strides allow.
_FORKS = frozenset({"contiguous", "flatten", "ravel", "reshape", "reshape_as", "to"})
_RESHAPING = frozenset({"_unsafe_view", "reshape", "unflatten", "view"})


def size_guards(program: Any) -> list[str]:
    layout = ("._base", ".storage_offset()", ".stride()")
    return [guard for guard in program._guards_code if not any(x in guard for x in layout)]


def lines_of_guards(environment: Any) -> dict[Any, frames.Line]:
    """The model's line that asked for each condition."""
    lines: dict[Any, frames.Line] = vars(environment).setdefault("offramp_lines", {})
    return lines


@contextlib.contextmanager
def while_exporting() -> Iterator[None]:
    questions = _Questions()
    record = proxy_tensor.proxy_call

    def proxy_call(mode: Any, operator: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
        call = functools.partial(record, mode, operator, pre_dispatch, args, kwargs)
        return questions.within(operator, args, call, mode.tracer.graph) if pre_dispatch else call()

    with questions.answering(), replaced(proxy_tensor, "proxy_call", proxy_call):
        yield


@contextlib.contextmanager
def while_decomposing(decomposed: Collection[Any]) -> Iterator[None]:
    """PyTorch then traces each node again, also those that stay as they are."""
    questions = _Questions()
    run = torch.fx.Interpreter.call_function

    def call_function(interpreter: Any, operator: Any, args: Any, kwargs: Any) -> Any:
        call = functools.partial(run, interpreter, operator, args, kwargs)
        return call() if operator in decomposed else questions.within(operator, args, call, None)

    patch = replaced(torch.fx.Interpreter, "call_function", call_function)
    with questions.answering(), patch:
        yield


class _Questions:
    def __init__(self) -> None:
        self._operator: Any = None  # That is asking, if it is one whose questions need no guards.
        self._is_insisting = False
        self._takes_hints = False  # Else an extent that varies is taken not to be 0 or 1.
        self._unguarded: list[Any] = []
        self._behind_forks: dict[int, list[Any]] = defaultdict(list)  # By storage.
        self._evaluate = ShapeEnv.evaluate_sym_node

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        expect = SymNode.expect_true

        def evaluate(_environment: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
            return self._answer(node, lambda: self._evaluate(node.shape_env, node, *args, **kwargs))

        def expect_true(node: Any, *args: Any) -> Any:
            _unbound_counts(node)
            was_insisting, self._is_insisting = self._is_insisting, True
            try:
                return expect(node, *args)
            finally:
                self._is_insisting = was_insisting

        with (
            replaced(ShapeEnv, "evaluate_sym_node", evaluate),
            replaced(SymNode, "expect_true", expect_true),
            results.stated_directly(lambda: self._operator),
        ):
            yield

    def within(self, operator: Any, args: Any, call: Callable[[], Any], graph: Any) -> Any:
        """Makes the `call` that adds an operator's node to `graph`."""
        if self._operator is not None or not isinstance(operator, torch._ops.OpOverload):
            return call()
        if operator._schema.is_mutable:
            self._guard_forks_of(args[:1])
        if not _has_own_rule(operator) or _may_lose_an_axis(operator, args):
            return call()
        self._operator, self._unguarded, self._takes_hints = operator, [], False
        try:
            try:
                result = call()
            except Exception:
                # It may be right only because an extent is 1, as a broadcast is.
                if not self._unguarded or graph is None:
                    raise
                graph.erase_node(graph.find_nodes(op="call_function", target=operator)[-1])
                self._takes_hints = True
                result = call()
        finally:
            self._operator = None
        if self._unguarded and operator._opname in _FORKS:
            for storage in _storages_in((args[0], result)):
                self._behind_forks[storage] += self._unguarded
        return result

    def _guard_forks_of(self, written: Any) -> None:
        """Whether a tensor is a view or a copy matters once either side is written."""
        for storage in _storages_in(written) if self._behind_forks else ():
            for node in self._behind_forks.pop(storage, ()):
                if node.hint is not None:
                    node.guard_bool("", 0)

    def _answer(self, node: Any, guarded: Callable[[], Any]) -> Any:
        if not node.expr.free_symbols:
            return guarded()
        if self._operator is None and not node.is_bool() and rewriting.notice_fixed_size():
            return _usual_value(node)
        if self._operator is not None and node.is_bool():
            answer = self._free_answer(node)
            if answer is not None:
                self._unguarded.append(node)
                return answer
        environment = node.shape_env
        known = len(environment.guards)
        try:
            return guarded()
        except GuardOnDataDependentSymNode:
            if self._operator is not None and node.is_bool() and not self._is_insisting:
                return _usual_value(node)
            if (answer := rounding.assume_as_in_example(node)) is not None:
                return answer
            if self._operator is None and rewriting.notice_fixed_size():
                return _usual_value(node)
            raise
        finally:
            if len(environment.guards) > known and (line := frames.calling_line()):
                lines_of_guards(environment)[environment.guards[-1].expr] = line

    def _free_answer(self, node: Any) -> Any:
        """None if the question is left to PyTorch."""
        question, name = node.expr, self._operator._opname
        if self._is_insisting:
            # The importer counts a view's elements too, and its algebra knows more of rounding.
            is_count = name in _RESHAPING and node.hint and question.has(FloorDiv, Mod)
            return sympy.true if is_count else None
        if not isinstance(question, sympy.Rel):
            return _usual_value(node)
        if not isinstance(question, sympy.Eq | sympy.Ne):
            # Where only data can tell, PyTorch has ways that are right for either answer.
            is_bound = name in _CLAMPING and {0, 1, 2}.isdisjoint(question.args)
            return None if is_bound or node.hint is None else _usual_value(node)
        is_about_small = 1 in question.args or (question.rhs == 0 and _is_extent(question.lhs))
        if is_about_small and not self._takes_hints:
            return sympy.sympify(isinstance(question, sympy.Ne))
        answer = _usual_value(node)
        agree = node.hint is not None and bool(answer) == isinstance(question, sympy.Eq)
        return None if agree and self._ties_sizes(question.lhs - question.rhs) else answer

    def _ties_sizes(self, gap: Any) -> bool:
        """Operands that agree in the example are meant to, and PyTorch then has one symbol less."""
        is_linear = all(x.as_coeff_Mul()[1].is_Atom for x in sympy.Add.make_args(gap))
        is_pointwise = torch.Tag.pointwise in self._operator.tags
        return is_linear and (is_pointwise or len(gap.free_symbols) > 1)


@functools.cache
def _imported_names() -> frozenset[str]:
    return frozenset(name.partition(".")[0] for name in _core.aten_operators())


def _has_own_rule(operator: Any) -> bool:
    name = operator._schema.name.removeprefix("aten::").removesuffix("_")
    is_users = _core.has_extension(operator._schema.name, operator._overloadname)
    return name in _imported_names() and not is_users


def _may_lose_an_axis(operator: Any, args: Any) -> bool:
    """A rank is not a size, so no rule would find that it differs from the recorded one."""
    if not operator._opname.startswith("squeeze") or args[0].dim() == 0:
        return False
    axes = pytree.tree_leaves(args[1:]) or range(args[0].dim())
    return any(isinstance(args[0].shape[axis], torch.SymInt) for axis in axes)


def _is_extent(size: Any) -> bool:
    """And no difference or remainder."""
    return not size.is_Add and not isinstance(size, Mod | PythonMod)


def _unbound_counts(node: Any) -> None:
    """PyTorch bounds a count by the largest integer, and overflows if that then equals a size."""
    ranges = node.shape_env.var_to_range
    for symbol in node.expr.free_symbols if node.hint is None else ():
        if symbol in ranges and ranges[symbol].upper == sys.maxsize - 1:
            ranges[symbol] = ValueRanges(ranges[symbol].lower, int_oo)


def _usual_value(node: Any) -> Any:
    """In the example, as far as that tells."""
    if node.hint is not None:
        return sympy.sympify(node.hint)
    known = rounding.in_example(node)
    return known.xreplace(dict.fromkeys(known.free_symbols, _ORDINARY))


def _storages_in(values: Any) -> list[int]:
    with torch._C.DisableTorchFunction():
        tensors = [x for x in pytree.tree_leaves(values) if torch.is_tensor(x)]
        return [x.untyped_storage()._cdata for x in tensors if x.layout == torch.strided]
