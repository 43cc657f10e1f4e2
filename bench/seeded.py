"""Random arrays that are the same, bit for bit, on every machine and NumPy release.

NumPy keeps only its raw bit streams stable, not its distributions, so everything here is made from raw
PCG64 words with integer and correctly rounded arithmetic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

# The standard deviation of the sum of two uniform 16-bit integers.
_PAIR_DEVIATION = 2**16 / math.sqrt(6)


def _words(seed: int | Sequence[int], count: int) -> Array:
    raw = np.random.PCG64(seed).random_raw((count + 1) // 2)
    return raw.astype("<u8", copy=False).view("<u4")[:count]


def integers(seed: int | Sequence[int], shape: Sequence[int], low: int, high: int) -> Array:
    """int64 values from `low` up to but excluding `high`."""
    return (_words(seed, math.prod(shape)) % (high - low)).astype(np.int64).reshape(shape) + low


@dataclass(frozen=True)
class Noise:
    """A recipe for float32 values with a triangular distribution."""

    seed: int
    shape: Sequence[int]
    mean: float = 0.0
    deviation: float = 1.0

    def values(self) -> Array:
        halves = _words(self.seed, math.prod(self.shape)).view("<i2")
        values: Array = np.add(halves[0::2], halves[1::2], dtype=np.float32)
        values *= np.float32(self.deviation / _PAIR_DEVIATION)
        values += np.float32(self.mean)
        return values.reshape(self.shape)


def pictures(seed: int, count: int, size: int) -> Array:
    """RGB values from 0 to 255 with detail at every scale, as photographs have.

    White noise would not do: it averages out, so that every picture would get nearly the same answer.
    """
    total = np.full((count, size, size, 3), 128)
    for cells in (1, 2, 4, 7, 14, 28, 56, size):
        contrast = 56 if cells <= 7 else 24
        patches = integers((seed, cells), (count, cells, cells, 3), -contrast, contrast + 1)
        cell_of = np.arange(size) * cells // size
        total += patches[:, cell_of][:, :, cell_of]
    return total.clip(0, 255).astype(np.float32)
