"""Compiles a Keras model, checks it against TensorFlow, and prints both speeds."""

import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf
import tfkiln

from bench.export import export
from bench.measure import TOLERANCES, error_of, milliseconds
from bench.runners import Job
from bench.runners.tensor_flow import TensorFlow
from bench.workloads import load_batch


def main() -> int:
    tensorflow_device = "cuda" if tf.config.list_physical_devices("GPU") else "cpu"
    tf.config.experimental.enable_tensor_float_32_execution(False)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "resnet50")
        print("Exporting Keras's ResNet50, with seeded weights, as a SavedModel", flush=True)
        export(folder.name, folder)
        inputs, expected = load_batch(folder, 1)
        print("Compiling it", flush=True)
        engine = tfkiln.build(folder, inputs=inputs)
        tensorflow = TensorFlow(Job("tensorflow", folder, 1, "fp32", tensorflow_device), inputs)

    error, allowed = error_of(engine(inputs), expected), TOLERANCES["fp32"]
    print(f"Relative error against TensorFlow: {error:.1e} (allowed in FP32: {allowed:.0e})")
    if error > allowed:
        return 1
    before, after = milliseconds(tensorflow.call_from_host), milliseconds(lambda: engine(inputs))
    print(f"{before:8.2f} ms an image: TensorFlow {tf.__version__} on {tensorflow_device}")
    print(f"{after:8.2f} ms an image: tfkiln on {engine.device}")
    print(f"{before / after:8.2f} times as fast")
    return 0


if __name__ == "__main__":
    sys.exit(main())
