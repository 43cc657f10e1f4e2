import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import packed
from bench.measure import error_of
from bench.workloads import ANSWERS_FILE, load_batch, read_arrays


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    pytest.importorskip("tensorflow")
    from bench.export import export

    folder = tmp_path_factory.mktemp("workloads") / "mlp"
    export("mlp", folder)
    return folder


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run_tfkiln(folder, *options):
    command = [
        sys.executable,
        "-m",
        "bench",
        "run",
        "--folder",
        folder,
        "--models",
        "mlp",
        "--runners",
        "tfkiln",
    ]
    done = subprocess.run(
        [*command, *options], cwd=Path(__file__).parents[2], capture_output=True, check=False
    )
    return done.returncode, json.loads((folder / "results.json").read_text())


def test_a_small_archive_rebuilds_the_workload(mlp, tmp_path):
    packed.pack(mlp, tmp_path / "mlp.zip")
    packed.unpack(tmp_path / "mlp.zip", tmp_path / "mlp")
    assert files_in(tmp_path / "mlp") == files_in(mlp)
    assert (tmp_path / "mlp.zip").stat().st_size < sum(map(len, files_in(mlp).values())) / 20


def test_the_check_sees_a_misplaced_row_and_a_nan(mlp):
    _, expected = load_batch(mlp, 128)
    assert error_of(expected, expected) == 0
    for row in (expected["logits"].mean(0), np.nan):
        wrong = expected["logits"].copy()
        wrong[77] = row
        assert error_of({"logits": wrong}, expected) > 1e-2


def test_only_a_cell_that_matches_is_timed(mlp, tmp_path):
    packed.pack(mlp, tmp_path / "mlp.zip")
    packed.unpack(tmp_path / "mlp.zip", tmp_path / "mlp")
    answers = read_arrays(mlp / ANSWERS_FILE)
    answers["logits"][2] *= 1.1
    np.savez(tmp_path / "mlp" / ANSWERS_FILE, **answers)
    status, (wrong, right) = run_tfkiln(tmp_path, "--batches", "3", "2", "--profile")
    assert status == 1
    assert "differs from TensorFlow" in wrong["failure"] and "ms" not in wrong
    assert "failure" not in right and right["ms"] > 0 and right["kernels"]
