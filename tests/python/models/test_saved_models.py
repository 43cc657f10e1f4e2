"""SavedModels as TensorFlow writes them, and as they arrive after being copied around."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tfkiln
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

tf1 = tf.compat.v1
X = np.float32([[1, 2, 3]])
WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2)
SHARD = "variables/variables.data-00000-of-00001"


def build(path, **options):
    return tfkiln.build(path, device="cpu", threads=1, **options)


class Model(tf.Module):
    def __init__(self, vocabulary):
        # The odd sizes of the first two leave the weights unaligned in the shard.
        self.a_flags = tf.Variable([True, False, True])
        self.a_names = tf.Variable(["", "a\0b", "x" * 200])
        self.weights = tf.Variable(WEIGHTS)
        self.unused = tf.Variable(np.arange(50_000, dtype=np.float32))
        self.history = tf.Variable([0.0], shape=[None])
        lines = tf.lookup.TextFileIndex
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(
                vocabulary, tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
            ),
            -1,
        )

    @tf.function(input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    def serve(self, x):
        return {"y": x @ self.weights, "flags": tf.identity(self.a_flags), "names": tf.identity(self.a_names)}

    @tf.function(input_signature=[tf.TensorSpec([None])], autograph=False)
    def remember(self, x):
        tf.cond(
            tf.size(x) > 0,
            lambda: self.history.assign(tf.concat([self.history, x], 0)),
            self.history.read_value,
        )
        return {"history": self.history.read_value()}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def look_up(self, words):
        return {"ids": self.table.lookup(words)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    (folder / "words.txt").write_text("zero\none\n")
    model = Model(str(folder / "words.txt"))
    signatures = {"serving_default": model.serve, "remember": model.remember, "look_up": model.look_up}
    tf.saved_model.save(model, folder / "model", signatures)
    return folder / "model"


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my modèle")


def assert_serves(engine):
    outputs = engine(x=X)
    np.testing.assert_array_equal(outputs["y"], X @ WEIGHTS)
    assert outputs["flags"].tolist() == [True, False, True]
    assert outputs["names"].tolist() == [b"", b"a\0b", b"x" * 200]


def edit(folder, change):
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(saved)
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return saved


def test_every_path_to_a_model(model, tmp_path):
    assert_serves(build(model))
    assert_serves(build(model / "saved_model.pb"))
    shutil.copytree(model, tmp_path / "versions" / "10")
    for other in ("9", "latest"):
        (tmp_path / "versions" / other).mkdir()
        (tmp_path / "versions" / other / "saved_model.pb").write_text("not this one")
    assert_serves(build(tmp_path / "versions"))


def test_the_text_format(model):
    (model / "saved_model.pbtxt").write_text(text_format.MessageToString(edit(model, lambda saved: None)))
    (model / "saved_model.pb").unlink()
    assert_serves(build(model))


def test_an_engine_holds_only_the_variables_that_it_uses(model, tmp_path):
    build(model).save(tmp_path / "engine.kiln")
    shutil.rmtree(model)
    assert (tmp_path / "engine.kiln").stat().st_size < 20_000
    assert_serves(tfkiln.load(tmp_path / "engine.kiln", device="cpu"))


@pytest.mark.parametrize("kept", [0, 1], ids=["emptied", "zeroed"])
@pytest.mark.parametrize("name", ["model", "model.kiln", "model.pb"])
def test_an_engine_outlives_its_files_being_overwritten(name, kept, tmp_path):
    weights = np.arange(3 * 4096, dtype=np.float32).reshape(3, -1)
    spec = [tf.TensorSpec([None, 3], name="x")]
    root = tf.Module()
    root.weights = tf.Variable(weights)
    tf.saved_model.save(root, tmp_path / "model", tf.function(lambda x: x @ root.weights, spec))
    build(tmp_path / "model").save(tmp_path / "model.kiln")
    frozen = tf.function(lambda x: x @ weights, spec).get_concrete_function().graph
    (tmp_path / "model.pb").write_bytes(frozen.as_graph_def().SerializeToString())

    engine = tfkiln.load(tmp_path / name, device="cpu") if name.endswith("kiln") else build(tmp_path / name)
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        file.write_bytes(bytes(kept * file.stat().st_size))
    [y] = engine(X).values()
    np.testing.assert_array_equal(y, X @ weights)


def test_state_lasts_across_calls_and_is_not_saved(model, tmp_path):
    engine = build(model, signature="remember", inputs={"x": np.float32([9])})
    for added, expected in (([1], [0, 1]), ([], [0, 1]), ([2, 3], [0, 1, 2, 3]), ([4], [0, 1, 2, 3, 4])):
        assert engine(x=np.float32(added))["history"].tolist() == expected
    engine.save(tmp_path / "engine.kiln")
    assert tfkiln.load(tmp_path / "engine.kiln", device="cpu")(x=np.float32([5]))["history"].tolist() == [
        0,
        5,
    ]


def test_assets_travel_with_the_engine(model, tmp_path):
    build(model, signature="look_up").save(tmp_path / "engine.kiln")
    shutil.rmtree(model)
    engine = tfkiln.load(tmp_path / "engine.kiln", device="cpu")
    assert engine(words=np.array([b"one", b"two", b"zero"]))["ids"].tolist() == [1, -1, 0]


def test_an_asset_cannot_leave_the_folder(model, tmp_path):
    outside = shutil.move(model / "assets" / "words.txt", tmp_path / "words.txt")
    assert_serves(build(model))
    with pytest.raises(tfkiln.FileError, match="cannot read the asset"):
        build(model, signature="look_up")
    (model / "assets" / "words.txt").symlink_to(outside)
    with pytest.raises(tfkiln.FileError, match="not a file inside"):
        build(model, signature="look_up")
    edit(model, lambda saved: setattr(saved.meta_graphs[0].asset_file_def[0], "filename", "../../words.txt"))
    with pytest.raises(tfkiln.FileError, match="not a file inside"):
        build(model, signature="look_up")


def test_the_choices_are_listed(model):
    with pytest.raises(tfkiln.ModelError, match="signatures are look_up, remember, serving_default"):
        build(model, signature="predict")
    with pytest.raises(tfkiln.ModelError, match=r"tag sets are \{serve\}"):
        build(model, tags="serve,gpu")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        (SHARD, None, "shard .*data-00000-of-00001 is missing"),
        (SHARD, lambda data: data[:10], "cut short"),
        (SHARD, lambda data: data.replace(WEIGHTS.tobytes(), bytes(24)), "weights.*fails its checksum"),
        (SHARD, lambda data: data.replace(b"a\0b", b"a b"), "a_names.*fails its checksum"),
        (SHARD, lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("variables/variables.index", None, "variables.index"),
        ("variables/variables.index", lambda data: data[:-1], "variables.index is damaged"),
        ("saved_model.pb", None, "holds no saved_model.pb"),
        ("saved_model.pb", lambda data: data[:-100], "saved_model.pb is damaged"),
    ],
)
def test_a_damaged_file_is_named(model, name, spoil, message):
    if spoil:
        (model / name).write_bytes(spoil((model / name).read_bytes()))
    else:
        (model / name).unlink()
    with pytest.raises(tfkiln.FileError, match=message):
        build(model)


@pytest.mark.parametrize("name", ["variables/variables.index", "saved_model.pb"])
def test_a_changed_byte_never_crashes(model, name):
    whole, rng, refused = (model / name).read_bytes(), random.Random(0), 0
    for _ in range(200):
        data = bytearray(whole)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        (model / name).write_bytes(data)
        try:
            engine = build(model)
            assert_serves(engine) if name.endswith("index") else engine(x=X)
        except tfkiln.Error:
            refused += 1
    assert refused > 0


def save_session(session, folder, inputs, outputs, **options):
    builder = tf1.saved_model.Builder(str(folder))
    signature = tf1.saved_model.predict_signature_def(inputs, outputs)
    builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, **options)
    builder.save()


def partitioned(session, name, value, count, axis, **options):
    partitioner = tf1.fixed_size_partitioner(count, axis)
    variable = tf1.get_variable(name, value.shape, partitioner=partitioner, **options)
    session.run(variable.assign(tf.constant(value)))
    return tf.convert_to_tensor(variable)


@pytest.mark.parametrize("use_resource", [False, True])
def test_partitioned_variables_and_the_init_op(tmp_path, use_resource):
    table = np.arange(60_000, dtype=np.float32).reshape(20_000, 3)
    with tf.Graph().as_default(), tf1.Session() as session:
        rows = partitioned(session, "rows", table, 7, 0, use_resource=use_resource)
        columns = partitioned(session, "columns", table, 2, 1, use_resource=use_resource)
        local = tf1.Variable(tf.reduce_max(rows), collections=["local"], use_resource=use_resource)
        x = tf1.placeholder(tf.float32, [])
        y = rows * x + columns - local
        save_session(session, tmp_path / "model", {"x": x}, {"y": y}, main_op=local.initializer)
    np.testing.assert_array_equal(build(tmp_path / "model")(x=np.float32(2))["y"], 3 * table - table.max())


def test_tensors_split_across_shards(tmp_path):
    table = np.arange(1200, dtype=np.float32).reshape(40, 30)
    model = tf.Module()
    model.table = tf.Variable(table)
    serve = tf.function(lambda x: {"y": x * model.table}, input_signature=[tf.TensorSpec([], name="x")])
    policy = tf.train.experimental.MaxShardSizePolicy(1000)
    tf.saved_model.save(
        model, tmp_path, serve, tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    )
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 3
    np.testing.assert_array_equal(build(tmp_path)(x=np.float32(1))["y"], table)


def test_a_checkpoint_may_be_partitioned_otherwise_than_the_graph(tmp_path):
    table = np.arange(35, dtype=np.float32).reshape(5, 7)
    for name, count, axis in (("rows", 2, 0), ("columns", 3, 1)):
        with tf.Graph().as_default(), tf1.Session() as session:
            x = tf1.placeholder(tf.float32, [])
            y = x * partitioned(session, "table", table, count, axis)
            save_session(session, tmp_path / name, {"x": x}, {"y": y})
    shutil.copytree(tmp_path / "columns" / "variables", tmp_path / "rows" / "variables", dirs_exist_ok=True)
    np.testing.assert_array_equal(build(tmp_path / "rows")(x=np.float32(1))["y"], table)


def test_sparse_and_ragged_tensors_appear_as_their_parts(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.sparse_placeholder(tf.float32, [None, None])
        y = tf.RaggedTensor.from_row_splits(x.values * 2, x.indices[:, 1], validate=False)
        save_session(session, tmp_path / "model", {"x": x}, {"y": y})
    parts = {
        "indices": np.int64([[0, 0], [1, 2]]),
        "values": np.float32([3, 4]),
        "dense_shape": np.int64([2, 3]),
    }
    outputs = build(tmp_path / "model")({f"x/{name}": part for name, part in parts.items()})
    assert {key: value.tolist() for key, value in outputs.items()} == {"y/0": [6, 8], "y/1": [0, 2]}


def test_a_reference_variable_counts_calls(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        count = tf1.Variable(5.0, use_resource=False)
        x = tf1.placeholder(tf.float32, [])
        with tf.control_dependencies([tf1.assign_add(count, x)]):
            y = count * 2
        session.run(count.initializer)
        save_session(session, tmp_path / "model", {"x": x}, {"y": y})
        expected = [session.run(y, {x: 1}) for _ in range(3)]
    engine = build(tmp_path / "model")
    assert [engine(x=np.float32(1))["y"] for _ in range(3)] == expected


@pytest.mark.parametrize("functional", [False, True])
def test_an_assertion_does_not_split_the_plan(tmp_path, functional):
    (tf1.enable_control_flow_v2 if functional else tf1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default(), tf1.Session() as session:
            x = tf1.placeholder(tf.float32, [3])
            low = tf.reduce_min(x)
            with tf.control_dependencies([tf.Assert(low > 0, ["too low:", low, tf.strings.format("{}", x)])]):
                y = x * 2
            save_session(session, tmp_path / "model", {"x": x}, {"y": y})
    finally:
        tf1.enable_control_flow_v2()
    engine = tfkiln.build(tmp_path / "model", device="reference")
    assert len(engine.profile({"x": X[0]})) == 1, "the reference device gives one row for each stage"
    with pytest.raises(tfkiln.InputError, match="too low"):
        engine(x=-X[0])
