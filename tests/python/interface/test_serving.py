"""Pickles, TensorFlow Serving's JSON and the merging of requests, none of which needs a cluster."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tfkiln
import tiny_models
from tfkiln._batching import Batcher

pytest.importorskip("orjson")
from tfkiln._rest import PredictRequest


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_needs_no_file_and_keeps_the_options(affine, x, protocol):
    engine = tfkiln.build(affine, device="cpu", threads=1, precision="fp16", inputs={"x": x})
    Path("engine.pickle").write_bytes(pickle.dumps(engine, protocol))
    Path(affine).unlink()
    script = "import pickle; e = pickle.load(open('engine.pickle', 'rb')); print(e, e([[1., 2.]])['y:0'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{engine} [[ 43. 276.]]\n"


def test_a_pickle_owns_its_bytes_and_detects_damage(write):
    engine = tfkiln.build(write(tiny_models.dense(np.ones((64, 64), np.float32))), device="reference")
    buffers = []
    stream = pickle.dumps(engine, 5, buffer_callback=buffers.append)
    contents = bytearray(buffers[0].raw())
    restored = pickle.loads(stream, buffers=[contents])
    contents[-5000:-1000] = bytes(4000)
    assert restored.device == copy.deepcopy(engine).device == "reference"
    np.testing.assert_array_equal(restored(np.ones((1, 64)))["y:0"], np.full((1, 64), 64))
    with pytest.raises(tfkiln.FileError, match="checksum"):
        pickle.loads(stream, buffers=[contents])


@pytest.fixture
def predict(write):
    def answer(graph, body, **options):
        engine = tfkiln.build(write(graph), device="reference", **options)
        request = PredictRequest.parse(body if isinstance(body, bytes) else json.dumps(body).encode())
        return json.loads(request.response(engine(request.arrays(engine.inputs))))

    return answer


def test_several_inputs_and_outputs(predict):
    graph, names = tiny_models.two_ports(), {"feed": ["a", "b"], "fetch": ["sum", "product"]}
    rows = predict(graph, {"instances": [{"a": 1, "b": 2.5}, {"b": 4, "a": 3}]}, **names)
    assert rows == {"predictions": [{"sum": 3.5, "product": 2.5}, {"sum": 7, "product": 12}]}
    columns = predict(graph, {"inputs": {"a": [1, 3], "b": [2], "other": 0}}, **names)
    assert columns == {"outputs": {"sum": [3, 5], "product": [2, 6]}}


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", [0.1, -3, 1e-30]),
        ("float32", 2.5),
        ("float32", [[], []]),
        ("float64", [0.1 + 0.2, float("inf"), float("-inf")]),
        ("float16", [0.5, 2]),
        ("int64", [[2**63 - 1], [-(2**63)]]),
        ("uint64", [2**64 - 1, 1]),
        ("uint8", 255),
        ("bool", [True, False]),
        ("string", [["é", ""], ["a\0", {"b64": "/wA="}]]),
        ("string", "one"),
    ],
)
def test_values_come_back_as_they_were_sent(predict, dtype, value):
    assert predict(tiny_models.identity(dtype), {"inputs": value}) == {"outputs": value}


def test_nan_and_binary_values(predict):
    assert np.isnan(predict(tiny_models.identity("float32"), b'{"instances": [1, NaN]}')["predictions"][1])
    graph = tiny_models.identity("string").replace('name: "y"', 'name: "y_bytes"')
    answer = predict(graph, {"instances": [{"b64": "_-8"}, "a"]}, fetch="y_bytes")
    assert answer == {"predictions": [{"b64": "/+8="}, {"b64": "YQ=="}]}


@pytest.mark.parametrize(
    ("dtype", "body", "words"),
    [
        ("float32", b"", "not JSON"),
        ("float32", b"\xff", "not JSON"),
        ("float32", b"[" * 100_000, "not JSON"),
        ("float32", [], 'either "instances" or "inputs"'),
        ("float32", {"instances": [1], "inputs": [1]}, 'either "instances" or "inputs"'),
        ("float32", {"inputs": 1, "signature_name": 1}, "must be a string"),
        ("float32", {"instances": []}, "at least one row"),
        ("float32", {"instances": [{"x:0": 1}, 2]}, "instance 1"),
        ("float32", {"instances": [{"x:0": 1, "z": 1}]}, "inputs are x:0"),
        ("float32", {"inputs": {}}, "inputs are x:0"),
        ("float32", {"instances": [[1], [2, 3]]}, "malformed"),
        ("float32", {"instances": ["1"]}, "only float32"),
        ("float32", {"instances": [None]}, "only float32"),
        ("float32", {"instances": [1e300]}, "out of the range"),
        ("int32", {"instances": [1.5]}, "only int32"),
        ("int32", {"instances": [2**31]}, "out of the range"),
        ("uint64", {"instances": [2**64]}, "only uint64"),
        ("bool", {"instances": [1]}, "only bool"),
        ("string", {"instances": [1]}, "expected strings"),
        ("string", {"instances": [["a"], []]}, "equal length"),
        ("string", {"instances": [{"b64": "!"}]}, "malformed"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_names_its_fault(predict, dtype, body, words):
    with pytest.raises(tfkiln.InputError, match=words):
        predict(tiny_models.identity(dtype), body)


class Recorder:
    """An engine that notes the shape of each call."""

    def __init__(self, engine):
        self.engine, self.has_independent_rows, self.calls = engine, engine.has_independent_rows, []

    def __call__(self, inputs):
        self.calls += [array.shape for array in inputs.values()]
        return self.engine(inputs)


def test_requests_of_one_shape_are_merged_up_to_the_limit(write):
    engine = Recorder(tfkiln.build(write(tiny_models.identity("float32", [-1, -1])), device="cpu"))
    batcher = Batcher(engine, max_rows=5, assume_independent_rows=False)
    requests = [
        {"x": np.full(shape, i, np.float64)} for i, shape in enumerate([(2, 3), (1, 4), (3, 3), (1, 3)])
    ]
    assert all(map(batcher.can_merge, requests)) and not batcher.can_merge({"x": np.ones((5, 3))})
    for request, result in zip(requests, batcher.run(requests), strict=True):
        np.testing.assert_array_equal(result["y:0"], request["x"])
    assert engine.calls == [(5, 3), (1, 3), (1, 4)]


def test_a_bad_request_fails_alone(write):
    engine = tfkiln.build(write(tiny_models.lookup(np.float32([10, 20]))), device="cpu")
    batcher = Batcher(engine, max_rows=8, assume_independent_rows=False)
    requests = [{"ids": np.array([row])} for row in (1, 2, 0)]
    assert all(map(batcher.can_merge, requests))
    first, second, third = batcher.run(requests)
    assert (first["y:0"], third["y:0"]) == (20, 10) and isinstance(second, tfkiln.InputError)
