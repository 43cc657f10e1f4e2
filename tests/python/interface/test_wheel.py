"""The wheel, installed by pip in a virtual environment that sees nothing of the checkout.

With TFKILN_TEST_GIT=/path/to/python3, that Python's environment gets the committed sources from a git URL
instead, with its own NumPy and TensorFlow. That builds everything again.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import tiny_models
from test_install import BUILD, ROOT, output_of

GIT_PYTHON = os.environ.get("TFKILN_TEST_GIT")
# ./dev and its own environment's variables reach only the build.
BUILDING = os.environ | {"TFKILN_ENV": os.environ.get("CONDA_PREFIX", "")}

pytestmark = pytest.mark.skipif(not (BUILD / "cmake_install.cmake").exists(), reason="there is no build/")

JOB = """
import pickle, tfkiln
tfkiln.build("model.pbtxt", device="cpu").save("model.kiln")
engine = pickle.loads(pickle.dumps(tfkiln.load("model.kiln")))
assert engine(x=[[1.0, 2.0]])["y:0"].tolist() == [[43, 276]]
assert tfkiln.__file__.startswith(sys.prefix)
"""
TENSORFLOW = """
import tensorflow as tf
assert float(tf.function(lambda x: x @ x)(tf.ones((64, 64)))[0, 0]) == 64
"""
ENGINE_OP = """
import tfkiln.tensorflow
graph = tf.compat.v1.GraphDef.FromString(open("converted.pb", "rb").read())
assert "TfkilnEngineOp" in [node.op for node in graph.node]
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.import_graph_def(graph, name="")
    assert session.run("y:0", {"x:0": [[1, 2]]}).tolist() == [[43, 276]]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def wheel(folder):
    output_of(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        folder,
        ROOT,
        env=BUILDING,
    )
    (built,) = folder.glob("tfkiln-*-manylinux_2_28_x86_64.whl")
    return built


@pytest.fixture(scope="module")
def venv(folder, request):
    """Has NumPy, but not TensorFlow."""
    venv = folder / "plain environment"
    if GIT_PYTHON:
        output_of(GIT_PYTHON, "-m", "venv", venv, env={})
        output_of(
            venv / "bin/pip",
            "install",
            f"tfkiln @ git+file://localhost{ROOT}",
            env=BUILDING | {"PYTHONPATH": ""},
        )
        return venv
    output_of(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-I", "-m", "pip", "--python", venv / "bin/python"]
    output_of(*pip, "install", "--no-index", "--no-deps", request.getfixturevalue("wheel"), env={})
    (site,) = venv.glob("lib/python*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).glob("numpy*"):
        (site / package.name).symlink_to(package)
    return venv


def run_python(venv, script, environment=None):
    return output_of(venv / "bin/python", "-c", "import sys" + script, env=environment or {})


def test_the_command_and_the_module_need_no_tensorflow(venv, affine, x):
    assert output_of(venv / "bin/tfkiln", "verify", affine, "--inputs", "in.npz", env={}).startswith("ok")
    assert (
        subprocess.run([venv / "bin/tfkiln", "run"], env={}, capture_output=True, check=False).returncode == 2
    )
    run_python(venv, JOB + "import importlib.util; assert not importlib.util.find_spec('tensorflow')")


def test_its_binaries_need_only_glibc(venv):
    (package,) = venv.glob("lib/python*/site-packages/tfkiln")
    needed = output_of("ldd", *package.glob("*.so*"), package / "bin/tfkiln", env={}).splitlines()
    allowed = rf"{re.escape(str(package))}|vdso|ld-linux|lib(c|m|dl|rt|pthread)\.so"
    assert [line for line in needed if not re.search(allowed, line)] == []
    assert "onednn" in (package / "licenses/libraries.txt").read_text()


@pytest.mark.parametrize("tensorflow_first", [True, False])
def test_beside_tensorflow(venv, write, tensorflow_first):
    if GIT_PYTHON:
        output_of(venv / "bin/pip", "install", "tfkiln[tensorflow]", env=os.environ | {"PYTHONPATH": ""})
    output_of(
        venv / "bin/tfkiln",
        "convert",
        write(tiny_models.affine()),
        "-o",
        "converted.pb",
        "--minimum-segment-size",
        "1",
        env={},
    )
    script = (TENSORFLOW + JOB if tensorflow_first else JOB + TENSORFLOW) + ENGINE_OP
    run_python(venv, script, {} if GIT_PYTHON else {"PYTHONPATH": sysconfig.get_path("purelib")})


@pytest.mark.skipif(bool(GIT_PYTHON), reason="installing from git")
def test_it_offers_the_extras(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (
            archive.read(name).decode() for name in archive.namelist() if name.endswith("METADATA")
        )
    assert sorted(re.findall(r"Provides-Extra: (\w+)", metadata)) == ["cuda", "ray", "tensorflow"]
