"""Stopping builds and runs that are under way."""

import math
from typing import Self

from . import _native


class Cancellation:
    """Makes the builds, loads and runs inside a `with` block raise Cancelled once it is cancelled.

    It follows the context, as a ContextVar does, so it reaches `asyncio.to_thread`. Several threads may enter
    it at once.

    Args:
        timeout: Seconds from now after which it cancels itself.
    """

    def __init__(self, timeout: float | None = None) -> None:
        self._signal = _native.StopSignal(math.inf if timeout is None else timeout)

    def cancel(self) -> None:
        """Any thread may call this."""
        self._signal.set()

    @property
    def cancelled(self) -> bool:
        return self._signal.is_set()

    def __enter__(self) -> Self:
        _native.entered.set((*_native.entered.get(), self._signal))
        return self

    def __exit__(self, *exception: object) -> None:
        _native.entered.set(_native.entered.get()[:-1])
