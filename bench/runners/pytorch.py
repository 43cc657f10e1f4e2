"""PyTorch under a CUDA graph: compiled by Inductor, or calling cuDNN's fused convolutions."""

import os
from typing import Any

# Cells compile side by side, so each keeps to one core. Inductor reads these when it is imported.
os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_FREEZING": "1"}

import torch

from bench.network import Network, load_for_inference
from bench.runners import Job, Runner
from bench.runners.torch_network import TorchNetwork, fuse_for_cudnn
from bench.seeded import Arrays

_DTYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_WARM_UP_CALLS = 3


class Eager(Runner):
    @staticmethod
    def start(job: Job) -> str:
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job.precision == "tf32"
        if job.on_gpu:
            torch.set_num_threads(1)
            torch.zeros(1, device="cuda")
        return str(torch.__version__)

    def __init__(self, job: Job, inputs: Arrays) -> None:
        super().__init__(job, inputs)
        self._model = self._prepare(load_for_inference(job.folder))
        self._inputs = {key: torch.tensor(values, device=job.device) for key, values in inputs.items()}
        self._outputs = self._model(self._inputs)
        self._graph = self._capture() if job.on_gpu else None

    def _module(self, network: Network) -> Any:
        return TorchNetwork(network, _DTYPES[self.job.precision]).to(self.job.device)

    def _prepare(self, network: Network) -> Any:
        if self.job.on_gpu:
            fuse_for_cudnn(network)
        return self._module(network)

    def _capture(self) -> torch.cuda.CUDAGraph:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):
                self._model(self._inputs)
        torch.cuda.synchronize()
        # From here on the peak is that of a run, not of cuDNN's search for algorithms.
        torch.cuda.reset_peak_memory_stats()
        with torch.cuda.graph(graph, stream=stream):
            self._outputs = self._model(self._inputs)
        return graph

    def call(self) -> None:
        if self._graph:
            self._graph.replay()
        else:
            self._outputs = self._model(self._inputs)

    def wait(self) -> None:
        if self._graph:
            torch.cuda.synchronize()

    def call_from_host(self) -> Arrays:
        for key, values in self.inputs.items():
            self._inputs[key].copy_(torch.from_numpy(values), non_blocking=True)
        self.call()
        return {key: values.cpu().numpy() for key, values in self._outputs.items()}

    def details(self) -> dict[str, Any]:
        return {"memory_bytes": torch.cuda.max_memory_allocated()} if self._graph else {}


class Compiled(Eager):
    def _prepare(self, network: Network) -> Any:
        return torch.compile(self._module(network), dynamic=False)
