"""An installed prefix works after a move, with nothing from the development environment."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
BUILD = ROOT / "build"

pytestmark = pytest.mark.skipif(not (BUILD / "cmake_install.cmake").exists(), reason="there is no build/")


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first", "--strip")
    yield (folder / "first").rename(folder / "moved here")
    shutil.rmtree(folder)


def test_the_cli_needs_only_glibc(prefix, affine, x):
    assert output_of(prefix / "bin/tfkiln", "verify", affine, "--inputs", "in.npz", env={}).startswith("ok")
    outside = [
        line for line in output_of("ldd", prefix / "bin/tfkiln").splitlines() if str(prefix) not in line
    ]
    assert [
        line for line in outside if not re.search(r"vdso|ld-linux|lib(c|m|dl|rt|pthread)\.so", line)
    ] == []


@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_the_module_works_beside_the_machines_cpp_runtime(prefix, affine, mode):
    script = f"""
import ctypes, glob
for path in glob.glob("/usr/lib/*-linux-gnu/libstdc++.so.6") + glob.glob("/usr/lib64/libstdc++.so.6"):
    ctypes.CDLL(path, ctypes.{mode})
import tfkiln
print(tfkiln.__file__, tfkiln.build("{affine}")(x=[[1.0, 2.0]])["y:0"].tolist())
"""
    (site,) = prefix.glob("lib/python*/site-packages")
    printed = output_of(sys.executable, "-c", script, env={"PYTHONPATH": str(site)})
    assert printed == f"{site}/tfkiln/__init__.py [[43.0, 276.0]]\n"


def build_example(name, prefix):
    output_of("cmake", "-S", ROOT / "examples" / name, "-B", name, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", name)
    return f"{name}/{name}"


def test_another_project_finds_and_links_it(prefix, affine):
    assert output_of(build_example("run_model", prefix), affine) == "y:0 43 138\n"


def test_another_project_adds_its_own_ops(prefix):
    printed = output_of(build_example("custom_op", prefix), ROOT / "examples/custom_op/model.pbtxt")
    assert [float(line) for line in printed.split()] == pytest.approx([0.2, 1.4, 0.2])


def test_the_library_exports_only_its_own_names(prefix):
    (nm,) = re.findall(r"CMAKE_NM:FILEPATH=(.*)", (BUILD / "CMakeCache.txt").read_text())
    names = output_of(
        nm, "--dynamic", "--defined-only", "--demangle", "-j", prefix / "lib/libtfkiln.so"
    ).splitlines()
    assert "tfkiln::version()" in names
    assert [name for name in names if not re.match(r"([\w ]+ for )?tfkiln::", name)] == []


def test_exec_is_silent_and_rebuilds_nothing():
    binaries = [BUILD / "bin/tfkiln", BUILD / "lib/libtfkiln.so"]
    output_of(ROOT / "dev", "exec", "true")
    times = [binary.stat().st_ctime_ns for binary in binaries]
    done = subprocess.run([ROOT / "dev", "exec", "sh", "-c", "pwd; exit 7"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{Path.cwd()}\n", "")
    assert [binary.stat().st_ctime_ns for binary in binaries] == times
