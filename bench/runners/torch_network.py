"""A Network as a PyTorch module. Images stay NHWC, so convolutions see channels-last tensors."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.network import Network, Step, grouped_kernel
from bench.seeded import Array


def _parameter(step: Step, role: str, values: Array) -> nn.Parameter:
    """A weight in the layout that PyTorch runs fastest."""
    if role == "kernel" and step.op in ("conv", "conv_transpose"):
        kernel = torch.tensor(grouped_kernel(values, step.options.get("groups", 1))).permute(3, 2, 0, 1)
        return nn.Parameter(kernel.clone(memory_format=torch.channels_last))
    if role.endswith("kernel") and step.op != "affine":
        return nn.Parameter(torch.tensor(values).T.contiguous())
    return nn.Parameter(torch.tensor(values))


def _padded(x: Tensor, padding: list[list[int]], value: float = 0.0) -> tuple[Tensor, list[int]]:
    """NCHW `x`, padded here only if the library's own symmetric padding, also returned, cannot do it."""
    (top, bottom), (left, right) = padding
    if (top, left) == (bottom, right):
        return x.permute(0, 3, 1, 2), [top, left]
    return functional.pad(x, (0, 0, left, right, top, bottom), value=value).permute(0, 3, 1, 2), [0, 0]


class _Layer(nn.Module):  # type: ignore[misc]
    """One step. The method named after its op computes it."""

    kernel: Tensor
    bias: Tensor | None
    gamma: Tensor
    beta: Tensor
    embeddings: Tensor
    output_kernel: Tensor
    output_bias: Tensor

    def __init__(self, network: Network, step: Step) -> None:
        super().__init__()
        self.op, self.options = step.op, step.options
        self.register_parameter("bias", None)
        for role, values in network.weights_of(step).items():
            self.register_parameter(role, _parameter(step, role, values))

    def forward(self, *operands: Tensor) -> Any:
        if self.op in _FUNCTIONS:
            return _FUNCTIONS[self.op](*operands)
        return getattr(self, self.op)(*operands)

    def conv(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x, padding = _padded(x, self.options["padding"])
        window = (self.options["strides"], padding, (1, 1), self.options["groups"])
        if not self.options.get("relu"):
            y = functional.conv2d(x, self.kernel, self.bias, *window)
        elif residual is None:
            y = torch.cudnn_convolution_relu(x, self.kernel, self.bias, *window)
        else:
            y = torch.cudnn_convolution_add_relu(
                x, self.kernel, residual.permute(0, 3, 1, 2), 1, self.bias, *window
            )
        return y.permute(0, 2, 3, 1)

    def conv_transpose(self, x: Tensor) -> Tensor:
        y = functional.conv_transpose2d(
            x.permute(0, 3, 1, 2), self.kernel, self.bias, self.options["strides"]
        )
        return y.permute(0, 2, 3, 1)

    def max_pool(self, x: Tensor) -> Tensor:
        x, padding = _padded(x, self.options["padding"], -torch.inf)
        return functional.max_pool2d(x, self.options["size"], self.options["strides"], padding).permute(
            0, 2, 3, 1
        )

    def average_pool(self, x: Tensor) -> Tensor:
        x, padding = _padded(x, self.options["padding"])
        y = functional.avg_pool2d(
            x, self.options["size"], self.options["strides"], padding, count_include_pad=False
        )
        return y.permute(0, 2, 3, 1)

    def pad(self, x: Tensor) -> Tensor:
        rows, columns = self.options["padding"]
        return functional.pad(x, (0, 0, *columns, *rows))

    def mean(self, x: Tensor) -> Tensor:
        return x.mean((1, 2), keepdim=self.options["keep_axes"])

    def reshape(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], *self.options["shape"])

    def affine(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        return torch.addcmul(self.bias, x, self.kernel)

    def dense(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.kernel, self.bias)

    def layer_norm(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.gamma, self.beta, self.options["epsilon"])

    def embedding(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.embeddings)

    def add_positions(self, x: Tensor) -> Tensor:
        return x + self.embeddings

    def prepend_token(self, x: Tensor) -> Tensor:
        return torch.cat([self.embeddings.expand(x.shape[0], -1, -1), x], 1)

    def attention(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        query, key, value = self.dense(x).unflatten(-1, (3, self.options["heads"], -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(
            query, key, value, None if mask is None else mask[:, None] != 0
        )
        return functional.linear(y.transpose(1, 2).flatten(2), self.output_kernel, self.output_bias)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "relu": functional.relu,
    "relu6": functional.relu6,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "add": lambda *terms: functools.reduce(torch.add, terms),
    "multiply": torch.mul,
    "concatenate": lambda *parts: torch.cat(parts, -1),
    "first_token": lambda x: x[:, 0],
}


class _Lstm(nn.Module):  # type: ignore[misc]
    def __init__(self, network: Network, step: Step) -> None:
        super().__init__()
        weights = {role: torch.tensor(values) for role, values in network.weights_of(step).items()}
        self.sequences = step.options["sequences"]
        self.cells = nn.LSTM(len(weights["kernel"]), len(weights["recurrent_kernel"]), batch_first=True)
        self.cells.load_state_dict(
            {
                "weight_ih_l0": weights["kernel"].T,
                "weight_hh_l0": weights["recurrent_kernel"].T,
                "bias_ih_l0": weights["bias"],
                "bias_hh_l0": torch.zeros_like(weights["bias"]),
            }
        )

    def forward(self, x: Tensor) -> Any:
        states, _ = self.cells(x)
        return states if self.sequences else states[:, -1]


class TorchNetwork(nn.Module):  # type: ignore[misc]
    """Takes and returns float32, as the SavedModel does, and computes in `dtype`."""

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.wiring = [(step.inputs, step.output) for step in network.steps]
        self.outputs = network.outputs
        self.layers = nn.ModuleList(
            (_Lstm if step.op == "lstm" else _Layer)(network, step) for step in network.steps
        )
        self.to(dtype).eval().requires_grad_(False)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        values = {key: x.to(self.dtype) if x.is_floating_point() else x for key, x in inputs.items()}
        for layer, (operands, output) in zip(self.layers, self.wiring, strict=True):
            values[output] = layer(*[values[name] for name in operands])
        return {key: values[name].float() for key, name in self.outputs.items()}


def fuse_for_cudnn(network: Network) -> None:
    """Marks each convolution that cuDNN can run together with its ReLU and residual."""
    sums_before_relu = {step.inputs[0] for step in network.steps if step.op == "relu"}

    def fuse(_: Network, first: Step, second: Step) -> Step | None:
        if first.op != "conv" or first.options["groups"] != 1 or first.options.get("relu"):
            return None
        if second.op == "relu":
            return replace(first, options=first.options | {"relu": True})
        if second.op == "add" and second.output in sums_before_relu and len(first.inputs) == 1:
            (residual,) = set(second.inputs) - {first.output}
            return replace(first, inputs=[*first.inputs, residual])
        return None

    network.merge(fuse)
