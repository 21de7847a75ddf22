"""Models that are split over processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path


def test_a_tensor_parallel_model_under_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    script = Path(__file__).with_name("on_two_processes.py")
    result = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, script],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.stdout.count("matched") == 2, result.stderr
