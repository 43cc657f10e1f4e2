import os
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, final

from numpy.typing import NDArray

__version__: str
entered: ContextVar[tuple[StopSignal, ...]]

@final
class StopSignal:
    def __init__(self, seconds: float, /) -> None: ...
    def set(self) -> None: ...
    def is_set(self) -> bool: ...

@final
class TensorSpec:
    @property
    def dtype(self) -> str | None: ...
    @property
    def shape(self) -> tuple[int | None, ...] | None: ...

@final
class Counters:
    @property
    def plans_built(self) -> int: ...
    @property
    def kernels_compiled(self) -> int: ...
    @property
    def profiles_added(self) -> int: ...

@final
class KernelProfile:
    @property
    def origin(self) -> str: ...
    @property
    def kernel(self) -> str: ...
    @property
    def microseconds(self) -> float: ...
    @property
    def flops(self) -> float: ...
    @property
    def bytes(self) -> float: ...

@final
class DeviceTensor:
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    def numpy(self) -> NDArray[Any]: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object: ...

@final
class Engine:
    @property
    def device(self) -> str: ...
    @property
    def precision(self) -> str: ...
    @property
    def inputs(self) -> dict[str, TensorSpec]: ...
    @property
    def outputs(self) -> dict[str, TensorSpec]: ...
    @property
    def memory_bytes(self) -> int: ...
    @property
    def profiles(self) -> list[dict[str, list[int | tuple[int, int]]]]: ...
    @property
    def counters(self) -> Counters: ...
    def in_profile(self, inputs: Mapping[str, Any]) -> bool: ...
    def __call__(self, inputs: Any = ..., /, **named: Any) -> dict[str, Any]: ...
    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Mapping[str, Any] | None = None,
        stream: int | None = None,
    ) -> dict[str, Any]: ...
    def profile(self, inputs: Mapping[str, Any]) -> list[KernelProfile]: ...
    def synchronize(self, stream: int | None = None) -> None: ...
    def to_device(self, array: Any) -> DeviceTensor: ...
    def save(self, path: str | os.PathLike[str]) -> None: ...

def build(
    model: bytes,
    device: str,
    precision: str,
    signature: str,
    tags: Sequence[str],
    fetch: Sequence[str],
    feed: Sequence[str],
    threads: int,
    inputs: Sequence[Mapping[str, Any]],
    shape: Sequence[tuple[str, Sequence[tuple[int, int]]]],
    profile_strategy: str,
    implicit_batch: bool,
    build_at_runtime: bool,
    cached_plans: int,
    cached_profiles: int,
    workspace_bytes: int,
) -> Engine: ...
def load(
    path: bytes,
    device: str,
    precision: str | None,
    threads: int,
    build_at_runtime: bool | None,
    cached_plans: int | None,
    cached_profiles: int | None,
    workspace_bytes: int | None,
) -> Engine: ...
