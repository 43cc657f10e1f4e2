"""Recipes for the inputs of the sweep's graphs. Needs only NumPy."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bench.seeded import Array, Arrays, Noise, integers

MANIFEST = "sweep.json"
# What the first extent of an operand is multiplied by. A large tensor has about a million elements.
SIZES = {"small": 1 / 1000, "large": 1, "huge": 16}


@dataclass(frozen=True)
class Operand:
    kind: str
    """ "normal", "positive", "integers", "sorted", "boxes", or "words" of which each string has `words`."""
    shape: tuple[int, ...]
    dtype: str = "float32"
    limit: int = 0
    """How many different integers or words there are."""
    words: int = 1
    grows: bool = True

    def at(self, size: str) -> "Operand":
        first = max(1, round(self.shape[0] * SIZES[size])) if self.grows else self.shape[0]
        return replace(self, shape=(first, *self.shape[1:]))

    def of(self, dtype: str) -> "Operand":
        return replace(self, dtype=dtype)

    @property
    def fixed(self) -> "Operand":
        return replace(self, grows=False)


@lru_cache(maxsize=8)
def _values(operand: Operand, seed: int) -> Array:
    if operand.kind == "words":
        numbers = integers(seed, (*operand.shape, operand.words), 0, operand.limit).reshape(-1, operand.words)
        return np.array([b" ".join(b"Word%d" % n for n in row) for row in numbers]).reshape(operand.shape)
    if operand.kind in ("integers", "sorted"):
        values = integers(seed, operand.shape, 0, operand.limit)
        return (np.sort(values) if operand.kind == "sorted" else values).astype(operand.dtype)
    values = Noise(seed, operand.shape).values()
    if operand.kind == "positive":
        values = np.abs(values) + np.float32(0.1)
    elif operand.kind == "boxes":
        values = np.abs(values) / 5
        values[..., 2:] += values[..., :2]
    return values.astype(operand.dtype, copy=False)


def make_inputs(operands: list[Operand]) -> Arrays:
    return {f"x{position}:0": _values(operand, position) for position, operand in enumerate(operands)}
