"""Exports a module with what `torch.export` alone would lose, and leaves the module as it was."""

import contextlib
import inspect
import pickle
import random
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.export._trace
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from offramp import _core
from offramp._torch import assertions, collector, flex, guards, rewriting, rounding, vision
from offramp._torch.forms import Forms
from offramp._torch.grouped import traced_in_any_float
from offramp._torch.objects import Snapshot, readable
from offramp._torch.respelling import for_free_sizes
from offramp._torch.stand_ins import replaced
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
    with (
        torch.no_grad(),
        # It would print the graph so far of each trace that fails, also of those that may.
        replaced(torch.export._trace, "print", lambda *_, **__: None),
        _keywords_counted_once(model),
        assertions.as_nodes(),
        flex.without_blocks(),
        guards.while_exporting(),
        rounding.kept_exact(),
        traced_in_any_float(),
        vision.traceable(),
    ):
        program = torch.export.export(
            model, example.args, example.kwargs, dynamic_shapes=example.dynamic_shapes
        )
    program._guards_code = guards.size_guards(program)
    return program


def _keywords_counted_once(model: Any) -> Any:
    """PyTorch would list what goes to `**kwargs` twice, and then not match `dynamic_shapes`."""
    make = torch.export._trace.make_constraints
    parameters = inspect.signature(model.forward).parameters.values()
    more = next((x.name for x in parameters if x.kind is x.VAR_KEYWORD), None)

    def make_constraints(mode: Any, graph: Any, arguments: Any, *rest: Any) -> Any:
        if isinstance(keywords := arguments.get(more), dict):
            named = {x: y for x, y in arguments.items() if x != more and x not in keywords}
            arguments = named | {more: keywords}
        return make(mode, graph, arguments, *rest)

    return replaced(torch.export._trace, "make_constraints", make_constraints)


@collector.paused()
def trace(model: Any, example: Example) -> Any:
    """Fails if a second call would not do what the first does."""
    first = _Tracer(model)
    program = first.export(example)
    if not first.changed or rewriting.is_trace_void():
        return program
    second = _SecondCall(model, first, written_weights(program).values())
    forms = Forms()
    try:
        again = second.export(example)
    except _core.Error:
        raise
    except Exception:
        again = None
    if again is None or second.drifting or forms.of(again, {}) != forms.of(program, {}):
        names = _listed(second.drifting or first.changed)
        raise _core.Error(f"the model keeps state in Python: a call changes {names}{_STATE_HINT}")
    program._guards_code += [x for x in again._guards_code if x not in program._guards_code]
    return program


class _Tracer:
    """One export. A tensor attribute that a call assigns to is written in place instead."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._untouched = Snapshot({"self": model})
        self._operators = _Operators(model)
        self._was_called = False
        self.assigned: list[str] = []
        self.changed: list[str] = []  # By the call, in any other way.

    def export(self, example: Example) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._was_called = True
            _stop_pytorchs_assignments()
            initial = Snapshot({"self": self._model})
            with self._operators:
                result = self._call(initial, args, kwargs)
            initial.restore()
            return result

        try:
            # This goes around the module's hooks too.
            vars(self._model)["_compiled_call_impl"] = call
            program = export(self._model, example)
        finally:
            self._operators.undo_writes()
            self._untouched.restore()
        if self._was_called:
            # A graph or a script in the model was traced, or runs, where this sees nothing.
            opaque = (torch.fx.GraphModule, torch.jit.ScriptModule)
            is_plain = not any(isinstance(part, opaque) for part in self._model.modules())
            program.graph_module.meta[SHOWS_EVERY_FORK] = is_plain
            _drop_idle_assignments(program.graph_module, len(self.assigned))
        return program

    def _call(self, before: Snapshot, args: Any, kwargs: Any) -> Any:
        arguments = {f"args[{index}]": x for index, x in enumerate(args)} | kwargs
        given = Snapshot(arguments)
        held = [*before.tensors().values(), *given.tensors().values()]
        versions, generators = _versions(held), _generator_states()
        result = self._model._call_impl(*args, **kwargs)
        after = Snapshot({"self": self._model})
        _expect_changes_returned(given, Snapshot(arguments), result)

        changes = before.changes(after)
        writes = self._operators.has_written_constants or _versions(held) != versions
        self.assigned = _assignable(changes, before, after, given, writes)
        self.changed = [path for path in changes if path not in self.assigned]
        if _generator_states() != generators:
            self.changed.append("the generator of random or numpy.random")
        return _write_assignments(self.assigned, before, after, result)


class _SecondCall(_Tracer):
    """Exports the call after the first. That one works on copies of the tensors that it writes, so
    it leaves a trace only in Python."""

    def __init__(self, model: Any, first: _Tracer, written: Iterable[Any]) -> None:
        super().__init__(model)
        self.assigned = first.assigned
        storages = set(map(_storage, written))
        tensors = self._untouched.tensors()
        self._state = {*self.assigned, *(x for x in tensors if _storage(tensors[x]) in storages)}
        self.drifting: list[str] = []  # What a third call may find otherwise than this one did.

    def _call(self, initial: Snapshot, args: Any, kwargs: Any) -> Any:
        originals = {path: x for path, x in initial.tensors().items() if path in self._state}
        for path, tensor in originals.items():
            initial.assign(path, tensor.clone())
        copies = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        self._model._call_impl(*copies[0], **copies[1])
        for path, tensor in originals.items():
            initial.assign(path, tensor)

        before = Snapshot({"self": self._model})
        olds = {path: x for path, x in before.tensors().items() if path not in self._state}
        versions = {path: _versions([x]) for path, x in olds.items()}
        self._operators.used.clear()
        result = self._model._call_impl(*args, **kwargs)
        after = Snapshot({"self": self._model})
        news = after.tensors()
        used = {*self._operators.used, *map(id, [*pytree.tree_leaves(result), *news.values()])}
        self.drifting = [
            path
            for path in before.changes(after)
            if path not in self.assigned
            and (path not in olds or path not in news or id(olds[path]) in used)
        ] + [path for path, x in olds.items() if _versions([x]) != versions[path]]
        return _write_assignments(self.assigned, before, after, result)


class _Operators(TorchFunctionMode):  # type: ignore[misc]
    """Sees the calls that the model's own code makes."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._model = model
        self._originals: dict[int, tuple[Any, Any]] = {}
        self._twins: list[tuple[Any, Any]] = []
        self.used: set[int] = set()  # The identities of the operands.

    @property
    def has_written_constants(self) -> bool:
        return bool(self._originals)

    def undo_writes(self) -> None:
        for storage, original in self._originals.values():
            storage.copy_(original)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        for operand in (*args, *kwargs.values()):
            self.used.update(map(id, operand if isinstance(operand, list | tuple) else [operand]))
        if respelled := for_free_sizes(func, args, kwargs):
            return respelled(*args, **kwargs)
        if not args or not torch.is_tensor(args[0]):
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
        now = Snapshot({"self": self._model})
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


def _generator_states() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


def _write_assignments(paths: list[str], before: Snapshot, after: Snapshot, result: Any) -> Any:
    if not paths:
        return result
    # A result, or one tensor's new value, may be another's old one.
    result = pytree.tree_map_only(torch.Tensor, torch.clone, result)
    values = [after.values[path].clone() for path in paths]
    for path, value in zip(paths, values, strict=True):
        before.values[path].copy_(value)
    return result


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


def _stop_pytorchs_assignments() -> None:
    """For the outermost module's buffers an export adds a `copy_` of its own, which may overwrite
    a value that is still needed."""
    hooks = torch.nn.modules.module._global_buffer_registration_hooks
    for key, hook in list(hooks.items()):
        if getattr(hook, "__module__", "").startswith("torch._functorch"):
            del hooks[key]


def _drop_idle_assignments(module: Any, count: int) -> None:
    """Of the last `count` writes, one to a tensor that nothing reads need not make a state."""
    copies = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
    for node in copies[::-1][:count]:
        if node.args[0].op == "placeholder" and len(node.args[0].users) == 1 and not node.users:
            module.graph.erase_node(node)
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
