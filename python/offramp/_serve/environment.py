"""Keeps the server's Ray to this machine. It reads most settings once, as it is imported."""

import os
import secrets
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LOOPBACK = "127.0.0.1"

_PRIVATE = {
    # Any free ports, and not those that another Ray on this machine expects.
    "AUTOSCALER_METRIC_PORT": "0",
    "DASHBOARD_METRIC_PORT": "0",
    "RAY_AUTH_MODE": "token",
    # On Linux too, this keeps Ray on loopback, and from looking for its outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0",
    "RAY_SERVE_ENABLE_HA_PROXY": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray may still report that its statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_enable_metrics_collection": "0",
}
_DEFAULTS = {
    # Ray warns of its own use of itself.
    "PYTHONWARNINGS": "ignore::DeprecationWarning",
    "RAY_enable_worker_prestart": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_worker_niceness": "0",
}


def configure_ray() -> None:
    # With the token, the machine's other users cannot run code through Ray's ports.
    os.environ.update(_DEFAULTS | os.environ | _PRIVATE, RAY_AUTH_TOKEN=secrets.token_hex(32))


@contextmanager
def home_for_ray(folder: Path) -> Iterator[dict[str, str]]:
    """For the processes that start in the block. Gives the variable that undoes it in a worker.

    Even with its statistics off, Ray asks the clouds' metadata services where it runs, unless a
    file in its home says so.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    real = {"HOME": str(Path.home())}
    os.environ.update(HOME=str(folder), PYTHONUSERBASE=site.getuserbase())
    try:
        yield real
    finally:
        os.environ.update(real)
