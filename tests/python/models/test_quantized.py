"""Reduced precisions against TensorFlow."""

import numpy as np
import pytest
import tfkiln

from bench.measure import TOLERANCES, error_of

tf = pytest.importorskip("tensorflow")
RANDOM = np.random.default_rng(0)


def noise(*shape, scale=1.0):
    return RANDOM.normal(0, scale, shape).astype(np.float32)


def saved(function, shape, folder):
    """The function as a SavedModel whose input is x and whose output is y."""
    module = tf.Module()
    module.serve = tf.function(lambda x: {"y": function(x)}, input_signature=[tf.TensorSpec(shape, name="x")])
    tf.saved_model.save(module, str(folder), signatures=module.serve)
    return folder


def choices(engine):
    return [(layer.name, layer.precision, layer.range) for layer in engine.precision_report().layers]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Residual convolutions, attention, a loop and a host op, for images of any size."""
    stem, first, second = noise(3, 3, 3, 32, scale=0.2), *noise(2, 3, 3, 32, 32, scale=0.06)
    query, key, value, cell = noise(4, 32, 32, scale=0.15)

    def function(x):
        x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, stem, 1, "SAME")), 2, 2, "VALID")
        x = tf.nn.relu(
            x + tf.nn.conv2d(tf.nn.relu6(tf.nn.conv2d(x, first, 1, "SAME") + 0.1), second, 1, "SAME")
        )
        x = tf.reshape(x, [tf.shape(x)[0], -1, 32])
        x += tf.nn.softmax(tf.matmul(x @ query, x @ key, transpose_b=True) / 32) @ (x @ value)
        x = tf.gather(
            tf.reduce_mean(x, 1), tf.unique(tf.cast(x[:, 0, 0] * 0, tf.int32) + tf.range(tf.shape(x)[0]))[0]
        )
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, x + tf.tanh(h @ cell)), (0, x))[1]

    return function, saved(function, [None, None, None, 3], tmp_path_factory.mktemp("network"))


@pytest.mark.parametrize("device", ["auto", "reference"])
@pytest.mark.parametrize("precision", TOLERANCES)
def test_the_whole_sequence(network, precision, device, tmp_path):
    function, model = network
    options = {"device": device, "precision": precision, "calibration_file": tmp_path / "ranges.json"}
    stream = ({"x": noise(4 + i, 8 + 2 * (i % 2), 10, 3)} for i in range(4))
    built = tfkiln.build(model, calibration=stream, **options)
    built.save(tmp_path / "model.kiln")
    loaded, rebuilt = tfkiln.load(tmp_path / "model.kiln", device=device), tfkiln.build(model, **options)
    for x in (noise(1, 8, 8, 3), noise(5, 12, 10, 3)):
        outputs = loaded(x=x)
        assert error_of(outputs, {"y": function(x).numpy()}) <= TOLERANCES[precision]
        for other in (built, rebuilt):
            assert error_of(other(x=x), outputs) <= TOLERANCES[precision] / 10
            assert choices(other) == choices(loaded)
    # A device leaves in floats what is faster so.
    if device == "reference" and precision in ("int8", "fp8"):
        assert loaded.precision_report().eight_bit_share > 0.8


def per_channel(x, peaks):
    return tf.raw_ops.QuantizeAndDequantizeV3(input=x, input_min=-peaks, input_max=peaks, num_bits=8, axis=3)


PER_CHANNEL = np.linspace(2, 4, 32, dtype=np.float32)
quantization = tf.quantization
EXPLICIT = {
    "symmetric": lambda x: quantization.quantize_and_dequantize_v2(x, -3, 3, range_given=True),
    "narrow": lambda x: quantization.quantize_and_dequantize_v2(
        x, -2, 2, range_given=True, narrow_range=True
    ),
    "unsigned": lambda x: quantization.quantize_and_dequantize_v2(x, 0, 3, False, range_given=True),
    "per channel": lambda x: per_channel(x, PER_CHANNEL),
    "fake": lambda x: quantization.fake_quant_with_min_max_args(x, 0, 6),
    "fake with a zero point": lambda x: quantization.fake_quant_with_min_max_vars(x, -1, 3),
    "fake per channel": lambda x: quantization.fake_quant_with_min_max_vars_per_channel(
        x, 0 * PER_CHANNEL, PER_CHANNEL
    ),
    "four bits": lambda x: quantization.fake_quant_with_min_max_args(x, -2, 2, num_bits=4),
}


@pytest.mark.parametrize("kind", EXPLICIT)
def test_quantization_nodes_give_the_ranges(kind, tmp_path):
    kernel = noise(3, 3, 32, 32, scale=0.06)
    peaks = np.abs(kernel).max((0, 1, 2)) * 1.3

    def function(x):
        weights = per_channel(kernel, peaks)
        pooled = tf.nn.max_pool2d(EXPLICIT[kind](x), 2, 2, "VALID")
        return tf.nn.conv2d(pooled, weights, 1, "SAME") * -PER_CHANNEL + 1

    model, x = saved(function, [None, 8, 8, 32], tmp_path), noise(3, 8, 8, 32, scale=1.5)
    expected = {"y": function(x).numpy()}
    assert error_of(tfkiln.build(model)(x), expected) < 1e-4
    for precision, device in (("int8", "cpu"), ("fp8", "reference")):
        engine = tfkiln.build(model, device=device, precision=precision)
        # INT8 keeps the model's own levels, except that per-channel steps go into the weights.
        is_exact = precision == "int8" and "per channel" not in kind
        assert error_of(engine(x), expected) < (1e-5 if is_exact else 0.1)
        assert engine.precision_report().eight_bit_share == 1
