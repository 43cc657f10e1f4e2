"""The examples of the README and of docs/ work as they are written. See docs/building.md for the rules."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tfkiln
from isolation import run_isolated
from test_install import BUILD, ROOT, output_of
from tiny_models import node, placeholder

tf = pytest.importorskip("tensorflow")

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```", re.M | re.S)
NOTES = re.compile(r"|starts Ray|not run: .+")
# Stands in for ./dev, whose own commands and whose benchmarks take minutes.
DEV = """#!/bin/sh
case "$*" in
  "exec python -m bench"* | demo | test | lint | check) ;;
  *) [ "$1" = exec ] && shift && exec "$@" ;;
esac
"""
# What the C++ examples take for granted.
CPP_PRELUDE = """
#include <tfkiln/tfkiln.h>
extern float *input, *output;
extern void* stream;
"""


@dataclass
class Block:
    language: str
    code: str
    note: str

    @property
    def runs(self):
        return not self.note.startswith("not run")


def blocks_of(page, *languages):
    found = (
        Block(match["language"], match["code"], match["note"] or "")
        for match in FENCE.finditer(page.read_text())
    )
    return [block for block in found if block.language in languages]


class Classifier(tf.Module):
    def __init__(self):
        random = np.random.default_rng(0)
        self.filter = tf.Variable(random.normal(size=(8, 8, 3, 16)) / 14, dtype=tf.float32)
        self.weights = tf.Variable(random.normal(size=(16, 1000)) / 4, dtype=tf.float32)

    @tf.function(input_signature=[tf.TensorSpec([None, 224, 224, 3], name="images")])
    def __call__(self, images):
        features = tf.nn.relu(tf.nn.conv2d(images, self.filter, 16, "VALID"))
        return {"logits": tf.reduce_mean(features, [1, 2]) @ self.weights}


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """A folder with the files that the examples name."""
    folder = tmp_path_factory.mktemp("given")
    model = Classifier()
    tf.saved_model.save(model, folder / "saved_model", model.__call__)
    np.savez(folder / "in.npz", images=np.random.default_rng(0).random((2, 224, 224, 3), np.float32))
    tfkiln.build(folder / "saved_model").save(folder / "model.kiln")
    (folder / "model").write_text(placeholder("image", "string") + node("encoded", "Identity", ["image"]))
    for name in ("a.png", "b.png"):
        (folder / name).write_bytes(b"\x89PNG")
    (folder / "dev").write_text(DEV)
    (folder / "dev").chmod(0o755)
    return folder


def run_shell(block):
    if block.note == "starts Ray":
        run_isolated("bash", "-e", "-c", block.code)
    else:
        output_of("bash", "-e", *([] if block.runs else ["-n"]), "-c", block.code, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks_of(page, "python", "sh")], ids=lambda page: page.name
)
def test_python_and_shell(page, given):
    shutil.copytree(given, ".", dirs_exist_ok=True)
    with np.load("in.npz") as sample:
        names = {"batch": sample["images"]}
    for block in blocks_of(page, "python", "sh"):
        assert NOTES.fullmatch(block.note)
        if block.language == "sh":
            run_shell(block)
            continue
        code = compile(block.code, page.name, "exec")
        if block.runs:
            exec(code, names)


def cpp_program():
    """Each page is a function, after its includes and the functions that it defines."""
    outside, functions = [CPP_PRELUDE], []
    top_level = re.compile(
        r"^#include .*?\n|^(?!for|if|while)\w[\w:<>]* \w+\([^;=]*?\) \{\n.*?^\}\n", re.M | re.S
    )
    for page in PAGES:
        body = ""
        for block in blocks_of(page, "cpp"):
            outside += top_level.findall(block.code)
            statements = top_level.sub("", block.code)
            body += statements if block.runs else f"if (false) {{\n{statements}}}\n"
        functions += [f"  [] {{ // {page.name}\n{body}  }}();\n"] * bool(body)
    return "".join([*outside, "float *input, *output;\nvoid* stream;\nint main() {\n", *functions, "}\n"])


@pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="there is no build/")
def test_cpp(given):
    shutil.copytree(given, ".", dirs_exist_ok=True)
    Path("examples.cpp").write_text(cpp_program())
    (compiler,) = re.findall(r"CMAKE_CXX_COMPILER:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())
    folders = [f"-I{ROOT}/include", f"-I{ROOT}/src", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib"]
    output_of(compiler, "-std=c++20", *folders, "examples.cpp", "-ltfkiln", "-o", "examples")
    output_of("./examples")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings
        ], link
