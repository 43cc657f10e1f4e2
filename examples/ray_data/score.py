"""Scores Parquet files on several Ray workers.

python score.py model.kiln inputs/ scores/ --workers 4

The files have a column for each of the model's inputs. Their other columns, such as an id, are kept beside
the outputs. Set RAY_ADDRESS to use a running cluster.
"""

import argparse
from typing import Any

import numpy as np
import ray
import tfkiln
from numpy.typing import NDArray

Batch = dict[str, NDArray[Any]]


class Scorer:
    """Ray makes one in each worker, from a pickle of the engine, and makes it again if the worker dies."""

    def __init__(self, engine: tfkiln.Engine) -> None:
        self.engine = engine

    def __call__(self, batch: Batch) -> Batch:
        # A column of lists arrives as an array of arrays.
        inputs = {
            key: np.stack(list(batch[key])) if _holds_arrays(batch[key]) else batch[key]
            for key in self.engine.inputs
        }
        return {key: column for key, column in batch.items() if key not in inputs} | self.engine(inputs)


def _holds_arrays(column: NDArray[Any]) -> bool:
    return column.dtype == object and isinstance(column.flat[0], np.ndarray)


def main(scorer: type[Scorer] = Scorer) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("engine", "source", "destination"):
        parser.add_argument(name)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpus", type=float, default=0, help="for each worker")
    parser.add_argument("--batch-size", type=int, default=64)
    options = parser.parse_args()

    # With "auto", each worker takes the GPU that Ray gives it, whether or not this machine has one.
    engine = tfkiln.load(options.engine, device="auto" if options.gpus else "cpu", threads=1)
    scores = ray.data.read_parquet(options.source).map_batches(
        scorer,
        fn_constructor_args=(engine,),
        compute=ray.data.ActorPoolStrategy(size=options.workers),
        batch_size=options.batch_size,
        num_gpus=options.gpus,
    )
    scores.write_parquet(options.destination)


if __name__ == "__main__":
    main()
