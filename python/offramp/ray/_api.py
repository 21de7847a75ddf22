"""The two entry points. Ray Data and Ray Serve are slow to import, so each waits for its use."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ray

from offramp._api import Model
from offramp._core import Error, OptionError
from offramp._program import Program
from offramp.ray import _protocol, _shipping

if TYPE_CHECKING:
    from ray.data import Dataset
    from ray.serve import Application


def infer(
    dataset: "Dataset",
    model: "Model | Program",
    *,
    batch_size: int = 64,
    outputs: Sequence[str] | None = None,
    independent_rows: bool | None = None,
    workers: int | tuple[int, int] | None = None,
    worker_options: Mapping[str, Any] | None = None,
    load_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> "Dataset":
    """A dataset with the model's outputs in place of the columns that are its inputs.

    docs/ray.md describes the arguments. `options` are those of `offramp.compile`.
    """
    from offramp.ray import _data

    _expect_positive(batch_size=batch_size)
    _expect_verdict(independent_rows)
    fewest, most = (1, None) if workers is None else _worker_range(workers, least=1)
    worker = _shipping.Worker(worker_options, load_options)
    _expect_cluster()
    file = _shipping.compile_file(model, options)
    signature = file.signature if outputs is None else file.signature.with_outputs(outputs)
    _data.expect_columns(signature, independent_rows)
    return dataset.map_batches(
        _data.Stage,
        fn_constructor_args=(worker.ship(file), worker, signature, independent_rows),
        batch_size=batch_size,
        batch_format="pyarrow",
        udf_modifying_row_count=False,
        compute=ray.data.ActorPoolStrategy(min_size=fewest, max_size=most),
        **worker.options,
    )


def deployment(
    model: "Model | Program",
    *,
    name: str = "model",
    max_batch_size: int = 32,
    batch_wait: float = 0.002,
    max_request_bytes: int = 64 << 20,
    independent_rows: bool | None = None,
    workers: int | tuple[int, int] = 1,
    worker_options: Mapping[str, Any] | None = None,
    load_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> "Application":
    """An application for `ray.serve.run` that speaks the Open Inference Protocol over HTTP.

    docs/ray.md describes the arguments. `options` are those of `offramp.compile`.
    """
    from ray import serve

    from offramp.ray import _serve

    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise OptionError(f"name is {name!r}, but may hold only letters, digits and _ . -")
    if not (isinstance(batch_wait, int | float) and 0 <= batch_wait < math.inf):
        raise OptionError(f"batch_wait is {batch_wait!r}, but must be a number of seconds")
    _expect_positive(max_batch_size=max_batch_size, max_request_bytes=max_request_bytes)
    _expect_verdict(independent_rows)
    fewest, most = _worker_range(workers, least=0)
    worker = _shipping.Worker(worker_options, load_options)
    _expect_cluster()
    file = _shipping.compile_file(model, options)
    _protocol.expect_datatypes(file.signature)
    reason = None if file.signature.why_no_rows() else file.signature.why_rows_depend()
    if independent_rows is None and reason:
        warnings.warn(f"each request will run alone, since {reason}", stacklevel=2)
    settings = _serve.Settings(
        name, max_batch_size, batch_wait, max_request_bytes, independent_rows
    )
    scaling: dict[str, Any] = {"num_replicas": most}
    if fewest < most:
        limits = {"min_replicas": fewest, "max_replicas": most}
        scaling = {"autoscaling_config": limits | {"target_ongoing_requests": max_batch_size}}
    declare = serve.deployment(
        name=name,
        # Room for the next batch to gather while one runs.
        max_ongoing_requests=max(2 * max_batch_size, 8),
        ray_actor_options=worker.options,
        **scaling,
    )
    keeper = _shipping.keep(name, worker.ship(file))
    application: Application = declare(_serve.Replica).bind(
        keeper, worker, file.signature, settings
    )
    return application


def _expect_cluster() -> None:
    # Ray would start by itself, listening on every interface.
    if not ray.is_initialized():
        raise Error("Ray is not running\n  hint: call ray.init() first")


def _expect_positive(**values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, int) or value < 1:
            raise OptionError(f"{name} is {value!r}, but must be a whole number of at least 1")


def _expect_verdict(independent_rows: object) -> None:
    if not isinstance(independent_rows, bool | None):
        raise OptionError(f"independent_rows is {independent_rows!r}, but must be True or False")


def _worker_range(workers: int | tuple[int, int], least: int) -> tuple[int, int]:
    match (workers, workers) if isinstance(workers, int) else workers:
        case (int(fewest), int(most)) if least <= fewest <= most and most > 0:
            return fewest, most
    raise OptionError(f"workers is {workers!r}, but must be a count or a range such as (1, 4)")
