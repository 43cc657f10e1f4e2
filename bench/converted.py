"""Measures converted workloads: their size beside the original, and their speed beside an engine alone."""

import argparse
import gc
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tfkiln
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tfkiln import tensorflow as trt

from bench.measure import TOLERANCES, error_of
from bench.provision import make_missing
from bench.seeded import Arrays
from bench.workloads import HEADLINE

_LARGE = "over_2_gib"
_SIGNATURE = "serving_default"


def _bytes_of(folder: Path) -> int:
    files = [folder / "saved_model.pb", *(folder / "variables").iterdir()]
    return sum(file.stat().st_size for file in files)


def _make_large(folder: Path) -> None:
    """Nine dense layers of 256 MiB each."""
    width = 8192
    random = np.random.default_rng(0)
    weight = random.standard_normal((width, width), np.float32) / np.float32(width**0.5)
    root = tf.Module()
    root.weights = [tf.Variable(np.roll(weight, layer)) for layer in range(9)]

    def serve(x: Any) -> dict[str, Any]:
        for layer in root.weights:
            x = tf.tanh(x @ layer)
        return {"y": x}

    function = tf.function(serve, input_signature=[tf.TensorSpec([None, width])], autograph=False)
    tf.saved_model.save(root, str(folder), function)
    x = random.standard_normal((1, width), np.float32)
    np.savez(folder / "inputs.npz", x=x)
    np.savez(folder / "expected.npz", y=function(x)["y"])


def _in_session(folder: Path, inputs: Arrays) -> Callable[[], Arrays]:
    """Loads as TensorFlow Serving does, and like it calls the session with no Python between."""
    with tf.Graph().as_default():
        session = tf.compat.v1.Session()
        ports = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def[_SIGNATURE]
    keys = list(ports.outputs)
    names = CallableOptions(
        feed=[ports.inputs[key].name for key in inputs], fetch=[ports.outputs[key].name for key in keys]
    )
    run = session._make_callable_from_options(names)
    return lambda: dict(zip(keys, run(*inputs.values()), strict=True))


def _in_python(folder: Path, inputs: Arrays) -> Callable[[], Arrays]:
    signature = tf.saved_model.load(str(folder)).signatures[_SIGNATURE]
    tensors = {key: tf.constant(value) for key, value in inputs.items()}
    return lambda: signature(**tensors)


def _compare(
    call: Callable[[], object], standalone: Callable[[], object], options: argparse.Namespace
) -> tuple[float, float]:
    """In ms: the fastest standalone call, and what the fastest `call` takes more. They take turns."""
    clock = time.process_time if options.cpu_time else time.perf_counter

    def turn(one: Callable[[], object]) -> float:
        times = []
        for _ in range(3):
            start = clock()
            one()
            times.append(clock() - start)
        return 1e3 * min(times)

    pairs: list[tuple[float, float]] = []
    end = time.perf_counter() + options.seconds
    while len(pairs) < 3 or time.perf_counter() < end:
        pairs.append((turn(standalone), turn(call)))
    alone, inside = (min(times) for times in zip(*pairs, strict=True))
    return alone, inside - alone


def _measure(name: str, folder: Path, output: Path, options: argparse.Namespace) -> bool:
    inputs, expected = (dict(np.load(folder / file)) for file in ("inputs.npz", "expected.npz"))
    settings = {"device": options.device, "precision": options.precision, "threads": options.threads}
    model = tfkiln.convert(folder, inputs=inputs, fallback=False, **settings)
    model.save(output)
    report = model.report()
    del model
    nodes = sum(segment.is_engine for segment in report.segments)
    ratio = _bytes_of(output) / _bytes_of(folder)
    print(f"{name}: {nodes} engine node, {report.share:.1%} of ops, {ratio:.3f}x the size", flush=True)
    engine = tfkiln.build(folder, inputs=inputs, **settings)
    is_right = True
    for loader, load in [("session", _in_session), ("Python", _in_python)]:
        trt.reset_counters()
        call = load(output, inputs)
        error = error_of({key: np.asarray(value) for key, value in call().items()}, expected)
        is_right &= error <= TOLERANCES[options.precision] and bool(trt.counters())
        alone, more = _compare(call, lambda: engine(inputs), options)
        print(
            f"  {loader:8} {alone:8.2f} ms alone, {more:+.3f} ms ({more / alone:+.1%}), error {error:.1e}",
            flush=True,
        )
        del call
        gc.collect()
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.converted", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*HEADLINE, _LARGE], default=list(HEADLINE))
    parser.add_argument(
        "--folder", type=Path, default=Path("build/workloads"), help="where workloads are kept"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=TOLERANCES, default="fp32")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each loader for")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    options = parser.parse_args()
    make_missing([name for name in options.models if name != _LARGE], options.folder, None)
    are_right = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, name) if name == _LARGE else options.folder / name
            if name == _LARGE:
                _make_large(folder)
            are_right.append(_measure(name, folder, Path(scratch, "converted"), options))
    return int(not all(are_right))


if __name__ == "__main__":
    sys.exit(main())
