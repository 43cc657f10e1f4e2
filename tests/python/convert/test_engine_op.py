"""TfkilnEngineOp in TensorFlow, on GraphDefs and on the simplest SavedModels."""

import concurrent.futures
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import op_signatures
import pytest
import tensorflow as tf
import tfkiln
from numpy.testing import assert_allclose, assert_array_equal
from serving import all_nodes, engine_nodes, graph_runner, object_runner, session_runner, v1
from tfkiln import tensorflow as trt

WEIGHT = np.array([42, 137], np.float32)
# Never written again. It is y = relu(x @ weight) + 1, built for batches of 1 to 2.
VERSION_1 = Path(__file__).parent / "data" / "version_1"
VERSION_1_WEIGHT = (np.arange(64 * 32, dtype=np.float32) % 7 - 3).reshape(64, 32)


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def graph_of(build, dtype=tf.float32):
    """The GraphDef of y = build(x)."""
    with tf.Graph().as_default() as graph:
        tf.identity(build(v1.placeholder(dtype, name="x")), name="y")
    return graph.as_graph_def()


def served(graph_def, **options):
    model = tfkiln.convert(graph_def, fetch="y", device="cpu", **options)
    model.save("converted.pb")
    run = graph_runner("converted.pb", ["y:0"])
    return lambda x: run({"x:0": x})["y:0"], model.report()


@pytest.fixture(scope="module")
def scale_models(tmp_path_factory):
    """output = input * [42, 137] + input, by whether the weight is a variable and the maths a function."""
    folder = tmp_path_factory.mktemp("scale")
    for is_variable in (False, True):
        for is_function in (False, True):
            with tf.Graph().as_default(), v1.Session() as session:
                x = v1.placeholder(tf.float32, [None, 2], name="input")
                weight = tf.Variable(WEIGHT) if is_variable else tf.constant(WEIGHT)

                def scale(x, weight=weight):
                    return x * weight + x

                y = tf.identity(
                    (tf.function(scale, autograph=False) if is_function else scale)(x), name="output"
                )
                session.run(v1.global_variables_initializer())
                v1.saved_model.simple_save(
                    session, str(folder / f"{is_variable}-{is_function}"), {"input": x}, {"output": y}
                )
    return folder


# The options, the batches of the samples and then of the calls, and how many of those engines serve.
SETTINGS = {
    "dynamic-static": ({"profile_strategy": "Optimal"}, [1, 4], 2),
    "implicit-static": ({"precision": "fp16", "dynamic_shape": False}, [1], 1),
    "dynamic": ({"profile_strategy": "Optimal", "static_engine": False}, [1, 4], 1),
    "implicit": (
        {"precision": "fp16", "dynamic_shape": False, "static_engine": False, "cached_engines": 2},
        [1, 4],
        2,
    ),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("is_function", [False, True], ids=["flat", "function"])
@pytest.mark.parametrize("is_variable", [False, True], ids=["constant", "variable"])
def test_scale_model(scale_models, is_variable, is_function, setting, calls):
    options, batches, by_engine = SETTINGS[setting]
    original = scale_models / f"{is_variable}-{is_function}"
    samples = [{"input": counting(rows, 2)} for rows in batches]
    tfkiln.convert(original, inputs=samples, device="cpu", **options).save("converted")

    (node,) = engine_nodes("converted")
    is_static = options.get("static_engine", True)
    assert node.attr["static_engine"].b == is_static
    assert bool(node.attr["serialized_segment"].s) == is_static
    run, expect = session_runner("converted"), session_runner(original)
    for position, sample in enumerate(samples):
        assert_array_equal(run(sample)["output"], expect(sample)["output"], strict=True)
        assert calls() == ((1, 0) if position < by_engine else (0, 1))


def test_fallback_can_fail_instead(monkeypatch):
    graph = graph_of(lambda x: x * WEIGHT + x)
    run, _ = served(graph, inputs={"x": counting(1, 2)})
    for name, value in [("TFKILN_FALLBACK", "fail"), ("TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION", "0")]:
        with (
            monkeypatch.context() as patch,
            pytest.raises(tf.errors.FailedPreconditionError, match=r"shapes \[3,2\]"),
        ):
            patch.setenv(name, value)
            run(counting(3, 2))
    assert_array_equal(run(counting(3, 2)), counting(3, 2) * (WEIGHT + 1))
    with pytest.raises(tf.errors.FailedPreconditionError):
        served(graph, inputs={"x": counting(1, 2)}, fallback=False)[0](counting(3, 2))


def test_a_bad_input_gets_tensorflows_own_error(calls):
    run, _ = served(graph_of(lambda x: tf.gather(counting(400), x) * 2, tf.int32))
    assert_array_equal(run([3]), [8])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"not in \[0, 400\)"):
        run([400])
    assert calls() == (1, 1)


def test_an_engine_that_cannot_open_leaves_calls_to_tensorflow(monkeypatch, calls):
    monkeypatch.setenv("TFKILN_DEVICE", "cuda:99")
    run, _ = served(graph_of(lambda x: x @ counting(30, 30) + 1))
    assert_array_equal(run(counting(2, 30)), counting(2, 30) @ counting(30, 30) + 1)
    assert calls() == (0, 1)


def test_threads_share_the_engine_and_the_fallback(calls):
    run, _ = served(graph_of(lambda x: x * WEIGHT + x), inputs={"x": counting(1, 2)})
    inputs = [counting(1 + i % 2, 2) + i for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(run, inputs), strict=True):
            assert_array_equal(y, x * WEIGHT + x)
    assert calls() == (100, 100)


def test_implicit_batch_mixes_rows_as_the_original_does(calls):
    graph = graph_of(lambda x: tf.reshape(x - tf.reduce_mean(x, 0), [2, -1]))
    run, _ = served(graph, inputs={"x": counting(8, 2)}, dynamic_shape=False, build_at_runtime=False)
    for rows in (8, 3, 1):
        x = counting(rows, 2)
        assert_array_equal(run(x), (x - x.mean(0)).reshape(2, -1))
    assert calls() == (3, 0)


def test_strings_and_empty_tensors_cross_the_edge(calls):
    graph = graph_of(lambda x: tf.strings.join([tf.strings.upper(x), "\0" * 40]), tf.string)
    run, _ = served(graph, dynamic_shape=False)
    assert run(np.array([b"a\0", b""], object)).tolist() == [b"A\0" + bytes(40), bytes(40)]
    assert run(np.array([], object)).shape == (0,)
    assert calls() == (2, 0)


def test_the_deny_list_cuts_the_graph(monkeypatch, calls):
    graph = graph_of(lambda x: tf.tanh(tf.nn.relu(x * 2 - 5) + 1) * 3 + x)
    monkeypatch.setenv("TF_TRT_OP_DENYLIST", "Relu, Sin")
    run, report = served(graph)
    assert [segment.is_engine for segment in report.segments] == [True, False, True]
    assert [(cut.op, cut.reason) for cut in report.segments[1].cuts] == [
        ("Relu", "the op is on the deny list")
    ]
    assert (report.converted_ops, report.total_ops) == (10, 11)
    assert_allclose(run(counting(4)), np.tanh(np.maximum(counting(4) * 2 - 5, 0) + 1) * 3 + counting(4), 1e-6)
    assert calls() == (2, 0)


@pytest.mark.parametrize("is_resource", [False, True], ids=["reference", "resource"])
def test_reads_and_writes_keep_their_order(is_resource, calls):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2], name="x")
        state = v1.Variable(WEIGHT, use_resource=is_resource)
        before = state * x + 1
        with tf.control_dependencies([before]):
            written = state.assign(x * x - 1)
        with tf.control_dependencies([written]):
            tf.stack([before, state.read_value() * 2 + x], name="y")
    model = tfkiln.convert(graph.as_graph_def(), fetch="y", minimum_segment_size=1, device="cpu")
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(model.graph_def()), name="")
        session.run(state.initializer.name)
        assert session.run("y:0", {"x:0": [2, 3]}).tolist() == [[85, 412], [8, 19]]
        assert session.run("y:0", {"x:0": [1, 1]}).tolist() == [[4, 9], [1, 1]]
    assert calls() == (4, 0)


def test_an_assertion_still_guards_what_follows_it():
    def guarded(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x, message="too small")]):
            return tf.math.zeta(tf.constant(2.0) + 1, x)

    run, _ = served(graph_of(guarded))
    assert_allclose(run([1]), [1.2020569], 1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too small"):
        run([-1])


def test_variables_in_memory_reach_loops_that_stay_in_tensorflow(calls):
    with tf.Graph().as_default() as graph:
        weight = tf.Variable(WEIGHT, name="w")
        x = v1.placeholder(tf.float32, [2], name="x")
        (looped,) = tf.while_loop(lambda y: y[0] < 1000, lambda y: [y * weight], [x])
        tf.identity(looped * 2 + weight, name="y")
    for deny in [(), "Less"]:
        run, _ = served(graph.as_graph_def(), variables={"w": WEIGHT}, deny=deny, inputs={"x": counting(2)})
        assert_array_equal(run([1, 1]), WEIGHT**2 * 2 + WEIGHT)
        assert calls() == (1, 0)
        assert ("While" in {node.op for node in all_nodes("converted.pb")}) == bool(deny)


def test_a_default_can_still_be_fed():
    graph = graph_of(lambda x: x * v1.placeholder_with_default(2.0, [], name="gain") + x - 1)
    tfkiln.convert(graph, fetch="y", device="cpu").save("converted.pbtxt")
    run = graph_runner("converted.pbtxt", ["y:0"])
    assert [run(feeds)["y:0"] for feeds in ({"x:0": 1}, {"x:0": 1, "gain:0": 5})] == [2, 5]


def test_a_c_program_loads_it_by_path_and_a_fallback_is_logged_once():
    program = Path(__file__).with_name("c_api_client.py")
    library = Path(tf.__file__).with_name("libtensorflow_cc.so.2")
    command = [sys.executable, "-I", program, library, trt.op_library(), VERSION_1, "1", "3", "4"]
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    row = np.maximum(np.ones(64) @ VERSION_1_WEIGHT, 0) + 1
    assert list(map(float, done.stdout.split())) == [count * row.sum() for count in (1, 3, 4)]
    assert done.stderr.count("runs in TensorFlow") == 1
    assert (
        "TfkilnEngineOp_000 runs in TensorFlow, because no engine is built for the shapes [3,64]"
        in done.stderr
    )


def test_version_1(calls):
    for load in (session_runner, object_runner):
        run = load(VERSION_1)
        for rows in (2, 3):
            x = counting(rows, 64) % 5
            assert_array_equal(run({"x": x})["y"], np.maximum(x @ VERSION_1_WEIGHT, 0) + 1, strict=True)
        assert calls() == (1, 1)


def test_the_table_of_signatures_is_tensorflows():
    stored = (Path(__file__).parents[3] / "src" / "tf" / "op_signatures.txt").read_text()

    # Other tests' libraries may register more ops.
    def by_op(table):
        rows = [row.split("|", 1) for row in table.splitlines() if not row.startswith("#")]
        return {op: signature for ops, signature in rows for op in ops.split()}

    assert by_op(stored).items() <= by_op(op_signatures.table()).items()
