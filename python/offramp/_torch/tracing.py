"""Exports a module with what `torch.export` alone would lose, and leaves the module as it was."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from offramp import _core
from offramp._torch.forms import Forms
from offramp._torch.objects import Snapshot, readable
from offramp._torch.storages import written_weights

aten = torch.ops.aten

# In the metadata of a graph in which a `contiguous` that copies nothing is a node too.
SHOWS_EVERY_FORK = "offramp_shows_every_fork"

_STRIDE_QUERIES = frozenset({"dim_order", "is_contiguous", "stride"})
_LAYOUT_CHANGERS = frozenset(
    f"{name}_" for name in ("as_strided", "resize", "resize_as", "squeeze", "swapaxes", "swapdims")
) | {"t_", "transpose_", "unsqueeze_"}
_STATE_HINT = (
    "\n  hint: keep state in a buffer whose shape stays, and write it in place; "
    'or use torch.compile(model, backend="offramp")'
)


@dataclass(frozen=True)
class Example:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dynamic_shapes: Any


def export(model: Any, example: Example) -> Any:
    """With no guard on the example's strides: the importer finds where those matter."""
    with torch.no_grad():
        program = torch.export.export(
            model, example.args, example.kwargs, dynamic_shapes=example.dynamic_shapes
        )
    program._guards_code = size_guards(program)
    return program


def size_guards(program: Any) -> list[str]:
    layout = ("._base", ".storage_offset()", ".stride()")
    return [guard for guard in program._guards_code if not any(x in guard for x in layout)]


def trace(model: Any, example: Example) -> Any:
    """Fails if a second call would not do what the first does."""
    first = _Tracer(model)
    program = first.export(example)
    if not first.changed:
        return program
    second = _Tracer(model, set(map(_storage, written_weights(program).values())))
    forms = Forms()
    try:
        again = second.export(example)
        is_steady = forms.of(again, {}) == forms.of(program, {})
    except _core.Error:
        raise
    except Exception:
        is_steady = False
    if not is_steady or second.drifting:
        names = _listed(second.drifting or first.changed)
        raise _core.Error(f"the model keeps state in Python: a call changes {names}{_STATE_HINT}")
    program._guards_code += [x for x in again._guards_code if x not in program._guards_code]
    return program


@dataclass
class _Tracer:
    """One export. A tensor attribute that a call assigns to is written in place instead."""

    model: Any
    # If given, a call comes before the one that is exported, on copies of these storages.
    rehearse_without: Collection[int] | None = None
    changed: list[str] = field(default_factory=list)  # By the call, in any other way.
    drifting: list[str] = field(default_factory=list)  # Those that are not just a fresh tensor.
    _assignments: int | None = None

    def export(self, example: Example) -> Any:
        untouched = Snapshot({"self": self.model})
        operators = _Operators(untouched)

        def call(*args: Any, **kwargs: Any) -> Any:
            with operators:
                if self.rehearse_without is not None:
                    self._rehearse(untouched, self.rehearse_without, args, kwargs)
                return self._call(operators, args, kwargs)

        try:
            # This goes around the module's hooks too.
            vars(self.model)["_compiled_call_impl"] = call
            program = export(self.model, example)
        finally:
            operators.undo_writes()
            untouched.restore()
        if self._assignments is not None:
            # A graph or a script in the model was traced or runs where this sees nothing.
            opaque = (torch.fx.GraphModule, torch.jit.ScriptModule)
            is_plain = not any(isinstance(part, opaque) for part in self.model.modules())
            program.graph_module.meta[SHOWS_EVERY_FORK] = is_plain
            _tidy_assignments(program.graph_module, self._assignments)
        return program

    def _rehearse(self, real: Snapshot, storages: Collection[int], args: Any, kwargs: Any) -> None:
        now = Snapshot({"self": self.model})
        paths = [path for path, x in real.tensors().items() if _storage(x) in storages]
        originals = {path: now.values[path] for path in paths if path in now.values}
        for path, tensor in originals.items():
            now.assign(path, tensor.clone())
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        self.model._call_impl(*args, **kwargs)
        for path, tensor in originals.items():
            now.assign(path, tensor)

    def _call(self, operators: "_Operators", args: Any, kwargs: Any) -> Any:
        roots = {"self": self.model}
        arguments = {f"args[{index}]": x for index, x in enumerate(args)} | kwargs
        before, given = Snapshot(roots), Snapshot(arguments)
        held = [*before.tensors().values(), *given.tensors().values()]
        versions = _versions(held)
        result = self.model._call_impl(*args, **kwargs)
        after = Snapshot(roots)
        _expect_changes_returned(given, Snapshot(arguments), result)

        changes = before.changes(after)
        writes = operators.has_written_constants or _versions(held) != versions
        assigned = _assignable(changes, before, after, given, writes)
        self.changed = [path for path in changes if path not in assigned]
        old = {id(x) for x in held}
        self.drifting = [
            path
            for path in self.changed
            if not torch.is_tensor(before.values.get(path))
            or not torch.is_tensor(after.values.get(path))
            or id(after.values[path]) in old
        ]
        self._assignments = len(assigned)
        if assigned:
            # A result, or one tensor's new value, may be another's old one.
            result = pytree.tree_map_only(torch.Tensor, torch.clone, result)
            values = [after.values[path].clone() for path in assigned]
            for path, value in zip(assigned, values, strict=True):
                before.values[path].copy_(value)
        before.restore()
        return result


class _Operators(TorchFunctionMode):
    """Sees the calls that the model's own code makes."""

    def __init__(self, model: Snapshot) -> None:
        super().__init__()
        self._model = model
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._twins: list[tuple[Any, Any]] = []

    @property
    def has_written_constants(self) -> bool:
        return bool(self._originals)

    def undo_writes(self) -> None:
        for storage, original in self._originals.values():
            storage.copy_(original)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or not args or not torch.is_tensor(args[0]):
            return func(*args, **kwargs)
        name, tensor = getattr(func, "__name__", ""), args[0]
        if func is functional.dropout and not kwargs.get("training", True):
            return tensor  # Tracing takes this for a copy.
        if func is torch.Tensor.contiguous or (name == "to" and "memory_format" in kwargs):
            return self._fork(func, args, kwargs)
        if name == "__set__" and func.__self__ is torch._C.TensorBase.data:
            self._refuse_new_data(tensor)
        if name in _STRIDE_QUERIES:
            _mark_strides_read(tensor)
        elif name == "storage_offset":
            aten.as_strided(tensor, [0], [1], 0)
        elif name in _LAYOUT_CHANGERS:
            for twin in self._twins_of(tensor):
                _mark_strides_read(twin)
                func(twin, *args[1:], **kwargs)
        if "out" in kwargs:
            self._keep(pytree.tree_leaves(kwargs["out"]))
        elif name.startswith("__i") or (name.endswith("_") and not name.endswith("__")):
            self._keep([tensor])
        return func(*args, **kwargs)

    def _fork(self, func: Any, args: Any, kwargs: Any) -> Any:
        """If these return their operand, the graph does not tell one from the other afterwards,
        and does not even have the `contiguous`."""
        tensor = args[0]
        if tensor.layout != torch.strided:
            return func(*args, **kwargs)
        operand = aten.alias(tensor)
        if func is torch.Tensor.contiguous and len(args) == 1:
            func = aten.contiguous.default
        result = func(operand, *args[1:], **kwargs)
        if result is operand:
            self._twins.append((tensor, result))
        return result

    def _twins_of(self, tensor: Any) -> list[Any]:
        """The other tensors that would be this very one."""
        found = {id(tensor): tensor}
        for pair in (*reversed(self._twins), *self._twins):
            if any(id(x) in found for x in pair):
                found.update((id(x), x) for x in pair)
        return list(found.values())[1:]

    def _keep(self, tensors: list[Any]) -> None:
        """An export really carries out some writes to a tensor that is no buffer."""
        for tensor in tensors:
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_sparse:
                with _untraced():
                    storage = tensor.untyped_storage()
                    if _storage(tensor) not in self._originals:
                        self._originals[_storage(tensor)] = storage, storage.clone()

    def _refuse_new_data(self, tensor: Any) -> None:
        now = Snapshot({"self": self._model.values["self"]})
        name = _listed([path for path, x in now.tensors().items() if x is tensor][:1]) or "a tensor"
        raise _core.Error(
            f"the model assigns to the .data of {name}, and an export cannot follow that\n"
            "  hint: write to it with copy_"
        )


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        yield


def _mark_strides_read(tensor: Any) -> None:
    """PyTorch's own assertions of this kind always name a type."""
    aten._assert_tensor_metadata.default(tensor)


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def _versions(tensors: list[Any]) -> list[int]:
    with torch._C.DisableTorchFunction():
        return [x._version for x in tensors if not x.is_inference()]


def _assignable(
    changes: list[str], before: Snapshot, after: Snapshot, given: Snapshot, writes: bool
) -> list[str]:
    """The assignments that a write to the old tensor stands in for."""
    olds, news = before.tensors(), after.tensors()

    def is_shared(tensor: Any, others: Collection[Any]) -> bool:
        return sum(_storage(x) == _storage(tensor) for x in others) > 1

    def fits(old: Any, new: Any) -> bool:
        if (old.dtype, old.device, old.dim()) != (new.dtype, new.device, new.dim()):
            return False
        if writes and is_shared(new, [*news.values(), *given.tensors().values()]):
            return False
        is_expanded = 0 in old.stride()
        has_shape = statically_known_true(sym_eq(tuple(old.shape), tuple(new.shape)))
        return has_shape and not is_expanded and not is_shared(old, olds.values())

    with torch._C.DisableTorchFunction():
        return [x for x in changes if x in olds and x in news and fits(olds[x], news[x])]


def _tidy_assignments(module: Any, count: int) -> None:
    """Drops PyTorch's own `copy_` for each buffer of the outermost module that was assigned to, and
    of the last `count` others those to a tensor that nothing reads."""
    copies = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
    theirs = [node for node in copies if node.name.startswith("copy__default")]
    ours = [node for node in copies if node not in theirs][::-1][:count]
    for node in theirs:
        module.graph.erase_node(node)
    for node in ours:
        if node.args[0].op == "placeholder" and len(node.args[0].users) == 1 and not node.users:
            module.graph.erase_node(node)
    if theirs or ours:
        module.recompile()


def _expect_changes_returned(before: Snapshot, after: Snapshot, result: Any) -> None:
    """A program leaves the caller's lists and dicts alone. One that is returned is built anew."""
    changes = before.changes(after)
    if not changes:
        return
    returned = {id(x) for x in Snapshot({"result": result}).values.values()}
    owners = {path: after.owner(path) or before.owner(path) for path in changes}
    if lost := [path for path, owner in owners.items() if id(owner) not in returned]:
        raise _core.Error(
            f"the model changes its argument, at {_listed(lost)}, and does not return it\n"
            "  hint: return the new value, or write to the tensor in place"
        )


def _listed(paths: list[str]) -> str:
    return ", ".join(map(readable, paths[:3])) + (" and more" if len(paths) > 3 else "")
