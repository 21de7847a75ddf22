"""Compiles the model, starts a Ray of its own with the replicas, and runs the gateway."""

import logging
import math
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray
import uvloop
from ray import serve

import offramp
from offramp import _core
from offramp._serve import environment, listening, processes
from offramp._serve.flags import Given
from offramp.ray import _files
from offramp.ray._arguments import expect_positive
from offramp.ray._serving import application
from offramp.ray._serving.channel import SocketPool
from offramp.ray._serving.gateway import Gateway
from offramp.ray._serving.plan import Plan, Settings, prepare
from offramp.ray._shipping import Worker


def run(given: Given, for_model: Path, for_ray: Path) -> None:
    settings = Settings(**given.settings)
    expect_positive(workers=given.workers)
    # First, since it fails at once. Clients that come early wait in its backlog.
    with listening.listen(given.host, given.port) as listener:
        file, plan, has_gpu = processes.in_child(partial(_compile, given, settings, for_model))
        channel = str(for_ray / "gateway")
        with (
            socket.create_server(channel, family=socket.AF_UNIX) as for_replicas,
            _cluster(for_ray, given.is_verbose),
        ):
            _deploy(given, file, plan, has_gpu, channel)
            uvloop.run(_serve(plan, listener, for_replicas))


async def _serve(plan: Plan, listener: socket.socket, for_replicas: socket.socket) -> None:
    pool = SocketPool()
    with closing(await pool.accept(for_replicas)):
        await pool.wait_for(plan.replicas)
        gateway = Gateway(pool, plan)
        url = f"{listening.url_of(listener)}/v2/models/{plan.settings.name}"
        print(f"ready at {url}/{gateway.service.actions[0]}", flush=True)
        await listening.serve(listener, gateway)


def _compile(given: Given, settings: Settings, folder: Path) -> tuple[_files.ModelFile, Plan, bool]:
    """Also says whether there is a GPU, since asking starts CUDA."""
    if given.is_verbose:
        offramp.set_log_level("info")
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    is_saved = _files.is_saved(given.model)
    options = given.options | ({} if is_saved else given.machine_options)
    file, plan = prepare(given.model, options, settings, given.workers, folder)
    if is_saved:
        # Or each replica would fail by itself, or build the same engines.
        Worker(None, _load_options(given)).open(file.path, file.is_generator)
    return file, plan, _core.has_gpu()


def _load_options(given: Given) -> dict[str, Any]:
    return _files.generator_limits(given.options) | given.machine_options


@contextmanager
def _cluster(folder: Path, is_verbose: bool) -> Iterator[None]:
    level = logging.INFO if is_verbose else logging.WARNING
    try:
        with environment.home_for_ray(folder) as real_home:
            ray.init(
                "local",
                include_dashboard=False,
                dashboard_host=environment.LOOPBACK,
                # Looking for these asks a metadata service.
                resources={"TPU": 0},
                runtime_env={"env_vars": real_home},
                logging_level=level,
                _node_ip_address=environment.LOOPBACK,
                # Not the folder itself, since Ray opens its own to all users.
                _temp_dir=str(folder / "ray"),
            )
        # Ray has put in a handler of its own for SIGTERM.
        processes.stop_on_signals()
        logging.getLogger("ray.serve").setLevel(level)
        serve.start(proxy_location="Disabled", logging_config={"log_level": level})
        yield
    except SystemExit:
        # From that handler.
        raise KeyboardInterrupt from None
    finally:
        ray.shutdown()


def _deploy(given: Given, file: _files.ModelFile, plan: Plan, has_gpu: bool, channel: str) -> None:
    resources = ray.cluster_resources()
    # A program's threads spin as they wait for each other, so one core is left to the gateway.
    threads = max(1, int(resources["CPU"] - 1) // given.workers)
    worker_options: dict[str, Any] = {"num_cpus": 0}
    if has_gpu and resources.get("GPU") and "device" not in given.machine_options:
        worker_options["num_gpus"] = 1 / math.ceil(given.workers / resources["GPU"])
    worker = Worker(worker_options, {"threads": threads} | _load_options(given))
    load = partial(worker.open, file.path, file.is_generator)
    replicas = application.replicas(plan, load, given.workers, worker.options, channel)
    try:
        serve.run(replicas, route_prefix=None)
    except RuntimeError:
        raise offramp.Error("a worker cannot start, for the reason that Ray logged above") from None
