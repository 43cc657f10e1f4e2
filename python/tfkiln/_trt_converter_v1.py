"""TF-TRT's converter for TensorFlow 1."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.tools import saved_model_utils

from ._convert import convert
from ._errors import InputError
from ._native import ConvertedModel
from ._trt_parameters import (
    DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
    TrtConversionParams,
    TrtPrecisionMode,
    needs_calibration,
    options_of,
)

Path = str | os.PathLike[str]


class TrtGraphConverter:
    """Converts a frozen GraphDef, whose outputs are `nodes_denylist`, or a SavedModel.

    The batch is implicit, and engines are built when they are first called, so `max_batch_size` and
    `is_dynamic_op` have no effect. The other arguments are as for TrtGraphConverterV2.
    """

    def __init__(
        self,
        input_saved_model_dir: Path | None = None,
        input_saved_model_tags: Iterable[str] | None = None,
        input_saved_model_signature_key: str | None = None,
        input_graph_def: Any = None,
        nodes_denylist: Iterable[Any] | None = None,
        max_batch_size: int | None = 1,
        max_workspace_size_bytes: int = DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
        precision_mode: str = TrtPrecisionMode.FP32,
        minimum_segment_size: int = 3,
        is_dynamic_op: bool = False,
        maximum_cached_engines: int = 1,
        use_calibration: bool = True,
    ) -> None:
        if (input_graph_def is None) == (input_saved_model_dir is None):
            raise InputError("give either input_graph_def or input_saved_model_dir")
        self._options = options_of(
            TrtConversionParams(
                max_workspace_size_bytes,
                precision_mode,
                minimum_segment_size,
                maximum_cached_engines,
                use_calibration,
            )
        )
        self._options["dynamic_shape"] = False
        self._is_graph = input_graph_def is not None
        if self._is_graph:
            self._options.update(model=input_graph_def, fetch=[_name(node) for node in nodes_denylist or ()])
        else:
            self._options.update(
                model=input_saved_model_dir,
                tags=input_saved_model_tags,
                signature=input_saved_model_signature_key,
            )
        self._model: ConvertedModel | None = None
        self._is_calibrated = False

    def convert(self) -> Any:
        """Gives the converted GraphDef. One that awaits calibration computes in FP32."""
        uncalibrated = {"precision": "fp32"} if needs_calibration(self._options) else {}
        return self._convert(**uncalibrated)

    def calibrate(
        self,
        fetch_names: Iterable[str],
        num_runs: int,
        feed_dict_fn: Callable[[], Mapping[Any, Any]] | None = None,
        input_map_fn: Callable[[], Mapping[str, Any]] | None = None,
    ) -> Any:
        """Gives the calibrated GraphDef. Each run's inputs come from a feed dict or from tensors."""
        if self._model is None or not needs_calibration(self._options):
            raise RuntimeError(
                "calibrate() comes after convert(), in an 8-bit precision with use_calibration"
            )
        if bool(feed_dict_fn) == bool(input_map_fn):
            raise InputError("give either feed_dict_fn or input_map_fn")
        keys = self._keys_by_tensor()

        def feeds() -> Iterator[Mapping[Any, Any]]:
            if feed_dict_fn:
                yield from (feed_dict_fn() for _ in range(num_runs))
            elif input_map_fn:
                with tf.Graph().as_default():
                    tensors, session = input_map_fn(), tf.compat.v1.Session()
                yield from (session.run(tensors) for _ in range(num_runs))

        batches = (
            {keys.get(_name(name), _name(name)): value for name, value in feed.items()} for feed in feeds()
        )
        return self._convert(calibration=batches)

    def save(self, output_saved_model_dir: Path) -> None:
        if self._is_graph:
            raise InputError("only a SavedModel can be saved as one; write the GraphDef that convert() gives")
        if self._model is None or (needs_calibration(self._options) and not self._is_calibrated):
            raise RuntimeError("call convert(), and in 8 bits calibrate(), before save()")
        self._model.save(output_saved_model_dir)

    def _convert(self, **changes: Any) -> Any:
        self._model = convert(**{**self._options, **changes})
        self._is_calibrated = "calibration" in changes
        return tf.compat.v1.GraphDef.FromString(self._model.graph_def())

    def _keys_by_tensor(self) -> dict[str, str]:
        if self._is_graph:
            return {}
        tags = self._options["tags"] or ["serve"]
        model = saved_model_utils.get_meta_graph_def(os.fsdecode(self._options["model"]), ",".join(tags))
        inputs = model.signature_def[self._options["signature"] or "serving_default"].inputs
        return {info.name: key for key, info in inputs.items()}


def _name(tensor: Any) -> str:
    return os.fsdecode(getattr(tensor, "name", tensor))


def create_inference_graph(
    input_graph_def: Any,
    outputs: Iterable[Any] | None,
    max_batch_size: int = 1,
    max_workspace_size_bytes: int = DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
    precision_mode: str = TrtPrecisionMode.FP32,
    minimum_segment_size: int = 3,
    is_dynamic_op: bool = False,
    maximum_cached_engines: int = 1,
    input_saved_model_dir: Path | None = None,
    input_saved_model_tags: Iterable[str] | None = None,
    input_saved_model_signature_key: str | None = None,
    output_saved_model_dir: Path | None = None,
) -> Any:
    """TrtGraphConverter without calibration, in one call. Gives the converted GraphDef."""
    converter = TrtGraphConverter(
        input_saved_model_dir,
        input_saved_model_tags,
        input_saved_model_signature_key,
        input_graph_def,
        outputs,
        max_batch_size,
        max_workspace_size_bytes,
        precision_mode,
        minimum_segment_size,
        is_dynamic_op,
        maximum_cached_engines,
        use_calibration=False,
    )
    graph_def = converter.convert()
    if output_saved_model_dir:
        converter.save(output_saved_model_dir)
    return graph_def
