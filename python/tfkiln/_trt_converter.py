"""TF-TRT's converter for TensorFlow 2."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.tools import saved_model_utils

from ._convert import convert
from ._errors import InputError
from ._native import ConversionReport, ConvertedModel, TensorSpec
from ._trt_parameters import (
    DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
    PROFILE_STRATEGY_RANGE,
    TrtConversionParams,
    TrtPrecisionMode,
    needs_calibration,
    options_of,
    supported_profile_strategies,
)

InputFunction = Callable[[], Iterable[Any]]
Sample = dict[str, Any]


class _Signature:
    """One signature of the original model, and of what it is converted to."""

    def __init__(self, folder: str, tags: list[str], key: str) -> None:
        self.folder, self.tags, self.key = folder, tags, key

    @functools.cached_property
    def input_keys(self) -> list[str]:
        """In the order of the function's arguments."""
        model = saved_model_utils.get_meta_graph_def(self.folder, ",".join(self.tags))
        return sorted(model.signature_def[self.key].inputs)

    def by_key(self, values: list[Any] | tuple[Any, ...]) -> Sample:
        if len(values) > len(self.input_keys):
            raise InputError(
                f"{len(values)} inputs are given, and the signature takes {', '.join(self.input_keys)}"
            )
        return dict(zip(self.input_keys, values, strict=False))

    def samples(self, input_fn: InputFunction) -> Iterator[Sample]:
        """Copies, since a generator may reuse its arrays."""
        for item in input_fn():
            named = (
                item
                if isinstance(item, Mapping)
                else self.by_key(item if isinstance(item, list | tuple) else [item])
            )
            yield {key: _copy(value) for key, value in named.items()}


def _copy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.numpy() if tf.is_tensor(value) else value


class _Loaded:
    """A converted signature, in TensorFlow. Its folder lasts as long as its assets may be read."""

    def __init__(self, model: ConvertedModel, signature: _Signature) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tfkiln-")
        model.save(self._folder.name)
        self._root = tf.saved_model.load(self._folder.name, signature.tags)
        self.function = self._root.signatures[signature.key]

    def run(self, sample: Sample) -> Any:
        specs = self.function.structured_input_signature[1]
        dtypes = {key: getattr(spec, "dtype", None) for key, spec in specs.items()}
        return self.function(
            **{key: tf.convert_to_tensor(value, dtype_hint=dtypes.get(key)) for key, value in sample.items()}
        )


class _Probe:
    """Runs samples through the converted model, which is loaded only if the converter asks for that."""

    def __init__(self, signature: _Signature) -> None:
        self._signature = signature
        self._loaded: _Loaded | None = None

    def __call__(self, model: ConvertedModel, sample: Sample) -> None:
        self._loaded = self._loaded or _Loaded(model, self._signature)
        self._loaded.run(sample)


class ConvertedFunction:
    """The converted signature, as of the latest build. It has the attributes of a concrete function."""

    def __init__(self, model: ConvertedModel, signature: _Signature) -> None:
        self._model, self._signature = model, signature
        self._loaded: _Loaded | None = None

    def __call__(self, *positional: Any, **named: Any) -> Any:
        return self._load().run({**self._signature.by_key(positional), **named})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._load().function, name)

    def _load(self) -> _Loaded:
        if self._loaded is None:
            with tf.init_scope():
                self._loaded = _Loaded(self._model, self._signature)
        return self._loaded


class TrtGraphConverterV2:
    """Converts one signature of a SavedModel: convert(), then build() if shapes are known, then save().

    Args:
        use_dynamic_shape: Whether a node serves the profiles that build() makes, and leaves other shapes to
            TensorFlow. By default the batch is implicit: an engine serves each batch up to its own.
        dynamic_shape_profile_strategy: One of supported_profile_strategies(); by default "Range".
        max_workspace_size_bytes: The most scratch memory that one GPU kernel may use.
        minimum_segment_size: The fewest ops that an engine node may replace; -1 for no engine nodes.
        maximum_cached_engines: How many of the engines that calls build a node keeps.
        use_calibration: In 8 bits, whether ranges come from calibration or from the model's own nodes.
        allow_build_at_runtime: Whether a call may build an engine.
        conversion_params: Replaces the six arguments before it.
    """

    def __init__(
        self,
        input_saved_model_dir: str | os.PathLike[str] | None = None,
        input_saved_model_tags: Iterable[str] | None = None,
        input_saved_model_signature_key: str | None = None,
        use_dynamic_shape: bool | None = None,
        dynamic_shape_profile_strategy: str | None = None,
        max_workspace_size_bytes: int = DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
        precision_mode: str = TrtPrecisionMode.FP32,
        minimum_segment_size: int = 3,
        maximum_cached_engines: int = 1,
        use_calibration: bool = True,
        allow_build_at_runtime: bool = True,
        conversion_params: TrtConversionParams | None = None,
    ) -> None:
        self._options = options_of(
            conversion_params
            or TrtConversionParams(
                max_workspace_size_bytes,
                precision_mode,
                minimum_segment_size,
                maximum_cached_engines,
                use_calibration,
                allow_build_at_runtime,
            )
        )
        strategy = (use_dynamic_shape and dynamic_shape_profile_strategy) or PROFILE_STRATEGY_RANGE
        if strategy.lower() not in map(str.lower, supported_profile_strategies()):
            raise InputError(
                f"the profile strategy {strategy!r} is not one of {', '.join(supported_profile_strategies())}"
            )
        if input_saved_model_dir is None:
            raise InputError("input_saved_model_dir is required")
        self._options.update(dynamic_shape=bool(use_dynamic_shape), profile_strategy=strategy)
        tags = input_saved_model_tags or ["serve"]
        self._signature = _Signature(
            os.fsdecode(input_saved_model_dir),
            [tags] if isinstance(tags, str) else list(tags),
            input_saved_model_signature_key or "serving_default",
        )
        self._function: ConvertedFunction | None = None
        self._is_built = False

    def convert(self, calibration_input_fn: InputFunction | None = None) -> ConvertedFunction:
        """Segments the model, and calibrates it if it is in 8 bits.

        Args:
            calibration_input_fn: Yields inputs as for build(). It is called once for each engine node.
        """
        if self._function is not None:
            raise RuntimeError("convert() has been called already")
        if needs_calibration(self._options) != bool(calibration_input_fn):
            raise InputError(
                "calibration_input_fn must be given if, and only if, an 8-bit precision uses calibration"
            )
        first: list[Sample] = []

        def batches(input_fn: InputFunction) -> Iterator[Sample]:
            for sample in self._signature.samples(input_fn):
                first[:] = first or [sample]
                yield sample

        model = convert(
            self._signature.folder,
            tags=self._signature.tags,
            signature=self._signature.key,
            calibration=functools.partial(batches, calibration_input_fn) if calibration_input_fn else None,
            run_in_tensorflow=_Probe(self._signature),
            **self._options,
        )
        if first and not self._options["dynamic_shape"]:
            model.build(first)
        self._function = ConvertedFunction(model, self._signature)
        return self._function

    def build(self, input_fn: InputFunction) -> None:
        """Builds the engines, which are then saved with the model.

        Args:
            input_fn: Yields a lone array, a dict by key, or a list or tuple in the order of the sorted keys.
        """
        if self._is_built:
            raise NotImplementedError("build() has been called already, and can be called only once")
        if not callable(input_fn):
            raise RuntimeError("build() needs a function that yields inputs")
        function = self._converted("build")
        function._model.build(list(self._signature.samples(input_fn)))
        function._loaded = None
        self._is_built = True

    def save(
        self,
        output_saved_model_dir: str | os.PathLike[str],
        save_gpu_specific_engines: bool = True,
        options: Any = None,
    ) -> None:
        """Writes the SavedModel, with its other signatures, variables, tables and assets.

        Args:
            save_gpu_specific_engines: Whether built engines are stored. They run on any GPU or CPU.
            options: Has no effect, since the model is not traced again.
        """
        model = self._converted("save")._model
        (model if save_gpu_specific_engines else model.without_engines()).save(output_saved_model_dir)

    def summary(
        self, line_length: int = 160, detailed: bool = True, print_fn: Callable[[str], object] | None = None
    ) -> None:
        """Prints the engine nodes, the share of ops converted and, if `detailed`, their ops and each cut."""
        report = self._converted("summary")._model.report()
        if line_length < 160:
            raise InputError(f"line_length must be at least 160, not {line_length}")
        for line in _summary(report, line_length, detailed):
            (print_fn or print)(line[:line_length])

    def _converted(self, method: str) -> ConvertedFunction:
        if self._function is None:
            raise RuntimeError(f"call convert() before {method}()")
        return self._function


def _summary(report: ConversionReport, width: int, detailed: bool) -> Iterator[str]:
    def describe(specs: Mapping[str, TensorSpec]) -> str:
        return ", ".join(
            f"{spec.dtype}{'' if spec.shape is None else list(spec.shape)}" for spec in specs.values()
        )

    row = "{:<22}{:<10}{:<64} {}".format
    yield row("Segment", "Ops", "Inputs", "Outputs")
    yield "=" * width
    for segment in report.segments:
        yield row(
            segment.name, segment.op_count, describe(segment.inputs), describe(segment.outputs)
        ).rstrip()
        if segment.note:
            yield f"    {segment.note}"
        if detailed and segment.is_engine:
            yield from (f"    - {op}: {count}x" for op, count in segment.ops.items())
        if detailed:
            yield from (f"    - {cut.op} {cut.name}: {cut.reason}" for cut in segment.cuts)
    yield "=" * width
    yield f"[*] Total number of engines: {sum(segment.is_engine for segment in report.segments)}"
    yield f"[*] % of OPs Converted: {100 * report.share:.2f}% [{report.converted_ops}/{report.total_ops}]"
