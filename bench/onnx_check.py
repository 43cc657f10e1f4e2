"""Checks an ONNX file, and runs it."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import onnx
from bench.seeded import Arrays


class MatMul(OpRun):  # type: ignore[misc]
    """The reference evaluator's own gives float32 for bfloat16."""

    def _run(self, a: NDArray[Any], b: NDArray[Any]) -> tuple[NDArray[Any]]:
        return ((a @ b).astype(a.dtype),)


class Erf(OpRun):  # type: ignore[misc]
    """The reference evaluator's own rounds to float32."""

    def _run(self, x: NDArray[Any]) -> tuple[NDArray[Any]]:
        return (np.vectorize(math.erf, otypes=[x.dtype])(x),)


def checked(path: str | Path) -> Callable[[Arrays], list[NDArray[Any]]]:
    """Gives a function from the model's inputs to its outputs."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Q/DQ nodes run as they are written: its 8-bit kernels saturate on some processors, and its rewrites of
    # activations do not know FP8.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    try:
        session = onnxruntime.InferenceSession(
            path, options, disabled_optimizers=["ClipQuantRewrite", "ReluQuantRewrite"]
        )
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        # On the CPU, ONNX Runtime lacks kernels for bfloat16 and some for float64.
        session = ReferenceEvaluator(str(path), new_ops=[MatMul, Erf])
    return lambda inputs: list(session.run(None, inputs))
