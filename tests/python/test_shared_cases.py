"""Published models with TensorFlow's answers, where they lie beside the checkout."""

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
