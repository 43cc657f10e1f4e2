"""The workloads, their inputs and TensorFlow's answers to them. Needs only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bench.seeded import Arrays, Noise, integers, pictures

# TensorFlow answers this many distinct samples; a larger batch repeats them in a shuffled order.
SAMPLES = 8
SAMPLE_SEED = 1
# The samples that 8-bit engines are calibrated on, none of which is checked.
RANGE_SEEDS = (3, 4)
ANSWERS_FILE = "answers.npz"

BERT_SEQUENCE = 128
BERT_LONGEST_SEQUENCE = 512
BERT_VOCABULARY = 30522
RECOMMENDER_TABLE_ROWS = [100 * 2 ** (table % 11) + table for table in range(36)]
RECOMMENDER_NUMBERS = 13
LSTM_SEQUENCE = 80
LSTM_VOCABULARY = 20000
MLP_FEATURES = 100


def _images(seed: int, size: int = 224, centre: float = 128, scale: float = 1 / 128) -> Arrays:
    return {"image": (pictures(seed, SAMPLES, size) - centre) * scale}


def _sentence_pairs(seed: int) -> Arrays:
    shape = (SAMPLES, BERT_SEQUENCE)
    lengths = integers((seed, 0), (SAMPLES, 1), BERT_SEQUENCE // 4, BERT_SEQUENCE)
    lengths[-1] = BERT_SEQUENCE
    positions = np.arange(BERT_SEQUENCE)
    mask = positions < lengths
    return {
        "input_ids": (integers((seed, 1), shape, 1, BERT_VOCABULARY) * mask).astype(np.int32),
        "token_type_ids": ((positions >= lengths // 2) & mask).astype(np.int32),
        "attention_mask": mask.astype(np.int32),
    }


def _clicks(seed: int) -> Arrays:
    ids = {
        f"id{table}": integers((seed, table), (SAMPLES,), 0, rows)
        for table, rows in enumerate(RECOMMENDER_TABLE_ROWS)
    }
    return {"numbers": Noise(seed, (SAMPLES, RECOMMENDER_NUMBERS)).values(), **ids}


def _tokens(seed: int) -> Arrays:
    return {"tokens": integers(seed, (SAMPLES, LSTM_SEQUENCE), 0, LSTM_VOCABULARY).astype(np.int32)}


def _features(seed: int) -> Arrays:
    return {"features": Noise(seed, (SAMPLES, MLP_FEATURES)).values()}


@dataclass(frozen=True)
class Workload:
    samples: Callable[[int], Arrays]
    """Seed -> SAMPLES rows of each input."""
    batches: tuple[int, ...] = (1, 8, 128)


HEADLINE = {
    "resnet50": Workload(partial(_images, scale=1)),
    "mobilenet_v2": Workload(_images),
    "efficientnet_b0": Workload(partial(_images, centre=0, scale=1)),
    "bert_base": Workload(_sentence_pairs),
    "vit_b16": Workload(_images),
}
WIDTH = {
    "recommender": Workload(_clicks, (37, 1024)),
    "lstm": Workload(_tokens, (3, 64)),
    "unet": Workload(partial(_images, size=160), (3, 16)),
    "mlp": Workload(_features, (5, 512)),
    "densenet121": Workload(_images, (3, 32)),
    "inception_v3": Workload(partial(_images, size=299), (5, 32)),
    "xception": Workload(partial(_images, size=299), (3, 32)),
}
# The same networks, exported with their sequence or image axes left open. They have no peers.
OPEN = {f"{name}_open": HEADLINE[name] for name in ("bert_base", "resnet50", "mobilenet_v2")}
# For comparison with MLPerf's figures.
MLPERF = {"resnet50_v1_5": Workload(partial(_images, scale=1), (128, 256, 512))}
WORKLOADS = HEADLINE | WIDTH | OPEN | MLPERF


def read_arrays(path: Path) -> Arrays:
    with np.load(path) as archive:
        return dict(archive)


def load_batch(folder: Path, batch: int) -> tuple[Arrays, Arrays]:
    """The inputs and expected outputs of the workload that was made in `folder`."""
    rows = np.arange(batch) % SAMPLES
    if batch > SAMPLES:
        rows = rows[np.argsort(integers(batch, (batch,), 0, 2**31), kind="stable")]
    samples = WORKLOADS[folder.name].samples(SAMPLE_SEED)
    answers = read_arrays(folder / ANSWERS_FILE)
    return (
        {key: values[rows] for key, values in samples.items()},
        {key: values[rows] for key, values in answers.items()},
    )
