"""Runs a program that starts Ray where it can reach nothing but itself."""

import functools
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

# The network has only loopback, and every process ends with the first.
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]

# Ray's own limits take a busy machine for a broken one.
PATIENCE = {
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_health_check_failure_threshold": "100",
}


@functools.cache
def can_isolate():
    try:
        done = subprocess.run(
            [*NAMESPACES, *WITH_LOOPBACK, "ip", "-o", "link"], capture_output=True, check=False
        )
    except FileNotFoundError:
        return False
    return done.returncode == 0 and [line.split()[1] for line in done.stdout.splitlines()] == [b"lo:"]


def run_isolated(*command):
    """Gives the command's output. Skips the test if there is no Ray, or no namespace can be made."""
    if not importlib.util.find_spec("ray"):
        pytest.skip("ray is not installed")
    if not can_isolate():
        pytest.skip("no network namespace can be made with unshare and ip")
    # Its path is short, since Ray's sockets lie in it.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:
        # Without this file Ray asks the clouds' metadata services where it runs, even with reporting off.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith("RAY_")
        }
        environment.update(
            HOME=home, RAY_TMPDIR=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        )
        done = subprocess.run(
            [*NAMESPACES, *WITH_LOOPBACK, *command],
            env=environment | PATIENCE,
            capture_output=True,
            text=True,
            timeout=400,
            check=False,
        )
    assert done.returncode == 0, done.stdout + done.stderr[-8000:]
    return done.stdout
