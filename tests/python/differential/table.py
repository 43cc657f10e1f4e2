"""Declaring cases. Nothing here needs TensorFlow.

@cases
def products(draw):
    yield Case("MatMul", draw((2, 3)), const(draw((3, 4))), transpose_a=False)
"""

import functools
import importlib
import inspect
import os
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
COMPLEXES = ("complex64", "complex128")


@dataclass
class const:
    """An operand that is a Const node. A Python number or list is one too; an array is fed."""

    value: object


@dataclass
class many:
    """An operand that is a list of tensors."""

    items: list


@dataclass
class typed:
    """A fed array, converted in the graph to a dtype that NumPy lacks: "bfloat16", "quint8"."""

    array: np.ndarray
    dtype: str


class Case:
    """One node: its op, its operands in order, and its attributes."""

    def __init__(self, op, *operands, **attributes):
        self.ops = [op]
        self.operands = operands
        self.attributes = attributes
        self.build = None
        self.oracle = None
        self.outputs = None
        self.tolerance = 0
        self.error = None
        self.renames = {}

    @classmethod
    def graph(cls, ops, build, *operands):
        """Several nodes, among them all the `ops`: `build(tf, *tensors)` returns the outputs."""
        case = cls(ops[0], *operands)
        case.ops, case.build = list(ops), build
        return case

    def node(self, tf, *tensors):
        """Adds the node to the current graph."""
        make = getattr(tf.raw_ops, self.ops[0])
        return make(**dict(zip(inspect.signature(make).parameters, tensors, strict=False)), **self.attributes)

    def like(self, oracle):
        """For a node that TensorFlow cannot make or run here: `oracle(tf, *tensors)` computes the same."""
        self.oracle = oracle
        return self

    def renaming(self, renames):
        """For retired ops: once TensorFlow has run the graph, its ops that are keys get the other names."""
        self.renames = renames
        return self

    def first(self, count):
        """Compares only the first outputs, where TensorFlow leaves the others unspecified."""
        self.outputs = count
        return self

    def within(self, tolerance):
        """For where TensorFlow's own rounding error exceeds the dtype's usual tolerance."""
        self.tolerance = tolerance
        return self

    def fails(self, message):
        """TensorFlow must reject the case, and so must tfkiln, with this in its message."""
        self.error = message
        return self

    def __repr__(self):
        attributes = [f"{key}={value}" for key, value in self.attributes.items()]
        return f"{self.ops[0]}({', '.join([*map(_describe, self.operands), *attributes])})"


def _describe(operand):
    match operand:
        case np.ndarray() | np.generic():
            return f"{operand.dtype}{list(operand.shape)}"
        case const(value):
            return f"const {_describe(value)}"
        case typed(array, dtype):
            return f"{dtype}{list(array.shape)}"
        case many(items):
            return f"[{', '.join(map(_describe, items))}]"
    return repr(operand)


class Draw:
    """Seeded random values."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, shape, dtype="float32", low=None, high=None):
        """Small values, or uniform ones from `low` up to `high`."""
        if dtype == "bfloat16":
            return typed(self(shape, "float32", low, high), dtype)
        if dtype == "string":
            return np.asarray(self.rng.choice([b"", b"a", b"bc", b"d e", b"\xc3\xa9"], shape), "S3")
        kind = np.dtype(dtype).kind
        if kind == "c":
            return np.asarray(
                self(shape, "float64", low, high) + 1j * self(shape, "float64", low, high), dtype
            )
        if kind == "f":
            return np.asarray(self.rng.uniform(*((-2, 2) if low is None else (low, high)), shape), dtype)
        usual = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[kind]
        return np.asarray(self.rng.integers(*(usual if low is None else (low, high)), shape), dtype)

    def integer(self, low, high):
        """From `low` to `high` inclusive."""
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return bool(self.integer(0, 1))

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]

    def shape(self, rank=None, low=1, high=5):
        return [self.integer(low, high) for _ in range(self.integer(0, 4) if rank is None else rank)]

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def either(self, array):
        """Fed or constant."""
        return const(array) if self.flag() and not isinstance(array, typed) else array


def edges(dtype):
    """The values at which implementations tend to differ."""
    if np.dtype(dtype).kind == "f":
        return np.array(
            [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-3, 30, -30], dtype
        )
    limits = np.iinfo(dtype)
    values = [limits.min + 1, limits.max, 0, 1, -1, 2, -7, 7, 2**53 + 1, -(2**53) - 1]
    return np.array([value for value in values if limits.min <= value <= limits.max], dtype)


_generators = []


def cases(generator):
    """Registers a function that takes a Draw and yields cases."""
    _generators.append(generator)
    return generator


@functools.cache
def table():
    """The cases, by the first op of each."""
    for file in sorted(Path(__file__).parent.glob("cases_*.py")):
        importlib.import_module(f"{__package__}.{file.stem}")
    by_op = defaultdict(list)
    for generator in _generators:
        seed = [int(os.environ.get("TFKILN_SEED", 0)), zlib.crc32(generator.__name__.encode())]
        for case in generator(Draw(seed)):
            by_op[case.ops[0]].append(case)
    return dict(sorted(by_op.items()))
