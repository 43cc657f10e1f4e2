"""Translates a functional Keras model into the steps that the peers run."""

from typing import Any

import keras
import numpy as np

from bench.network import Network, Step
from bench.seeded import Array, Noise

_PLAIN_OPS = {
    "Add": "add",
    "Multiply": "multiply",
    "Concatenate": "concatenate",
    "Dense": "dense",
    "Embedding": "embedding",
    "AddPositions": "add_positions",
    "PrependToken": "prepend_token",
    "FirstToken": "first_token",
}


def _window(layer: keras.Layer, size: tuple[int, int]) -> dict[str, Any]:
    padding = [[0, 0], [0, 0]]
    if layer.padding == "same":
        extents = zip(layer.input.shape[1:3], layer.output.shape[1:3], size, layer.strides, strict=True)
        totals = [max(0, (after - 1) * stride + window - before) for before, after, window, stride in extents]
        padding = [[total // 2, total - total // 2] for total in totals]
    return {"strides": layer.strides, "padding": padding}


def _scale_and_shift(layer: keras.Layer) -> tuple[Array, Array]:
    if isinstance(layer, keras.layers.Rescaling):
        return np.array(layer.scale), np.array(layer.offset)
    if isinstance(layer, keras.layers.Normalization):
        scale = 1 / np.sqrt(np.ravel(layer.variance))
        return scale, -np.ravel(layer.mean) * scale
    scale = (layer.gamma.numpy() if layer.scale else 1) / np.sqrt(
        layer.moving_variance.numpy() + layer.epsilon
    )
    return scale, layer.beta.numpy() - layer.moving_mean.numpy() * scale


class _Translator:
    def __init__(self, model: keras.Model, recipes: dict[str, Noise]) -> None:
        self.network = Network([], {}, dict(recipes))
        self._names = {id(tensor): key for key, tensor in model.input.items()}
        self._operands: list[str] = []
        for layer in model.layers:
            if not isinstance(layer, keras.layers.InputLayer):
                self._operands = [self._names[id(tensor)] for tensor in keras.tree.flatten(layer.input)]
                self._translate(layer)
                self._names[id(layer.output)] = self._operands[0]
        self.network.outputs = {key: self._names[id(tensor)] for key, tensor in model.output.items()}

    def _emit(self, op: str, weights: dict[str, str] | None = None, **options: Any) -> None:
        """Appends a step, whose output becomes the next one's operand."""
        output = f"{op}{len(self.network.steps)}"
        self.network.steps.append(Step(op, self._operands, output, weights or {}, options))
        self._operands = [output]

    def _translate(self, layer: keras.Layer) -> None:
        weights = {weight.name: weight.path for weight in layer.trainable_weights}
        match type(layer).__name__:
            case "Conv2D" | "DepthwiseConv2D" as kind:
                self._emit_conv(layer, weights, depthwise=kind != "Conv2D")
            case "SeparableConv2D":
                self._emit_conv(layer, {"kernel": weights.pop("depthwise_kernel")}, depthwise=True)
                weights["kernel"] = weights.pop("pointwise_kernel")
                self._emit("conv", weights, strides=(1, 1), padding=[[0, 0], [0, 0]], groups=1)
            case "Conv2DTranspose" if layer.padding == "valid":
                self._emit("conv_transpose", weights, strides=layer.strides)
            case "BatchNormalization" | "Rescaling" | "Normalization":
                scale, shift = _scale_and_shift(layer)
                self._emit("affine", self.network.keep(layer.name, kernel=scale, bias=shift))
            case "MaxPooling2D" | "AveragePooling2D" as kind:
                op = "max_pool" if kind == "MaxPooling2D" else "average_pool"
                self._emit(op, size=layer.pool_size, **_window(layer, layer.pool_size))
            case "GlobalAveragePooling2D":
                self._emit("mean", keep_axes=layer.keepdims)
            case "ZeroPadding2D":
                self._emit("pad", padding=layer.padding)
            case "Reshape":
                self._emit("reshape", shape=layer.target_shape)
            case "ReLU" if layer.max_value in (None, 6):
                self._emit("relu6" if layer.max_value else "relu")
            case "LayerNormalization":
                self._emit("layer_norm", weights, epsilon=layer.epsilon)
            case "MultiHeadAttention":
                self._emit_self_attention(layer)
            case "LSTM":
                self._emit("lstm", weights, sequences=layer.return_sequences)
                return
            case "Activation" | "Dropout":
                pass
            case kind:
                self._emit(_PLAIN_OPS[kind], weights)
        activation = getattr(layer, "activation", keras.activations.linear)
        if activation is not keras.activations.linear:
            self._emit(activation.__name__)

    def _emit_conv(self, layer: keras.Layer, weights: dict[str, str], depthwise: bool) -> None:
        groups = layer.input.shape[-1] if depthwise else layer.groups
        self._emit("conv", weights, groups=groups, **_window(layer, layer.kernel_size))

    def _emit_self_attention(self, layer: keras.Layer) -> None:
        weights = {
            f"{role}_{weight.name}": weight.path
            for role in ("query", "key", "value", "output")
            for weight in getattr(layer, f"{role}_dense").weights
        }
        self._operands = list(dict.fromkeys(self._operands))
        self._emit("attention", weights, heads=layer.num_heads)


def describe(model: keras.Model, recipes: dict[str, Noise]) -> Network:
    return _Translator(model, recipes).network
