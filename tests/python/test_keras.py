"""Whole models as Keras 2 and Keras 3 save them, and tables as TensorFlow saves them."""

import importlib

import numpy as np
import pytest
import tfkiln

tf = pytest.importorskip("tensorflow")

SENTENCES = np.array([[b"The cat sat, on the mat."], [b""], ["Été: a dog SAT on a log".encode()]])
TOKENS = np.array([[3, 1, 4, 1, 5], [9, 2, 0, 0, 0], [0, 0, 6, 0, 7]], np.int32)


def recurrent(keras):
    layers = keras.layers
    tokens = keras.Input([None], dtype="int32", name="x")
    x = layers.Embedding(10, 6, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.LSTM(5, return_sequences=True))(x)
    return keras.Model(tokens, layers.Dense(3)(layers.GRU(4)(x))), [TOKENS, TOKENS[:2, 1:4]]


def attention(keras):
    layers = keras.layers
    tokens = keras.Input([None], dtype="int32", name="x")
    x = layers.Embedding(10, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return keras.Model(tokens, layers.MultiHeadAttention(3, 2, dropout=0.1)(x, x)), [TOKENS, TOKENS[:1, :2]]


def categories(keras):
    layers = keras.layers
    words = keras.Input([2], dtype="string", name="x")
    ids = layers.StringLookup(vocabulary=["red", "green", "blue"], num_oov_indices=3)(words)
    features = [
        layers.Flatten()(layers.Embedding(6, 3)(ids)),
        layers.StringLookup(vocabulary=["red", "mauve"], output_mode="multi_hot")(words),
        layers.CategoryEncoding(5, output_mode="count")(layers.Hashing(5, salt=7)(words)),
    ]
    joined = layers.Concatenate()([layers.Rescaling(1.0)(feature) for feature in features])
    batch = np.array([[b"red", b"mauve"], [b"", b"blue"], [b"teal", b"teal"]])
    return keras.Model(words, layers.Dense(3)(joined)), [batch, batch[1:2]]


def text(keras):
    layers = keras.layers
    sentences = keras.Input([1], dtype="string", name="x")
    sequence, weighted = layers.TextVectorization(), layers.TextVectorization(ngrams=2, output_mode="tf_idf")
    letters = layers.TextVectorization(split="character", output_sequence_length=12)
    for vectorizer in (sequence, weighted, letters):
        vectorizer.adapt(tf.constant(["the cat sat on the mat", "a dog sat"]))
    features = [weighted(sentences)] + [
        layers.GlobalAveragePooling1D()(layers.Embedding(20, 4)(vectorizer(sentences)))
        for vectorizer in (sequence, letters)
    ]
    return keras.Model(sentences, layers.Dense(3)(layers.Concatenate()(features))), [SENTENCES, SENTENCES[2:]]


def assert_matches(engine, signature, x):
    (key,) = engine.inputs
    outputs, expected = engine({key: x}), signature(**{key: tf.constant(x)})
    assert outputs.keys() == expected.keys()
    for name, wanted in expected.items():
        np.testing.assert_allclose(outputs[name], wanted.numpy(), rtol=1e-4, atol=2e-6, strict=True)


@pytest.mark.parametrize("make", [recurrent, attention, categories, text])
@pytest.mark.parametrize("package", ["tf_keras", "keras"])
def test_a_keras_model_matches_tensorflow(package, make, tmp_path):
    keras = importlib.import_module(package)
    keras.utils.set_random_seed(1)
    model, batches = make(keras)
    if package == "keras":
        model.export(str(tmp_path / "model"), verbose=False)
    else:
        # Tracing each layer as well would take several times as long.
        signature = tf.function(model, input_signature=[model.input.type_spec])
        model.save(tmp_path / "model", save_traces=False, signatures=signature.get_concrete_function())
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    built = tfkiln.build(tmp_path / "model")
    built.save(tmp_path / "model.kiln")
    for engine in (built, tfkiln.load(tmp_path / "model.kiln")):
        for x in batches:
            assert_matches(engine, loaded.signatures["serving_default"], x)


def export(folder, table, serve):
    module = tf.Module()
    module.table = table
    signature = tf.function(lambda x: {"y": serve(x)}, input_signature=[tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(module, str(folder), signature)
    return tf.saved_model.load(str(folder))


@pytest.mark.parametrize(
    "columns",
    [
        {"key_index": -2, "value_index": -1, "value_dtype": "int64", "value_index_offset": 5},
        {"key_index": 0, "value_index": 1, "value_dtype": "int64", "vocab_size": 2, "value_index_offset": 5},
        {"key_index": 0, "value_index": 1, "value_dtype": "int32", "value_index_offset": 5},
        {"key_index": 1, "value_index": 2, "value_dtype": "float32"},
    ],
)
def test_a_table_reads_its_vocabulary_file(columns, tmp_path):
    vocabulary = tmp_path / "words.csv"
    vocabulary.write_bytes("a,10,0.5\r\né b,-20,1e2\r\n,30,7".encode())
    initializer = tf.lookup.TextFileInitializer(str(vocabulary), "string", delimiter=",", **columns)
    table = tf.lookup.StaticHashTable(initializer, -1)
    loaded = export(tmp_path / "model", table, table.lookup)
    vocabulary.unlink()
    words = np.array([b"a", "é b".encode(), b"", b"a,10,0.5", b",30,7", b"-20", b"other"])
    assert_matches(tfkiln.build(tmp_path / "model"), loaded.signatures["serving_default"], words)


@pytest.mark.parametrize("is_dense", [False, True])
def test_only_runs_that_succeed_change_a_table(is_dense, tmp_path):
    if is_dense:
        table = tf.lookup.experimental.DenseHashTable("string", "int64", 0, "<empty>", "<deleted>", 8)
    else:
        table = tf.lookup.experimental.MutableHashTable("string", "int64", 0)
    table.insert(["1", "2"], tf.constant([10, 20], "int64"))

    def count(x):
        table.insert(x, table.lookup(x) + 1)
        table.remove(tf.constant(["2"]))
        with tf.control_dependencies([counts := table.lookup(x)]):
            return counts + table.size() * tf.strings.to_number(x, "int64")

    loaded = export(tmp_path / "model", table, count)
    x = np.array([b"1", b"2", b"3"])
    engine = tfkiln.build(tmp_path / "model", inputs={"x": x})
    engine.profile({"x": x})
    with pytest.raises(tfkiln.InputError, match="not a valid int64"):
        engine(x=np.array([b"1", b"new", b"3"]))
    for _ in range(2):
        assert_matches(engine, loaded.signatures["serving_default"], x)


def test_a_first_version_table_reads_its_vocabulary_file(tmp_path):
    v1 = tf.compat.v1
    (tmp_path / "words.txt").write_text("a\nb\n")
    with tf.Graph().as_default(), v1.Session() as session:
        filename = tf.constant(str(tmp_path / "words.txt"))
        table = tf.raw_ops.HashTable(key_dtype="string", value_dtype="int64")
        fill = tf.raw_ops.InitializeTableFromTextFile(
            table_handle=table, filename=filename, key_index=-2, value_index=-1
        )
        x = v1.placeholder("string")
        y = tf.raw_ops.LookupTableFind(table_handle=table, keys=x, default_value=np.int64(-1))
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, [filename], main_op=fill)
        builder.save()
    assert tfkiln.build(tmp_path / "model")(x=np.array([b"b", b"c", b"a"]))["y"].tolist() == [1, -1, 0]
