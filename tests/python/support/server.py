"""Runs `offramp serve`, and looks at its processes."""

import contextlib
import http.client
import ipaddress
import json
import os
import re
import subprocess
import sys
import tempfile
import time

import psutil
from prometheus_client.parser import text_string_to_metric_families

from support import command

PATIENCE = 300
FOR_A_BUSY_MACHINE = {
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "300",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_health_check_failure_threshold": "60",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": "300",
    # Or each of some twenty processes compiles Ray's modules again.
    "PYTHONDONTWRITEBYTECODE": "",
}


def environment():
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("RAY_")}
    return inherited | FOR_A_BUSY_MACHINE | {"PYTHONPATH": os.pathsep.join(sys.path)}


class Server(contextlib.AbstractContextManager):
    def __init__(self, model, *flags, waits=True):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = psutil.Popen(
            [*command.PYTHON, "serve", str(model), "--port", "0", *map(str, flags)],
            env=environment(),
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            # So that a signal can go to the whole group, as a terminal's does.
            start_new_session=True,
        )
        if waits:
            line = self.process.stdout.readline()
            ready = re.fullmatch(r"ready at (http://(127\.0\.0\.1:\d+)/\S+)\n", line)
            assert ready, line + self.log()
            self.url, self.address = ready.groups()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.terminate()
        self.process.communicate(timeout=PATIENCE)
        self._log.close()

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def tree(self):
        return [self.process, *self.process.children(recursive=True)]

    def stop(self, number):
        """Gives the processes that are left."""
        tree = self.tree()
        os.killpg(self.process.pid, number)
        assert self.process.wait(PATIENCE) == 0, self.log()
        return [process for process in tree if process.is_running()]


def find(processes, pattern):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if re.search(pattern, process.name()):
                found.append(process)
    return found


def addresses_of(processes):
    """Each that a socket of theirs is bound or connected to."""
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for socket in process.net_connections("inet"):
                found |= {
                    ipaddress.ip_address(end.ip) for end in (socket.laddr, socket.raddr) if end
                }
    return {str(getattr(address, "ipv4_mapped", None) or address) for address in found}


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def request(address, path, body=None, headers=()):
    """`address` may end in a route's prefix."""
    host, slash, prefix = address.partition("/")
    with contextlib.closing(http.client.HTTPConnection(host, timeout=PATIENCE)) as connection:
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("POST" if body else "GET", slash + prefix + path, body, dict(headers))
        with connection.getresponse() as response:
            yield response


def metrics(address):
    with request(address, "/metrics") as response:
        return metrics_in(response.read().decode())


def metrics_in(text):
    """By Prometheus's own parser, with the labels that are not the model's after the name."""
    return {
        ":".join(
            [sample.name.removesuffix("_total"), *list(sample.labels.values())[2:]]
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
