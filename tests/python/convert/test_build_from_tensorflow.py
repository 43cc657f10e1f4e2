"""tfkiln.build on Keras models, their files, and concrete functions."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import tfkiln
from numpy.testing import assert_allclose

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 10


def dense_model(library, *more):
    inputs = library.Input((4,), name="features")
    return library.Model(inputs, library.Sequential([library.layers.Dense(5, "tanh"), *more])(inputs))


def only_output(model, **inputs):
    (output,) = tfkiln.build(model, device="cpu")(**inputs).values()
    return output


@pytest.mark.parametrize("file", [None, "model.keras", "model.h5"])
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_keras(library, file):
    model = dense_model(library, library.layers.Dropout(0.5))
    if file:
        model.save(file)
    assert_allclose(only_output(file or model, features=X), model(X), atol=1e-6)


def test_a_concrete_function_with_a_variable_and_a_table():
    weight = tf.Variable(X)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [2, 1]), 0)
    function = tf.function(lambda words: tf.gather(weight, table.lookup(words)), autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec([None], tf.string))
    assert_allclose(only_output(concrete, words=[b"a", b"c"]), X[[2, 0]])


def test_refusals_name_the_cause():
    dense_model(tf_keras, tf_keras.layers.Lambda(lambda x: x + 1)).save("code.h5")
    dense_model(keras).save_weights("only.weights.h5")
    Path("junk.keras").write_text("junk")
    for file, cause in [
        ("code.h5", "Lambda"),
        ("only.weights.h5", "no model"),
        ("junk.keras", "cannot load"),
    ]:
        with pytest.raises(tfkiln.FileError, match=cause):
            tfkiln.build(file)
    with pytest.raises(tfkiln.InputError, match="a path, a Keras model or a concrete function"):
        tfkiln.build(3)
