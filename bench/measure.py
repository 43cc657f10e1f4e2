"""The check and the stopwatch that tfkiln and every peer go through."""

import math
import statistics
import time
from collections.abc import Callable

import numpy as np

from bench.seeded import Arrays

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 3e-2, "int8": 1e-1, "fp8": 1e-1}

_REPEAT_SECONDS = 0.02
_WARM_UP_CALLS = 3


def error_of(outputs: Arrays, expected: Arrays) -> float:
    """The worst output's relative L2 error, or a tenth of the worst element's share of the largest value."""
    errors = []
    for key, wanted in expected.items():
        found = outputs[key]
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"{key} is {found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}")
        difference = found - wanted
        errors.append(np.linalg.norm(difference) / np.linalg.norm(wanted))
        errors.append(np.abs(difference).max() / np.abs(wanted).max() / 10)
    return float(np.nan_to_num(np.max(errors), nan=math.inf))


def milliseconds(
    call: Callable[[], object], wait: Callable[[], object] = lambda: None, repeats: int = 9
) -> float:
    """The time of one call: the median over bursts of back-to-back calls, each ended by `wait`."""

    def burst(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    burst(1)
    calls = math.ceil(_REPEAT_SECONDS / burst(_WARM_UP_CALLS))
    burst(calls)
    return 1e3 * statistics.median(burst(calls) for _ in range(repeats))
