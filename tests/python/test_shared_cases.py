"""Published models with TensorFlow's answers, where they lie beside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"

pytestmark = pytest.mark.skipif(not (SHARED / "check_cases.py").exists(), reason="there is no ../shared")


def check(*arguments):
    command = [sys.executable, SHARED / "check_cases.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("flags", [(), ("--saved",)], ids=["direct", "saved"])
@pytest.mark.parametrize("folder", ["contract", "ops", "traps", "trained"])
def test_cases_match(folder, flags):
    done = check(SHARED / "cases" / folder, *flags)
    assert done.returncode == 0, done.stdout + done.stderr


def test_rare_ops_match_or_are_refused():
    summary = check(SHARED / "fallback_cases").stdout
    assert "\n0 wrong, " in f"\n{summary}" and ", 0 crashed" in summary, summary


@pytest.mark.parametrize("case", sorted(SHARED.glob("cases/trained/*")), ids=lambda case: case.name)
def test_trained_models_hold_their_tolerance_in_int8(case):
    about = json.loads((case / "case.json").read_text())
    words = ["tfkiln", "verify", case / about["model"], "--precision", "int8"]
    words += ["--inputs", case / "inputs.npz", "--expected", case / "expected.npz"]
    if about.get("signature"):
        words += ["--signature", about["signature"]]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
