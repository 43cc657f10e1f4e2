"""The options of calibration and the accuracy guard, in the form that the native module reads."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._errors import InputError

Ranges = Mapping[str, float | tuple[float, float]]


class Settings:
    def __init__(
        self,
        calibration: Mapping[str, Any] | Iterable[Any] | None,
        method: str,
        percentile: float,
        file: str | os.PathLike[str] | None,
        ranges: Ranges | None,
        guard: bool,
        budget: float | None,
    ) -> None:
        self.batches = None if calibration is None else _batches(calibration)
        self.method = str(method)
        self.percentile = float(percentile)
        self.file = os.fsencode(file or "")
        self.ranges = {str(name): _bounds(name, bounds) for name, bounds in (ranges or {}).items()}
        self.guard = bool(guard)
        self.budget = None if budget is None else float(budget)


def _batches(calibration: Mapping[str, Any] | Iterable[Any]) -> Iterator[Mapping[str, Any]]:
    """A dict or an array is one batch, and an array stands for a model's only input."""
    if isinstance(calibration, str | bytes | os.PathLike):
        raise InputError("calibration takes batches of arrays; a calibration file goes in calibration_file")
    is_one = isinstance(calibration, Mapping) or hasattr(calibration, "shape")
    try:
        batches: Iterator[Any] = iter([calibration] if is_one else calibration)
    except TypeError:
        raise InputError(
            f"calibration is a {type(calibration).__name__}, not an iterable of batches"
        ) from None
    return map(_named, batches)


def _named(batch: Any) -> Mapping[str, Any]:
    if isinstance(batch, tuple):
        if len(batch) != 1:
            raise InputError(
                f"a calibration batch is a tuple of {len(batch)}; give a dict of the inputs alone"
            )
        (batch,) = batch
    return batch if isinstance(batch, Mapping) else {"": batch}


def _bounds(name: str, bounds: float | tuple[float, float]) -> tuple[float, float]:
    try:
        low, high = bounds if isinstance(bounds, tuple | list) else (-bounds, bounds)
        return float(low), float(high)
    except (TypeError, ValueError):
        raise InputError(
            f'the range of "{name}" is {bounds!r}; expected (low, high) or a magnitude'
        ) from None
