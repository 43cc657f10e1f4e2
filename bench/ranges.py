"""Builds a model once for a range of shapes, and measures how it serves shapes that it has not seen."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tfkiln

from bench.measure import TOLERANCES, error_of, milliseconds
from bench.provision import make_missing
from bench.seeded import Arrays, Noise, integers
from bench.workloads import BERT_LONGEST_SEQUENCE, BERT_VOCABULARY, OPEN

Sizes = tuple[int, ...]
Report = dict[str, Any]

_BERT_INPUTS = ("input_ids", "token_type_ids", "attention_mask")


@dataclass(frozen=True)
class Subject:
    """A workload, and the range of each of its open axes."""

    name: str
    ranges: list[tuple[int, int]]

    @staticmethod
    def of(name: str, batch: int | None, size: int | None) -> "Subject":
        if name == "bert_base_open":
            return Subject(name, [(1, batch or 64), (8, size or BERT_LONGEST_SEQUENCE)])
        return Subject(name, [(1, batch or 8), (96, size or 512), (96, size or 512)])

    def profile(self) -> dict[str, list[int | tuple[int, int]]]:
        if len(self.ranges) == 2:
            return {key: [*self.ranges] for key in _BERT_INPUTS}
        return {"image": [*self.ranges, 3]}

    def random_sizes(self, count: int) -> list[Sizes]:
        """Every other one is drawn geometrically, since few uniform draws are small."""
        fractions = integers(7, (count, len(self.ranges)), 0, 2**20) / 2**20
        low, beyond = np.array(self.ranges).T + np.array([[0], [1]])
        sizes = low + (beyond - low) * fractions
        sizes[1::2] = low * (beyond / low) ** fractions[1::2]
        return [tuple(row) for row in sizes.astype(int).tolist()]

    def inputs(self, sizes: Sizes) -> Arrays:
        if len(sizes) == 3:
            deviation = 60 if self.name == "resnet50_open" else 0.5
            return {"image": Noise(1, (*sizes, 3), 0, deviation).values()}
        mask = np.arange(sizes[1]) < integers(2, (sizes[0], 1), 1, sizes[1] + 1)
        values = (integers(3, sizes, 1, BERT_VOCABULARY), integers(4, sizes, 0, 2), mask)
        return {key: array.astype(np.int32) for key, array in zip(_BERT_INPUTS, values, strict=True)}


def _placed(engine: tfkiln.Engine, inputs: Arrays) -> dict[str, Any]:
    on_gpu = engine.device.startswith("cuda")
    return {key: engine.to_device(array) if on_gpu else array for key, array in inputs.items()}


def _one_call_ms(engine: tfkiln.Engine, inputs: dict[str, Any]) -> float:
    start = time.perf_counter()
    engine(inputs)
    engine.synchronize()
    return 1e3 * (time.perf_counter() - start)


def _settled(engine: tfkiln.Engine, arrays: Arrays) -> tuple[float, Arrays]:
    """The time of a call in ms, and its outputs."""
    inputs = _placed(engine, arrays)
    outputs = engine(inputs)
    ms = milliseconds(lambda: engine.run(inputs, outputs=outputs), engine.synchronize, repeats=5)
    return ms, {key: np.asarray(value) for key, value in outputs.items()}


def _megabytes(engine: tfkiln.Engine) -> dict[str, int]:
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    held = {"engine": engine.memory_bytes, "process": resident_pages * 4096}
    if engine.device.startswith("cuda"):
        import torch

        free, total = torch.cuda.mem_get_info()
        held["gpu"] = total - free
    return {key: round(count / 1e6) for key, count in held.items()}


def _serve(engine: tfkiln.Engine, subject: Subject, shapes: list[Sizes]) -> Report:
    compiled = engine.counters.kernels_compiled
    calls, memory = [], {0: _megabytes(engine)}
    for done, sizes in enumerate(shapes, 1):
        inputs, before = _placed(engine, subject.inputs(sizes)), engine.counters.kernels_compiled
        first, second = _one_call_ms(engine, inputs), _one_call_ms(engine, inputs)
        kernels = engine.counters.kernels_compiled - before
        calls.append({"sizes": sizes, "first_ms": first, "second_ms": second, "kernels": kernels})
        if done % max(1, len(shapes) // 4) == 0:
            memory[done] = _megabytes(engine)
    return {"kernels": engine.counters.kernels_compiled - compiled, "calls": calls, "megabytes": memory}


def _print_serving(report: Report) -> None:
    calls = report["calls"]
    print(f"  {len(calls)} shapes compiled {report['kernels']} kernels")
    for title, times in {
        "first call": [call["first_ms"] for call in calls],
        "first less second": [call["first_ms"] - call["second_ms"] for call in calls],
    }.items():
        print(f"  {title}: median {statistics.median(times):.1f} ms, most {max(times):.1f} ms")
    for call in sorted(calls, key=lambda call: -call["first_ms"])[:5]:
        print("    {sizes}: {first_ms:.1f} ms, then {second_ms:.1f} ms; {kernels} kernels".format(**call))
    for done, held in report["megabytes"].items():
        print(f"  MB after {done} shapes: " + ", ".join(f"{key} {count}" for key, count in held.items()))


def _measure(subject: Subject, options: argparse.Namespace) -> Report:
    folder = options.folder / subject.name
    start = time.perf_counter()
    engine = tfkiln.build(folder, device=options.device, precision=options.precision, shape=subject.profile())
    seconds, kernels = time.perf_counter() - start, engine.counters.kernels_compiled
    print(f"{subject.name} for {subject.ranges} on {engine.device}: {seconds:.1f} s, {kernels} kernels")
    if options.saved:
        with tempfile.TemporaryDirectory() as scratch:
            engine.save(Path(scratch, "model.kiln"))
            del engine
            start = time.perf_counter()
            engine = tfkiln.load(Path(scratch, "model.kiln"), device=options.device)
        print(f"  loaded in {time.perf_counter() - start:.1f} s, {engine.counters.kernels_compiled} kernels")
    shapes = subject.random_sizes(options.shapes)
    report = {"model": subject.name, "build_seconds": seconds, **_serve(engine, subject, shapes)}
    _print_serving(report)
    report["compared"] = []
    for sizes in shapes[: options.compared]:
        inputs = subject.inputs(sizes)
        exact = tfkiln.build(folder, device=options.device, precision=options.precision, inputs=inputs)
        (ms, outputs), (exact_ms, expected) = _settled(engine, inputs), _settled(exact, inputs)
        error = error_of(outputs, expected)
        report["compared"].append({"sizes": sizes, "ms": ms, "exact_ms": exact_ms, "error": error})
        print(f"  {sizes}: {ms:.3f} ms, {ms / exact_ms:.2f}x its own engine's; error {error:.1e}", flush=True)
    return report


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.ranges", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=OPEN, default=["bert_base_open", "resnet50_open"])
    parser.add_argument(
        "--folder", type=Path, default=Path("build/workloads"), help="where workloads are kept"
    )
    parser.add_argument("--packed", type=Path, help="rebuild workloads from these archives")
    parser.add_argument("--device", default="cuda" if shutil.which("nvidia-smi") else "cpu")
    parser.add_argument("--precision", choices=TOLERANCES, help="default: fp16 on a GPU, else fp32")
    parser.add_argument("--batch", type=int, help="the largest; default: 64 for BERT, else 8")
    parser.add_argument("--size", type=int, help="the longest sequence or image side; default: 512")
    parser.add_argument("--shapes", type=int, default=200, help="how many random shapes to run")
    parser.add_argument("--compared", type=int, default=10, help="how many also get an engine of their own")
    parser.add_argument("--saved", action="store_true", help="serve from a saved and loaded engine")
    parser.add_argument("-o", "--output", type=Path, help="also write every measurement as JSON")
    options = parser.parse_args()
    options.precision = options.precision or ("fp32" if options.device == "cpu" else "fp16")
    make_missing(options.models, options.folder, options.packed)
    reports = []
    for name in options.models:
        reports.append(_measure(Subject.of(name, options.batch, options.size), options))
        if options.output:
            options.output.write_text(json.dumps(reports))
    errors = [row["error"] for report in reports for row in report["compared"]]
    return int(max(errors, default=0) > TOLERANCES[options.precision])


if __name__ == "__main__":
    sys.exit(main())
