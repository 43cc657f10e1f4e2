import json
import subprocess

import pytest

from . import seeds

GRAPHS = [
    "Conv2D",
    "GatherV2",
    "StridedSlice",
    "Einsum",
    "While",
    "Merge",
    "TensorListStack",
    "StringSplitV2",
]
EXAMPLES = ["ParseExampleV2", "ParseSequenceExampleV2"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("seeds")
    return {op: seeds.write_graphs(root, op, most=2) for op in GRAPHS + EXAMPLES} | {
        "saved": [seeds.write_saved_model(root)]
    }


@pytest.mark.parametrize(
    ("target", "kinds", "count"),
    [
        ("model", [*GRAPHS, *EXAMPLES, "saved"], 1000),
        ("inputs", GRAPHS, 500),
        ("inputs", EXAMPLES, 500),
        ("checkpoint", ["saved"], 300),
        ("engine", [*GRAPHS, "saved"], 300),
        ("calibration", ["saved"], 100),
        ("arrays", [*GRAPHS, *EXAMPLES], 2000),
    ],
    ids=["model", "inputs", "examples", "checkpoint", "engine", "calibration", "arrays"],
)
def test_a_short_run_finds_nothing(folders, tmp_path, target, kinds, count):
    chosen = [folder for kind in kinds for folder in folders[kind]]
    command = ["tfkiln_fuzz", target, "0", str(count), "60", tmp_path, *chosen]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr
    tally = json.loads(done.stdout)
    assert tally["accepted"] > 0 and tally["refused"] > 0, tally
