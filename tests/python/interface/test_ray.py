"""Ray Data and Ray Serve on a local cluster, which ray_scenarios.py drives."""

import contextlib
import json
import sys
from pathlib import Path

import pytest
from isolation import run_isolated


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("ray")):
        run_isolated(sys.executable, Path(__file__).with_name("ray_scenarios.py"))
        return json.loads(Path("results.json").read_text())


def test_a_killed_worker_loses_and_doubles_no_row(results):
    scoring = results["scoring"]
    assert scoring["killed"] and scoring["workers"] >= 2
    assert scoring["ids"] == list(range(4000))


def test_a_killed_replica_mixes_up_no_request(results):
    serving = results["serving"]
    assert not serving["victim_lives"]
    assert serving["answers"] == [[[43 * i, 138 * row] for row in range(1 + i % 3)] for i in range(400)]


def test_predict(results):
    assert results["rows"] == [200, {"predictions": [[43, 276], [129, 552]]}]
    assert results["columns"] == [200, {"outputs": [[43, 276]]}]
    assert results["signature"] == [200, {"outputs": [[42, 274]]}]


def test_status_and_metadata(results):
    state = {"version": "7", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert results["status"] == [200, {"model_version_status": [state]}]
    metadata = results["metadata"][1]
    assert metadata["model_spec"] == {"name": "both", "signature_name": "", "version": "7"}
    signatures = metadata["metadata"]["signature_def"]["signature_def"]
    assert list(signatures) == ["scale", "all"]
    shape = {"dim": [{"size": "-1", "name": ""}, {"size": "2", "name": ""}], "unknown_rank": False}
    assert signatures["all"]["inputs"] == {
        "value": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "value"}
    }


def test_refusals_name_their_cause(results):
    expected = [
        (404, '"absent"'),
        (404, "version 1"),
        (400, ":classify is not served"),
        (400, "[?,2], not [1,3]"),
        (400, "scale, all"),
        (413, "10000 bytes"),
    ]
    for (status, answer), (wanted, words) in zip(results["refusals"], expected, strict=True):
        assert status == wanted and words in answer["error"]


def test_requests_are_merged_only_where_that_is_safe_or_asked_for(results):
    assert set(results["unproven_batches"]) == {1}
    assert max(results["assumed_batches"]) == 4


def test_it_listens_on_loopback(results):
    assert "127.0.0.1:8501" in results["addresses"]
    # Ray gives each replica one port on every interface, whatever it is told.
    assert results["exposed"] == ["UNAUTHENTICATED"] * 2
