"""Checks the smallest member of every Keras Applications family against TensorFlow."""

import argparse
import sys
import tempfile
from pathlib import Path

import keras
import tfkiln

from bench.export import CALIBRATION_SEED, answer
from bench.initialize import initialize
from bench.measure import TOLERANCES, error_of
from bench.models import application
from bench.seeded import pictures
from bench.workloads import SAMPLE_SEED, SAMPLES

# Each with a small image size; an odd one makes strided layers pad unevenly.
_SMALLEST = {
    "ConvNeXtTiny": 64,
    "DenseNet121": 65,
    "EfficientNetB0": 65,
    "EfficientNetV2B0": 64,
    "InceptionResNetV2": 107,
    "InceptionV3": 107,
    "MobileNet": 64,
    "MobileNetV2": 65,
    "MobileNetV3Small": 64,
    "NASNetMobile": 65,
    "ResNet50": 65,
    "ResNet50V2": 64,
    "VGG16": 32,
    "VGG19": 33,
    "Xception": 71,
}


def _error(name: str) -> float:
    keras.backend.clear_session()
    size = _SMALLEST[name]
    model = application(name, size)
    initialize(model, {"image": pictures(CALIBRATION_SEED, SAMPLES, size)})
    inputs = {"image": pictures(SAMPLE_SEED, 3, size)}
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False)
        return error_of(tfkiln.build(folder)(inputs), answer(Path(folder), inputs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=_SMALLEST, default=list(_SMALLEST))
    errors = []
    for name in parser.parse_args().models:
        errors.append(_error(name))
        print(f"{name:18} relative error {errors[-1]:.1e}", flush=True)
    return int(max(errors) > TOLERANCES["fp32"])


if __name__ == "__main__":
    sys.exit(main())
