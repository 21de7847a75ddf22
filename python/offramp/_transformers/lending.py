"""A generator that reads a model's weights where they lie, and knows when it is out of date."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers

from offramp import _core
from offramp._generator import ALIVE, compile_generator
from offramp._torch.joining import add_call, grow, join_products, layer_of, take_columns
from offramp._torch.lifted import LENT
from offramp._torch.repacking import Arrangement, can_move
from offramp._transformers.export import export_one_token
from offramp._transformers.models import Source

aten = torch.ops.aten

_OWN_ATTRIBUTES = frozenset(vars(torch.nn.Module()))
_PLAIN = (bool, int, float, str, type(None), tuple, list, dict, set)
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_EXAMPLE_LENGTH = 5
# Of a product's columns. The cuda back end would pad an input to whole groups at each step.
_COLUMN_GROUP = 32


# Where each lent weight is kept, by its name. Unlike the weights, these keep no old ones alive.
Slots = dict[str, tuple[dict[str, Any], str]]


def weights_in(slots: Slots) -> dict[str, Any]:
    return {name: table[key] for name, (table, key) in slots.items()}


def addresses_in(slots: Slots) -> list[int]:
    weights: list[Any] = [table.get(key) for table, key in slots.values()]
    return [x.data_ptr() if type(x) in _PLAIN_TENSORS else 0 for x in weights]


class Survey:
    """What a model is now. Two that are equal have the same export.

    Its weights are lent, unless it `copies` them all or they are a quantized layer's. Any other
    tensor is a constant of the graph.
    """

    def __init__(self, model: Any, copies: bool) -> None:
        self.slots: Slots = {}
        self._copied: list[Any] = []
        self._constants: list[Any] = []
        self.modules: list[Any] = []
        self._form: list[Any] = []
        configs = {}
        for path, module in model.named_modules():
            self.modules.append(module)
            self._form.append((path, type(module)))
            self._add_weights(path, module, copies)
            attributes = vars(module)
            # PEFT and transformers note much in these that no call reads.
            keeps_books = isinstance(module, transformers.PreTrainedModel)
            for name in sorted(attributes.keys() - _OWN_ATTRIBUTES):
                if isinstance(value := attributes[name], _PLAIN):
                    if not keeps_books or (isinstance(value, int | float) and name[0] != "_"):
                        self._form.append((name, repr(value)))
                elif isinstance(value, torch.Tensor):
                    self._constants.append(value)
                elif isinstance(value, transformers.PreTrainedConfig):
                    configs[id(value)] = value
        self._form += [repr(vars(config)) for config in configs.values()]
        firsts: dict[int, str] = {}
        self._form += [
            (firsts.setdefault(id(x), name), type(x), x.shape, x.dtype, x.device)
            for name, x in weights_in(self.slots).items()
        ]
        self._form += _stamps_of(self._copied)

    def _add_weights(self, path: str, module: Any, copies: bool) -> None:
        weights = {name: x for name, x in module._parameters.items() if x is not None}
        for name, x in module._buffers.items():
            if x is not None and name in module._non_persistent_buffers_set:
                self._constants.append(x)
            elif x is not None:
                weights[name] = x
        if copies or not all(map(_is_plain_float, weights.values())):
            self._copied += weights.values()
        else:
            for name in weights:
                table = module._parameters if name in module._parameters else module._buffers
                self.slots[f"{path}.{name}" if path else name] = table, name

    def record(self) -> tuple[list[Any], list[Any]]:
        """It keeps nothing of the model alive."""
        return self._form, [x.detach().clone() for x in self._constants]

    def matches(self, record: tuple[list[Any], list[Any]] | None) -> bool:
        form, constants = record or (None, [])
        return (
            form == self._form
            and len(constants) == len(self._constants)
            and all(map(_are_equal, constants, self._constants))
        )


class LendingGenerator:
    """After an encoder, its prompt is the encoder's result, of that `width`."""

    def __init__(
        self,
        model: Any,
        weights: Mapping[str, Any],
        width: int | None,
        options: Mapping[str, Any],
        sizes: Mapping[str, Any],
    ) -> None:
        self._inputs: dict[str, tuple[list[str], Arrangement]] = {}
        source = None
        if width is not None:
            example = torch.zeros(1, _EXAMPLE_LENGTH, width, dtype=model.dtype, device=model.device)
            source = Source(example, (1,), is_encoded=True)
        self._core = compile_generator(
            model, options, **sizes, export=lambda: self._export(model, source, weights)
        )
        ALIVE.add(self)

    @property
    def core(self) -> _core.Generator:
        return self._core

    def loan(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        """The graphs' inputs, for which the weights are repacked if they have moved. They cannot
        move again while the result lives."""
        return {
            port: arrangement.of([weights[name] for name in names]).detach()
            for port, (names, arrangement) in self._inputs.items()
        }

    def _export(self, model: Any, source: Source | None, weights: Mapping[str, Any]) -> Any:
        names = list({id(x): name for name, x in weights.items()}.values())  # One for each tie.
        movable = {name for name in names if can_move(weights[name])}
        program = export_one_token(model, source, {name: weights[name] for name in names})
        placeholders = [
            x for x in program.graph.find_nodes(op="placeholder") if x.name.startswith(LENT)
        ]
        name_of = dict(zip(placeholders, names, strict=True))
        free = {x for x in placeholders if name_of[x] in movable}
        parts = join_products(program.graph, free)
        for number, x in enumerate(placeholders):
            if x.users:
                arrangement = _arrange(program.graph, x) if x in free else Arrangement()
                rows = [name_of[part] for part in parts.get(x, [x])]
                self._inputs[f"{LENT}.{number}"] = rows, arrangement
        program.graph_module.recompile()
        return program


def _arrange(graph: Any, weight: Any) -> Arrangement:
    """Kernels for a few rows want a row of weights for each column, and whole groups of those."""
    example, users = weight.meta["val"], list(weight.users)
    if example.dim() != 2:
        return Arrangement()
    if all(x.target is aten.addmm.default and x.args[2] is weight for x in users):
        weight.meta["val"] = example.new_empty(example.shape[::-1])
        with graph.inserting_before(min(users)):
            transpose = add_call(graph, users[0], aten.t.default, weight)
        for user in users:
            user.replace_input_with(weight, transpose)
        return Arrangement(is_transposed=True)

    layers = [x for x in map(layer_of, users) if x and x.weight is weight and x.bias is None]
    lookups = [x for x in users if x.target is aten.embedding.default]
    padding = -len(example) % _COLUMN_GROUP
    if not padding or not layers or len(layers) + len(lookups) < len(users):
        return Arrangement()
    grow(weight, len(example) + padding)
    for layer in layers:
        with graph.inserting_before(layer.node):
            product = add_call(graph, layer.node, aten.linear.default, layer.operand, weight)
        take_columns(graph, layer.node, product, 0, len(example))
    return Arrangement(padding=padding)


def _is_plain_float(weight: Any) -> bool:
    return type(weight) in _PLAIN_TENSORS and weight.is_floating_point() and weight.itemsize > 1


def _stamps_of(weights: list[Any]) -> list[Any]:
    """PyTorch does not count a write through `.data` or NumPy, so their bits are summed too."""
    sums = [_sum_of_bits(x) for x in weights if type(x) in _PLAIN_TENSORS]
    versions = [(x.shape, x.dtype, x.device, x.is_inference() or x._version) for x in weights]
    return [versions, [int(x) for x in sums]]


def _sum_of_bits(weight: Any) -> Any:
    """In words, since narrower sums would either overflow or take a wide copy."""
    raw = weight.detach().reshape(-1).view(torch.uint8)
    return (raw if len(raw) % 8 or raw.storage_offset() % 8 else raw.view(torch.int64)).sum()


def _are_equal(one: Any, other: Any) -> bool:
    return (one.dtype, one.device) == (other.dtype, other.device) and torch.equal(one, other)
