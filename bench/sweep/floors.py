"""The sweep on a GPU, against the H100's floors. The CPU engine gives the expected outputs."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench import report
from bench.cases import Case, judge
from bench.turns import Result

BYTES_PER_MS = 3e9
# Without tensor cores, which FP32 accuracy rules out.
FLOPS_PER_MS = 67e9
# Builds are mostly compiling, so several go on at once. Nothing else runs while a case is timed.
_SIDE_BY_SIDE = 32
_CHECKED_ELEMENTS = 50_000
_TURN_SECONDS = 0.003


@dataclass
class _Built:
    result: Result
    engine: Any = None
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    moved_bytes: int = 0


def _sample(values: Any) -> Any:
    flat = np.asarray(values).reshape(-1)
    return flat[:: flat.size // _CHECKED_ELEMENTS | 1]


def _build(case: Case, device: str) -> _Built:
    built = _Built({"model": case.name, "batch": case.size, "precision": "fp32", "runner": "tfkiln"})
    try:
        inputs = case.inputs()
        expected = case.build(inputs, "cpu")(inputs)
        engine = built.engine = case.build(inputs, device)
        built.inputs = inputs if device == "cpu" else {key: engine.to_device(x) for key, x in inputs.items()}
        built.outputs = engine.run(built.inputs)
        built.moved_bytes = sum(values.nbytes for values in (*inputs.values(), *expected.values()))
        found, wanted = ({key: _sample(x[key]) for key in expected} for x in (built.outputs, expected))
        judge(built.result, found, wanted, case.tolerance)
    except Exception as error:
        built.result["failure"] = f"{type(error).__name__}: {error}"
    return built


def _time(built: _Built) -> None:
    def burst(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            built.engine.run(built.inputs, outputs=built.outputs)
        built.engine.synchronize()
        return (time.perf_counter() - start) / calls

    calls = 1 + int(_TURN_SECONDS / burst(1))
    milliseconds = 1e3 * min(burst(calls), burst(calls))
    kernels = report.kernel_rows(built.engine.profile(built.inputs))
    floor = max(built.moved_bytes / BYTES_PER_MS, sum(kernel["flops"] for kernel in kernels) / FLOPS_PER_MS)
    built.result |= {"ms": milliseconds, "floor_ms": floor, "kernels": kernels}


def measure(cases: Sequence[Case], device: str) -> Iterator[Result]:
    with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        for first in range(0, len(cases), _SIDE_BY_SIDE):
            for built in list(
                pool.map(lambda case: _build(case, device), cases[first : first + _SIDE_BY_SIDE])
            ):
                if "failure" not in built.result:
                    _time(built)
                yield built.result
