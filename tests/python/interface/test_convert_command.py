"""`tfkiln convert` and the segments of `tfkiln inspect`, which need no TensorFlow."""

import json
import os
import resource
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tiny_models
from tiny_models import FLOAT, node


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


@pytest.fixture
def saved(write):
    Path("saved/assets").mkdir(parents=True)
    write("x" * 100_000, "saved/assets/large.txt")
    write(tiny_models.two_signatures(), "saved/saved_model.pbtxt")
    return ["convert", "saved", "--signature", "all", "--device", "cpu", "-o"]


@pytest.fixture
def cut_graph(write):
    after = (
        node("a", "Neg", ["odd<&>"], T=FLOAT)
        + node("b", "Exp", ["a"], T=FLOAT)
        + node("z", "Mul", ["b", "y"], T=FLOAT)
    )
    return write(tiny_models.affine() + node("odd<&>", "Zeta", ["y", "y"], T=FLOAT) + after)


def test_a_refusal_points_to_convert(cli, cut_graph):
    assert "`tfkiln convert`" in cli("build", cut_graph, "-o", "model.kiln", status=1)


def test_inspect_shows_segments_as_text_json_and_a_picture(cli, cut_graph):
    text = cli("inspect", cut_graph, "--picture", "segments.svg")
    drawn = "\n".join(ElementTree.parse("segments.svg").getroot().itertext())
    for words in (
        "6 of 7 ops (85.7%) are in 2 engine nodes",
        "Zeta odd<&>: the op is not supported",
        "TfkilnEngineOp_001",
    ):
        assert words in text and words in drawn
    conversion = json.loads(cli("inspect", cut_graph, "--json"))["conversion"]
    assert [(segment["engine"], segment["sources"]) for segment in conversion["segments"]] == [
        (True, []),
        (False, [0]),
        (True, [0, 1]),
    ]
    assert conversion["segments"][1]["cuts"] == [
        {"name": "odd<&>", "op": "Zeta", "reason": "the op is not supported"}
    ]
    assert "its segment has fewer than 3 ops" in cli("inspect", cut_graph, "--deny", "Exp")


def test_says_what_was_built_and_what_was_not(cli, cut_graph, x):
    np.savez("one.npz", x=x[:1])
    printed = cli(
        "convert", cut_graph, "-o", "out.pb", "--inputs", "in.npz", "--inputs", "one.npz", "--device", "cpu"
    )
    assert "built for x=1..4,2" in printed and "no sample reaches it" in printed
    assert "built for x=2..8,2" in cli(
        "convert", cut_graph, "-o", "out.pb", "--shape", "x=2..8,2", "--device", "cpu"
    )


def test_never_writes_over_what_it_reads(cli, affine, saved, x):
    os.symlink("saved", "link")
    before = files_in(".")
    for output in (affine, "in.npz"):
        assert "will not write" in cli("convert", affine, "-o", output, "--inputs", "in.npz", status=1)
    for output in ("saved", "saved/", "link", "saved/assets/inner"):
        assert "will not write" in cli(*saved, output, status=1)
    assert files_in(".") == before


def test_replaces_a_model_and_keeps_whatever_else_is_there(cli, saved, write):
    Path("out").mkdir()
    write("mine", "out/notes.txt")
    cli(*saved, "out")
    write("stale", "out/fingerprint.pb")
    cli(*saved, "out")
    assert set(files_in("out")) == {"notes.txt", "saved_model.pb", "assets/large.txt"}
    assert sorted(os.listdir()) == ["out", "saved"]
    Path("site/assets").mkdir(parents=True)
    assert "would be lost" in cli(*saved, "site", status=1)


def test_a_failure_leaves_the_earlier_output_whole(cli, saved):
    cli(*saved, "out")
    before = files_in(".")
    cli(
        *saved,
        "out",
        "--precision",
        "fp16",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    os.symlink(Path("out/saved_model.pb").absolute(), "saved/assets/link")
    assert "leads out of the model's folder" in cli(*saved, "out", status=1)
    os.remove("saved/assets/link")
    assert files_in(".") == before and sorted(os.listdir()) == ["out", "saved"]
