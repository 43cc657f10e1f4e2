"""Turns a TensorFlow model into one with engine nodes inside. It needs no TensorFlow."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from . import _native, _options
from ._calibration import Ranges, Settings
from ._errors import InputError
from ._native import ConvertedModel

Batches = Mapping[str, Any] | Iterable[Any]


def convert(
    model: str | os.PathLike[str] | Any,
    *,
    variables: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "fp32",
    signature: str | None = None,
    tags: str | Iterable[str] | None = None,
    fetch: str | Iterable[str] = (),
    feed: str | Iterable[str] = (),
    threads: int = 0,
    inputs: Mapping[str, Any] | Iterable[Mapping[str, Any]] | None = None,
    shape: Mapping[str, Sequence[int | tuple[int, int]]] | None = None,
    workspace_bytes: int = 0,
    minimum_segment_size: int = 3,
    deny: str | Iterable[str] = (),
    cached_engines: int = 1,
    dynamic_shape: bool = True,
    profile_strategy: str = "Range",
    build_at_runtime: bool = True,
    static_engine: bool = True,
    fallback: bool = True,
    use_calibration: bool = True,
    calibration: Batches | Callable[[], Batches] | None = None,
    calibration_method: str = "minmax",
    percentile: float = 99.999,
    calibration_file: str | os.PathLike[str] | None = None,
    ranges: Ranges | None = None,
    guard: bool = True,
    error_budget: float | None = None,
    run_in_tensorflow: Callable[[ConvertedModel, dict[str, Any]], object] | None = None,
) -> ConvertedModel:
    """Converts a SavedModel folder, a GraphDef file, or a GraphDef in memory, as a message or as bytes.

    Options that `tfkiln.build` has too mean the same.

    Args:
        variables: For a graph in memory, the values of its variables by their nodes' names.
        minimum_segment_size: The fewest ops that an engine node may replace; -1 only inlines calls.
        deny: Ops that stay in TensorFlow, besides those in the environment's TF_TRT_OP_DENYLIST.
        cached_engines: With implicit batch, how many of the engines that calls build a node keeps.
        dynamic_shape: Whether a node serves its profiles alone. If not, the batch is implicit.
        build_at_runtime: Whether a call may build an engine.
        static_engine: Whether the engines are built now and stored with the model.
        fallback: Whether a call that no engine serves runs in TensorFlow, or fails.
        use_calibration: In 8 bits, whether data may give ranges.
        calibration: Batches, or a function that gives them anew for each engine node, which holds none.
        run_in_tensorflow: Runs a sample through the model, to reach nodes behind an op that tfkiln lacks.
    """

    def settings(batches: Batches | None) -> Settings:
        return Settings(
            batches, calibration_method, percentile, calibration_file, ranges, guard, error_budget
        )

    options = {
        "device": device,
        "precision": precision,
        "signature": signature or "",
        "tags": _options.tags(tags),
        "fetch": _options.names(fetch),
        "feed": _options.names(feed),
        "threads": threads,
        "inputs": _options.samples(inputs),
        "shape": _options.named_ranges(shape),
        "workspace_bytes": workspace_bytes,
        "minimum_segment_size": minimum_segment_size,
        "deny": _options.names(deny),
        "cached_engines": cached_engines,
        "dynamic_shape": bool(dynamic_shape),
        "profile_strategy": profile_strategy,
        "build_at_runtime": bool(build_at_runtime),
        "static_engine": bool(static_engine),
        "fallback": bool(fallback),
        "use_calibration": bool(use_calibration),
        "calibration": settings(None if callable(calibration) else calibration),
        "open_batches": (lambda: settings(calibration())) if callable(calibration) else None,
        "run_in_tensorflow": run_in_tensorflow,
    }
    if isinstance(model, str | os.PathLike):
        if variables:
            raise InputError("variables go with a graph in memory; a SavedModel has its own")
        return _native.convert_file(os.fsencode(model), **options)
    if not isinstance(model, bytes) and not hasattr(model, "SerializeToString"):
        raise InputError(f"the model is a {type(model).__name__}; expected a path, a GraphDef or its bytes")
    graph_def = model if isinstance(model, bytes) else model.SerializeToString()
    return _native.convert_graph(graph_def, variables or {}, **options)
