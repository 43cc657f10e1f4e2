"""Conversions that the native module leaves to NumPy: all but dense arrays of plain numbers."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError, UnsupportedError


def normalize(key: str, value: Any) -> NDArray[Any]:
    """Gives a dense array of native numbers or of bytes objects."""
    try:
        array = _as_array(value)
        if array.dtype.kind in "OSUT":
            return np.array([_as_bytes(item) for item in array.flat], dtype=object).reshape(array.shape)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f'the input "{key}" is not an array of numbers or of strings: {error}') from error
    if array.dtype.hasobject:
        raise InputError(f'the input "{key}" is a structured array; give each field as an input of its own')
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def as_bfloat16(bits: NDArray[np.uint16]) -> NDArray[Any]:
    try:
        return bits.view(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError as error:
        raise UnsupportedError("NumPy needs the package ml_dtypes to hold a bfloat16 output") from error


def _as_array(value: Any) -> NDArray[Any]:
    if isinstance(value, bytearray):
        value = bytes(value)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return np.asarray(value, dtype=object if isinstance(first, bytes | str) else None)


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes):
        return bytes(item)
    raise TypeError(f"it holds a {type(item).__name__}")
