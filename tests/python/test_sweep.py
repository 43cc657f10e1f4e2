import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import cases, sweep
from bench.sweep import floors


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    pytest.importorskip("tensorflow")
    from bench.sweep.graphs import write_graphs

    folder = tmp_path_factory.mktemp("sweep")
    write_graphs(folder, ["small"])
    return folder


def test_every_graph_of_the_sweep_matches_tensorflow(graphs):
    results = {}
    for case in sweep.read_cases(graphs, ["small"]):
        found = cases.prepare_tfkiln(case, profile=False)[1]["outputs"]
        wanted = cases.prepare_tensorflow(case)[1]["outputs"]
        cases.judge(results.setdefault(case.name, {}), found, wanted, case.tolerance)
    assert len(results) > 150
    assert {name: result["failure"] for name, result in results.items() if "failure" in result} == {}


def test_a_floor_counts_the_inputs_and_outputs(graphs):
    (result,) = floors.measure(sweep.read_cases(graphs, ["small"], ["add"]), "cpu")
    assert result["floor_ms"] == 3 * 4000 / floors.BYTES_PER_MS
    assert result["ms"] > 0


def test_a_case_that_fails_costs_only_its_own_cell(graphs, tmp_path):
    for name, shape in (("bad", (1, 7)), ("good", (1, 1000))):
        (tmp_path / name).mkdir()
        np.savez(tmp_path / name / "inputs.npz", **{"x0:0": np.ones(shape, "float32")})
        facts = {"model": str(graphs / "exp.small.pb"), "outputs": ["Exp:0" if name == "good" else "None:0"]}
        (tmp_path / name / "case.json").write_text(json.dumps(facts))
    command = [sys.executable, "-m", "bench.cases", tmp_path, "-o", tmp_path / "results.json"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], check=False).returncode == 1
    results = json.loads((tmp_path / "results.json").read_text())
    assert [(result["model"], result["runner"], "ms" in result) for result in results] == [
        ("bad", "tfkiln", False),
        ("bad", "tensorflow", False),
        ("good", "tfkiln", True),
        ("good", "tensorflow", True),
    ]
