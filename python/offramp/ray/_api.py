"""The two entry points. Ray Data and Ray Serve are slow to import, so each waits for its use."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray

from offramp._api import Model
from offramp._core import Error
from offramp._generator import Generator
from offramp._program import Program
from offramp.ray import _files, _shipping
from offramp.ray._arguments import expect_positive, expect_verdict, worker_range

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

    expect_positive(batch_size=batch_size)
    expect_verdict(independent_rows)
    fewest, most = (1, None) if workers is None else worker_range(workers, least=1)
    worker = _shipping.Worker(worker_options, load_options)
    _expect_cluster()
    with tempfile.TemporaryDirectory() as folder:
        file = _files.write_file(model, options, Path(folder))
        if file.signature is None:
            raise Error("the model is a generator, which only `deployment` runs")
        signature = file.signature if outputs is None else file.signature.with_outputs(outputs)
        _data.expect_columns(signature, independent_rows)
        shipped = worker.ship(file)
    return dataset.map_batches(
        _data.Stage,
        fn_constructor_args=(shipped, worker, signature, independent_rows),
        batch_size=batch_size,
        batch_format="pyarrow",
        udf_modifying_row_count=False,
        compute=ray.data.ActorPoolStrategy(min_size=fewest, max_size=most),
        **worker.options,
    )


def deployment(
    model: "Model | Program | Generator",
    *,
    name: str = "model",
    max_batch_size: int = 32,
    batch_wait: float | None = 0.002,
    max_request_bytes: int = 64 << 20,
    max_request_rows: int | None = None,
    max_queue: int = 1024,
    independent_rows: bool | None = None,
    mask: str | None = None,
    padded_axis: int | Mapping[str, int] = 1,
    mask_fill: float = 0,
    max_length: int = 8192,
    max_sequences: int = 64,
    sequence_timeout: float = 60,
    tokenizer: str | os.PathLike[str] | None = None,
    workers: int | tuple[int, int] = 1,
    worker_options: Mapping[str, Any] | None = None,
    load_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> "Application":
    """An application for `ray.serve.run` that speaks the Open Inference Protocol over HTTP.

    docs/serving.md and docs/ray.md describe the arguments. `options` are those of
    `offramp.compile`, or of `offramp.Generator`.
    """
    from offramp.ray._serving import application, plan

    settings = plan.Settings(
        name=name,
        max_batch_size=max_batch_size,
        batch_wait=batch_wait,
        max_request_bytes=max_request_bytes,
        max_request_rows=max_request_rows,
        max_queue=max_queue,
        independent_rows=independent_rows,
        mask=mask,
        padded_axis=padded_axis,
        mask_fill=mask_fill,
        max_length=max_length,
        max_sequences=max_sequences,
        sequence_timeout=sequence_timeout,
        tokenizer=tokenizer,
    )
    fewest, most = worker_range(workers, least=0)
    load_options = {**_files.generator_limits(options), **(load_options or {})}
    worker = _shipping.Worker(worker_options, load_options)
    _expect_cluster()
    with tempfile.TemporaryDirectory() as folder:
        file, planned = plan.prepare(model, options, settings, most, Path(folder))
        keeper = _shipping.keep(name, worker.ship(file))
    load = partial(worker.load_kept, keeper, file.is_generator)
    replicas = application.replicas(planned, load, fewest, worker.options)
    return application.behind_gateway(replicas, planned, worker.options)


def _expect_cluster() -> None:
    # Ray would start by itself, listening on every interface.
    if not ray.is_initialized():
        raise Error("Ray is not running\n  hint: call ray.init() first")
