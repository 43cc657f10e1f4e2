"""TensorFlow running the SavedModel's signature."""

import tensorflow as tf

from bench.runners import Job, Runner
from bench.seeded import Arrays


class TensorFlow(Runner):
    @staticmethod
    def start(job: Job) -> str:
        if not job.on_gpu:
            tf.config.set_visible_devices([], "GPU")
        return str(tf.__version__)

    def __init__(self, job: Job, inputs: Arrays) -> None:
        super().__init__(job, inputs)
        self._model = tf.saved_model.load(str(job.folder))
        self._signature = self._model.signatures["serving_default"]
        self._inputs = {key: tf.constant(values) for key, values in inputs.items()}
        self.call()

    def call(self) -> object:
        return self._signature(**self._inputs)

    def wait(self) -> None:
        tf.test.experimental.sync_devices()

    def call_from_host(self) -> Arrays:
        outputs = self._signature(**{key: tf.constant(values) for key, values in self.inputs.items()})
        return {key: values.numpy() for key, values in outputs.items()}
