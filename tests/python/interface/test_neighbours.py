"""The module shares a process with frameworks that bring their own protobuf, oneDNN and OpenMP."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
import tiny_models

TFKILN = """
import tfkiln
engine = tfkiln.build("model.pbtxt", fetch="y")
def check(value):
    import numpy
    numpy.testing.assert_allclose(engine(value)["y"], numpy.full((64, 64), 64.0))
check([[1.0] * 64] * 64)
"""

NEIGHBOURS = {
    "tensorflow": """
import tensorflow as tf
ones = tf.ones((64, 64))
assert float(tf.function(lambda x: tf.nn.relu(x @ x))(ones)[0, 0]) == 64
""",
    "torch": """
import torch
ones = torch.ones(64, 64)
assert torch.nn.functional.conv2d(ones[None, None], ones[None, None]).item() == 4096
""",
}

TOGETHER = """
engine.save("m.kiln")
engine = tfkiln.load("m.kiln")
check(ones)
try:
    engine(z=ones)
except tfkiln.InputError:
    print("done")
"""


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
@pytest.mark.parametrize("tfkiln_first", [True, False])
def test_in_either_order(write, neighbour, tfkiln_first):
    if not importlib.util.find_spec(neighbour):
        pytest.skip(f"{neighbour} is not installed")
    write(tiny_models.dense(np.ones((64, 64), np.float32)))
    theirs = NEIGHBOURS[neighbour]
    script = (TFKILN + theirs if tfkiln_first else theirs + TFKILN) + TOGETHER
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr


def test_nvidias_wheels_are_found_on_pythons_path(tmp_path, monkeypatch):
    (tmp_path / "nvidia").mkdir()
    (tmp_path / "nvidia/__init__.py").touch()
    monkeypatch.setenv("TFKILN_NVIDIA_PATH", "/listed")
    script = "import os, tfkiln; print(os.environ['TFKILN_NVIDIA_PATH'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"/listed:{tmp_path}\n"
