"""Gives a Keras model seeded weights under which it behaves like a trained one.

Activations keep a sane scale, the output depends on the input, and rounding errors do not grow from layer
to layer. Keras's own initial weights fail the first two; unit batch norms with calibrated statistics fail
the third.
"""

import math
from collections.abc import Iterator

import keras
from keras import layers

from bench.seeded import Arrays, Noise

_RESIDUAL_GAIN = 0.4


def _parts(layer: keras.Layer) -> Iterator[keras.Layer]:
    if isinstance(layer, keras.Model):
        for inner in layer.layers:
            yield from _parts(inner)
    else:
        yield layer


def _fan_in(layer: keras.Layer, weight: keras.Variable) -> int:
    if isinstance(layer, layers.DepthwiseConv2D) or weight.name == "depthwise_kernel":
        return math.prod(weight.shape[:2])
    if isinstance(layer, layers.Conv2DTranspose):
        return int(math.prod(weight.shape) / layer.filters / math.prod(layer.strides))
    if isinstance(layer, layers.MultiHeadAttention):
        return int(layer.output.shape[-1])
    return math.prod(weight.shape[:-1])


def _distribution(layer: keras.Layer, weight: keras.Variable, ends_branch: bool) -> tuple[float, float]:
    """The weight's mean and standard deviation."""
    gain = _RESIDUAL_GAIN if ends_branch else 1.0
    if weight.name == "gamma":
        return gain, 0.1 * gain
    if weight.name == "beta" and isinstance(layer, layers.BatchNormalization):
        # A batch norm after a ReLU that is off half the time amplifies errors by a fifth, at each layer.
        return (0.0, 0.1) if ends_branch else (0.7, 0.3)
    if weight.name == "embeddings":
        return 0.0, 1.0 if isinstance(layer, layers.Embedding) else 0.3
    if not weight.name.endswith("kernel"):
        return 0.0, 0.05
    if isinstance(layer, layers.MultiHeadAttention) and "attention_output" not in weight.path:
        gain = 1.2
    if getattr(layer, "activation", None) is keras.activations.relu:
        gain *= math.sqrt(2)
    return 0.0, gain / math.sqrt(_fan_in(layer, weight))


def _branch_ends(parts: list[keras.Layer]) -> set[str]:
    """The names of the layers whose output is added to a residual stream."""
    producer = {id(layer.output): layer for layer in parts}
    position = {layer.name: index for index, layer in enumerate(parts)}
    ends = set()
    for add in (layer for layer in parts if isinstance(layer, layers.Add)):
        terms = [producer[id(term)] for term in add.input if id(term) in producer]
        last = max(reversed(terms), key=lambda term: position[term.name], default=add)
        ends.add(producer[id(last.input)].name if isinstance(last, layers.Dropout) else last.name)
    return ends


def _calibrate(model: keras.Model, parts: list[keras.Layer], inputs: Arrays) -> None:
    """Sets each batch norm's statistics to those of `inputs`, by one training pass without dropout."""
    norms = [layer for layer in parts if isinstance(layer, layers.BatchNormalization)]
    if not norms:
        return
    for norm in norms:
        norm.momentum = 0.0
    for layer in parts:
        if isinstance(layer, layers.Dropout):
            layer.rate = 0.0
    model(inputs, training=True)


def initialize(model: keras.Model, calibration: Arrays) -> dict[str, Noise]:
    """Sets the weights of a model meant for inference. Returns the seeded ones' recipes by variable path."""
    parts = list(_parts(model))
    ends = _branch_ends(parts)
    recipes: dict[str, Noise] = {}
    for layer in parts:
        for weight in layer.trainable_weights:
            mean, deviation = _distribution(layer, weight, layer.name in ends)
            recipes[weight.path] = Noise(1000 + len(recipes), tuple(weight.shape), mean, deviation)
            weight.assign(recipes[weight.path].values())
    _calibrate(model, parts, calibration)
    return recipes
