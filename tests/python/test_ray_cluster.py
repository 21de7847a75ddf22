import os
import subprocess
import sys
import tempfile
from pathlib import Path

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray would still report that its statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # On Linux too, this keeps Ray on loopback, and from looking for its outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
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


def test_two_nodes_run_a_job_and_a_deployment():
    """In a process of its own, since Ray reads its settings on import and installs handlers."""
    # Not tmp_path, which is too long for the names of Ray's sockets.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        # With no such file, Ray asks the clouds' metadata services even with statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = {name: x for name, x in os.environ.items() if not name.startswith("RAY_")}
        environment |= PRIVATE | FOR_A_BUSY_MACHINE
        environment.update(HOME=folder, RAY_TMPDIR=folder, PYTHONPATH=os.pathsep.join(sys.path))
        tests = Path(__file__).with_name("on_ray_cluster.py")
        flags = ["-p", "no:cacheprovider", "--disable-warnings", f"--basetemp={folder}/tests"]
        command = [sys.executable, "-m", "pytest", *flags, tests]
        # Should it time out, Ray's processes end with the one that started them.
        assert subprocess.run(command, env=environment, timeout=900).returncode == 0
