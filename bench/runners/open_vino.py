"""OpenVINO, reading the SavedModel itself."""

import openvino

from bench.runners import Job, Runner
from bench.seeded import Arrays
from bench.workloads import ANSWERS_FILE, read_arrays


class OpenVino(Runner):
    @staticmethod
    def start(_: Job) -> str:
        return str(openvino.__version__)

    def __init__(self, job: Job, inputs: Arrays) -> None:
        super().__init__(job, inputs)
        core = openvino.Core()
        model = core.read_model(job.folder)
        model.reshape({key: values.shape for key, values in inputs.items()})
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        self._request = core.compile_model(model, "CPU", hints).create_infer_request()
        self._keys = list(read_arrays(job.folder / ANSWERS_FILE))

    def call(self) -> Arrays:
        outputs = self._request.infer(self.inputs, share_inputs=True)
        return {key: outputs[key] for key in self._keys}

    def call_from_host(self) -> Arrays:
        return self.call()
