import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench.measure import error_of
from bench.workloads import ANSWERS_FILE, load_batch, read_arrays


def bench(command, folder, *options):
    words = [sys.executable, "-m", "bench", command, "--folder", folder, "--models", "mlp", *options]
    return subprocess.run(words, cwd=Path(__file__).parents[2], check=False).returncode


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    """The workload's folder, with its archive beside it."""
    pytest.importorskip("tensorflow")
    folder = tmp_path_factory.mktemp("workloads")
    assert bench("make", folder, "--pack", folder) == 0
    return folder / "mlp"


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_small_archive_rebuilds_the_workload(mlp, tmp_path):
    assert bench("make", tmp_path, "--packed", mlp.parent) == 0
    assert files_in(tmp_path / "mlp") == files_in(mlp)
    assert mlp.with_suffix(".zip").stat().st_size < sum(map(len, files_in(mlp).values())) / 20


def test_the_check_sees_a_misplaced_row_and_a_nan(mlp):
    _, expected = load_batch(mlp, 128)
    assert error_of(expected, expected) == 0
    for row in (expected["logits"].mean(0), np.nan):
        wrong = expected["logits"].copy()
        wrong[77] = row
        assert error_of({"logits": wrong}, expected) > 1e-2


def test_only_a_cell_that_matches_is_timed(mlp, tmp_path):
    assert bench("make", tmp_path, "--packed", mlp.parent) == 0
    answers = read_arrays(mlp / ANSWERS_FILE)
    answers["logits"][2] *= 1.1
    np.savez(tmp_path / "mlp" / ANSWERS_FILE, **answers)
    assert bench("run", tmp_path, "--runners", "tfkiln", "--batches", "3", "2", "--profile") == 1
    wrong, right = json.loads((tmp_path / "results.json").read_text())
    assert "differs from TensorFlow" in wrong["failure"] and "ms" not in wrong
    assert "failure" not in right and right["ms"] > 0 and right["kernels"]
