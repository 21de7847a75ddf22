"""Leaves weights out of a plan, and gives them to its engine."""

from collections.abc import Mapping, Sequence
from typing import Any

from offramp import _core
from offramp._tensorrt.layers import to_weights
from offramp._tensorrt.library import LOGGER, checked, trt


def strip(
    request: Mapping[str, Any], weights: Sequence[_core.Tensor], network: Any, config: Any
) -> None:
    """Has the builder leave out what the request says."""
    marked, strips = set(request.get("refittable", [])), request.get("strips", False)
    if not marked and not strips:
        return
    config.set_flag(trt.BuilderFlag.REFIT_IDENTICAL if strips else trt.BuilderFlag.REFIT_INDIVIDUAL)
    config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    for index, array in enumerate(weights):
        if 0 in array.shape or not (strips or index in marked):
            continue
        name = _core.name_of_weights(index)
        checked(network.set_weights_name(to_weights(array), name), "name weights")
        if index in marked:
            checked(network.mark_weights_refittable(name), "make weights refittable")


def supply_weights(
    engine: Any, weights: Sequence[tuple[str, _core.Tensor]], needs_all: bool
) -> None:
    refitter = checked(trt.Refitter(engine, LOGGER), "create a refitter")
    wanted = set(refitter.get_all_weights())
    given = {name: to_weights(array) for name, array in weights if needs_all or name in wanted}
    for name, array in given.items():
        checked(refitter.set_named_weights(name, array), f"take {name}")
    checked(refitter.refit_cuda_engine(), "refit an engine")
