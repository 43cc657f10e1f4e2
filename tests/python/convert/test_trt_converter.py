"""TF-TRT's scripts, and what a converted SavedModel keeps."""

import gc
import inspect
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tfkiln
from numpy.testing import assert_allclose, assert_array_equal
from serving import engine_nodes, object_runner, session_runner, v1
from tensorflow.python.compiler.tensorrt import trt_convert as original
from tfkiln.tensorflow import trt_convert as trt

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(size=(32, 32)).astype(np.float32)
ROWS = tf.TensorSpec([None, 32])


def rows(count):
    return RANDOM.normal(size=(count, 32)).astype(np.float32)


def layer(x):
    return np.maximum(x @ WEIGHT, 0)


class Model(tf.Module):
    def __init__(self, vocabulary):
        self.weight = tf.Variable(WEIGHT)
        self.gain = tf.Variable(1.0)
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1), 0
        )

    def layer(self, x):
        return tf.nn.relu(x @ self.weight)

    @tf.function(input_signature=[ROWS, ROWS], autograph=False)
    def serve(self, b, a):
        return {"y": self.layer(a) * self.gain - b}

    @tf.function(input_signature=[ROWS], autograph=False)
    def behind(self, x):
        return {"y": self.layer(tf.math.zeta(2.0, tf.abs(x) + 1))}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def embed(self, words):
        return {"y": tf.gather(self.weight, self.table.lookup(words)) * 2}

    @tf.function(input_signature=[tf.TensorSpec([])], autograph=False)
    def train(self, step):
        tf.raw_ops.ResourceApplyGradientDescent(var=self.gain.handle, alpha=1.0, delta=step)
        return {"gain": self.gain.read_value()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "words.txt").write_text("zero\none\ntwo\n")
    module = Model(str(folder / "words.txt"))
    signatures = {
        "serving_default": module.serve,
        "behind": module.behind,
        "embed": module.embed,
        "train": module.train,
    }
    tf.saved_model.save(module, str(folder / "saved"), signatures)
    (folder / "saved" / "assets.extra").mkdir()
    (folder / "saved" / "assets.extra" / "warmup").write_text("requests")
    return str(folder / "saved")


def converted(model, input_fn=None, **arguments):
    converter = trt.TrtGraphConverterV2(input_saved_model_dir=model, **arguments)
    converter.convert()
    if input_fn:
        converter.build(input_fn=input_fn)
    converter.save("converted")
    return converter


def check(run, count):
    a, b = rows(count), rows(count)
    assert_allclose(run({"a": a, "b": b})["y"], layer(a) - b, atol=1e-4)


def test_has_tf_trts_arguments_and_defaults():
    def parameters(function):
        return [(name, value.default) for name, value in inspect.signature(function).parameters.items()]

    for name in ("__init__", "convert", "build", "save", "summary"):
        assert parameters(getattr(trt.TrtGraphConverterV2, name)) == parameters(
            getattr(original.TrtGraphConverterV2, name)
        )
    assert parameters(trt.TrtGraphConverter) == parameters(original.TrtGraphConverter.__init__)[1:]
    assert parameters(trt.create_inference_graph) == parameters(original.create_inference_graph)
    assert trt.DEFAULT_TRT_CONVERSION_PARAMS._asdict() == original.DEFAULT_TRT_CONVERSION_PARAMS._asdict()
    assert trt.supported_profile_strategies() == original.supported_profile_strategies()


def test_by_default_any_batch_builds_an_engine(model, calls):
    converted(
        model,
        conversion_params=trt.DEFAULT_TRT_CONVERSION_PARAMS._replace(
            precision_mode=trt.TrtPrecisionMode.FP32
        ),
    )
    (node,) = engine_nodes("converted")
    assert node.attr["use_implicit_batch"].b and not node.attr["static_engine"].b
    run = object_runner("converted")
    for count in (2, 5, 1):
        check(run, count)
    assert calls() == (3, 0)


def test_build_makes_the_profiles(model, calls):
    converter = trt.TrtGraphConverterV2(
        input_saved_model_dir=model, use_dynamic_shape=True, allow_build_at_runtime=False
    )
    function = converter.convert()
    a, b = rows(3), rows(3)
    assert_allclose(function(a, tf.constant(b))["y"], layer(a) - b, atol=1e-4)
    assert calls() == (0, 1)
    converter.build(lambda: [(rows(2), rows(2)), {"a": tf.constant(rows(4)), "b": rows(4)}])
    assert_allclose(function(a=a, b=b)["y"], layer(a) - b, atol=1e-4)
    assert list(function.structured_outputs) == ["y"] and calls() == (1, 0)

    converter.save("bare", save_gpu_specific_engines=False)
    converter.save("converted")
    assert [bool(engine_nodes(path)[0].attr["serialized_segment"].s) for path in ("bare", "converted")] == [
        False,
        True,
    ]
    for load in (object_runner, session_runner):
        run = load("converted")
        check(run, 3)
        check(run, 5)
        assert calls() == (1, 1)


def test_samples_reach_a_node_behind_an_op_that_tfkiln_lacks(model, calls):
    arguments = {
        "input_saved_model_signature_key": "behind",
        "use_dynamic_shape": True,
        "allow_build_at_runtime": False,
    }
    converted(model, lambda: [rows(1), rows(4)], **arguments)
    x = {"x": rows(3)}
    assert_allclose(
        object_runner("converted", "behind")(x)["y"], object_runner(model, "behind")(x)["y"], atol=1e-4
    )
    assert calls() == (2, 0)


@pytest.mark.parametrize("signature", ["serving_default", "behind"])
def test_int8_is_calibrated(model, signature, calls):
    def batches():
        for _ in range(4):
            yield (rows(64), rows(64)) if signature == "serving_default" else [rows(64)]

    converter = trt.TrtGraphConverterV2(
        model, None, signature, precision_mode="INT8", allow_build_at_runtime=False
    )
    with pytest.raises(ValueError, match="calibration_input_fn"):
        converter.convert()
    converter.convert(calibration_input_fn=batches)
    converter.save("converted")
    assert {node.attr["precision_mode"].s for node in engine_nodes("converted")} == {b"INT8"}
    inputs = {"a": rows(8), "b": rows(8)} if signature == "serving_default" else {"x": rows(8)}
    got, want = (object_runner(path, signature)(inputs)["y"] for path in ("converted", model))
    assert np.linalg.norm(got - want) < 0.1 * np.linalg.norm(want)
    assert calls()[1] == 0


def test_keeps_other_signatures_tables_assets_and_written_variables(model, calls):
    shutil.copytree(model, "copy")
    converted("copy")
    shutil.rmtree("copy")
    assert Path("converted/assets.extra/warmup").read_text() == "requests"
    loaded = tf.saved_model.load("converted")
    assert_array_equal(loaded.signatures["embed"](words=tf.constant(["two"]))["y"], WEIGHT[[2]] * 2)
    loaded.signatures["train"](step=tf.constant(-2.0))
    a, b = rows(2), rows(2)
    assert_allclose(loaded.serve(b, a)["y"], layer(a) * 3 - b, atol=1e-4)
    assert calls() == (0, 0)
    assert_allclose(
        loaded.signatures["serving_default"](a=tf.constant(a), b=tf.constant(b))["y"],
        layer(a) * 3 - b,
        atol=1e-4,
    )
    assert calls() == (1, 0)


def test_a_second_signature_converts_too(model, calls):
    converted(model)
    tfkiln.convert("converted", signature="embed").save("twice")
    for load in (object_runner, session_runner):
        check(load("twice"), 2)
        assert_array_equal(load("twice", "embed")({"words": ["one"]})["y"], WEIGHT[[1]] * 2)
        assert calls() == (2, 0)


def test_a_signature_outlives_its_root_and_another_load(model, calls):
    converted(model)
    function = tf.saved_model.load("converted").signatures["serving_default"]
    tf.saved_model.load("converted")
    gc.collect()
    check(lambda feeds: function(**{key: tf.constant(value) for key, value in feeds.items()}), 2)
    assert calls() == (1, 0)


def test_can_be_wrapped_and_saved_again(model, calls):
    converted(model)
    root = tf.Module()
    root.inner = tf.saved_model.load("converted")
    inner = root.inner.signatures["serving_default"]
    wrapper = tf.function(lambda a, b: inner(a=a * 1, b=b), input_signature=[ROWS, ROWS], autograph=False)
    assert wrapper.get_concrete_function().outputs[0].shape.as_list() == [None, 32]
    tf.saved_model.save(root, "wrapped", wrapper)
    for load in (object_runner, session_runner):
        check(load("wrapped"), 2)
        assert calls() == (1, 0)


def test_summary(model):
    lines = []
    converted(model, input_saved_model_signature_key="behind").summary(print_fn=lines.append)
    text = "\n".join(lines)
    assert "- MatMul: 1x" in text and "Zeta: the op is not supported" in text
    assert lines[-2:] == ["[*] Total number of engines: 2", "[*] % of OPs Converted: 75.00% [6/8]"]


def test_misuse_is_refused_as_in_tf_trt(model):
    for arguments in [
        {"precision_mode": "FP64"},
        {"minimum_segment_size": 0},
        {"use_dynamic_shape": True, "dynamic_shape_profile_strategy": "Best"},
    ]:
        with pytest.raises(ValueError):
            trt.TrtGraphConverterV2(model, **arguments)
    converter = trt.TrtGraphConverterV2(model)
    with pytest.raises(RuntimeError, match="convert"):
        converter.build(list)
    with pytest.raises(ValueError, match="calibration_input_fn"):
        converter.convert(list)
    converter.convert()
    with pytest.raises(ValueError, match="no samples"):
        converter.build(list)
    converter.build(lambda: [[rows(1), rows(1)]])
    with pytest.raises(NotImplementedError):
        converter.build(list)


def test_signatures_of_tensorflow_1_that_share_an_output(calls):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 32])
        hidden = x @ v1.Variable(WEIGHT, use_resource=False)
        y = tf.nn.relu(hidden)
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder("old")
        ends = {"serving_default": x, "head": hidden}
        signatures = {
            key: v1.saved_model.predict_signature_def({"x": start}, {"y": y}) for key, start in ends.items()
        }
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    trt.create_inference_graph(None, None, input_saved_model_dir="old", output_saved_model_dir="converted")
    a = rows(2)
    assert_allclose(session_runner("converted")({"x": a})["y"], layer(a), atol=1e-4)
    assert_array_equal(session_runner("converted", "head")({"x": a})["y"], np.maximum(a, 0))
    assert calls() == (1, 0)


def test_a_frozen_graph_is_calibrated_as_in_tensorflow_1(calls):
    with tf.Graph().as_default() as graph:
        tf.nn.relu(v1.placeholder(tf.float32, [None, 32], name="x") @ WEIGHT, name="y")
    converter = trt.TrtGraphConverter(
        input_graph_def=graph.as_graph_def(), nodes_denylist=["y"], precision_mode="INT8"
    )
    converter.convert()
    calibrated = converter.calibrate(["y:0"], 4, feed_dict_fn=lambda: {"x:0": rows(64)})
    a = rows(8)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(calibrated, name="")
        assert np.linalg.norm(session.run("y:0", {"x:0": a}) - layer(a)) < 0.1 * np.linalg.norm(layer(a))
    assert calls() == (1, 0)
