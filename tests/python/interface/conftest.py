import subprocess
from pathlib import Path

import numpy as np
import pytest
import tfkiln
import tiny_models


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write():
    """Writes a graph's text to a file, and gives the file's name."""

    def write_graph(graph, name="model.pbtxt"):
        Path(name).write_text(graph)
        return name

    return write_graph


@pytest.fixture
def affine(write):
    return write(tiny_models.affine())


@pytest.fixture
def x():
    """An input for the affine model, also saved as in.npz."""
    array = np.arange(1, 9, dtype=np.float32).reshape(4, 2)
    np.savez("in.npz", x=array)
    return array


@pytest.fixture
def cli():
    """Runs the command, checks its exit status, and gives stdout, or stderr if it is to fail."""

    def run(*words, status=0, **options):
        done = subprocess.run(["tfkiln", *words], capture_output=True, timeout=120, check=False, **options)
        assert done.returncode == status, done.stderr.decode()
        return (done.stderr if status else done.stdout).decode()

    return run


@pytest.fixture(params=["cpu", "cuda"])
def device(request, write):
    """Each device that works here."""
    try:
        tfkiln.build(write(tiny_models.identity("float32"), "probe.pbtxt"), device=request.param)
    except tfkiln.DeviceError as error:
        pytest.skip(f"no GPU: {error}")
    return request.param
