"""Loads BERT's pretrained weights into Keras, and checks tfkiln against TensorFlow on real text."""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tfkiln
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from bench.export import answer
from bench.measure import TOLERANCES, error_of
from bench.models import DEPTH, bert_base
from bench.seeded import Array, Arrays
from bench.workloads import BERT_SEQUENCE

_MODEL = "google-bert/bert-base-uncased"
# Filling in the masked words shows that the weights went to the right places.
_TEXTS = [
    ("The capital of France is [MASK].", "It lies on the Seine, and about two million people live there."),
    ("She poured the tea into a [MASK] and drank it while it was still hot.", ""),
    ("Water freezes at zero degrees, and then we call it [MASK].", "Salt lowers that temperature."),
]


def _load_weights(model: keras.Model, weights: Arrays) -> None:
    def assign(layer: keras.Layer, *arrays: Array) -> None:
        for variable, array in zip(layer.weights, arrays, strict=True):
            variable.assign(array.reshape(variable.shape))

    def dense(layer: keras.Layer, name: str) -> None:
        assign(layer, weights[f"bert.{name}.weight"].T, weights[f"bert.{name}.bias"])

    def norm(layer: keras.Layer, name: str) -> None:
        assign(layer, weights[f"bert.{name}.LayerNorm.gamma"], weights[f"bert.{name}.LayerNorm.beta"])

    named = model.get_layer
    assign(named("words"), weights["bert.embeddings.word_embeddings.weight"])
    assign(named("types"), weights["bert.embeddings.token_type_embeddings.weight"])
    assign(named("positions"), weights["bert.embeddings.position_embeddings.weight"][:BERT_SEQUENCE])
    norm(named("embedding_norm"), "embeddings")
    for index in range(DEPTH):
        block, source = f"block{index}", f"encoder.layer.{index}"
        attention = named(f"{block}_attention")
        for role in ("query", "key", "value"):
            dense(getattr(attention, f"{role}_dense"), f"{source}.attention.self.{role}")
        dense(attention.output_dense, f"{source}.attention.output.dense")
        norm(named(f"{block}_attention_norm"), f"{source}.attention.output")
        dense(named(f"{block}_expand"), f"{source}.intermediate.dense")
        dense(named(f"{block}_project"), f"{source}.output.dense")
        norm(named(f"{block}_output_norm"), f"{source}.output")
    dense(named("pooler"), "pooler.dense")


def _likeliest_words(states: Array, weights: Arrays) -> Array:
    """The ids that BERT's own language-model head picks."""
    head = "cls.predictions.transform"
    x = keras.ops.gelu(
        states @ weights[f"{head}.dense.weight"].T + weights[f"{head}.dense.bias"], False
    ).numpy()
    x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    x = x * weights[f"{head}.LayerNorm.gamma"] + weights[f"{head}.LayerNorm.beta"]
    scores = x @ weights["bert.embeddings.word_embeddings.weight"].T + weights["cls.predictions.bias"]
    return np.asarray(scores.argmax(-1))


def main() -> int:
    weights = load_file(hf_hub_download(_MODEL, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json"))
    tokenizer.enable_padding(length=BERT_SEQUENCE)
    encodings = [tokenizer.encode(first, second or None) for first, second in _TEXTS]
    fields = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}
    inputs = {
        key: np.array([getattr(row, name) for row in encodings], np.int32) for key, name in fields.items()
    }
    model = bert_base()
    _load_weights(model, weights)
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False)
        expected = answer(Path(folder), inputs)
        engine = tfkiln.build(folder)
        outputs = engine(inputs)
    is_masked = inputs["input_ids"] == tokenizer.token_to_id("[MASK]")
    for (text, _), word in zip(
        _TEXTS, _likeliest_words(outputs["sequence_output"][is_masked], weights), strict=True
    ):
        print(text.replace("MASK", tokenizer.id_to_token(word)))
    error = error_of(outputs, expected)
    print(f"Relative error against TensorFlow on {engine.device}: {error:.1e}")
    return int(error > TOLERANCES["fp32"])


if __name__ == "__main__":
    sys.exit(main())
