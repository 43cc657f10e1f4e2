import ctypes
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
import tfkiln
import tiny_models
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import affine_of


@pytest.fixture
def engine(affine):
    return tfkiln.build(affine, fetch="y")


@pytest.fixture
def echo(write):
    return lambda dtype: tfkiln.build(write(tiny_models.identity(dtype)), fetch="y")


def test_every_way_to_name_an_input(engine, x):
    for outputs in (
        engine(x=x),
        engine(x),
        engine({"x:0": x}),
        engine(MappingProxyType({"x": x})),
        engine.run({"x": x}),
    ):
        assert list(outputs) == ["y"]
        assert_array_equal(outputs["y"], affine_of(x), strict=True)


def test_an_engine_describes_itself(affine):
    engine = tfkiln.build(Path(affine), device="cpu", precision="fp16", threads=1)
    assert engine.device.startswith("cpu (1 thread")
    assert engine.precision == "fp16"
    assert {key: (spec.dtype, spec.shape) for key, spec in engine.inputs.items()} == {
        "x:0": ("float32", (None, 2))
    }
    assert list(engine.outputs) == ["y:0"]
    assert "cpu" in repr(engine) and "(None, 2)" in repr(engine.inputs)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "dress",
    [
        np.asfortranarray,
        unaligned,
        memoryview,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: x.tolist(),
    ],
)
def test_any_layout_gives_the_same_result(engine, x, dress):
    assert_array_equal(engine(x=dress(x))["y"], affine_of(x), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_dtypes_and_shapes_come_back(echo, dtype, shape):
    array = np.ones(shape, dtype)
    assert_array_equal(echo(dtype)(array)["y"], array, strict=True)


def test_bfloat16(echo):
    array = np.array([[1.5, -2], [3, 4]], pytest.importorskip("ml_dtypes").bfloat16).T
    result = echo("bfloat16")(array)["y"]
    assert result.dtype == array.dtype and result.tolist() == array.tolist()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"a\0", b"a\0"),
        (bytearray(b"\xff"), b"\xff"),
        ("é", "é".encode()),
        ([[b"\xff\0"], ["b"]], [[b"\xff\0"], [b"b"]]),
        (np.array([b"a", b"bc"]), [b"a", b"bc"]),
        (np.array([["a", "b"], ["c", "語"]]).T, [[b"a", b"c"], [b"b", "語".encode()]]),
        ([], []),
    ],
)
def test_strings_pass_whole(echo, value, expected):
    assert echo("string")(x=value)["y"].tolist() == expected


def test_outputs_belong_to_the_caller(write, x):
    engine = tfkiln.build(write(tiny_models.affine()), fetch=["x", "weight", "y"])
    first = engine(x=x)
    assert not np.shares_memory(first["x"], x)
    first["weight"][:] = 0
    assert_array_equal(engine(x=-x)["weight"], tiny_models.WEIGHT)
    del engine
    gc.collect()
    assert_array_equal(first["y"], affine_of(x))


def test_a_call_keeps_no_reference(engine, x):
    value, buffer = x.copy(), np.empty_like(x)
    references = [weakref.ref(value), weakref.ref(buffer)]
    engine.run({"x": value}, outputs={"y": buffer})
    with pytest.raises(tfkiln.InputError):
        engine(x=value, z=buffer)
    del value, buffer
    assert [reference() for reference in references] == [None, None]


def test_the_callers_buffers_are_filled(write):
    engine = tfkiln.build(write(tiny_models.two_ports()), fetch=["sum", "product"])
    a, buffer = np.array([2, 3], np.float32), np.zeros(2, np.float32)
    outputs = engine.run({"a": a, "b": a}, outputs={"product:0": buffer})
    assert list(outputs) == ["sum", "product"] and outputs["product"] is buffer
    assert (outputs["sum"].tolist(), buffer.tolist()) == ([4, 6], [4, 9])


@pytest.mark.parametrize(
    "buffer_for",
    [
        lambda x: x,
        lambda x: np.asfortranarray(x),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: x.astype(np.float64),
        lambda x: x[:2].copy(),
        lambda x: x.tolist(),
    ],
)
def test_a_buffer_that_cannot_be_filled_is_refused(engine, x, buffer_for):
    with pytest.raises(tfkiln.InputError, match="y"):
        engine.run({"x": x}, outputs={"y": buffer_for(x)})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r'"x:0" is missing.*float32\[\?,2\]'),
        ({"z": [[1.0, 2.0]]}, r'no input "z".*"x:0"'),
        ({1: [[1.0, 2.0]]}, "not a str"),
        ({"x": [[1, 2]]}, "int64"),
        ({"x": [1.0, 2.0]}, r"\[\?,2\]"),
        ({"x": [[1.0], [1.0, 2.0]]}, '"x" is not an array'),
        ({"x": None}, '"x" is not an array'),
        ({"x": np.zeros((1, 2), np.longdouble)}, "float128"),
        ({"x": "text"}, "string"),
    ],
)
def test_a_wrong_input_is_named_and_the_engine_lives_on(engine, x, inputs, message):
    with pytest.raises(tfkiln.InputError, match=message):
        engine(inputs)
    assert_array_equal(engine(x)["y"], affine_of(x))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "tpu"}, tfkiln.InputError, "tpu"),
        ({"device": "cuda:99"}, tfkiln.DeviceError, "."),
        ({"precision": "fp4"}, tfkiln.InputError, "fp32"),
        ({"threads": -1}, tfkiln.InputError, "threads"),
        ({"shape": {"x": [None, 2]}}, tfkiln.InputError, "x"),
        ({"shape": {"x": [(4, 1), 2]}}, tfkiln.InputError, r"4\.\.1"),
        ({"shape": {"x": [1, 3]}}, tfkiln.InputError, r"\[1,3\]"),
        ({"fetch": "absent"}, tfkiln.ModelError, "absent"),
    ],
)
def test_a_wrong_option_is_named(affine, options, error, message):
    with pytest.raises(error, match=message):
        tfkiln.build(affine, **options)


def test_a_wrong_file_is_named(engine, affine, write):
    engine.save("m.kiln")
    for call, path in [
        (tfkiln.build, "absent"),
        (tfkiln.build, "m.kiln"),
        (tfkiln.load, affine),
        (tfkiln.load, "absent\udcff"),
        (engine.save, "absent/m.kiln"),
    ]:
        with pytest.raises(tfkiln.FileError, match=path[:6]):
            call(path)
    with pytest.raises(tfkiln.UnsupportedError, match="Frobnicate"):
        tfkiln.build(write(tiny_models.unknown_ops()))


def test_the_cli_runs_what_python_saves(cli, affine, x):
    tfkiln.build(affine, inputs=[{"x": x}], shape={"x": [(1, 3), 2]}).save(Path("m.kiln"))
    assert cli("inspect", "m.kiln").count("planned for") == 3
    cli("run", "m.kiln", "--inputs", "in.npz", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), tfkiln.load("m.kiln")(x)["y:0"])


def test_an_inner_tensor_can_be_fed(affine, x):
    assert_array_equal(tfkiln.build(affine, feed="scaled")(x=x, scaled=x)["y:0"], 2 * x)


def test_profile(engine, x):
    (kernel,) = engine.profile({"x": x})
    assert kernel.origin in ("scaled", "y") and kernel.microseconds > 0


def test_many_threads_share_an_engine(write):
    weight = np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32)
    engine = tfkiln.build(write(tiny_models.dense(weight)), fetch="y")

    def work(seed):
        x = np.random.default_rng(seed).normal(size=(1 + seed % 5, 32)).astype(np.float32)
        assert_allclose(engine(x)["y"], np.maximum(x @ weight, 0), atol=1e-4)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(400)))


def test_the_gil_is_released_during_a_run(engine, x):
    """With switching off, a waiting thread gets its turn only if a call lets go of the GIL."""
    turns = []
    interval = sys.getswitchinterval()
    # Called through PyDLL, C functions keep the GIL.
    sleep_holding_the_gil = ctypes.PyDLL(None).usleep
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        sys.setswitchinterval(1000)
        try:
            pool.submit(turns.append, 1)
            for _ in range(2000):
                sleep_holding_the_gil(100)
                engine(x)
                if turns:
                    break
            assert turns
        finally:
            sys.setswitchinterval(interval)


def test_a_device_tensor_is_refused_on_the_cpu(affine):
    class Unshareable:
        def __dlpack_device__(self):
            return (2, 0)

        def __dlpack__(self, **_):
            raise BufferError("no such GPU")

    engine = tfkiln.build(affine, device="cpu")
    with pytest.raises(tfkiln.InputError, match=r'"x".*no such GPU'):
        engine(x=Unshareable())
    with pytest.raises(tfkiln.InputError, match="host tensors only"):
        engine.to_device([1.0])
