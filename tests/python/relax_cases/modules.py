"""Builds Relax modules, and runs them with TVM."""

import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tvm
from tvm import relax, tirx

# TVM's idle threads spin, which starves the tests that run beside these.
os.environ.setdefault("TVM_NUM_THREADS", "1")

CASES = {}


@dataclass
class Case:
    """`build` makes the module, and `judge` the one that TVM runs, if that has to be another."""

    build: Callable
    feeds: list
    judge: Callable | None = None

    def expected(self):
        return run_with_tvm((self.judge or self.build)(), self.feeds)


def random(*shape, dtype="float32", seed=0):
    generator = np.random.default_rng([seed, *shape])
    if dtype == "bool":
        return generator.random(shape) < 0.5
    values = generator.standard_normal(shape)
    return np.asarray(values * 20 if "int" in dtype else values).astype(dtype)


def weight(*shape, seed=1):
    return relax.const(random(*shape, seed=seed))


def module_of(body, **inputs):
    """A module whose `main` returns `body(builder, **inputs)`.

    Each input is a shape, perhaps after an element type. A name in a shape is a symbolic size.
    """
    sizes = {}

    def variable(name, spec):
        dtype, shape = split_spec(spec)
        extents = [
            sizes.setdefault(n, tirx.Var(n, "int64")) if isinstance(n, str) else n for n in shape
        ]
        return relax.Var(name, relax.TensorType(extents, dtype))

    parameters = [variable(*entry) for entry in inputs.items()]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        builder.emit_func_output(body(builder, *parameters))
    return builder.get()


def split_spec(spec):
    return spec if spec and isinstance(spec[-1], tuple) else ("float32", spec)


def feed(inputs, sizes):
    arrays = {}
    for name, spec in inputs.items():
        dtype, shape = split_spec(spec)
        extents = (sizes.get(extent, extent) for extent in shape)
        arrays[name] = random(*extents, dtype=dtype, seed=zlib.crc32(name.encode()))
    return arrays


def case(sizes=({},), judge=None, **inputs):
    """Registers the body of a module, to be run once with each entry of `sizes`."""

    def register(body):
        CASES[body.__name__] = Case(
            lambda: module_of(body, **inputs),
            [feed(inputs, values) for values in sizes],
            judge and (lambda: module_of(judge, **inputs)),
        )
        return body

    return register


def run_with_tvm(module, feeds):
    def flatten(result):
        if isinstance(result, tvm.runtime.Tensor):
            return [result.numpy()]
        if isinstance(result, tvm.runtime.ShapeTuple | int):
            return [np.array(result, np.int64)]
        return [array for field in result for array in flatten(field)]

    target = tvm.target.Target("llvm")
    with target:
        module = relax.backend.DispatchSortScan()(module)
    main = relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())["main"]
    return [flatten(main(*map(tvm.runtime.tensor, inputs.values()))) for inputs in feeds]
