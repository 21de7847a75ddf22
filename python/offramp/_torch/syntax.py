"""Restates some lines of a model with the functions in `symbolic`."""

import ast
import sys
from collections.abc import Iterable, Set
from typing import Any

from offramp._torch import symbolic

_CONVERSIONS = ("float", "int", "len")
_JOINS = ("torch.cat", "torch.concat", "torch.stack")
_JUMPS = (ast.Await, ast.Break, ast.Continue, ast.Return, ast.Yield, ast.YieldFrom)


class Restater(ast.NodeTransformer):
    """It refers to `symbolic` by a constant that holds that module's name."""

    def __init__(self, lines: Set[int]) -> None:
        self._lines = lines
        self._function: Any = None

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        outer, self._function = self._function, node
        self.generic_visit(node)
        self._function = outer
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        converts = isinstance(node.func, ast.Name) and node.func.id in _CONVERSIONS
        if converts and self._is_chosen(node) and len(_plain_arguments(node)) == 1:
            return ast.copy_location(_helper("call", node.func, *node.args), node)
        return node

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        if self._is_chosen(node.test) and isinstance(node.body[0], ast.Raise):
            message = ast.Constant(ast.unparse(node.body[0].exc or node.test))
            test = _helper("must_raise", _condition(node.test), message)
            node.test = ast.copy_location(test, node.test)
        return node

    def visit_For(self, node: ast.For) -> Any:
        self.generic_visit(node)
        return (self._is_chosen(node.iter) and _as_scan(node, self._function)) or node

    def _is_chosen(self, node: Any) -> bool:
        return any(node.lineno <= line <= node.end_lineno for line in self._lines)


def _helper(name: str, *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Constant(symbolic.__name__), name, ast.Load())
    return ast.Call(function, list(arguments), [])


def _plain_arguments(node: Any) -> list[ast.expr]:
    is_plain = isinstance(node, ast.Call) and not node.keywords
    return node.args if is_plain and not any(isinstance(x, ast.Starred) for x in node.args) else []


def _condition(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _helper("negation", _condition(test.operand))
    if not isinstance(test, ast.BoolOp):
        return test
    is_or = isinstance(test.op, ast.Or)
    terms = [_helper("negation", _condition(x)) if is_or else _condition(x) for x in test.values]
    both = _helper(
        "conjunction",
        *(ast.Lambda(ast.arguments([], [], None, [], [], None, []), x) for x in terms),
    )
    return _helper("negation", both) if is_or else both


def _as_scan(loop: ast.For, function: Any) -> list[ast.stmt] | None:
    """A loop over a range, whose steps hand on variables and each give some rows."""
    parts = [x for statement in loop.body for x in ast.walk(statement)]
    is_plain = isinstance(loop.target, ast.Name) and _plain_arguments(loop.iter) and not loop.orelse
    if function is None or not is_plain or any(isinstance(x, _JUMPS) for x in parts):
        return None
    index = ast.unparse(loop.target)
    body = list(loop.body)
    targets: list[str] = []
    for place, statement in enumerate(loop.body):
        if found := _appended_row(statement, function) or _stored_row(statement, index, parts):
            target, row = found
            (body[place],) = _parsed(statement, f"offramp_{len(targets)} = {ast.unparse(row)}")
            targets.append(target)
    state = _read_first(parts) & _assigned(parts) - {index}
    carried = "".join(f"{name}, " for name in sorted(state))
    rows = ", ".join(f"offramp_{place}" for place in range(len(targets)))
    step, run, *_ = scan = _parsed(
        loop,
        f"def offramp_step({index}, {carried}): return ({carried}), [{rows}]",
        f"({carried}) = offramp_bounds, offramp_step, ({carried}), [{', '.join(targets)}]",
        # The step keeps these to itself, so a later line that needs one must fail.
        *(f"{name} = None; del {name}" for name in sorted(_assigned(parts) - state | {index})),
    )
    step.body[:0] = body
    run.value = _helper("loop", *run.value.elts)

    ranged: Any = loop.iter
    bind, choice = _parsed(loop, "offramp_bounds = ()", "if offramp_bounds: pass")
    bind.value.elts, ranged.args = ranged.args, [ast.Starred(choice.test, ast.Load())]
    choice.test = _helper("varies", ranged.func, choice.test)
    choice.body, choice.orelse = scan, [loop]
    return [bind, choice]


def _appended_row(statement: ast.stmt, function: ast.AST) -> tuple[str, ast.expr] | None:
    """For `rows.append(row)`, if that is a new list, and only joins can see its length."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as rows, "append"), [row], [])):
            allowed: list[ast.AST] = [rows]
        case _:
            return None
    for node in ast.walk(function):
        match node:
            case ast.Assign([target], ast.List()):
                allowed.append(target)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
                allowed += [target for target, value in pairs if isinstance(value, ast.List)]
            case ast.Call(callee, [first, *_]) if ast.unparse(callee) in _JOINS:
                allowed.append(first)
    uses = [x for x in ast.walk(function) if isinstance(x, ast.Name) and x.id == name]
    is_only_joined = name in _assigned(uses) and all(x in allowed for x in uses)
    return (f"({name}, None)", row) if is_only_joined else None


def _stored_row(statement: ast.stmt, index: str, parts: list[Any]) -> tuple[str, ast.expr] | None:
    """For `result[:, index] = row`."""
    match statement:
        case ast.Assign([ast.Subscript(ast.Name(name), subscript)], row):
            items = [ast.unparse(x) for x in getattr(subscript, "elts", [subscript])]
            if [x for x in items if x != ":"] == [index] and name not in _assigned(parts):
                return f"({name}, {items.index(index)})", row
    return None


def _read_first(nodes: list[ast.AST]) -> set[str]:
    """The variables that those lines read before they assign to them."""
    stored = {
        x: node
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        for x in ast.walk(target)
    }
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}

    def moment(name: ast.Name) -> tuple[int, int]:
        is_late = name in stored and isinstance(name.ctx, ast.Store)
        return (
            (stored[name].end_lineno or 0, sys.maxsize)
            if is_late
            else (name.lineno, name.col_offset)
        )

    names = sorted((x for x in nodes if isinstance(x, ast.Name)), key=moment, reverse=True)
    first = {name.id: name for name in names}
    return {x.id for x in first.values() if isinstance(x.ctx, ast.Load) or x in updated}


def _parsed(place: ast.stmt, *lines: str) -> list[Any]:
    statements = ast.parse("\n".join(lines)).body
    for node in (x for statement in statements for x in ast.walk(statement)):
        ast.copy_location(node, place)
    return statements


def _assigned(nodes: Iterable[ast.AST]) -> set[str]:
    return {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
