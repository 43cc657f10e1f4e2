"""The workloads' architectures, in Keras 3. Each takes and returns a dictionary of tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import layers, ops

from bench import workloads

Tensor = Any

_WIDTH, _HEADS, DEPTH = 768, 12, 12


class AddPositions(layers.Layer):  # type: ignore[misc]
    """Adds a learnt vector to each position of a sequence."""

    def build(self, shape: tuple[int, ...]) -> None:
        length = shape[1] or workloads.BERT_LONGEST_SEQUENCE
        self.embeddings = self.add_weight(shape=(length, shape[2]), initializer="zeros", name="embeddings")

    def call(self, tokens: Tensor) -> Tensor:
        return tokens + (self.embeddings if tokens.shape[1] else self.embeddings[: ops.shape(tokens)[1]])

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


class PrependToken(layers.Layer):  # type: ignore[misc]
    """Puts a learnt token in front of each sequence."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.embeddings = self.add_weight(shape=(1, 1, shape[-1]), initializer="zeros", name="embeddings")

    def call(self, tokens: Tensor) -> Tensor:
        token = ops.broadcast_to(self.embeddings, (ops.shape(tokens)[0], 1, tokens.shape[-1]))
        return ops.concatenate([token, tokens], axis=1)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], shape[1] + 1, shape[2])


class FirstToken(layers.Layer):  # type: ignore[misc]
    def call(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0]


def _image(size: int | None = 224) -> Tensor:
    return keras.Input((size, size, 3), name="image")


def application(family: str, size: int | None = 224) -> keras.Model:
    """A member of Keras Applications that gives logits."""
    image = _image(size)
    model = getattr(keras.applications, family)(input_tensor=image, weights=None, classifier_activation=None)
    return keras.Model({"image": image}, {"logits": model.output}, name=model.name)


def resnet50_v1_5() -> keras.Model:
    """MLPerf's ResNet-50, which strides in its 3x3 convolutions. Keras's does so in the 1x1 before them."""

    def convolve(x: Tensor, features: int, size: int, stride: int = 1) -> Tensor:
        if size > 1:
            x = layers.ZeroPadding2D(size // 2)(x)
        return layers.BatchNormalization()(layers.Conv2D(features, size, stride, use_bias=False)(x))

    image = _image()
    x = layers.ReLU()(convolve(image, 64, 7, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            shortcut = convolve(x, 4 * width, 1, stride) if block == 0 else x
            x = layers.ReLU()(convolve(layers.ReLU()(convolve(x, width, 1)), width, 3, stride))
            x = layers.ReLU()(layers.Add()([shortcut, convolve(x, 4 * width, 1)]))
    logits = layers.Dense(1000)(layers.GlobalAveragePooling2D()(x))
    return keras.Model({"image": image}, {"logits": logits}, name="resnet50_v1_5")


def _self_attention(x: Tensor, name: str, dropout: float, mask: Tensor = None) -> Tensor:
    attention = layers.MultiHeadAttention(_HEADS, _WIDTH // _HEADS, dropout=dropout, name=f"{name}_attention")
    return attention(x, x, attention_mask=mask)


def _feed_forward(x: Tensor, name: str) -> Tensor:
    x = layers.Dense(4 * _WIDTH, activation="gelu", name=f"{name}_expand")(x)
    return layers.Dense(_WIDTH, name=f"{name}_project")(x)


def bert_base(sequence: int | None = workloads.BERT_SEQUENCE) -> keras.Model:
    inputs = {
        key: keras.Input((sequence,), dtype="int32", name=key)
        for key in ("input_ids", "token_type_ids", "attention_mask")
    }
    norm = partial(layers.LayerNormalization, epsilon=1e-12)
    words = layers.Embedding(workloads.BERT_VOCABULARY, _WIDTH, name="words")(inputs["input_ids"])
    types = layers.Embedding(2, _WIDTH, name="types")(inputs["token_type_ids"])
    x = norm(name="embedding_norm")(AddPositions(name="positions")(layers.Add()([words, types])))
    mask = layers.Reshape((1, sequence or -1))(inputs["attention_mask"])
    for name in (f"block{index}" for index in range(DEPTH)):
        x = norm(name=f"{name}_attention_norm")(layers.Add()([x, _self_attention(x, name, 0.1, mask)]))
        x = norm(name=f"{name}_output_norm")(layers.Add()([x, _feed_forward(x, name)]))
    pooled = layers.Dense(_WIDTH, activation="tanh", name="pooler")(FirstToken()(x))
    return keras.Model(inputs, {"sequence_output": x, "pooled_output": pooled}, name="bert_base")


def vit_b16() -> keras.Model:
    image = _image()
    norm = partial(layers.LayerNormalization, epsilon=1e-6)
    x = layers.Conv2D(_WIDTH, 16, strides=16, name="patches")(image)
    x = AddPositions(name="positions")(PrependToken()(layers.Reshape((14 * 14, _WIDTH))(x)))
    for name in (f"block{index}" for index in range(DEPTH)):
        x = layers.Add()([x, _self_attention(norm()(x), name, 0.0)])
        x = layers.Add()([x, _feed_forward(norm()(x), name)])
    logits = layers.Dense(1000, name="head")(FirstToken()(norm()(x)))
    return keras.Model({"image": image}, {"logits": logits}, name="vit_b16")


def _perceptron(x: Tensor, *widths: int) -> Tensor:
    for width in widths:
        x = layers.Dense(width, activation="relu")(x)
    return x


def recommender() -> keras.Model:
    """Embeddings of many categorical features, a cross network and a deep tower."""
    inputs = {"numbers": keras.Input((workloads.RECOMMENDER_NUMBERS,), name="numbers")}
    features = [_perceptron(inputs["numbers"], 128, 64)]
    for table, rows in enumerate(workloads.RECOMMENDER_TABLE_ROWS):
        ids = inputs[f"id{table}"] = keras.Input((), dtype="int64", name=f"id{table}")
        features.append(layers.Embedding(rows, 16 if rows < 5000 else 32)(ids))
    x = joined = layers.Concatenate()(features)
    for _ in range(2):
        crossed = layers.Dense(joined.shape[-1])(layers.Dense(128, use_bias=False)(x))
        x = layers.Add()([x, layers.Multiply()([joined, crossed])])
    return keras.Model(inputs, {"logits": layers.Dense(4)(_perceptron(x, 512, 256))}, name="recommender")


def lstm() -> keras.Model:
    tokens = keras.Input((workloads.LSTM_SEQUENCE,), dtype="int32", name="tokens")
    x = layers.Embedding(workloads.LSTM_VOCABULARY, 128)(tokens)
    x = layers.LSTM(256)(layers.LSTM(256, return_sequences=True)(x))
    return keras.Model({"tokens": tokens}, {"logits": layers.Dense(20)(x)}, name="lstm")


def unet() -> keras.Model:
    def block(x: Tensor, channels: int) -> Tensor:
        for _ in range(2):
            x = layers.Conv2D(channels, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    x = image = _image(160)
    skips = []
    for channels in (32, 64, 128, 256):
        skips.append(block(x, channels))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 512)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = block(layers.Concatenate()([skip, x]), skip.shape[-1])
    return keras.Model({"image": image}, {"logits": layers.Conv2D(1, 1)(x)}, name="unet")


def mlp() -> keras.Model:
    features = keras.Input((workloads.MLP_FEATURES,), name="features")
    logits = layers.Dense(10)(_perceptron(features, 256, 256, 64))
    return keras.Model({"features": features}, {"logits": logits}, name="mlp")


BUILDERS: dict[str, Callable[[], keras.Model]] = {
    "resnet50": partial(application, "ResNet50"),
    "mobilenet_v2": partial(application, "MobileNetV2"),
    "efficientnet_b0": partial(application, "EfficientNetB0"),
    "bert_base": bert_base,
    "vit_b16": vit_b16,
    "recommender": recommender,
    "lstm": lstm,
    "unet": unet,
    "mlp": mlp,
    "densenet121": partial(application, "DenseNet121"),
    "inception_v3": partial(application, "InceptionV3", 299),
    "xception": partial(application, "Xception", 299),
    "resnet50_v1_5": resnet50_v1_5,
    "bert_base_open": partial(bert_base, None),
    "resnet50_open": partial(application, "ResNet50", None),
    "mobilenet_v2_open": partial(application, "MobileNetV2", None),
}
