"""Recurrent layers become one stage, with one product for each layer's inputs and one for each step."""

import re
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import tfkiln

STEPS = 9
IDS = np.int32([[3, 1, 0, 4, 2, 2, 0, 0, 0], [1, 2, 3, 4, 5, 6, 7, 8, 9]])


def stages_of(path, shape):
    """The number of Dots in each stage."""
    words = ["tfkiln", "inspect", path, "--ir", "--shape", shape]
    report = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    return [
        len(re.findall(r"^\s*%\d+ = dot\(", part, re.MULTILINE)) for part in report.split("return %")[:-1]
    ]


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_masked_bidirectional_and_stacked_layers(library, tmp_path):
    library.utils.set_random_seed(0)
    layers = library.layers
    ids = library.Input([None], dtype="int32", name="ids")
    words = layers.Embedding(10, 5, "normal", mask_zero=True)(ids)
    model = library.Model(
        ids, layers.GRU(4)(layers.Bidirectional(layers.LSTM(3, return_sequences=True))(words))
    )
    serve = tf.function(
        lambda ids: {"y": model(ids)}, input_signature=[tf.TensorSpec([None, None], tf.int32, "ids")]
    )
    root = tf.Module()
    root.weights = [getattr(weight, "_value", weight) for weight in model.variables]
    tf.saved_model.save(root, tmp_path, serve)

    engine = tfkiln.build(tmp_path, device="cpu")
    for batch in (IDS, IDS[:1, :4]):
        np.testing.assert_allclose(engine(ids=batch)["y"], serve(batch)["y"], rtol=1e-4, atol=1e-7)
    [products] = stages_of(tmp_path, f"ids=2,{STEPS}")
    assert products <= 3 * (1 + STEPS)


@pytest.mark.parametrize("is_masked", [False, True])
def test_what_keras_exports_on_a_machine_with_a_gpu(is_masked, tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    layers, biased = keras.layers, {"bias_initializer": "normal", "unit_forget_bias": False}
    ids = keras.Input([None], dtype="int32", name="ids")
    words = layers.Embedding(10, 5, "he_normal", mask_zero=is_masked)(ids)
    words = layers.Bidirectional(layers.LSTM(3, return_sequences=True, **biased))(words)
    model = keras.Model(ids, layers.GRU(4, bias_initializer="normal")(words))
    padded = np.int32([[3, 1, 4, 0, 0], [1, 2, 3, 4, 5]])
    expected = model(padded)
    monkeypatch.setattr(sys.modules["keras.src.backend.tensorflow.rnn"], "_is_gpu_available", lambda: True)
    model.export(str(tmp_path), verbose=False)
    assert b"CudnnRNNV3" in (tmp_path / "saved_model.pb").read_bytes()

    [got] = tfkiln.build(tmp_path, device="cpu")(padded).values()
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-7)
    assert len(stages_of(tmp_path, "2,5")) == 1


def test_a_tf1_cell_with_fed_lengths(tmp_path):
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(64 + 4, 4)).astype("float32") / 8
    feeds = {"x:0": rng.normal(size=(STEPS, 2, 64)).astype("float32"), "steps:0": np.int32(STEPS - 1)}
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [STEPS, 2, 64], "x")
        steps = tf.compat.v1.placeholder(tf.int32, [], "steps")
        rows = tf.TensorArray(tf.float32, STEPS).unstack(x)
        _, state = tf.while_loop(
            lambda i, state: i < steps,
            lambda i, state: (i + 1, tf.tanh(tf.concat([rows.read(i), state], 1) @ kernel)),
            (0, tf.zeros([2, 4])),
        )
        y = tf.identity(state, "y")
        expected = session.run(y, feeds)
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())

    engine = tfkiln.build(tmp_path / "model.pb", device="cpu", fetch="y:0")
    np.testing.assert_allclose(engine(feeds)["y:0"], expected, rtol=1e-4, atol=1e-6)
    flops = sorted(row.flops for row in engine.profile(feeds))
    assert flops[-1] > sum(flops[:-1]), "one kernel projects the inputs of all the steps"
