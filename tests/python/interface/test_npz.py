"""Array files as NumPy's users make them, through a model that returns its input."""

import io
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tiny_models
from numpy.testing import assert_array_equal

NUMBERS = np.arange(24).reshape(2, 3, 4)
DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["bool", "float16", "float32", "float64", "complex64", "complex128"]


@pytest.fixture
def echo(cli, write):
    def run(dtype, *flags, source="in.npz", status=0):
        model = write(tiny_models.identity(dtype))
        message = cli(
            "run", model, "--inputs", source, "-o", "out.npz", "--device", "cpu", *flags, status=status
        )
        if status:
            return message
        with np.load("out.npz") as arrays:
            return arrays["y:0"]

    return run


@pytest.mark.parametrize("dtype", DTYPES)
def test_big_endian_fortran_order_in_every_dtype(echo, dtype):
    array = (NUMBERS * (1 + 2j) if dtype.startswith("complex") else NUMBERS).astype(dtype)
    np.savez_compressed("in.npz", x=np.asfortranarray(array, array.dtype.newbyteorder(">")))
    assert_array_equal(echo(dtype), array, strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (1,) * 20])
def test_unusual_shapes(echo, shape):
    np.savez("in.npz", x=np.ones(shape, np.float32))
    assert_array_equal(echo("float32"), np.ones(shape, np.float32), strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_a_lone_npy(echo, version):
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, NUMBERS, version)
    assert_array_equal(echo("int64", source="in.npy"), NUMBERS)


def test_a_lone_npy_needs_a_lone_input(cli, write):
    np.save("in.npy", np.ones(2, np.float32))
    message = cli("run", write(tiny_models.two_ports()), "--inputs", "in.npy", "-o", "out.npz", status=1)
    assert "no name" in message and '"a:0"' in message


def test_zip64_and_stray_entries(echo, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    np.savez("in.npz", x=NUMBERS)
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr("__MACOSX/._x.npy", "metadata")
    assert b"PK\x06\x06" in Path("in.npz").read_bytes()
    assert_array_equal(echo("int64"), NUMBERS)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [("float64", "float32"), ("int64", "int32"), ("uint8", "int64"), ("complex128", "complex64")],
)
def test_numpys_default_types_are_converted(echo, given, wanted):
    np.savez("in.npz", x=NUMBERS.astype(given))
    assert_array_equal(echo(wanted), NUMBERS.astype(wanted), strict=True)


@pytest.mark.parametrize(
    ("value", "wanted"), [(np.int64(2**31), "int32"), (np.int64(-1), "uint64"), (np.uint64(2**63), "int64")]
)
def test_integers_that_do_not_fit_are_refused(echo, value, wanted):
    np.savez("in.npz", x=value)
    assert f"out of the range of {wanted}" in echo(wanted, status=1)


def test_bfloat16_goes_as_raw_pairs_of_bytes(echo):
    bits = np.array([0x3F80, 0xC000], np.uint16)
    np.savez("in.npz", x=bits.view("V2"))
    assert_array_equal(echo("bfloat16").view(np.uint16), bits)


@pytest.mark.parametrize("dtype", ["S20", "<U9", ">U9"])
def test_strings(echo, dtype):
    words = np.array([["", "a\0b"], ["café", "語🙂"]])
    encoded = np.char.encode(words)
    np.savez("in.npz", x=np.asfortranarray(encoded if dtype == "S20" else words, dtype))
    assert echo("string").tolist() == encoded.tolist()


def test_bytes_go_whole_through_files_or_not_at_all(cli, write):
    model = write(tiny_models.identity("string", [-1]))
    Path("in.bin").write_bytes(b"\xff\x00end\x00")
    command = ("run", model, "--input-file", "x=in.bin", "-o", "out.npz")
    assert "--output-file y:0=PATH" in cli(*command, status=1)
    assert not Path("out.npz").exists()
    cli(*command, "--output-file", "y=out.bin")
    assert Path("out.bin").read_bytes() == b"\xff\x00end\x00"
    with np.load("out.npz") as rest:
        assert not list(rest)


def test_files_of_one_key_make_a_batch(cli, write):
    Path("a").write_text("first")
    Path("b").write_text("")
    model = write(tiny_models.identity("string", [-1, 1]))
    cli("run", model, "--input-file", "x=a", "--input-file", "x=b", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [[b"first"], [b""]]


def saved(array, save=np.savez):
    buffer = io.BytesIO()
    save(buffer, array) if save is np.save else save(buffer, x=array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"1,2,3\n", "numpy.savez"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (saved(NUMBERS)[:-30], "cut short"),
        (saved(NUMBERS).replace(np.int64(23).tobytes(), np.int64(32).tobytes()), "CRC"),
        (saved(NUMBERS, np.save)[:-1], "191 bytes"),
        (saved(NUMBERS, np.save)[:40], "cut short"),
        (saved(NUMBERS, np.save).replace(b"(2, 3, 4), }" + b" " * 9, b"(9999999999, 99999),}"), "192 bytes"),
        (saved(np.array([b"a", None])), "pickled"),
        (saved(np.zeros(2, "i4,f4")), "structured"),
        (saved(np.zeros(2, "datetime64[s]")), "no dtype"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(echo, content, cause):
    Path("in.npz").write_bytes(content)
    message = echo("int64", status=1)
    assert "in.npz" in message and cause in message


def test_corruption_is_refused_or_harmless(write):
    model = write(tiny_models.identity("int64"))
    whole = saved(NUMBERS, np.savez_compressed)
    for position in range(0, len(whole), 7):
        spoilt = bytearray(whole)
        spoilt[position] ^= 0x55
        Path("in.npz").write_bytes(spoilt)
        status = subprocess.call(
            ["tfkiln", "run", model, "--inputs", "in.npz", "-o", "out.npy", "--device", "cpu"]
        )
        assert status in (0, 1)
        if status == 0:
            assert_array_equal(np.load("out.npy"), NUMBERS, strict=True)
