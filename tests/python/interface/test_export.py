"""ONNX export of small models, checked by ONNX's checker and by ONNX Runtime against TensorFlow."""

import importlib
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tfkiln
import tiny_models

import onnx
from bench.onnx_check import checked

SHARED = Path(__file__).parents[4] / "shared"
RANDOM = np.random.default_rng(0)


def run_onnx(inputs, path="model.onnx"):
    return checked(path)(inputs)


def op_counts():
    return Counter(node.op_type for node in onnx.load("model.onnx").graph.node)


def error_of(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def engine_of(function, shape, **options):
    concrete = tf.function(lambda x: tf.identity(function(x), "y"), autograph=False)
    graph = concrete.get_concrete_function(tf.TensorSpec(shape, name="x")).graph
    Path("model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return tfkiln.build("model.pb", device="cpu", feed="x", fetch="y", **options)


def weights(*shape):
    return np.float32(np.random.default_rng(shape).normal(size=shape) / np.sqrt(np.prod(shape[:-1])))


def batch_of(rows, shape):
    return RANDOM.normal(size=(rows, *shape)).astype(np.float32)


def residual_network(x):
    x = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 16, 32), 1, "SAME") + weights(32))
    x = tf.nn.max_pool2d(x, 3, 2, "SAME")
    inner = tf.nn.relu6(tf.nn.depthwise_conv2d(x, weights(3, 3, 32, 1), [1] * 4, "SAME") + weights(32))
    x = tf.nn.relu(x + tf.nn.conv2d(inner, weights(1, 1, 32, 32), 1, "SAME"))
    x = tf.nn.relu(
        tf.nn.conv2d(x, weights(3, 3, 32, 64), 2, "SAME") + tf.nn.conv2d(x, weights(1, 1, 32, 64), 2, "SAME")
    )
    return tf.reduce_mean(x, [1, 2]) @ weights(64, 16)


def transformer(x):
    x = tf.concat([tf.tile(weights(1, 1, 16), [tf.shape(x)[0], 1, 1]), x], 1)
    q, k, v = (tf.reshape(x @ (weights(16, 16) + i / 9), [tf.shape(x)[0], 6, 2, 8]) for i in range(3))
    shares = tf.nn.softmax(tf.einsum("bshd,bthd->bhst", q, k) / 8**0.5)
    x += tf.reshape(tf.einsum("bhst,bthd->bshd", shares, v), tf.shape(x))
    mean, variance = tf.nn.moments(x, -1, keepdims=True)
    return tf.nn.gelu((x - mean) * tf.math.rsqrt(variance + 1e-5) @ weights(16, 4))[:, 0]


def recurrence(x):
    def step(state, item):
        return tf.tanh(item @ weights(3, 4) + state @ weights(4, 4))

    return tf.transpose(tf.scan(step, tf.transpose(x, [1, 0, 2]), tf.zeros([tf.shape(x)[0], 4])), [1, 0, 2])


NETWORKS = {residual_network: (9, 9, 16), transformer: (5, 16), recurrence: (5, 3)}


@pytest.mark.parametrize("network", NETWORKS)
def test_one_file_serves_every_batch_size(network):
    report = engine_of(network, [None, *NETWORKS[network]]).export_onnx("model.onnx")
    assert report.inputs["x"].shape[0] is report.outputs["y"].shape[0] is report.fixed_batch_reason is None
    for rows in (1, 2, 5, 16):
        x = batch_of(rows, NETWORKS[network])
        assert error_of(run_onnx({"x": x})[0], network(x).numpy()) < 1e-5


def test_layers_are_written_as_runtimes_fuse_them():
    engine_of(residual_network, [2, *NETWORKS[residual_network]]).export_onnx("model.onnx")
    ops = op_counts()
    assert (ops["Transpose"], ops["Relu"], ops["Clip"], ops["Add"]) == (1, 3, 1, 2)
    engine_of(transformer, [2, *NETWORKS[transformer]]).export_onnx("model.onnx")
    assert op_counts()["Softmax"] == op_counts()["Gelu"] == 1


BATCH_DEPENDENT = {
    "a mean over rows": lambda x: x - tf.reduce_mean(x, 0),
    "pairs of rows": lambda x: x @ tf.transpose(x) @ x,
    "a running sum": lambda x: tf.cumsum(x),
    "reversed rows": lambda x: x[::-1],
    "the first rows": lambda x: x[:100],
    "a reshape across rows": lambda x: tf.transpose(tf.reshape(x, [3, -1])),
    "one special size": lambda x: tf.cond(tf.shape(x)[0] == 8, lambda: -x, lambda: x),
    "a bounded size": lambda x: x * tf.cast(tf.minimum(tf.shape(x)[0], 5), tf.float32),
    "a count of ones": lambda x: x * tf.reduce_sum(tf.ones(tf.shape(x))),
    "row numbers": lambda x: x + tf.cast(tf.range(tf.shape(x)[0]), tf.float32)[:, None],
    "a squeeze of any axis": lambda x: tf.squeeze(x[:, None]),
}


@pytest.mark.parametrize("name", BATCH_DEPENDENT)
def test_a_batch_that_matters_is_never_left_free(name):
    function, x = BATCH_DEPENDENT[name], batch_of(8, [3])
    engine = engine_of(function, [None, 3])
    assert not engine.has_independent_rows({"x": x})
    with pytest.raises(tfkiln.UnsupportedError, match="batch axis cannot be left free"):
        engine.export_onnx("model.onnx")
    report = engine.export_onnx("model.onnx", inputs={"x": x})
    assert report.fixed_batch_reason and report.inputs["x"].shape == (8, 3)
    assert error_of(run_onnx({"x": x})[0], function(tf.constant(x)).numpy()) < 1e-6


@pytest.mark.parametrize("network", [residual_network, transformer])
@pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"), [("fp16", "FLOAT16", 1e-2), ("bf16", "BFLOAT16", 3e-2)]
)
def test_products_are_in_halves(network, precision, dtype, tolerance):
    engine_of(network, [None, *NETWORKS[network]], precision=precision).export_onnx("model.onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load("model.onnx")).graph
    dtypes = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    products = {dtypes[node.output[0]] for node in graph.node if node.op_type in ("Conv", "MatMul")}
    assert products == {getattr(onnx.TensorProto, dtype)}
    x = batch_of(3, NETWORKS[network])
    assert error_of(run_onnx({"x": x})[0], network(x).numpy()) < tolerance


@pytest.mark.parametrize("network", [residual_network, transformer])
@pytest.mark.parametrize(("precision", "dtype"), [("int8", "INT8"), ("fp8", "FLOAT8E4M3FN")])
def test_eight_bit_layers_are_in_the_form_that_tensorrt_fuses(network, precision, dtype):
    x = batch_of(16, NETWORKS[network])
    engine = engine_of(network, [None, *NETWORKS[network]], precision=precision, inputs={"x": x})
    assert engine.export_onnx("model.onnx", inputs={"x": x}).fixed_batch_reason is None
    graph = onnx.load("model.onnx").graph
    makers = {node.output[0]: node for node in graph.node}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("Conv", "MatMul")]
    layers = [node for node in products if makers.get(node.input[1], node).op_type == "DequantizeLinear"]
    assert len(layers) >= 2
    for layer in layers:
        restore, weights = makers[layer.input[0]], makers[layer.input[1]]
        quantize = makers[restore.input[0]]
        assert (quantize.op_type, restore.op_type) == ("QuantizeLinear", "DequantizeLinear")
        assert stored[quantize.input[1]].raw_data == stored[restore.input[1]].raw_data
        axis = 0 if layer.op_type == "Conv" else 1
        assert (stored[quantize.input[1]].dims, weights.attribute[0].i) == ([], axis)
        assert stored[weights.input[1]].dims == [stored[weights.input[0]].dims[axis]]
        assert len(set(onnx.numpy_helper.to_array(stored[weights.input[1]]))) > 1
        for zero in (stored[node.input[2]] for node in (quantize, restore, weights)):
            assert zero.data_type == getattr(onnx.TensorProto, dtype) and not any(zero.raw_data)
    assert 1e-4 < error_of(run_onnx({"x": x[:5]})[0], network(x[:5]).numpy()) < 0.1


def test_the_guard_checks_the_exported_form():
    def network(x):
        return tf.nn.relu(x) @ weights(64, 64)

    x = batch_of(8, [64])
    options = {"precision": "int8", "inputs": {"x": x}}
    own_error = error_of(engine_of(network, [None, 64], **options)(x)["y"], network(x).numpy())
    budget = 1.1 * float(own_error)
    engine_of(network, [None, 64], guard=False, **options).export_onnx("model.onnx")
    assert error_of(run_onnx({"x": x})[0], network(x).numpy()) > budget
    engine = engine_of(network, [None, 64], error_budget=budget, **options)
    with pytest.raises(tfkiln.InputError, match="guard needs a sample"):
        engine.export_onnx("model.onnx")
    engine.export_onnx("model.onnx", inputs={"x": x})
    assert error_of(run_onnx({"x": x})[0], network(x).numpy()) <= budget


def test_every_obstacle_is_named():
    def function(x):
        found = tf.cast(tf.size(tf.where(x > 0, name="positives")), tf.float32)
        drawn = tf.random.uniform([], name="draw")
        turned = tf.cond(x[0] > 0, lambda: -x, lambda: x + 1, name="turn")
        return found + drawn + tf.reduce_sum(turned, tf.cast(x[1:2], tf.int32), name="along")

    with pytest.raises(tfkiln.UnsupportedError) as refusal:
        engine_of(function, [3]).export_onnx("model.onnx")
    for name in ("positives", "draw/RandomUniform", "turn", "along"):
        assert f'node "{name}"' in str(refusal.value)
    assert not Path("model.onnx").exists()
    with pytest.raises(tfkiln.UnsupportedError, match='node "bits"'):
        engine_of(lambda x: tf.bitcast(x, tf.int32, name="bits"), [3]).export_onnx("model.onnx")


def test_the_command(cli, affine, x):
    assert "inputs: x:0 float32[?,2]" in cli("export", affine, "-o", "model.onnx")
    np.testing.assert_array_equal(run_onnx({"x:0": x})[0], tiny_models.affine_of(x))
    cli("build", affine, "-o", "model.kiln")
    assert "outputs: y:0 float32[4,2]" in cli("export", "model.kiln", "-o", "model.onnx", "--shape", "4,2")
    assert "only the batch axis" in cli("export", affine, "-o", "model.onnx", "--shape", "x=1,1..2", status=1)
    assert "must have the shape [?,2]" in cli(
        "export", affine, "-o", "model.onnx", "--shape", "x=1,3", status=1
    )
    assert "this command reads it" in cli("export", affine, "-o", affine, status=1)


def test_new_weights_never_replace_those_of_an_earlier_export(cli, write):
    x = batch_of(2, [64])
    cli("export", write(tiny_models.dense(weights(64, 64))), "-o", "model.onnx", "--external-data")
    shutil.copy("model.onnx", "earlier.onnx")
    report = tfkiln.build(write(tiny_models.dense(-weights(64, 64)))).export_onnx(
        "model.onnx", external_data=True
    )
    assert Path("model.onnx").stat().st_size < 1000 < Path(report.data_path).stat().st_size
    assert error_of(run_onnx({"x:0": x}, "earlier.onnx")[0], np.maximum(x @ weights(64, 64), 0)) < 1e-6
    assert error_of(run_onnx({"x:0": x})[0], np.maximum(x @ -weights(64, 64), 0)) < 1e-6


@pytest.mark.skipif(not os.environ.get("TFKILN_TEST_LARGE"), reason="set TFKILN_TEST_LARGE; it writes 5 GB")
def test_a_model_over_2_gib(cli):
    rows, width = 560_000, 1024
    module = tf.Module()
    module.table = tf.Variable(tf.range(rows, dtype=tf.float32)[:, None] + tf.ones(width))
    look_up = tf.function(
        lambda ids: tf.gather(module.table, ids), input_signature=[tf.TensorSpec([None], tf.int32)]
    )
    tf.saved_model.save(module, "large", look_up)
    assert "its weights are in" in cli("export", "large", "-o", "model.onnx")
    shutil.rmtree("large")
    (data,) = Path().glob("model.onnx.*.data")
    assert data.stat().st_size > 2**31
    ids = np.int32([0, 300_000, rows - 1])
    np.testing.assert_array_equal(run_onnx({"ids": ids})[0], ids[:, None] + np.ones(width))
    data.unlink()


def fault_in(folder, checker):
    case = json.loads((folder / "case.json").read_text())
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "expected.npz") as expected:
        inputs, expected = dict(inputs), dict(expected)
    choice = (
        {"signature": case["signature"]}
        if case.get("signature")
        else {"fetch": case["outputs"], "feed": inputs}
    )
    engine = tfkiln.build(folder / case["model"], device="reference", tags=case.get("tags"), **choice)
    report = engine.export_onnx("model.onnx", inputs=inputs)
    fed = {key: inputs[key].astype(spec.dtype) for key, spec in report.inputs.items()}
    outputs = dict(zip(engine.outputs, run_onnx(fed), strict=True))
    tolerance = max(checker.TOLERANCE[case.get("precision", "fp32")], case.get("tolerance", 0))
    return next(
        filter(None, (checker.mismatch(outputs[key], expected[key], tolerance) for key in case["outputs"])),
        None,
    )


@pytest.mark.skipif(not (SHARED / "check_cases.py").exists(), reason="there is no ../shared")
@pytest.mark.parametrize(("group", "least"), [("contract", 5), ("ops", 372), ("traps", 27), ("trained", 18)])
def test_shared_cases_match_or_are_refused(group, least, monkeypatch):
    monkeypatch.syspath_prepend(SHARED)
    checker = importlib.import_module("check_cases")
    faults = {}
    for folder in sorted((SHARED / "cases" / group).iterdir()):
        try:
            faults[folder.name] = fault_in(folder, checker)
        except tfkiln.UnsupportedError as error:
            assert "cannot be exported" in str(error)
    assert {name: fault for name, fault in faults.items() if fault} == {}
    assert len(faults) >= least
