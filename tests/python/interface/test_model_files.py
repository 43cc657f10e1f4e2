"""Model files as people have them, through the command and the module alike."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tfkiln
import tiny_models
from numpy.testing import assert_array_equal
from tiny_models import affine_of

RUN = ("--inputs", "in.npz", "-o", "out.npy", "--device", "cpu")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
ON_WINDOWS = ("# Modèle 🙂\n" + tiny_models.affine()).replace("\n", "\r\n")
SAVED_MODEL = f"meta_graphs {{ graph_def {{ {tiny_models.affine()} }} }}"


def lay_out(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


CLEAN = {
    "CRLF": ("graph", {"graph": ON_WINDOWS}),
    "UTF-8 BOM": ("graph.pb", {"graph.pb": "\ufeff" + ON_WINDOWS}),
    "UTF-16": ("graph.txt", {"graph.txt": ("\ufeff" + ON_WINDOWS).encode("utf-16-le")}),
    "UTF-16, big-endian": ("graph.txt", {"graph.txt": ("\ufeff" + ON_WINDOWS).encode("utf-16-be")}),
    "Latin-1 comment": ("graph.txt", {"graph.txt": ON_WINDOWS.encode("latin-1", "ignore")}),
    "misleading extension": ("graph.onnx", {"graph.onnx": ON_WINDOWS}),
    "folder": ("mon modèle/", {"mon modèle/saved_model.pbtxt": "\ufeff" + SAVED_MODEL}),
    "file in the folder": ("語 1/saved_model.pbtxt", {"語 1/saved_model.pbtxt": SAVED_MODEL}),
    "Latin-1 path": ("mod\udce8le", {"mod\udce8le/saved_model.pbtxt": SAVED_MODEL}),
    "versions": (
        "m",
        {"m/9/saved_model.pb": "old", "m/010/saved_model.pbtxt": SAVED_MODEL, "m/.DS_Store": ""},
    ),
}


@pytest.mark.parametrize("name", CLEAN)
def test_it_gives_the_clean_result(cli, x, name):
    path, files = CLEAN[name]
    lay_out(files)
    cli("run", path, *RUN)
    assert_array_equal(np.load("out.npy"), affine_of(x), strict=True)
    assert_array_equal(tfkiln.build(path, device="cpu")(x)["y:0"], affine_of(x), strict=True)


WRONG = {
    "LFS": ({"m/saved_model.pb": LFS_POINTER}, "Git LFS pointer.*git lfs pull"),
    "TFLite": ({"m": b"\x1c\0\0\0TFL3\0\0"}, "TensorFlow Lite.*give the SavedModel"),
    "ONNX": ({"m": b"\x08\x08\x12\x07tf2onnx"}, "ONNX.*give the TensorFlow"),
    "HDF5": ({"m": b"\x89HDF\r\n\x1a\n"}, r"HDF5.*model\.export\(\)"),
    "unpacked .keras": ({"m/model.weights.h5": "", "m/config.json": ""}, r"\.keras.*model\.export\(\)"),
    "checkpoint": ({"m/checkpoint": "", "m/ckpt-1.index": ""}, "training checkpoint.*export a SavedModel"),
    "one folder up": ({"m/export/saved_model.pb": ""}, "did you mean m/export"),
    "a graph's folder": ({"m/frozen.pb": ""}, "did you mean m/frozen.pb"),
    "cut UTF-16": ({"m": "node {".encode("utf-16")[:-1]}, "damaged.*cut short"),
}


@pytest.mark.parametrize("name", WRONG)
def test_the_message_names_the_cause_and_the_way_out(cli, x, name):
    files, message = WRONG[name]
    lay_out(files)
    with pytest.raises(tfkiln.FileError, match=message) as refusal:
        tfkiln.build("m")
    for command in (("run", "m", *RUN), ("inspect", "m")):
        assert cli(*command, status=1) == f"tfkiln: {refusal.value}\n"


def test_the_command_says_how_to_export_a_keras_file(cli, x):
    with zipfile.ZipFile("m.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    assert "model.export()" in cli("run", "m.keras", *RUN, status=1)


def test_an_engine_that_is_an_lfs_pointer():
    lay_out({"m.kiln": LFS_POINTER})
    with pytest.raises(tfkiln.FileError, match="git lfs pull"):
        tfkiln.load("m.kiln")


def test_a_gpu_that_is_not_there(affine, x):
    """Hiding the GPUs gives the driver's message where there is one, and else that of the missing driver."""
    command = ["tfkiln", "run", affine, *RUN[:4], "--device"]
    options = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}, "capture_output": True, "text": True}
    done = subprocess.run([*command, "cuda"], check=False, **options)
    assert done.returncode == 1 and "driver" in done.stderr and "CPU" in done.stderr, done.stderr
    assert subprocess.run([*command, "auto"], check=True, **options).stderr.startswith("device: cpu")


def test_node_names_stay_text(cli, write, device):
    name = '*/ "}]\n#error \\ {0} %s <b>'
    spelt = "".join(f"\\{byte:03o}" for byte in name.encode())
    model = write(tiny_models.lookup(np.eye(2, dtype=np.float32)).replace('"y"', f'"{spelt}"'))
    assert name in [node["name"] for node in json.loads(cli("inspect", model, "--json", "--ir"))["nodes"]]
    np.save("in.npy", np.int32([1]))
    report = cli(
        "bench", model, "--inputs", "in.npy", "--device", device, "--seconds=0", "--profile", "--json"
    )
    assert name in [kernel["origin"] for kernel in json.loads(report)["kernels"]]
    engine = tfkiln.build(model, device=device)
    assert engine(np.int32([1]))[name + ":0"].tolist() == [[0, 1]]
    with pytest.raises(tfkiln.InputError) as refusal:
        engine(np.int32([2]))
    assert name in str(refusal.value)
