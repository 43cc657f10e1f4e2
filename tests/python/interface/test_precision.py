"""Calibration, calibration files and the accuracy guard, on models that need no TensorFlow."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tfkiln
from tiny_models import FLOAT, constant, node, placeholder, type_of

DATA = Path(__file__).parent / "data"
WIDTH = 32


def matrices(seed=0):
    return np.random.default_rng(seed).normal(0, WIDTH**-0.5, (3, WIDTH, WIDTH)).astype(np.float32)


def perceptron(weights):
    """Layers dense0, dense1 and dense2, with relu0 and relu1 between them."""
    graph, source = placeholder("x", "float32", [-1, WIDTH]), "x"
    for i, weight in enumerate(weights):
        graph += constant(f"weight{i}", weight) + node(f"dense{i}", "MatMul", [source, f"weight{i}"], T=FLOAT)
        source = f"relu{i}" if i < 2 else "y"
        graph += node(source, "Relu" if i < 2 else "Identity", [f"dense{i}"], T=FLOAT)
    return graph


def batches(count=4, seed=1):
    random = np.random.default_rng(seed)
    return [{"x": random.normal(size=(40 + i % 3, WIDTH)).astype(np.float32)} for i in range(count)]


def error_of(engine, weights, x=None):
    x = batches(1, seed=9)[0]["x"] if x is None else x
    wanted = np.maximum(np.maximum(x @ weights[0], 0) @ weights[1], 0) @ weights[2]
    return np.linalg.norm(engine(x)["y:0"] - wanted) / np.linalg.norm(wanted)


def choices(engine):
    return [(layer.name, layer.precision, layer.range) for layer in engine.precision_report().layers]


def lifted(engine):
    return {layer.name: layer.precision for layer in engine.precision_report().layers if layer.is_lifted}


def int8(model, **options):
    return tfkiln.build(model, device="cpu", precision="int8", **options)


@pytest.fixture
def model(write):
    return write(perceptron(matrices()))


@pytest.fixture
def fragile(write):
    """The last layer's result is the small difference of two large halves."""
    weights = matrices()
    weights[1][:, 16:] = weights[1][:, :16] * 1.0001
    weights[2][:16] += 30
    weights[2][16:] -= 30
    return write(perceptron(weights), "fragile.pbtxt"), weights


@pytest.mark.parametrize("method", ["minmax", "entropy", "percentile"])
def test_each_method_gives_an_accurate_engine_in_eight_bits(model, method):
    engine = int8(model, calibration=iter(batches(40)), calibration_method=method)
    assert 1e-3 < error_of(engine, matrices()) < 0.05
    report = engine.precision_report()
    assert report.eight_bit_share == 1 and report.error == report.unguarded_error < report.budget == 0.08
    assert [layer.input for layer in report.layers] == ["x", "relu0", "relu1"]
    assert all(kernel.kernel.startswith("int8") for kernel in engine.profile(batches()[0]) if kernel.flops)


def test_batches_may_be_arrays_in_one_reused_buffer(model):
    def reusing():
        buffer = np.empty((40, WIDTH), np.float32)
        for batch in batches(9)[::3]:
            buffer[:] = batch["x"]
            yield buffer

    once, again = int8(model, calibration=reusing()), int8(model, calibration=batches(9)[::3])
    assert choices(once) == choices(again) and once.precision_report().error == again.precision_report().error


def test_memory_does_not_grow_with_the_batches(model):
    program = f"""
import resource, numpy as np, tfkiln
def stream():
    x = np.ones((2048, {WIDTH}), np.float32)
    for i in range(400):
        if i in (40, 399):
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        yield x[: 2048 - i]
tfkiln.build("{model}", device="cpu", precision="int8", calibration=stream(), calibration_method="entropy")
"""
    early, late = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert late - early < 10_000, "the batches alone are 80,000 KB"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "int8 needs the ranges of the model's tensors"),
        ({"calibration": []}, "empty: it has no batch"),
        ({"calibration": [np.zeros((0, WIDTH), np.float32)]}, "empty: it has no rows"),
        ({"calibration": [*batches(2), np.full((1, WIDTH), np.nan)]}, 'batch 3: the input "x:0" holds NaN'),
        (
            {"calibration": [np.full((1, WIDTH), np.inf)]},
            'batch 1: the tensor "x" holds a NaN or an infinity',
        ),
        ({"calibration": [np.zeros((2, 5))]}, "batch 1: .*must have the shape"),
        ({"calibration": "ranges.cache"}, "goes in calibration_file"),
        ({"calibration": 3}, "not an iterable"),
        ({"calibration": [(1, 2)]}, "tuple of 2"),
        ({"calibration_method": "best"}, "not one of minmax, entropy, percentile"),
        ({"percentile": 101}, "at most 100"),
        ({"error_budget": 0}, "positive"),
        ({"ranges": {"x": (2, 1)}}, "to a greater one"),
        ({"ranges": {"x": "wide"}}, "expected .low, high."),
        ({"ranges": {"x": 1, "relu7": 1}}, "does not have: relu7"),
    ],
)
def test_bad_data_and_options_are_named(model, options, message):
    with pytest.raises(tfkiln.InputError, match=message):
        int8(model, **options)


def test_an_error_in_the_stream_reaches_the_caller(model):
    with pytest.raises(ZeroDivisionError):
        int8(model, calibration=(batch if i < 2 else 1 / 0 for i, batch in enumerate(batches())))


def test_given_ranges_need_no_data_and_override_it(model):
    engine = int8(model, ranges={"x:0": 4, "relu1": (-1, 3)})
    assert choices(engine) == [
        ("dense0", "int8", (-4, 4)),
        ("dense1", "fp16", None),
        ("dense2", "int8", (0, 3)),
    ]
    assert error_of(engine, matrices()) < 0.05
    assert choices(int8(model, calibration=batches(), ranges={"relu0": 9}))[1] == ("dense1", "int8", (0, 9))


def test_the_guard_lifts_the_sensitive_layers_alone(fragile):
    model, weights = fragile
    assert error_of(int8(model, calibration=batches(), guard=False), weights) > 0.2
    engine = int8(model, calibration=batches())
    report = engine.precision_report()
    assert report.unguarded_error > 0.2 and report.error <= report.budget
    assert error_of(engine, weights) < 0.1
    assert "dense2" in lifted(engine) and "dense0" not in lifted(engine)


def test_a_tighter_budget_lifts_more(model):
    engine = int8(model, calibration=batches(), error_budget=0.012)
    assert 0 < len(lifted(engine)) < 3 and engine.precision_report().error <= 0.012


def test_the_guard_finds_where_fp16_overflows(write):
    weights = matrices() * np.float32([1, 1e6, 1e-6])[:, None, None]
    model = write(perceptron(weights))
    engine = tfkiln.build(model, precision="fp16", inputs=batches(1))
    assert lifted(engine) == {"dense1": "fp32", "dense2": "fp32"} and error_of(engine, weights) < 1e-2
    engine.save("model.kiln")
    assert lifted(tfkiln.load("model.kiln")) == lifted(engine)
    assert not lifted(tfkiln.build(model, precision="bf16", inputs=batches(1)))


def test_the_guard_lifts_what_bf16_is_too_coarse_for(fragile):
    engine = tfkiln.build(fragile[0], precision="bf16", inputs=batches(1))
    assert lifted(engine)["dense2"] == "fp32" and error_of(engine, fragile[1]) < 3e-2


def test_a_model_that_takes_no_smaller_batch_is_guarded_whole(write):
    shape = constant("shape", np.int32([300, WIDTH]))
    fixed = node("fixed", "Reshape", ["y", "shape"], T=FLOAT, Tshape=type_of("int32"))
    x = np.concatenate([batch["x"] for batch in batches(8)])[:300]
    assert (
        0 < int8(write(perceptron(matrices()) + shape + fixed), calibration=x).precision_report().error < 0.05
    )


def test_a_calibration_file_alone_gives_the_same_engine(fragile):
    first = int8(fragile[0], calibration=batches(), calibration_file="ranges.json")
    text = Path("ranges.json").read_text()
    Path("edited.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    first.save_calibration("saved.json")
    for path in ("ranges.json", "edited.json", "saved.json"):
        again = int8(fragile[0], calibration_file=path)
        assert choices(again) == choices(first) and lifted(again)
        np.testing.assert_array_equal(again(batches()[0])["y:0"], first(batches()[0])["y:0"])
    assert Path("ranges.json").read_text() == text


def test_a_calibration_file_is_refused_where_it_does_not_hold(model, write):
    int8(model, calibration=batches(), calibration_file="ranges.json")
    for other in (perceptron(matrices(5)), perceptron(matrices()).replace('"Relu"', '"Tanh"')):
        with pytest.raises(tfkiln.InputError, match="another model"):
            int8(write(other, "other.pbtxt"), calibration_file="ranges.json")
    for options in ({"precision": "fp8"}, {"precision": "int8", "error_budget": 1e-3}):
        with pytest.raises(tfkiln.InputError, match="no accuracy check"):
            tfkiln.build(model, calibration_file="ranges.json", **options)
    text = Path("ranges.json").read_text()
    for damaged, message in [
        (text.replace('"high":', '"high":1', 1), "checksum"),
        (text[:500], "parse error"),
        (text.replace('"version": 1', '"version": 2'), "version 2"),
        ("", "empty"),
        ("TRT-8601-EntropyCalibration2\nx: 3c01\n", "line 2"),
    ]:
        with pytest.raises(tfkiln.FileError, match=message):
            int8(model, calibration_file=write(damaged, "damaged.json"))
    with pytest.raises(tfkiln.FileError, match="does not exist"):
        int8(model, calibration_file="absent.json")


def tensorrt_line(name, magnitude):
    return f"{name}: {struct.pack('>f', magnitude / 127).hex()}\r\n"


def test_tensorrts_format(model, write):
    ranges = {"x:0": 3.96875, "relu0:0": 3.96875, "relu1": 7.9375, "(Unnamed Layer* 3) [Shuffle]:out": 1}
    cache = write(
        "TRT-8601-EntropyCalibration2\r\n" + "".join(map(tensorrt_line, ranges, ranges.values())), "cache"
    )
    with pytest.raises(tfkiln.InputError, match=r"give samples.*or turn the guard off"):
        int8(model, calibration_file=cache)
    engine = int8(model, calibration_file=cache, inputs=batches(1))
    assert [layer[2] for layer in choices(engine)] == [(-3.96875, 3.96875), (0, 3.96875), (0, 7.9375)]
    assert engine.precision_report().unmatched == ["(Unnamed Layer* 3) [Shuffle]:out"]
    assert engine.precision_report().error < 0.08
    engine.save_calibration("written", format="tensorrt")
    assert "\nx: 3d000000\n" in Path("written").read_text()
    assert choices(int8(model, calibration_file="written", guard=False)) == choices(engine)
    with pytest.raises(tfkiln.InputError, match="another model"):
        int8(model, calibration_file=write("TRT-1\n" + tensorrt_line("other", 1), "cache"), guard=False)


def test_an_engine_file_says_when_an_old_reader_would_misread_it(model):
    int8(model, calibration=batches()).save("int8.kiln")
    tfkiln.build(model, precision="fp16", inputs=batches(1)).save("fp16.kiln")
    assert [Path(name).read_bytes()[8] for name in ("int8.kiln", "fp16.kiln")] == [2, 1]
    assert error_of(tfkiln.load("int8.kiln", precision="fp32"), matrices()) < 1e-5
    with pytest.raises(tfkiln.InputError, match="needs the ranges"):
        tfkiln.load("fp16.kiln", precision="int8")


def test_files_of_earlier_releases_still_hold():
    x = np.linspace(-2, 2, 5 * WIDTH, dtype=np.float32).reshape(5, WIDTH)
    expected = tfkiln.load(DATA / "version_2.kiln", precision="fp32")(x)["y:0"]
    for engine in (
        tfkiln.load(DATA / "version_2.kiln", device="cpu"),
        int8(DATA / "calibrated.pbtxt", calibration_file=DATA / "calibration_1.json"),
    ):
        assert 0 < np.linalg.norm(engine(x)["y:0"] - expected) / np.linalg.norm(expected) < 0.05
        assert engine.precision_report().eight_bit_share == 1 and engine.precision_report().budget == 0.08


def test_the_command_line(cli, fragile):
    Path("data").mkdir()
    for i, batch in enumerate(batches()):
        np.savez(f"data/{i}.npz", **batch)
    flags = ["--device", "cpu", "--precision", "int8"]
    extras = [
        "--calibration-file",
        "ranges.json",
        "--export-tensorrt-calibration",
        "cache",
        "--range",
        "x=-5..6",
    ]
    built = cli("build", fragile[0], "-o", "a.kiln", "--calibration", "data", *flags, *extras)
    assert "lifted to fp16, sensitive: dense2" in built and "before lifting" in built
    assert choices(tfkiln.load("a.kiln"))[0][2] == (-5, 6) and Path("cache").read_text().startswith("TRT-")
    assert cli("build", fragile[0], "-o", "a.kiln", "--calibration-file", "ranges.json", *flags) == built

    rows = [line.split() for line in cli("verify", "a.kiln", "--inputs", "data/0.npz", *flags).splitlines()]
    errors = {row[2]: float(row[0]) for row in rows[1:4]}
    assert list(errors) == ["dense0", "dense1", "dense2"] and all(
        0 < error < 0.1 for error in errors.values()
    )
    assert "differ" in cli("verify", fragile[0], "--inputs", "data/0.npz", "--no-guard", *flags, status=1)

    assert "needs the ranges" in cli("build", fragile[0], "-o", "b.kiln", *flags, status=1)
    assert "keeps its calibration" in cli(
        "build", "a.kiln", "-o", "b.kiln", "--calibration", "data", status=1
    )
    assert "NAME=LOW..HIGH" in cli("build", fragile[0], "-o", "b.kiln", "--range", "x", status=2)
    cli("build", fragile[0], "-o", "plain.kiln")
    assert "in int8" in cli(
        "build", "plain.kiln", "-o", "b.kiln", "--calibration", "data/0.npz", "data/1.npz", *flags
    )
