import json
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tiny_models
from numpy.testing import assert_array_equal
from tiny_models import affine_of

RUN = ("--inputs", "in.npz", "-o", "out.npz")


def outputs():
    with np.load("out.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("device", ["auto", "cpu", "reference"])
def test_run(cli, affine, x, device):
    assert cli("run", affine, *RUN, "--device", device) == ""
    assert list(outputs()) == ["y:0"]
    assert_array_equal(outputs()["y:0"], affine_of(x), strict=True)


def test_auto_says_which_device_it_took(affine, x):
    done = subprocess.run(["tfkiln", "run", affine, *RUN], capture_output=True, text=True, check=True)
    assert done.stderr.startswith(("device: cpu (", "device: cuda:0 ("))


def test_outputs_keep_the_key_as_asked(cli, affine, x):
    cli("run", affine, *RUN, "--fetch", "y", "--fetch", "scaled:0")
    assert sorted(outputs()) == ["scaled:0", "y"]


def test_an_engine_gives_the_outputs_that_are_asked_for(cli, affine, x):
    cli("build", affine, "-o", "m.kiln", "--fetch", "y", "--fetch", "scaled")
    cli("run", "m.kiln", *RUN, "--fetch", "y:0")
    assert list(outputs()) == ["y:0"]


def test_signatures_and_tags(cli, x):
    Path("saved").mkdir()
    Path("saved/saved_model.pbtxt").write_text(tiny_models.two_signatures())
    np.savez("in.npz", value=x)
    listing = cli("inspect", "saved")
    assert "signature all (tags gpu,serve)" in listing and "Choose with --signature" in listing
    assert "AddV2" not in cli("inspect", "saved", "--signature", "scale")
    assert "scale" in cli("run", "saved", *RUN, status=1)
    assert "gpu" in cli("run", "saved", *RUN, "--signature", "all", "--tags", "serve", status=1)
    cli("run", "saved", *RUN, "--signature", "all", "--tags", "gpu,serve")
    assert_array_equal(outputs()["result"], affine_of(x))


def test_any_tensor_can_be_fed(cli, affine, x):
    np.savez("in.npz", **{"x:0": x, "scaled:0": -x})
    cli("run", affine, *RUN, "--fetch", "y")
    assert_array_equal(outputs()["y"], np.zeros_like(x))


def test_an_engine_needs_no_model_and_takes_other_shapes(cli, affine, x):
    report = cli("build", affine, "-o", "m.kiln", "--shape", "x=1..64,2")
    assert "[1,2]" in report and "[64,2]" in report and "first use" in report
    os.remove(affine)
    cli("run", "m.kiln", *RUN)
    assert_array_equal(outputs()["y:0"], affine_of(x))


def planned(cli, engine):
    plans = json.loads(cli("inspect", engine, "--json"))["engine"]["planned_inputs"]
    return sorted(port["shape"] for plan in plans for port in plan.values())


def test_build_plans_for_every_sample(cli, affine, x):
    np.savez("other.npz", x=x[:3])
    cli("build", "--inputs", "in.npz", affine, "--inputs", "other.npz", "-o", "m.kiln")
    assert planned(cli, "m.kiln") == [[3, 2], [4, 2]]


def test_build_plans_for_a_shape_that_the_model_fixes(cli, write):
    cli("build", write(tiny_models.affine(batch=5)), "-o", "m.kiln")
    assert planned(cli, "m.kiln") == [[5, 2]]


def test_an_engine_is_rebuilt_in_place_with_its_shapes(cli, affine, x):
    cli("build", affine, "-o", "m.kiln", "--shape", "x=7,2")
    cli("build", "m.kiln", "-o", "m.kiln", "--inputs", "in.npz", "--precision", "fp16")
    assert planned(cli, "m.kiln") == [[4, 2], [7, 2]]
    assert "fp16" in cli("inspect", "m.kiln")


def test_inspect(cli, affine):
    report = json.loads(cli("inspect", affine, "--json", "--ir", "--shape", "x=3,2"))
    assert report["selected"]["inputs"] == {"x": {"dtype": "float32", "shape": [None, 2]}}
    assert report["ops"]["Mul"] == {"device": 1}
    assert report["segments"] == [{"placement": "device", "nodes": 2, "first": "scaled", "last": "y"}]
    assert "float32[3,2]" in report["stages"][0]["ir"]
    assert "input   x:0 float32[?,2]" in cli("inspect", affine)


def test_every_unknown_op_is_named(cli, write):
    model = write(tiny_models.unknown_ops())
    for report in (cli("inspect", model), cli("build", model, "-o", "m.kiln", status=1)):
        assert all(word in report for word in ("first", "Frobnicate", "second", "Defenestrate"))
    assert not Path("m.kiln").exists()


@pytest.mark.parametrize("flags", [(), ("--shape", "x=3")])
def test_a_wrong_dtype_is_refused_without_a_sample(cli, write, flags):
    node = tiny_models.node
    graph = tiny_models.placeholder("x", "bool", [-1]) + node("found", "Where", ["x"])
    model = write(graph + node("y", "Tanh", ["found"]) + node("z", "Erf", ["found"]))
    message = cli("build", model, "-o", "m.kiln", *flags, status=1)
    assert all(word in message for word in ("Tanh", "Erf", "is int64"))
    assert not Path("m.kiln").exists()


def test_verify_against_the_reference(cli, affine, x):
    assert cli("verify", affine, "--inputs", "in.npz").startswith("ok")


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (lambda y: y, 0),
        (lambda y: y.astype(np.float64) * (1 + 1e-6), 0),
        (lambda y: y * 1.001, 1),
        (lambda y: y[:2], 1),
        (lambda y: np.where(y > 100, np.nan, y), 1),
        (lambda y: y.astype(bytes), 1),
    ],
)
def test_verify_against_a_file(cli, affine, x, spoil, status):
    np.savez("want.npz", scaled=spoil(x * tiny_models.WEIGHT))
    assert "scaled" in cli("verify", affine, "--inputs", "in.npz", "--expected", "want.npz", status=status)


def test_verify_compares_large_integers_exactly(cli, write):
    np.savez("in.npz", x=np.array([2**60]))
    np.savez("want.npz", y=np.array([2**60 + 1]))
    cli(
        "verify",
        write(tiny_models.identity("int64")),
        "--inputs",
        "in.npz",
        "--expected",
        "want.npz",
        status=1,
    )


def test_verify_refuses_to_compare_nothing(cli, affine, x):
    np.savez("want.npz")
    assert "none of" in cli("verify", affine, "--inputs", "in.npz", "--expected", "want.npz", status=1)


@pytest.mark.parametrize(
    ("flags", "shape"), [((), [1, 2]), (("--shape", "x=8,2"), [8, 2]), (("--inputs", "in.npz"), [4, 2])]
)
def test_bench(cli, affine, x, flags, shape):
    report = json.loads(cli("bench", affine, *flags, "--seconds", "0", "--profile", "--json"))
    assert list(report["inputs"].values()) == [shape]
    assert 0 < report["host_to_host"]["min_ms"] <= report["host_to_host"]["median_ms"]
    assert (report["device_to_device"] is None) == report["device"].startswith("cpu")
    assert len(report["kernels"]) == 1


def test_bench_prints_a_table_of_kernels(cli, affine):
    assert "GFLOP/s" in cli("bench", affine, "--seconds", "0", "--profile")


@pytest.mark.parametrize(
    "words",
    [
        "",
        "frobnicate",
        "run",
        "--device cpu run m -o o",
        "run m n -o o",
        "run m",
        "run m -o o --unknown",
        "run m -o o --device tpu",
        "run m -o o --device cuda:x",
        "run m -o o --precision fp4",
        "run m -o o --threads -1",
        "run m -o o --inputs a --inputs b",
        "run m -o o --input-file nokey",
        "build m -o o --shape x=4..1",
        "build m -o o --shape x=1,,2",
        "build m -o o --shape x=1 --shape x=2",
        "bench m --shape x=1 --inputs a",
    ],
)
def test_wrong_usage_is_status_2(cli, words):
    assert cli(*words.split(), status=2).startswith("tfkiln: ")


def test_help_and_version(cli):
    assert "--expected" in cli("verify", "--help")
    assert cli("--version").startswith("tfkiln 0.")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({}, ['"x:0"', "missing", "float32[?,2]"]),
        ({"z": np.ones((1, 2), np.float32)}, ["z"]),
        ({"x": np.ones((1, 2), np.int32)}, ["x", "int32", "float32"]),
        ({"x": np.ones((1, 3), np.float32)}, ["x", "[1,3]", "[?,2]"]),
        ({"x": np.full((1, 2), 1e300)}, ["x", "range of float32"]),
        ({"x": np.ones((1, 2)), "x:0": np.ones((1, 2))}, ["twice"]),
    ],
)
def test_a_wrong_input_is_named(cli, affine, arrays, words):
    np.savez("in.npz", **arrays)
    message = cli("run", affine, *RUN, status=1)
    assert all(word in message for word in words), message
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("run absent.pb --inputs in.npz -o out.npz", "absent.pb"),
        ("inspect absent", "absent"),
        ("run model.pbtxt --inputs absent.npz -o out.npz", "absent.npz"),
        ("run model.pbtxt --inputs in.npz -o absent/out.npz", "no folder absent"),
        ("run model.pbtxt --inputs in.npz -o .", "is a folder"),
        ("run model.pbtxt --inputs in.npz -o ./in.npz", "reads it"),
        ("build model.pbtxt -o model.pbtxt", "reads it"),
        ("run model.pbtxt --inputs in.npz -o out.npz --fetch absent", "absent"),
        ("run model.pbtxt --inputs in.npz -o out.npz --device cuda:99", "tfkiln: "),
        ("run in.npz -o out.npz", "in.npz"),
    ],
)
def test_a_wrong_path_or_name_is_named(cli, affine, x, words, named):
    assert named in cli(*words.split(), status=1)


@pytest.mark.parametrize("command", [("run", *RUN), ("inspect",)], ids=["run", "inspect"])
@pytest.mark.parametrize(
    ("flag", "held", "other"),
    [
        ("--fetch", "result", "scaled"),
        ("--signature", "all", "scale"),
        ("--tags", "serve,gpu", "serve"),
        ("--precision", "fp32", "fp16"),
    ],
)
def test_an_engine_refuses_what_it_was_not_built_with(cli, write, x, command, flag, held, other):
    np.savez("in.npz", value=x)
    cli(
        "build",
        write(tiny_models.two_signatures(), "saved_model.pbtxt"),
        "--signature",
        "all",
        "-o",
        "m.kiln",
    )
    cli(*command, "m.kiln", flag, held)
    message = cli(*command, "m.kiln", flag, other, status=1)
    assert other in message and "build another" in message


@pytest.mark.parametrize(
    ("op", "size", "words"),
    [
        ("Fill", [2**40], "1 TiB or more"),
        ("ResizeBilinear", [2**31 - 1, 2], "up to 16777216"),
        ("ResizeBicubic", [2**24, 2**24], "too many pixels"),
    ],
)
def test_a_huge_size_is_refused(cli, write, op, size, words):
    operands, shape = (["size", "x"], []) if op == "Fill" else (["x", "size"], [1, 2, 2, 1])
    sources = tiny_models.placeholder("x", "float32") + tiny_models.placeholder("size", "int64")
    np.savez("in.npz", x=np.ones(shape, np.float32), size=size)
    message = cli("run", write(sources + tiny_models.node("y", op, operands)), *RUN, status=1)
    assert op in message and words in message


@pytest.mark.parametrize("command", ["run", "build"])
def test_a_failed_write_leaves_the_previous_file(cli, affine, x, command):
    Path("out.npz").write_text("previous")
    before = sorted(os.listdir())

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    assert "out.npz" in cli(command, affine, *RUN, "--device", "cpu", status=1, preexec_fn=limit_file_size)
    assert Path("out.npz").read_text() == "previous"
    assert sorted(os.listdir()) == before


def test_writing_keeps_links_and_permissions(cli, affine, x):
    Path("private.npz").touch(mode=0o600)
    Path("out.npz").symlink_to("private.npz")
    cli("run", affine, *RUN)
    assert Path("out.npz").is_symlink()
    assert Path("private.npz").stat().st_mode & 0o777 == 0o600
    assert_array_equal(outputs()["y:0"], affine_of(x))


def test_inputs_come_from_a_pipe_and_paths_are_any_text(cli, write, x):
    model = write(tiny_models.affine(), "modèle 1.txt")
    cli("run", model, "--inputs", "/dev/stdin", "-o", "sortie é.npy", input=Path("in.npz").read_bytes())
    assert_array_equal(np.load("sortie é.npy"), affine_of(x))
