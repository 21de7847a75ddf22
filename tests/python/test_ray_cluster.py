import subprocess
import sys
import tempfile
from pathlib import Path

from support import server

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray would still report that its statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # On Linux too, this keeps Ray on loopback, and from looking for its outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def test_two_nodes_run_a_job_and_a_deployment(full):
    """In a process of its own, since Ray reads its settings on import and installs handlers."""
    # Not tmp_path, which is too long for the names of Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        # With no such file, Ray asks the clouds' metadata services even with statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = server.environment() | PRIVATE | {"HOME": folder, "RAY_TMPDIR": folder}
        tests = Path(__file__).with_name("on_ray_cluster.py")
        flags = ["-p", "no:cacheprovider", "--disable-warnings", f"--basetemp={folder}/tests"]
        command = [sys.executable, "-m", "pytest", *flags, *["--full"] * full, tests]
        # Should it time out, Ray's processes end with the one that started them.
        assert subprocess.run(command, env=environment, timeout=900).returncode == 0
