"""Runs several requests in one call of an engine, where that gives each the answer it would get alone."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error
from ._native import Engine

Arrays = dict[str, NDArray[Any]]
RowShapes = tuple[tuple[str, tuple[int, ...]], ...]


def row_count(request: Arrays) -> int:
    """Zero unless all inputs have the same first extent."""
    extents = {array.shape[:1] for array in request.values()}
    return next(iter(extents.pop()), 0) if len(extents) == 1 else 0


class Batcher:
    def __init__(self, engine: Engine, max_rows: int, assume_independent_rows: bool) -> None:
        self.engine = engine
        self._max_rows = max_rows
        self._assume_independent_rows = assume_independent_rows
        self._is_proven = functools.lru_cache(maxsize=1024)(self._prove)

    def can_merge(self, request: Arrays) -> bool:
        if not 0 < row_count(request) < self._max_rows:
            return False
        return self._assume_independent_rows or self._is_proven(_row_shapes(request))

    def run(self, requests: Sequence[Arrays]) -> list[Arrays | Error]:
        """Gives each request's outputs or its own error. All must be such as `can_merge` accepts."""
        results: dict[int, Arrays | Error] = {}
        for group in self._groups(requests):
            results.update(zip(group, self._run_together([requests[i] for i in group]), strict=True))
        return [results[position] for position in range(len(requests))]

    def _prove(self, shapes: RowShapes) -> bool:
        try:
            # An array with no elements passes for any dtype.
            return self.engine.has_independent_rows({key: np.empty((0, *shape)) for key, shape in shapes})
        except Error:
            return False  # The request will fail by itself, with the right message.

    def _groups(self, requests: Sequence[Arrays]) -> Iterator[list[int]]:
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for position, request in enumerate(requests):
            alike[_row_shapes(request), tuple(array.dtype for array in request.values())].append(position)
        for positions in alike.values():
            group: list[int] = []
            for position in positions:
                if sum(row_count(requests[i]) for i in (*group, position)) > self._max_rows:
                    yield group
                    group = []
                group.append(position)
            yield group

    def _run_alone(self, request: Arrays) -> Arrays | Error:
        try:
            return self.engine(request)
        except Error as error:
            return error

    def _run_together(self, requests: Sequence[Arrays]) -> list[Arrays | Error]:
        if len(requests) > 1:
            ends = np.cumsum([row_count(request) for request in requests])
            merged = {key: np.concatenate([request[key] for request in requests]) for key in requests[0]}
            outputs = self._run_alone(merged)
            if not isinstance(outputs, Error) and row_count(outputs) == ends[-1]:
                parts = zip(*(np.split(array, ends[:-1]) for array in outputs.values()), strict=True)
                return [dict(zip(outputs, part, strict=True)) for part in parts]
        # One bad request must not fail the others.
        return [self._run_alone(request) for request in requests]


def _row_shapes(request: Arrays) -> RowShapes:
    return tuple((key, array.shape[1:]) for key, array in request.items())
