"""Options as users may spell them, in the form that the native module takes."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._errors import InputError


def tags(given: str | Iterable[str] | None) -> list[str]:
    return given.split(",") if isinstance(given, str) else list(given or ())


def samples(inputs: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None) -> list[Mapping[str, Any]]:
    return [] if inputs is None else [inputs] if isinstance(inputs, Mapping) else list(inputs)


def count(option: str, value: int) -> int:
    if not 0 <= operator.index(value) < 2**63:
        raise InputError(f"{option} is {value}; expected a count from 0 to 2**63 - 1")
    return value


def names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def named_ranges(
    shape: Mapping[str, Sequence[int | tuple[int, int]]] | None,
) -> list[tuple[str, list[tuple[int, int]]]]:
    return [(key, _ranges(key, extents)) for key, extents in (shape or {}).items()]


def _ranges(key: str, extents: Sequence[int | tuple[int, int]]) -> list[tuple[int, int]]:
    try:
        pairs = [extent if isinstance(extent, tuple | list) else (extent, extent) for extent in extents]
        return [(operator.index(low), operator.index(high)) for low, high in pairs]
    except (TypeError, ValueError):
        raise InputError(
            f'the shape for "{key}" is {extents!r}; expected sizes or (low, high) pairs'
        ) from None
