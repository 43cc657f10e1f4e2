"""Measures what surrounds the kernels: a tiny call, a whole process, a build, and how builds scale."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tfkiln

from bench.measure import milliseconds
from bench.provision import make_missing
from bench.seeded import Array, Noise

# A child starts out with its parent's peak memory, so a small process stands between this one and it.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""
_REPEATS = 3


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU time), {self.megabytes:.0f} MB"


def _cost(*words: str | Path) -> Cost:
    """Of a tfkiln command on the CPU, as a whole process: the least of each figure over a few runs."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, "tfkiln", *words, "--device", "cpu"]
    lines = [subprocess.check_output(command, text=True).splitlines()[-1] for _ in range(_REPEATS)]
    return Cost(*np.array([line.split() for line in lines], float).min(axis=0))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(tag: int, value: int | str | bytes) -> bytes:
    """Of a protobuf message."""
    if isinstance(value, int):
        return _varint(tag << 3) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(tag << 3 | 2) + _varint(len(content)) + content


def _node(name: str, op: str, *inputs: str, **attributes: bytes) -> bytes:
    """A float32 node, as a field of a GraphDef."""
    attributes["T" if inputs else "dtype"] = _field(6, 1)
    entries = [_field(5, _field(1, key) + _field(2, value)) for key, value in attributes.items()]
    return _field(1, b"".join([_field(1, name), _field(2, op), *(_field(3, x) for x in inputs), *entries]))


def _shape(*extents: int) -> bytes:
    return b"".join(_field(2, _field(1, extent)) for extent in extents)


def _constant(name: str, array: Array) -> bytes:
    tensor = _field(1, 1) + _field(2, _shape(*array.shape)) + _field(4, array.tobytes())
    return _node(name, "Const", value=_field(8, tensor))


def _residual_layers(layers: int, width: int) -> Iterator[bytes]:
    """Five nodes to a layer."""
    yield _node("x0", "Placeholder", shape=_field(7, _shape(1, width)))
    for i in range(layers):
        yield _constant(f"weight{i}", Noise(i, (width, width), 0, 0.1 / width).values())
        yield _node(f"product{i}", "MatMul", f"x{i}", f"weight{i}")
        yield _node(f"gate{i}", "Tanh", f"product{i}")
        yield _node(f"gated{i}", "Mul", f"gate{i}", f"x{i}")
        yield _node(f"x{i + 1}", "AddV2", f"x{i}", f"gated{i}")


def _write(path: Path, layers: int, width: int) -> Path:
    with path.open("wb") as file:
        file.writelines(_residual_layers(layers, width))
    return path


def _tiny_call(scratch: Path, _options: argparse.Namespace) -> None:
    model = _write(scratch / "tiny.pb", 1, 4)
    report = json.loads(subprocess.check_output(["tfkiln", "bench", model, "--device", "cpu", "--json"]))
    engine, x = tfkiln.build(model, device="cpu"), np.ones((1, 4), np.float32)
    from_cpp, from_python = report["host_to_host"]["median_ms"], milliseconds(lambda: engine(x0=x))
    print(f"a tiny call: {1e3 * from_cpp:.2f} µs from C++, {1e3 * from_python:.2f} µs from Python")


def _resnet50(scratch: Path, options: argparse.Namespace) -> None:
    make_missing(["resnet50"], options.folder, options.packed)
    model, engine = options.folder / "resnet50", scratch / "resnet50.kiln"
    print("ResNet50, build:", _cost("build", model, "--inputs", model / "inputs.npz", "-o", engine))
    run = _cost("run", engine, "--inputs", model / "inputs.npz", "-o", scratch / "out.npz")
    report = json.loads(subprocess.check_output(["tfkiln", "inspect", engine, "--json"]))
    print(f"ResNet50, run: {run}, {1e6 * run.megabytes / report['engine']['weight_bytes']:.2f}x the weights")


def _scaling(scratch: Path, options: argparse.Namespace) -> None:
    sizes = {
        "10,000 to 100,000 nodes": [(2_000, 8), (20_000, 8)],
        "42 to 420 MB of weights": [(10, 1024), (100, 1024)],
    }
    for title, pair in sizes.items():
        models = [_write(scratch / f"model{i}.pb", *size) for i, size in enumerate(pair)]
        for command in options.commands:
            small, large = (_cost(command, model, "-o", scratch / command) for model in models)
            print(
                f"{command}, {title}: {small} to {large}: {large.seconds / small.seconds:.1f}x the time, "
                f"{large.cpu_seconds / small.cpu_seconds:.1f}x the CPU time, "
                f"{large.megabytes / small.megabytes:.1f}x the memory"
            )


_PARTS: dict[str, Callable[[Path, argparse.Namespace], None]] = {
    "call": _tiny_call,
    "resnet50": _resnet50,
    "scaling": _scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.costs", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--commands", nargs="+", choices=("build", "convert"), default=["build", "convert"])
    parser.add_argument(
        "--folder", type=Path, default=Path("build/workloads"), help="where workloads are kept"
    )
    parser.add_argument("--packed", type=Path, help="rebuild workloads from these archives")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            _PARTS[part](Path(scratch), options)


if __name__ == "__main__":
    main()
