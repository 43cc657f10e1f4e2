"""TF-TRT's Python interface, on tfkiln. Importing it registers TfkilnEngineOp with TensorFlow.

from tfkiln.tensorflow import trt_convert as trt

converter = trt.TrtGraphConverterV2(input_saved_model_dir="saved_model", precision_mode="FP16")
converter.convert()
converter.save("converted")
"""

import os
import sys

import tensorflow as tf

from . import _native
from ._native import EngineNodeCounters
from ._trt_converter import TrtGraphConverterV2
from ._trt_converter_v1 import TrtGraphConverter, create_inference_graph
from ._trt_parameters import (
    DEFAULT_TRT_CONVERSION_PARAMS,
    DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
    PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE,
    PROFILE_STRATEGY_OPTIMAL,
    PROFILE_STRATEGY_RANGE,
    PROFILE_STRATEGY_RANGE_OPTIMAL,
    TrtConversionParams,
    TrtPrecisionMode,
    supported_profile_strategies,
)

__all__ = [
    "DEFAULT_TRT_CONVERSION_PARAMS",
    "DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES",
    "PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE",
    "PROFILE_STRATEGY_OPTIMAL",
    "PROFILE_STRATEGY_RANGE",
    "PROFILE_STRATEGY_RANGE_OPTIMAL",
    "ConversionParams",
    "Converter",
    "EngineNodeCounters",
    "TrtConversionParams",
    "TrtGraphConverter",
    "TrtGraphConverterV2",
    "TrtPrecisionMode",
    "counters",
    "create_inference_graph",
    "op_library",
    "reset_counters",
    "supported_profile_strategies",
    "trt_convert",
]

# The names that these have in tensorflow.python.compiler.tensorrt and in tf.experimental.tensorrt.
trt_convert = sys.modules[__name__]
Converter = TrtGraphConverterV2
ConversionParams = TrtConversionParams


def op_library() -> str:
    """The path of the library that registers TfkilnEngineOp, for TF_LoadLibrary in a program of your own."""
    return os.fsdecode(_native.tensorflow_op_library())


def counters() -> dict[str, EngineNodeCounters]:
    """By the name of each engine node that has been called in this process, which path its calls took."""
    return _native.engine_node_counters()


def reset_counters() -> None:
    _native.reset_engine_node_counters()


tf.load_op_library(op_library())
