"""What the tests of `offramp.optimize` share."""

import contextlib
import copy

import torch
from torch._dynamo.utils import counters

import offramp
from support import checks

DEVICE = "cuda" if checks.HAS_GPU else "cpu"
FIRST_BACKENDS = {"tensorrt", "cuda"} if checks.HAS_GPU else {"onednn"}

_PRODUCTS = ("addmm", "bmm", "convolution", "linear", "mm", "scaled_dot_product_attention")


def pair(thing, **options):
    """It, optimized, and a copy that is not."""
    thing = thing.to(DEVICE)
    eager = copy.deepcopy(thing)
    assert offramp.optimize(thing, **options) is thing
    return thing, eager


def nodes_of(thing):
    return [node for report in offramp.reports(thing) for node in report.to_dict()["nodes"]]


def reasons_of(thing):
    """Why anything stays in PyTorch."""
    return [node["reason"] for node in nodes_of(thing) if node["backend"] == "pytorch"]


def has_generator(thing):
    return any(node["op"] == "draw_token" for node in nodes_of(thing))


@contextlib.contextmanager
def no_compile(thing):
    before = len(offramp.reports(thing)), counters["frames"]["total"]
    yield
    assert (len(offramp.reports(thing)), counters["frames"]["total"]) == before


@contextlib.contextmanager
def no_product_in_pytorch(thing):
    """For calls that have been made before, since tracing multiplies too."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with no_compile(thing), torch.profiler.profile(activities=activities, acc_events=True) as seen:
        yield
    assert not {x.name for x in seen.events()} & {f"aten::{name}" for name in _PRODUCTS}
    products = [x for x in nodes_of(thing) if x["op"] in ("matmul", "convolution")]
    assert products
    assert {x["backend"] for x in products} <= FIRST_BACKENDS
