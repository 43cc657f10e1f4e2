"""A kill or a full disk in the middle of a save."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny_models

# Past the limit on a file's size, a write fails as on a full disk, or SIGXFSZ kills the process.
SCRIPT = """
import resource, signal, sys, numpy as np, tfkiln
x = np.ones((2, 64), np.float32)
engine = tfkiln.build("model.pbtxt", device="cpu", precision="int8", inputs={{"x": x}})
signal.signal(signal.SIGXFSZ, signal.{disposition})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
try:
    {save}
except tfkiln.FileError as error:
    sys.exit(str(error))
"""
SAVES = {
    "engine": 'engine.save("saved")',
    "calibration": 'engine.save_calibration("saved")',
    "ONNX": 'engine.export_onnx("saved", inputs={"x": x})',
    "ONNX with external data": 'engine.export_onnx("saved", inputs={"x": x}, external_data=True)',
}


@pytest.mark.parametrize("is_killed", [False, True], ids=["full", "killed"])
@pytest.mark.parametrize("kind", SAVES)
def test_the_previous_file_stays_whole_and_alone(write, kind, is_killed):
    write(tiny_models.dense(np.eye(64, dtype=np.float32)))
    Path("saved").write_text("previous")
    script = SCRIPT.format(disposition="SIG_DFL" if is_killed else "SIG_IGN", save=SAVES[kind])
    done = subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True, check=False)
    assert done.returncode == (-signal.SIGXFSZ if is_killed else 1), done.stderr
    assert is_killed or "cannot write saved" in done.stderr
    assert Path("saved").read_text() == "previous"
    assert sorted(os.listdir()) == ["model.pbtxt", "saved"]


def test_a_full_device_is_named(cli, affine, x):
    assert "No space left" in cli("run", affine, "--inputs", "in.npz", "-o", "/dev/full", status=1)


def test_a_link_to_nothing_and_the_longest_name(cli, affine, x):
    name = "n" * 251 + ".npy"
    Path("out.npy").symlink_to(name)
    cli("run", affine, "--inputs", "in.npz", "-o", "out.npy")
    assert Path("out.npy").is_symlink() and np.load(name).shape == x.shape
