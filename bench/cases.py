"""Times tfkiln beside TensorFlow on the CPU, for models that come with their inputs.

A case is a folder with the model, `inputs.npz`, and a `case.json` that names the "model", its "outputs", and
for a SavedModel its "signature" and "tags".
"""

import argparse
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import report
from bench.measure import TOLERANCES, error_of
from bench.seeded import Array, Arrays
from bench.turns import Call, Contest, Result
from bench.workloads import read_arrays


@dataclass(frozen=True)
class Case:
    name: str
    size: str
    model: Path
    inputs: Callable[[], Arrays]
    outputs: list[str]
    signature: str | None = None
    tags: list[str] | None = None
    tolerance: float = TOLERANCES["fp32"]

    def build(self, inputs: Arrays, device: str) -> Any:
        import tfkiln

        choice = {"signature": self.signature, "tags": self.tags} if self.signature else {}
        options: dict[str, Any] = {"fetch": self.outputs, **choice}
        return tfkiln.build(self.model, device=device, inputs=inputs, **options)


def _aligned(values: Array) -> Array:
    """TensorFlow copies an input that does not start on a cache line."""
    if values.dtype.kind in "SO":
        return values.astype(object)
    memory = np.empty(values.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def prepare_tfkiln(case: Case, profile: bool) -> tuple[Call, Result]:
    inputs = {key: _aligned(values) for key, values in case.inputs().items()}
    engine = case.build(inputs, "cpu")
    result: Result = {"outputs": engine(inputs)}
    if profile:
        result["kernels"] = report.kernel_rows(engine.profile(inputs))
    return partial(engine, inputs), result


def prepare_tensorflow(case: Case) -> tuple[Call, Result]:
    """Through a session's callable, which has the least overhead of TensorFlow's ways to run a graph."""
    import tensorflow as tf
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    inputs = case.inputs()
    feeds, fetches = list(inputs), case.outputs
    session = tf.compat.v1.Session(graph=tf.Graph(), config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
    with session.graph.as_default():
        if case.signature:
            model = tf.compat.v1.saved_model.load(session, case.tags or ["serve"], str(case.model))
            signature = model.signature_def[case.signature]
            feeds = [signature.inputs[key].name for key in feeds]
            fetches = [signature.outputs[key].name for key in fetches]
        else:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(case.model.read_bytes()), name="")
    run = session._make_callable_from_options(CallableOptions(feed=feeds, fetch=fetches))
    call = partial(run, *map(_aligned, inputs.values()))
    return call, {"outputs": dict(zip(case.outputs, call(), strict=True))}


def judge(result: Result, outputs: Arrays, expected: Arrays, tolerance: float) -> None:
    """Records the error, and a failure if it is too large. What is not a float must be equal."""
    errors = [0.0]
    for key, values in expected.items():
        found, wanted = np.asarray(outputs[key]), np.asarray(values)
        if np.array_equal(found, wanted):
            continue
        errors.append(error_of({key: found}, {key: wanted}) if wanted.dtype.kind in "fc" else math.inf)
    result["errors"] = {"host": max(errors)}
    if max(errors) > tolerance:
        result["failure"] = f"the outputs are off by {max(errors):.1e}"


def compare(cases: Iterable[Case], options: argparse.Namespace) -> Iterator[Result]:
    """tfkiln has a time only if its first outputs match TensorFlow's."""
    with Contest(timeout=120, cpu_time=options.cpu_time) as contest:
        for case in cases:
            results = contest.prepare(
                {
                    "tfkiln": partial(prepare_tfkiln, case, options.profile),
                    "tensorflow": partial(prepare_tensorflow, case),
                }
            )
            found, wanted = (result.pop("outputs", None) for result in results.values())
            if found and wanted:
                judge(results["tfkiln"], found, wanted, case.tolerance)
            contest.time(results)
            for runner, result in results.items():
                yield {"model": case.name, "batch": case.size, "precision": "fp32", "runner": runner} | result


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", action="store_true", help="record the time of each of tfkiln's kernels")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, under `taskset -c 0`")
    parser.add_argument("-o", "--output", type=Path, help="write the results to this JSON file")


def _read_case(folder: Path) -> Case:
    facts = json.loads((folder / "case.json").read_text())
    return Case(
        name=folder.name,
        size="as given",
        model=folder / facts["model"],
        inputs=partial(read_arrays, folder / "inputs.npz"),
        outputs=facts["outputs"],
        signature=facts.get("signature"),
        tags=facts.get("tags"),
        tolerance=max(Case.tolerance, facts.get("tolerance", 0)),
    )


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.cases", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="cases, or folders that hold cases")
    add_options(parser)
    options = parser.parse_args()
    folders = sorted(path.parent for folder in options.folders for path in folder.rglob("case.json"))
    if not folders:
        parser.error("no case.json was found")
    results = report.collect(compare(map(_read_case, folders), options), options.output)
    print(report.table(results))
    return report.exit_status(results)


if __name__ == "__main__":
    sys.exit(main())
