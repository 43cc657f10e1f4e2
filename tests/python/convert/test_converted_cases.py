"""Published models, converted by the command line and served by a new TensorFlow process.

With `-s` it prints the share of each trained model's ops that is converted.
"""

import collections
import json
import subprocess
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[4] / "shared"
FOLDERS = ["cases/contract", "cases/trained", "cases/traps", "fallback_cases"]
CASES = {
    path.parent.name: path.parent
    for folder in FOLDERS
    for path in sorted((SHARED / folder).glob("*/case.json"))
}

pytestmark = pytest.mark.skipif(not CASES, reason="there is no ../shared")


def convert(folder, output, *more):
    case = json.loads((folder / "case.json").read_text())
    flags = [
        "--inputs",
        folder / "inputs.npz",
        "--precision",
        case.get("precision", "fp32"),
        "--device",
        "cpu",
    ]
    if case.get("signature"):
        flags += ["--signature", case["signature"], "--tags", ",".join(case["tags"])]
    else:
        flags += [word for name in case["outputs"] for word in ("--fetch", name)]
    command = ["tfkiln", "convert", folder / case["model"], "-o", output, "--json", *flags, *more]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return json.loads(done.stdout) if done.returncode == 0 else {"refusal": done.stderr, "segments": []}


def commonest_op(report):
    """In its engine nodes, other than those that give weights."""
    counts = collections.Counter()
    for segment in report["segments"]:
        counts.update(segment["ops"] if segment["engine"] else {})
    weights = ("Const", "ReadVariableOp", "VariableV2")
    return next((op for op, _ in counts.most_common() if op not in weights), "Mul")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("converted")
    reports, jobs = {}, {}
    for name, folder in CASES.items():
        reports[name] = convert(folder, scratch / name)
        denied = commonest_op(reports[name])
        flags = ["--deny", denied, "--minimum-segment-size", "1"]
        reports[f"{name}-cut"] = {**convert(folder, scratch / f"{name}-cut", *flags), "denied": denied}
        jobs.update({key: (str(folder), str(scratch / key)) for key in (name, f"{name}-cut")})
    (scratch / "jobs.json").write_text(json.dumps(jobs))
    program = Path(__file__).with_name("serving.py")
    subprocess.run(
        [sys.executable, program, SHARED, scratch / "jobs.json", scratch / "results.json"], check=True
    )
    results = json.loads((scratch / "results.json").read_text())
    return {key: {**reports[key], **results[key]} for key in jobs}


@pytest.mark.parametrize("name", CASES)
def test_matches_with_no_fallback(outcomes, name):
    outcome = outcomes[name]
    assert not outcome.get("refusal") and not outcome["faults"]
    if CASES[name].parent.name in ("trained", "contract") and name != "call_with_control_output":
        assert outcome["engine_calls"] > 0
        print(
            f"{name}: {outcome['share']:.1%} in {sum(segment['engine'] for segment in outcome['segments'])}"
        )


@pytest.mark.parametrize("name", CASES)
def test_matches_when_cut(outcomes, name):
    outcome = outcomes[f"{name}-cut"]
    assert not outcome.get("refusal") and not outcome["faults"]
    assert not any(
        outcome["denied"] in segment["ops"] for segment in outcome["segments"] if segment["engine"]
    )
