"""ONNX Runtime, on what tf2onnx makes of the SavedModel."""

import os
import subprocess
import sys
from pathlib import Path

import onnxruntime

import onnx
from bench.runners import Job, Runner
from bench.seeded import Arrays


def converted(folder: Path) -> Path:
    """The workload as an ONNX file, which is kept beside it."""
    path = folder / "model.onnx"
    if not path.exists():
        draft = path.with_suffix(".draft")
        command = [sys.executable, "-m", "tf2onnx.convert", "--opset", "18", "--saved-model", str(folder)]
        done = subprocess.run([*command, "--output", str(draft)], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"tf2onnx failed: {done.stderr[-250:]}")
        draft.rename(path)
    return path


def _respell_gelu(graph: onnx.GraphProto) -> None:
    """tf2onnx leaves Keras's erfc(-x * c), which ONNX lacks, as it is. ONNX Runtime fuses 1 + erf(x / √2)."""
    producers = {node.output[0]: node for node in graph.node}
    for name, value in (("root_two", 2**0.5), ("one", 1)):
        graph.initializer.append(onnx.helper.make_tensor(name, onnx.TensorProto.FLOAT, [], [value]))
    for erfc in [node for node in graph.node if node.op_type == "Erfc"]:
        scale = producers[erfc.input[0]]
        (negate,) = (producers[name] for name in scale.input if name in producers)
        negate.op_type, scale.op_type, erfc.op_type = "Div", "Erf", "Add"
        negate.input.append("root_two")
        scale.input[:] = negate.output
        erfc.input.append("one")


class OnnxRuntime(Runner):
    @staticmethod
    def start(_: Job) -> str:
        return str(onnxruntime.__version__)

    def __init__(self, job: Job, inputs: Arrays) -> None:
        super().__init__(job, inputs)
        model = onnx.load(converted(job.folder))
        _respell_gelu(model.graph)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        # With a known batch it folds the shape arithmetic, and fuses more.
        for port in model.graph.input:
            for axis, extent in enumerate(port.type.tensor_type.shape.dim):
                extent.dim_value = inputs[port.name].shape[axis]
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self._keys = [port.name for port in self._session.get_outputs()]

    def call(self) -> Arrays:
        return dict(zip(self._keys, self._session.run(self._keys, self.inputs), strict=True))

    def call_from_host(self) -> Arrays:
        return self.call()
