"""Hatchling's build hook: has `./dev` build the wheel's files for the Python that is installing."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The toolchain links against glibc 2.28, and every other library is in the wheel.
PLATFORM = "manylinux_2_28_x86_64"


class CMakeHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit(
                "tfkiln has no editable install; `./dev exec python` uses the sources as they are edited"
            )
        is_plain_cpython = sys.implementation.name == "cpython" and not sys.abiflags
        if sysconfig.get_platform() != "linux-x86_64" or not is_plain_cpython:
            sys.exit(
                "tfkiln needs x86-64 Linux, and a CPython that is neither free-threaded nor for debugging"
            )
        major, minor = sys.version_info[:2]
        # pip isolates a build through these, which would hide pip itself from the toolchain's set-up.
        isolating = ("PYTHONPATH", "PIP_BUILD_TRACKER")
        folder = subprocess.check_output(
            [sys.executable, Path(self.root) / "dev", "build", "wheel_files", f"{major}.{minor}"],
            env={name: value for name, value in os.environ.items() if name not in isolating},
            text=True,
        ).rstrip("\n")
        build_data["force_include"][f"{folder}/wheel/tfkiln"] = "tfkiln"
        build_data.update(pure_python=False, tag=f"cp{major}{minor}-cp{major}{minor}-{PLATFORM}")
