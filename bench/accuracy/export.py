"""Writes a pretrained model as a GraphDef, with its data and TensorFlow's answers in FP32."""

import json
import zipfile
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from bench.accuracy import data
from bench.seeded import Array, Arrays
from bench.workloads import BERT_SEQUENCE

Tensor = Any
Constant = Callable[[Array], Tensor]


def _stored_as_halves(values: Array) -> Tensor:
    return tf.cast(tf.constant(values.astype(np.float16)), tf.float32)


def _resnet(weights: Arrays, constant: Constant) -> Tensor:
    def convolve(x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        padding = [[0, 0], *[[len(kernel) // 2] * 2] * 2, [0, 0]]
        x = tf.nn.conv2d(x, constant(kernel), stride, padding, name=name)
        moments = [weights[f"{norm}.{role}"] for role in ("running_mean", "running_var", "bias", "weight")]
        return tf.nn.batch_normalization(x, *moments, 1e-5)

    x = tf.nn.relu(
        convolve(tf.compat.v1.placeholder(tf.float32, [None, 224, 224, 3], "image"), "conv1", "bn1", 2)
    )
    x = tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 1], [1, 1], [0, 0]])
    for block in sorted(
        key.removesuffix(".conv1.weight") for key in weights if key.endswith(".conv1.weight")
    ):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in weights else (stride, 1)
        shortcut = x
        if f"{block}.downsample.0.weight" in weights:
            shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        for number, step in enumerate(strides, 1):
            x = convolve(x, f"{block}.conv{number}", f"{block}.bn{number}", step)
            x = tf.nn.relu(x + shortcut if number == len(strides) else x)
    return (
        tf.matmul(tf.reduce_mean(x, [1, 2]), constant(weights["fc.weight"].T), name="fc") + weights["fc.bias"]
    )


def _encoder(weights: Arrays, constant: Constant, heads: int) -> Tensor:
    def dense(x: Tensor, name: str) -> Tensor:
        return tf.matmul(x, constant(weights[f"{name}.weight"].T), name=name) + weights[f"{name}.bias"]

    def norm(x: Tensor, name: str) -> Tensor:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        gain, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return tf.nn.batch_normalization(x, mean, variance, shift, gain, 1e-12)

    ids = tf.compat.v1.placeholder(tf.int32, [None, None], "ids")
    mask = tf.compat.v1.placeholder(tf.float32, [None, None], "mask")
    batch, length = tf.unstack(tf.shape(ids))
    tables = {
        kind: weights[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position", "token_type")
    }
    x = tf.gather(constant(tables["word"]), ids) + constant(tables["position"][:BERT_SEQUENCE])[:length]
    x = norm(x + tables["token_type"][0], "embeddings")
    width = tables["word"].shape[1]
    for index in range(sum(key.endswith("query.bias") for key in weights)):
        layer = f"encoder.layer.{index}"
        query, key, value = (
            tf.transpose(
                tf.reshape(dense(x, f"{layer}.attention.self.{role}"), [batch, length, heads, -1]),
                [0, 2, 1, 3],
            )
            for role in ("query", "key", "value")
        )
        scores = tf.matmul(query, key, transpose_b=True) * (width // heads) ** -0.5
        mixed = tf.matmul(tf.nn.softmax(scores + (mask[:, None, None] - 1) * 1e9), value)
        mixed = tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [batch, length, width])
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        hidden = tf.nn.gelu(dense(x, f"{layer}.intermediate.dense"))
        x = norm(x + dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
    return x


def _tokenized_sentences(repository: str, root: Path) -> Arrays:
    """Those to check go by length, which keeps padding short."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_padding(length=BERT_SEQUENCE)
    calibration, checked = (
        np.array([tokenizer.encode(sentence).ids for sentence in part], np.int32)
        for part in data.collect_sentences(root)
    )
    return {
        "calibration": calibration,
        "checked": checked[np.argsort(np.count_nonzero(checked, axis=1), kind="stable")],
    }


def _load_weights(repository: str) -> Arrays:
    def modern(key: str) -> str:
        return key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")

    return {
        modern(key): values
        for key, values in load_file(hf_hub_download(repository, "model.safetensors")).items()
    }


def export(repository: str, root: Path, archive: Path, is_small: bool) -> None:
    """A small archive holds its matrices as FP16, and only the words that its sentences have."""
    weights = _load_weights(repository)
    build: Callable[[Arrays, Constant], Tensor] = _resnet
    if "conv1.weight" in weights:
        arrays = data.collect_photographs(root)
    else:
        arrays = _tokenized_sentences(repository, root)
        config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())
        build = partial(_encoder, heads=config["num_attention_heads"])
        if is_small:
            words = weights["embeddings.word_embeddings.weight"]
            words[~np.isin(np.arange(len(words)), np.concatenate(list(arrays.values())))] = 0
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        output = tf.identity(build(weights, _stored_as_halves if is_small else tf.constant), "output")
        answers = [
            data.summarize(batch, session.run(output, {f"{key}:0": values for key, values in batch.items()}))
            for batch in data.batches(arrays, "checked", 16)
        ]
    stored = BytesIO()
    np.savez(stored, expected=np.concatenate(answers), **arrays)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED if is_small else zipfile.ZIP_STORED) as out:
        out.writestr("model.pb", graph.as_graph_def().SerializeToString())
        out.writestr("data.npz", stored.getvalue())
