"""Exports workloads to ONNX, and checks them with ONNX's checker and, against TensorFlow, in ONNX Runtime."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import tfkiln

import onnx
from bench.measure import TOLERANCES, error_of
from bench.onnx_check import checked
from bench.provision import make_missing
from bench.workloads import HEADLINE, RANGE_SEEDS, WORKLOADS, load_batch

_BATCHES = (1, 3)


def _export(folder: Path, precision: str, path: Path) -> None:
    is_quantized = precision in ("int8", "fp8")
    sample = WORKLOADS[folder.name].samples(RANGE_SEEDS[0]) if is_quantized else None
    tfkiln.build(folder, device="cpu", precision=precision, inputs=sample).export_onnx(path, inputs=sample)


def _error(path: Path, folder: Path, outputs: list[str]) -> float:
    run = checked(path)
    batches = (load_batch(folder, batch) for batch in _BATCHES)
    return max(
        error_of(dict(zip(outputs, run(inputs), strict=True)), expected) for inputs, expected in batches
    )


def check(folder: Path, precision: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.onnx"
        start = time.process_time()
        _export(folder, precision, path)
        seconds = time.process_time() - start
        graph = onnx.load(path).graph
        ops = Counter(node.op_type for node in graph.node)
        error = _error(path, folder, [output.name for output in graph.output])
        cells = (
            ops.total(),
            ops["Transpose"],
            f"{path.stat().st_size / 1e6:.0f}",
            f"{seconds:.1f}",
            f"{error:.1e}",
        )
    print(f"| {folder.name} | {precision} | {' | '.join(map(str, cells))} |", flush=True)
    return error <= TOLERANCES[precision]


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.onnx_export", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(HEADLINE))
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=["fp32"])
    parser.add_argument(
        "--folder", type=Path, default=Path("build/workloads"), help="where workloads are kept"
    )
    options = parser.parse_args()
    make_missing(options.models, options.folder, None)
    print("| Model | Precision | Nodes | Transposes | MB | Export, core-seconds | Error |")
    passed = [
        check(options.folder / name, precision) for precision in options.precisions for name in options.models
    ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
