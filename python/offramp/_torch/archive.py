"""An exported program as the importer reads it, without a copy of its weights."""

import contextlib
import copy
import dataclasses
import io
import json
import math
import operator
import threading
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch._export.serde.serialize import (
    _SYM_OPS,
    _dataclass_to_dict,
    serialize,
    serialize_tensor_meta,
)
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import cast_symbool_to_symint_guardless

from offramp import _core
from offramp._torch import collector, trees
from offramp._torch.storages import file_of

_WEIGHTS = "model/data/weights"
# PyTorch's serializer changes a table of the process, and refuses to run beside itself.
_SERIALIZING = threading.Lock()
# An export may hold these, though the serializer does not list them.
_UNLISTED = {cast_symbool_to_symint_guardless, math.ceil, math.floor, operator.abs, round}


class Archive(NamedTuple):
    """What `torch.export.save` writes, less the storages and what the importer does not read."""

    contents: bytes
    storages: dict[str, Any]  # By the entry that each stands for. The importer copies them.


def archive_of(program: Any, notes: dict[str, Any]) -> Archive:
    numbers: dict[Any, int] = {}
    storages: dict[str, Any] = {}
    config: dict[str, Any] = {}
    for name, weight in _weights_of(program):
        is_raw = isinstance(weight, FakeTensor) or file_of(weight) is not None
        config[name] = {"path_name": "", "use_pickle": not is_raw}
        if not is_raw:
            continue
        is_real = not (isinstance(weight, FakeTensor) or weight.is_meta)
        number = numbers.setdefault(file_of(weight) if is_real else None, len(numbers))
        config[name] |= {"path_name": str(number), "tensor_meta": _description(weight)}
        storage = weight.untyped_storage() if is_real else torch.UntypedStorage(0)
        # Two storages start at one address if one is a slice of the other.
        entry = f"{_WEIGHTS}/{number}"
        storages[entry] = max(storage, storages.get(entry, storage), key=len)

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model/models/model.json", graph_of(program))
        archive.writestr(f"{_WEIGHTS}/model_weights_config.json", json.dumps({"config": config}))
        archive.writestr("model/data/constants/model_constants_config.json", '{"config": {}}')
        archive.writestr("model/extra/offramp.json", json.dumps(notes))
    for device in {x.device for x in storages.values() if x.is_cuda}:
        torch.cuda.synchronize(device)
    return Archive(buffer.getvalue(), {name: _readable(x) for name, x in storages.items()})


def _weights_of(program: Any) -> Iterator[tuple[str, Any]]:
    """As far as may be, each as a tensor whose storage holds its elements."""
    for name, x in (program.state_dict | program.constants).items():
        if getattr(x, "layout", torch.strided) == torch.strided:
            yield name, x.resolve_conj().resolve_neg() if file_of(x) else x
        else:
            entries = x.detach().to_sparse_coo().coalesce()
            yield f"{name}:indices", entries.indices()
            yield f"{name}:values", entries.values()


@collector.paused()
def graph_of(program: Any) -> bytes:
    """In PyTorch's JSON."""
    entry = program.module_call_graph[0]
    signature = dataclasses.replace(
        entry.signature,
        in_spec=trees.storable(entry.signature.in_spec),
        out_spec=trees.storable(entry.signature.out_spec),
    )
    bare = copy.copy(program)
    bare._example_inputs = None
    bare._module_call_graph = [dataclasses.replace(entry, signature=signature)]
    bare._state_dict, bare._constants = {}, {}
    bare.validate = lambda: None  # It would look for each weight in its usual place.
    try:
        with _SERIALIZING, _all_size_operators(), _without_compressed_layouts(program):
            return bytes(serialize(bare).exported_program)
    except Exception as error:
        raise _core.Error(f"PyTorch cannot serialize the exported program: {error}") from error


@contextlib.contextmanager
def _all_size_operators() -> Iterator[None]:
    added = _UNLISTED - _SYM_OPS
    _SYM_OPS.update(added)
    try:
        yield
    finally:
        _SYM_OPS.difference_update(added)


@contextlib.contextmanager
def _without_compressed_layouts(program: Any) -> Iterator[None]:
    """Of the sparse layouts PyTorch can describe only COO, and the importer takes all alike."""
    originals = {
        node: x
        for node in program.graph.nodes
        if torch.is_tensor(x := node.meta.get("val")) and x.layout != torch.strided
    }
    for node, x in originals.items():
        node.meta["val"] = torch.empty(
            x.shape, dtype=x.dtype, device="meta", layout=torch.sparse_coo
        )
    try:
        yield
    finally:
        for node, x in originals.items():
            node.meta["val"] = x


def _description(weight: Any) -> Any:
    try:
        return _dataclass_to_dict(serialize_tensor_meta(weight))
    except KeyError as error:
        raise _core.Error(f"PyTorch cannot serialize a weight of {error}") from None


def _readable(storage: Any) -> Any:
    """Offramp reads the memory of the host and of NVIDIA's GPUs."""
    return storage if storage.is_cuda and torch.version.cuda else storage.cpu()
