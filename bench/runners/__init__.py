"""The ways to run a workload. Each is imported only in the process that uses it."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.seeded import Arrays

# Name -> module, class, and the package that must be installed.
RUNNERS = {
    "tfkiln": ("kiln", "Kiln", "tfkiln"),
    "torch.compile": ("pytorch", "Compiled", "torch"),
    "cudnn": ("pytorch", "Eager", "torch"),
    "xla": ("xla", "Xla", "jax"),
    "tensorflow": ("tensor_flow", "TensorFlow", "tensorflow"),
    "openvino": ("open_vino", "OpenVino", "openvino"),
    "onnxruntime": ("onnx_runtime", "OnnxRuntime", "onnxruntime"),
}


@dataclass(frozen=True)
class Job:
    """One runner on one cell of the table."""

    runner: str
    folder: Path
    batch: int
    precision: str
    device: str
    timed: bool = True
    profile: bool = False

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"


class Runner(ABC):
    """Constructing one compiles the model for `inputs` and puts them on the device."""

    def __init__(self, job: Job, inputs: Arrays) -> None:
        self.job = job
        self.inputs = inputs

    @staticmethod
    @abstractmethod
    def start(job: Job) -> str:
        """Initialises the library, outside the build time, and returns its version."""

    @abstractmethod
    def call(self) -> object:
        """Starts one run, from inputs on the device to outputs on the device."""

    def wait(self) -> None:  # noqa: B027
        """Returns once every run has finished."""

    @abstractmethod
    def call_from_host(self) -> Arrays:
        """One whole run, from host memory to host memory."""

    def outputs_to_check(self) -> dict[str, Arrays]:
        """The outputs of each way to run, by a name for it."""
        return {"host": self.call_from_host()}

    def details(self) -> dict[str, Any]:
        """Further figures for the results file."""
        return {}


def runner_class(name: str) -> type[Runner]:
    module, class_name, _ = RUNNERS[name]
    found: type[Runner] = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
    return found
