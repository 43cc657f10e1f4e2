"""Compiles TensorFlow models into inference engines for NVIDIA GPUs and CPUs.

engine = tfkiln.build("saved_model", precision="fp16")
logits = engine(images=batch)["logits"]
"""

import importlib.util
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _export, _native, _options
from ._calibration import Ranges, Settings
from ._cancellation import Cancellation
from ._convert import convert
from ._errors import Cancelled, DeviceError, Error, FileError, InputError, ModelError, UnsupportedError
from ._native import (
    ConversionReport,
    ConvertedModel,
    Counters,
    Cut,
    DeviceTensor,
    Engine,
    ExportReport,
    KernelProfile,
    LayerError,
    LayerPrecision,
    PrecisionReport,
    Segment,
    TensorSpec,
    __version__,
)

__all__ = [
    "Cancellation",
    "Cancelled",
    "ConversionReport",
    "ConvertedModel",
    "Counters",
    "Cut",
    "DeviceError",
    "DeviceTensor",
    "Engine",
    "Error",
    "ExportReport",
    "FileError",
    "InputError",
    "KernelProfile",
    "LayerError",
    "LayerPrecision",
    "ModelError",
    "PrecisionReport",
    "Segment",
    "TensorSpec",
    "UnsupportedError",
    "__version__",
    "build",
    "convert",
    "load",
]


def build(
    model: str | os.PathLike[str] | Any,
    *,
    device: str = "auto",
    precision: str = "fp32",
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
    fetch: str | Iterable[str] = (),
    feed: str | Iterable[str] = (),
    threads: int = 0,
    inputs: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
    shape: Mapping[str, Sequence[int | tuple[int, int]]] | None = None,
    profile_strategy: str = "Optimal",
    implicit_batch: bool = False,
    build_at_runtime: bool = True,
    cached_plans: int = 32,
    cached_profiles: int = 32,
    workspace_bytes: int = 0,
    calibration: Mapping[str, Any] | Iterable[Any] | None = None,
    calibration_method: str = "minmax",
    percentile: float = 99.999,
    calibration_file: str | os.PathLike[str] | None = None,
    ranges: Ranges | None = None,
    guard: bool = True,
    error_budget: float | None = None,
) -> Engine:
    """Compiles a SavedModel folder, a GraphDef file, a Keras model or its file, or a concrete function.

    Args:
        device: "auto" (a GPU where one works), "cpu", "cuda", "cuda:N" or "reference".
        precision: "fp32", "tf32", "bf16", "fp16", "int8" or "fp8". Inputs and outputs keep their dtypes.
        signature: By default "serving_default", or else the only one.
        tags: Those of a SavedModel's meta graph, as a list or as "a,b".
        fetch: Tensors of a GraphDef to compute, or some of a signature's outputs.
        feed: Tensors of a GraphDef to feed, besides its placeholders and those in `inputs` and `shape`.
        threads: CPU threads; 0 for all that the process may use.
        inputs: One sample or several, to make profiles of and plan for now.
        shape: A profile to build for now. An extent is a size, or a range (low, high).
        profile_strategy: How samples become profiles: "Optimal", "Range", "Range+Optimal" or
            "ImplicitBatchModeCompatible".
        implicit_batch: Whether a sample, or a call outside every profile, serves each batch up to its own.
        build_at_runtime: Whether shapes outside every profile are planned on first use, or refused.
        cached_plans: How many shapes keep their plans. The least recently used goes first.
        cached_profiles: The same for the profiles that calls add.
        workspace_bytes: The most scratch memory that one GPU kernel may use; 0 for no limit.
        calibration: Batches of typical inputs, read once. Each is a dict, or an array for a lone input.
        calibration_method: "minmax", "entropy" or "percentile", which reads `percentile`.
        calibration_file: Read if it exists, in tfkiln's format or TensorRT's; else written.
        ranges: By tensor name, (low, high) or a magnitude. These override every other source.
        guard: Whether layers are lifted to a higher precision until the error on the data is within budget.
        error_budget: The relative L2 error allowed in each output; by default by precision.
    """
    with _export.as_path(model) as path:
        return _native.build(
            path,
            device=device,
            precision=precision,
            signature=signature or "",
            tags=_options.tags(tags),
            fetch=_options.names(fetch),
            feed=_options.names(feed),
            threads=threads,
            inputs=_options.samples(inputs),
            shape=_options.named_ranges(shape),
            profile_strategy=profile_strategy,
            implicit_batch=bool(implicit_batch),
            build_at_runtime=bool(build_at_runtime),
            cached_plans=_options.count("cached_plans", cached_plans),
            cached_profiles=_options.count("cached_profiles", cached_profiles),
            workspace_bytes=_options.count("workspace_bytes", workspace_bytes),
            calibration=Settings(
                calibration, calibration_method, percentile, calibration_file, ranges, guard, error_budget
            ),
        )


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str | None = None,
    threads: int = 0,
    build_at_runtime: bool | None = None,
    cached_plans: int | None = None,
    cached_profiles: int | None = None,
    workspace_bytes: int | None = None,
) -> Engine:
    """Loads an engine file. On another kind of device, or at another precision, it is planned anew.

    The options are as for `build`; None keeps what the engine was built with.
    """
    return _native.load(
        os.fsencode(path),
        device=device,
        precision=precision,
        threads=threads,
        build_at_runtime=None if build_at_runtime is None else bool(build_at_runtime),
        cached_plans=cached_plans and _options.count("cached_plans", cached_plans),
        cached_profiles=cached_profiles and _options.count("cached_profiles", cached_profiles),
        workspace_bytes=workspace_bytes and _options.count("workspace_bytes", workspace_bytes),
    )


def _unpickle(contents: object, device: str, threads: int) -> Engine:
    """Stored pickles name this function, so it keeps its place and its parameters."""
    return _native.from_bytes(contents, device, threads)


def _offer_nvidia_wheels() -> None:
    """Lets the library find NVIDIA's wheels wherever this Python does, after the folders already listed."""
    spec = importlib.util.find_spec("nvidia")
    sites = [os.path.dirname(folder) for folder in spec.submodule_search_locations or ()] if spec else []
    if sites:
        listed = os.environ.get("TFKILN_NVIDIA_PATH", "").split(os.pathsep)
        os.environ["TFKILN_NVIDIA_PATH"] = os.pathsep.join(dict.fromkeys(filter(None, listed + sites)))


_offer_nvidia_wheels()
