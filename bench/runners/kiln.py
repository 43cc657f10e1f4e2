"""tfkiln, through its Python API. On a GPU, PyTorch only lends the device memory."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tfkiln

from bench.measure import milliseconds
from bench.report import kernel_rows
from bench.runners import Job, Runner
from bench.seeded import Arrays
from bench.workloads import RANGE_SEEDS, WORKLOADS


class Kiln(Runner):
    @staticmethod
    def start(job: Job) -> str:
        if job.on_gpu:
            import torch

            torch.zeros(1, device="cuda")
        return str(tfkiln.__version__)

    def __init__(self, job: Job, inputs: Arrays) -> None:
        super().__init__(job, inputs)
        self._details: dict[str, Any] = {}
        free_before = self._free_gpu_bytes()
        self._engine = self._build()
        self._inputs: dict[str, Any] = inputs
        self._outputs: dict[str, Any] = self._engine(inputs)
        self._stream: int | None = None
        if job.on_gpu:
            self._details["gpu_bytes"] = free_before - self._free_gpu_bytes()
            self._move_to_gpu()

    def _build(self) -> tfkiln.Engine:
        job = self.job
        options: dict[str, Any] = {"inputs": self.inputs}
        if job.precision in ("int8", "fp8"):
            # Neither calibration nor the guard may see the inputs that are checked.
            options = {
                "calibration": map(WORKLOADS[job.folder.name].samples, RANGE_SEEDS),
                "shape": {key: values.shape for key, values in self.inputs.items()},
            }
        return tfkiln.build(job.folder, device=job.device, precision=job.precision, **options)

    def _free_gpu_bytes(self) -> int:
        if not self.job.on_gpu:
            return 0
        import torch

        return int(torch.cuda.mem_get_info()[0])

    def _move_to_gpu(self) -> None:
        import torch

        self._inputs = {key: torch.from_numpy(values).cuda() for key, values in self._inputs.items()}
        self._outputs = {
            key: torch.from_numpy(values).cuda().zero_() for key, values in self._outputs.items()
        }
        self._torch_stream = torch.cuda.Stream()
        self._stream = self._torch_stream.cuda_stream
        torch.cuda.synchronize()

    def call(self) -> object:
        return self._engine.run(self._inputs, outputs=self._outputs, stream=self._stream)

    def wait(self) -> None:
        self._engine.synchronize(self._stream)

    def call_from_host(self) -> Arrays:
        return dict(self._engine(self.inputs))

    def outputs_to_check(self) -> dict[str, Arrays]:
        outputs = super().outputs_to_check() | {"loaded": self._call_saved_copy()}
        if self.job.on_gpu:
            self.call()
            self.wait()
            outputs["device"] = {key: values.cpu().numpy() for key, values in self._outputs.items()}
        return outputs

    def _call_saved_copy(self) -> Arrays:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.kiln")
            self._engine.save(path)
            start = time.perf_counter()
            outputs = tfkiln.load(path, device=self.job.device)(self.inputs)
            self._details |= {"load_seconds": time.perf_counter() - start, "file_bytes": path.stat().st_size}
        return dict(outputs)

    def _time_bare_copies(self) -> float:
        """The inputs from NumPy's memory to the device and the outputs back, with nothing between."""
        import torch

        copies = [(self._inputs[key], torch.from_numpy(values)) for key, values in self.inputs.items()]
        copies += [(values.cpu(), values) for values in self._outputs.values()]

        def copy_all() -> None:
            for target, source in copies:
                target.copy_(source, non_blocking=True)
            torch.cuda.synchronize()

        return milliseconds(copy_all)

    def _time_callers(self, callers: int) -> float:
        """The time for each batch, from host memory to host memory, with several calls in flight."""
        calls = 2 * callers
        with ThreadPoolExecutor(callers) as pool:
            return (
                milliseconds(lambda: list(pool.map(self._engine, [self.inputs] * calls)), repeats=3) / calls
            )

    def details(self) -> dict[str, Any]:
        details = self._details | {"memory_bytes": self._engine.memory_bytes, "hardware": self._engine.device}
        if self.job.precision != "fp32":
            report = self._engine.precision_report()
            details["eight_bit_share"] = report.eight_bit_share
            details["lifted"] = [layer.name for layer in report.layers if layer.is_lifted]
        if self.job.on_gpu and self.job.timed:
            start = time.perf_counter()
            self._build()
            details["rebuild_seconds"] = time.perf_counter() - start
            details |= {"copies_ms": self._time_bare_copies(), "overlapped_ms": self._time_callers(4)}
        if self.job.profile:
            details["kernels"] = kernel_rows(self._engine.profile(self._inputs))
        return details
