"""PyTorch's own OpInfo samples, as exported archives with the results of eager PyTorch.

Exporting is slow. So an entry's samples share one module for float32 and one for int64 and bool,
and the archives are kept in the build folder, from where they are read without importing torch.
"""

import functools
import importlib.metadata
import json
import pickle
import random
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes

from support import kept

FOLDER = kept.FOLDER / f"opinfo-{importlib.metadata.version('torch')}"
GROUPS = {"float32": ["float32"], "int64 and bool": ["int64", "bool"]}

RANDOM = re.compile(
    r"bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal.*|rand.*|uniform"
    r"|.*_lowrank|nn\.functional\.(.*dropout.*|fractional_max_pool.d|rrelu)"
)
UNINITIALISED = re.compile(r"(new_)?empty.*")
# PyTorch does not say which of equal elements these choose, and its integer samples have many.
CHOOSE_AMONG_TIES = ("kthvalue", "topk")
# Nor which sign these give a vector, or which basis they give a null space.
CHOOSE_BASES = ("linalg.eigh", "linalg.svd", "svd")


class NotExportedError(Exception):
    """PyTorch cannot export the samples, or they hold what NumPy cannot."""


@dataclass
class Case:
    archive: Path
    inputs: list
    outputs: list
    samples: int


@functools.cache
def _database():
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db}


@functools.cache
def entries():
    """The element types of each entry that takes any of ours on the CPU, and is not random."""
    path = FOLDER / "entries.json"
    if not path.exists():
        import torch

        wanted = [name for names in GROUPS.values() for name in names]
        types = {
            name: [dtype for dtype in wanted if entry.supports_dtype(getattr(torch, dtype), "cpu")]
            for name, entry in _database().items()
        }
        kept.write(path, json.dumps(types).encode())
    types = json.loads(path.read_text())
    return {name: types[name] for name in types if types[name] and not RANDOM.fullmatch(name)}


def _chosen_samples(entry, dtype, limit):
    """A seeded choice, as (input, args, kwargs). With no `limit`, all of them."""
    import torch

    torch.manual_seed(0)
    random.seed(0)
    samples = entry.sample_inputs("cpu", getattr(torch, dtype), set_seed=False)
    samples = [(x.input, x.args, x.kwargs) for x in samples if not x.kwargs.get("dropout_p")]
    if entry.name in ("argsort", "sort") and dtype != "float32":
        # Only a stable sort says in which order equal elements come.
        samples = [
            (x, args, kwargs or ({} if args else {"stable": True})) for x, args, kwargs in samples
        ]
    return random.Random(0).sample(samples, limit) if limit and limit < len(samples) else samples


def to_array(tensor):
    if str(tensor.dtype) == "torch.bfloat16":
        return to_array(tensor.float()).astype(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def _without_choices(name, result):
    """The values, the matrix that the factors make, and proof that the vectors are orthonormal."""
    left, values, right = (result[1], result[0], result[1].mT) if "eigh" in name else result
    right = right.mT if name == "svd" else right
    count = values.shape[-1]
    product = left[..., :count] * values[..., None, :] @ right[..., :count, :]
    return values, product, left.mT @ left, right @ right.mT


def _export(name, dtypes, limit, archive):
    import torch
    from torch.utils import _pytree as pytree

    entry = _database()[name]
    samples = [x for dtype in dtypes for x in _chosen_samples(entry, dtype, limit)]
    tensors = [x for x in pytree.tree_leaves(samples) if isinstance(x, torch.Tensor)]

    class Samples(torch.nn.Module):
        def forward(self, *inputs):
            given = iter(inputs)
            filled = pytree.tree_map_only(torch.Tensor, lambda _: next(given), samples)
            results = [entry.op(first, *args, **kwargs) for first, args, kwargs in filled]
            if name in CHOOSE_AMONG_TIES and "float32" not in dtypes:
                results = [result.values for result in results]
            if name in CHOOSE_BASES:
                results = [_without_choices(name, result) for result in results]
            leaves = [x for x in pytree.tree_leaves(results) if x is not None]
            return [x if isinstance(x, torch.Tensor) else torch.tensor(x) for x in leaves]

    def inputs():
        return tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in tensors)

    outputs = [to_array(x) for x in Samples()(*inputs())]
    if not outputs:
        raise NotExportedError("its samples give no results")
    program = torch.export.export(Samples(), inputs())
    archive.parent.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, archive)
    return {"inputs": [x.numpy() for x in inputs()], "outputs": outputs, "samples": len(samples)}


def cases(name, limit):
    """A case for each group that applies, with at most `limit` samples of each element type."""
    for group, members in GROUPS.items():
        dtypes = [dtype for dtype in members if dtype in entries()[name]]
        if not dtypes:
            continue
        archive = FOLDER / str(limit or "all") / f"{name}.{members[0]}.pt2"
        record = archive.with_suffix(".pickle")
        if not record.exists():
            try:
                with warnings.catch_warnings(action="ignore"):
                    made = _export(name, dtypes, limit, archive)
            except Exception as error:
                made = f"{type(error).__name__}: {error}"
            kept.write(record, pickle.dumps(made))
        made = pickle.loads(record.read_bytes())
        if isinstance(made, str):
            raise NotExportedError(f"in {group}: {made}")
        yield Case(archive, **made)
