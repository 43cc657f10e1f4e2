"""XLA, through JAX."""

import functools
import os
from collections.abc import Callable
from typing import Any

# Otherwise the first process would take most of the GPU's memory.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.network import Network, Step, grouped_kernel, load_for_inference
from bench.runners import Job, Runner
from bench.seeded import Arrays

_DTYPES = {"fp32": jnp.float32, "tf32": jnp.float32, "fp16": jnp.float16, "bf16": jnp.bfloat16}
# The layouts of cuDNN, so that no run has to transpose a kernel.
_LAYOUT = ("NHWC", "OHWI", "NHWC")

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "relu": jax.nn.relu,
    "relu6": jax.nn.relu6,
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "add": lambda *terms: functools.reduce(jnp.add, terms),
    "multiply": jnp.multiply,
    "concatenate": lambda *parts: jnp.concatenate(parts, -1),
    "first_token": lambda x: x[:, 0],
}


class _Layer:
    """One step. The method named after its op computes it."""

    def __init__(self, step: Step, weights: dict[str, Array], use_cudnn: bool) -> None:
        self.options, self.weights, self.use_cudnn = step.options, weights, use_cudnn

    def _biased(self, x: Array) -> Array:
        return x + self.weights["bias"] if "bias" in self.weights else x

    def _window(self) -> tuple[Any, ...]:
        padding = [(0, 0), *map(tuple, self.options["padding"]), (0, 0)]
        return (1, *self.options["size"], 1), (1, *self.options["strides"], 1), padding

    def conv(self, x: Array) -> Array:
        strides, padding, groups = (self.options[key] for key in ("strides", "padding", "groups"))
        y = lax.conv_general_dilated(x, self.weights["kernel"], strides, padding, None, None, _LAYOUT, groups)
        return self._biased(y)

    def conv_transpose(self, x: Array) -> Array:
        y = lax.conv_transpose(
            x, self.weights["kernel"], self.options["strides"], "VALID", transpose_kernel=True
        )
        return self._biased(y)

    def max_pool(self, x: Array) -> Any:
        return lax.reduce_window(x, -np.inf, lax.max, *self._window())

    def average_pool(self, x: Array) -> Any:
        counts = lax.reduce_window(jnp.ones_like(x[:1, :, :, :1]), 0.0, lax.add, *self._window())
        return lax.reduce_window(x, 0.0, lax.add, *self._window()) / counts

    def pad(self, x: Array) -> Array:
        return jnp.pad(x, [(0, 0), *self.options["padding"], (0, 0)])

    def mean(self, x: Array) -> Array:
        return x.mean((1, 2), keepdims=self.options["keep_axes"])

    def reshape(self, x: Array) -> Array:
        return x.reshape(len(x), *self.options["shape"])

    def affine(self, x: Array) -> Array:
        return self._biased(x * self.weights["kernel"])

    def dense(self, x: Array) -> Array:
        return self._biased(x @ self.weights["kernel"])

    def layer_norm(self, x: Array) -> Array:
        standard = jax.nn.standardize(x.astype(jnp.float32), epsilon=self.options["epsilon"])
        return (standard * self.weights["gamma"] + self.weights["beta"]).astype(x.dtype)

    def embedding(self, ids: Array) -> Array:
        return self.weights["embeddings"][ids]

    def add_positions(self, x: Array) -> Array:
        return x + self.weights["embeddings"]

    def prepend_token(self, x: Array) -> Array:
        return jnp.concatenate([jnp.broadcast_to(self.weights["embeddings"], x[:, :1].shape), x], 1)

    def attention(self, x: Array, mask: Array | None = None) -> Array:
        batch, length, _ = x.shape
        query, key, value = jnp.unstack(
            self.dense(x).reshape(batch, length, 3, self.options["heads"], -1), axis=2
        )
        if mask is not None:
            mask = jnp.broadcast_to(mask[:, None] != 0, (batch, 1, length, length))
        implementation: Any = "cudnn" if self.use_cudnn else "xla"
        y = jax.nn.dot_product_attention(query, key, value, mask=mask, implementation=implementation)
        return y.reshape(x.shape) @ self.weights["output_kernel"] + self.weights["output_bias"]

    def lstm(self, x: Array) -> Array:
        def advance(state: tuple[Array, Array], projected: Array) -> tuple[tuple[Array, Array], Array]:
            hidden, cell = state
            entry, forget, update, out = jnp.split(
                projected + hidden @ self.weights["recurrent_kernel"], 4, -1
            )
            cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(entry) * jnp.tanh(update)
            hidden = jax.nn.sigmoid(out) * jnp.tanh(cell)
            return (hidden, cell), hidden

        zeros = jnp.zeros((len(x), len(self.weights["recurrent_kernel"])), x.dtype)
        (last, _), states = lax.scan(advance, (zeros, zeros), self.dense(x).swapaxes(0, 1), unroll=True)
        return states.swapaxes(0, 1) if self.options["sequences"] else last


def _weights(network: Network, step: Step, dtype: Any) -> Arrays:
    weights = network.weights_of(step)
    if step.op == "conv":
        weights["kernel"] = grouped_kernel(weights["kernel"], step.options["groups"]).transpose(3, 0, 1, 2)
    return {role: values.astype(dtype, "C") for role, values in weights.items()}


class Xla(Runner):
    @staticmethod
    def start(job: Job) -> str:
        jax.config.update("jax_platforms", job.device)
        if job.precision == "fp32":
            jax.config.update("jax_default_matmul_precision", "highest")
        jax.devices()
        return str(jax.__version__)

    def __init__(self, job: Job, inputs: Arrays) -> None:
        super().__init__(job, inputs)
        network, dtype = load_for_inference(job.folder), _DTYPES[job.precision]
        use_cudnn = job.on_gpu and dtype != jnp.float32

        def forward(weights: list[dict[str, Array]], fed: dict[str, Array]) -> dict[str, Array]:
            values = {key: x.astype(dtype) if x.dtype == jnp.float32 else x for key, x in fed.items()}
            for step, own in zip(network.steps, weights, strict=True):
                function = _FUNCTIONS.get(step.op) or getattr(_Layer(step, own, use_cudnn), step.op)
                values[step.output] = function(*(values[name] for name in step.inputs))
            return {key: values[name].astype(jnp.float32) for key, name in network.outputs.items()}

        self._weights = jax.device_put([_weights(network, step, dtype) for step in network.steps])
        self._inputs = jax.device_put(inputs)
        self._forward = jax.jit(forward)
        self.call()
        self.wait()

    def call(self) -> None:
        self._outputs = self._forward(self._weights, self._inputs)

    def wait(self) -> None:
        jax.block_until_ready(self._outputs)

    def call_from_host(self) -> Arrays:
        outputs: Arrays = jax.device_get(self._forward(self._weights, jax.device_put(self.inputs)))
        return outputs
