"""Makes a workload with TensorFlow."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from bench import workloads
from bench.describe import describe
from bench.initialize import initialize
from bench.models import BUILDERS
from bench.network import Network
from bench.seeded import Arrays

CALIBRATION_SEED = 2


def answer(folder: Path, inputs: Arrays) -> Arrays:
    """What TensorFlow makes of `inputs` with the SavedModel in `folder`."""
    model = tf.saved_model.load(str(folder))
    outputs = model.signatures["serving_default"](
        **{key: tf.constant(value) for key, value in inputs.items()}
    )
    return {key: value.numpy() for key, value in outputs.items()}


def export(name: str, folder: Path) -> None:
    """Writes the SavedModel, TensorFlow's answers, the peers' description, and a batch of one for the CLI."""
    keras.backend.clear_session()
    samples = workloads.WORKLOADS[name].samples
    model = BUILDERS[name]()
    recipes = initialize(model, samples(CALIBRATION_SEED))
    model.export(str(folder), verbose=False)
    network = Network([], {}, dict(recipes)) if name in workloads.OPEN else describe(model, recipes)
    network.save(folder)
    inputs = samples(workloads.SAMPLE_SEED)
    answers = answer(folder, inputs)
    np.savez(folder / workloads.ANSWERS_FILE, **answers)
    np.savez(folder / "inputs.npz", **{key: values[:1] for key, values in inputs.items()})
    np.savez(folder / "expected.npz", **{key: values[:1] for key, values in answers.items()})
