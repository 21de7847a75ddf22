"""The back end of `torch.compile`.

AOTAutograd stands between Dynamo and this. It hands over graphs that mutate nothing, and itself
restores the writes and the aliasing of the original.
"""

import functools
import os
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._python_dispatch import _disable_current_modes

from offramp import _api, _core
from offramp._quantized.programs import holders_of_codes
from offramp._report import Report, Work
from offramp._torch.attention import hide_attention, restore_attention
from offramp._torch.graph_call import Arguments, GraphInputs
from offramp._torch.lifted import LiftedGraph, work_of
from offramp._torch.random_key import add_random_key
from offramp._torch.recurrent import restore_recurrent_layers
from offramp._torch.split import SplitGraph
from offramp._torch.tensors import default_to_own_device, default_to_own_gpu

# A frozen weight that has changed this often is an input from then on.
_MAX_CHANGES = 2
# How these errors begin. Any other is a fault in data, perhaps an earlier call's, and is raised.
_REFUSALS_OF_SIZES = ('input "', "the model needs ", "the size ")
# These describe the inputs as the caller sees them, so their axes must stay in that order.
OPTIONS_ABOUT_INPUTS = ("calibration", "profiles", "samples", "shapes")
# A call is a CUDA graph in any case, which is what the last of these asks for.
_MODES = (None, "default", "reduce-overhead")

Run = Callable[[Arguments], Any]


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`options` are those of `offramp.compile`; `freeze`, which makes constants of the weights;
    and `on_report`, which gets each graph's report."""
    if mode not in _MODES:
        raise _core.OptionError(f"Offramp has no modes, such as {mode!r}; give options instead")
    settings = dict(options or {})
    on_report = settings.pop("on_report", lambda report: None)
    freezes = settings.pop("freeze", bool(torch._inductor.config.freezing))
    check_freezing(freezes, settings)
    return Backend(settings, freezes, on_report)(graph, example_inputs)


@dataclass(frozen=True, eq=False)
class Backend:
    options: Mapping[str, Any]
    freezes: bool
    on_report: Callable[[Report], None]
    on_refusal: Callable[[Sequence[Work], str], object] = lambda work, reason: None
    owns_weights: bool = False  # If so it may repack them, and computes on their device.

    def __call__(self, graph: Any, example_inputs: Sequence[Any]) -> Any:
        hide_attention(graph)
        return aot_autograd(
            inference_compiler=self._for_inference,
            fw_compiler=self._for_training,
            bw_compiler=lambda module, _: make_boxed_func(module),
        )(graph, example_inputs)

    def _for_inference(self, module: Any, _: Any) -> Any:
        restore_attention(module)
        restore_recurrent_layers(module)
        draw_key = add_random_key(module) if self.options.get("seed") is None else None
        run = _Graph(module, self)
        return make_boxed_func(run if draw_key is None else lambda *args: run(*args, draw_key()))

    def _for_training(self, module: Any, _: Any) -> Any:
        restore_recurrent_layers(module)
        self.on_refusal(work_of(module), "it needs gradients")
        warnings.warn(
            "this call needs gradients, so Offramp leaves it to PyTorch; "
            "for inference, call the model under torch.no_grad()",
            stacklevel=1,
        )
        return make_boxed_func(module)


def check_freezing(freezes: object, options: Mapping[str, Any]) -> None:
    if not isinstance(freezes, bool):
        raise _core.OptionError(f"freeze is {freezes!r}, but must be True or False")
    if freezes:
        return
    hint = '\n  hint: if the weights will not change, add "freeze": True to the options'
    precision = options.get("precision")
    if isinstance(precision, str) and _core.is_quantized(precision):
        raise _core.OptionError(
            f"the precision {precision} needs freeze, since it quantizes the weights{hint}"
        )
    if options.get("samples") and isinstance(options["samples"], str | os.PathLike):
        raise _core.OptionError(f"samples in files need freeze, since they lack the weights{hint}")


@dataclass
class _Instance:
    """The modules of one class share a graph. This is what belongs to the weights of one."""

    watchers: list[weakref.ref[Any]]
    frozen: list[int]
    stamps: _core.Stamps
    changes: Counter[int] = field(default_factory=Counter)
    run: Run | None = None

    def after(self, changed: list[int], args: Arguments) -> "_Instance":
        """What takes its place once those of its frozen weights have changed."""
        changes = self.changes + Counter(changed)
        frozen = [index for index in self.frozen if changes[index] < _MAX_CHANGES]
        return _Instance(self.watchers, frozen, _core.Stamps(frozen, args), changes)


class _Graph:
    """Compiles on the first call, which is when the arguments are real."""

    def __init__(self, module: Any, backend: Backend) -> None:
        self._module = module
        self._parts = SplitGraph(module)
        self._backend = backend
        self._options = backend.options
        self._instances: dict[bytes, _Instance] = {}
        self._unfrozen: Callable[[], Run] | None = None

        metadata = torch._guards.TracingContext.get().fw_metadata
        examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        self._weights = {
            index
            for index in metadata.static_input_indices
            if getattr(examples[index], "layout", None) == torch.strided
        }
        written = {index for index, info in enumerate(metadata.input_info) if info.mutates_data}
        self._read_only = sorted(self._weights - written)
        # Only constants can stay packed.
        self._quantized = sorted(holders_of_codes(module).intersection(self._read_only))
        self._identity = _core.Identity(self._read_only)
        # AOTAutograd copies a result over each written argument, unless the two are one tensor.
        is_plain = len(metadata.input_info) == len(examples) and not metadata.tokens
        moves = any(info.mutates_metadata for info in metadata.input_info)
        updated = metadata.mutated_inp_runtime_indices if is_plain and not moves else []
        self._next_values = self._parts.next_values(updated)

    def __call__(self, *args: Any) -> Any:
        identity = self._identity.of(args)
        instance = self._instances.get(identity) or self._add_instance(identity, args)
        # A call that writes in place cannot be made again.
        if self._next_values and (changed := instance.stamps.changed(args)):
            instance = self._instances[identity] = instance.after(changed, args)
        run = instance.run or self._prepare(instance, args)
        try:
            results = run(args)
        finally:
            # Frozen weights seldom change, so they are looked at once the GPU is at work.
            if changed := instance.stamps.changed(args):
                self._instances[identity] = instance.after(changed, args)
        return self(*args) if changed else results

    def _add_instance(self, identity: bytes, args: Arguments) -> _Instance:
        def forget(_: object) -> None:
            self._instances.pop(identity, None)

        watchers = [weakref.ref(args[index], forget) for index in self._read_only]
        frozen = self._read_only if self._backend.freezes else self._quantized
        self._instances[identity] = _Instance(watchers, frozen, _core.Stamps(frozen, args))
        return self._instances[identity]

    def _prepare(self, instance: _Instance, args: Arguments) -> Run:
        if instance.frozen:
            instance.run = self._compile(args, set(instance.frozen))()
        else:
            self._unfrozen = self._unfrozen or self._compile(args, set())
            instance.run = self._unfrozen()
        return instance.run

    def _compile(self, args: Arguments, frozen: set[int]) -> Callable[[], Run]:
        """Gives what makes each instance's way to run the program."""
        reorders = all(self._options.get(name) is None for name in OPTIONS_ABOUT_INPUTS)
        graph = LiftedGraph(
            self._parts.head,
            args,
            self._weights,
            frozen,
            lent=set(self._read_only) - frozen,
            reorders_all=reorders,
            joins=self._backend.owns_weights,
        )
        if not self._parts.computes or not any(torch.is_tensor(args[i]) for i in graph.names):
            return lambda: self._in_pytorch
        options = dict(self._options)
        default = default_to_own_device if self._backend.owns_weights else default_to_own_gpu
        default(options, None, args)
        try:
            # PyTorch watches a graph's first call through a mode that tracing cannot run under.
            with _disable_current_modes():
                names = graph.names.items()
                _add_to_samples(
                    {x: graph.input_at(i) for i, x in names if i in self._weights}, options
                )
                program = _api.compile(graph.export(), **options)
                inputs = GraphInputs(program, graph, self._next_values)
        except _core.Error as error:
            self._give_up("a graph", error)
            return lambda: self._in_pytorch
        self._backend.on_report(program.report)
        return lambda: functools.partial(self._run, inputs.create_call())

    def _run(self, call: Run, args: Arguments) -> Any:
        try:
            results = call(args)
        except _core.Error as error:
            # The export may have assumed more of the sizes than Dynamo guards.
            if not str(error).startswith(_REFUSALS_OF_SIZES):
                raise
            self._give_up("a call", error)
            return self._in_pytorch(args)
        return self._parts.finish(args, results)

    def _give_up(self, what: str, error: _core.Error) -> None:
        if self._options.get("require_full") or isinstance(error, _core.OptionError):
            raise error
        self._backend.on_refusal(work_of(self._module), str(error))
        warnings.warn(f"Offramp leaves {what} to PyTorch: {error}", stacklevel=1)

    def _in_pytorch(self, args: Arguments) -> Any:
        return self._module(*args)


def _add_to_samples(weights: Mapping[str, Any], options: dict[str, Any]) -> None:
    samples = options.get("samples")
    if weights and isinstance(samples, Iterable) and not isinstance(samples, str):
        batches = [samples] if isinstance(samples, Mapping) else samples
        options["samples"] = ({**x, **weights} if isinstance(x, Mapping) else x for x in batches)


def _generate_of(wrapper: Any) -> Any:
    """Where this raises AttributeError, PyTorch looks in the wrapped module, as it always did."""
    compiler = wrapper.dynamo_ctx.callback
    while hasattr(compiler, "_torchdynamo_orig_backend"):
        compiler = compiler._torchdynamo_orig_backend
    if compiler.compiler_fn is not backend:
        raise AttributeError("generate")
    from offramp._optimize.wrapped import generate

    bound = functools.partial(generate, wrapper, compiler.kwargs.get("options") or {})
    return functools.update_wrapper(bound, wrapper._orig_mod.generate, updated=())


# `torch.compile` wraps only a module's call, and offers a back end no hook for its other methods.
torch._dynamo.OptimizedModule.generate = property(_generate_of)
