"""Serves models on Ray Serve through TensorFlow Serving's REST API.

python -m tfkiln.serve model.kiln --name resnet
"""

import argparse
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._errors import Error, FileError, InputError
from ._native import Engine

__all__ = ["application", "run"]

Source = Engine | str | os.PathLike[str]
Models = Mapping[str, Source | Sequence[Source]]


def application(
    models: Models,
    *,
    replicas: int = 1,
    gpus: float = 0,
    threads: int = 0,
    precision: str | None = None,
    signatures: Sequence[str] = (),
    max_batch_size: int = 32,
    batch_timeout: float = 0,
    assume_independent_rows: bool = False,
    max_request_bytes: int = 1 << 28,
) -> Any:
    """Gives a Ray Serve application.

    Args:
        models: By name, an engine, an engine file or a model, or a list of these with one for each
            signature. Every node must be able to read the files.
        gpus: What each replica reserves; it may be a fraction. With none, a file is opened on the CPU.
        threads: The CPU threads of each replica, which it also reserves. By default it reserves one, and
            a lone replica uses all.
        precision: For files. By default "fp32", or an engine file's own.
        signatures: Those of a SavedModel to build. By default "serving_default", or else the only one.
        max_batch_size: The most rows that requests are merged into; 1 merges none.
        batch_timeout: Seconds that a request waits for others when the engine is idle.
        assume_independent_rows: Merges requests even where `Engine.has_independent_rows` finds no proof.
    """
    from ray import serve

    from ._deployment import ModelServer, Settings

    if min(replicas, max_batch_size) < 1:
        raise InputError("replicas and max_batch_size must be at least 1")
    settings = Settings(
        device="cuda" if gpus else "cpu",
        precision=precision,
        threads=threads or (0 if replicas == 1 else 1),
        signatures=signatures,
        max_batch_size=max_batch_size,
        batch_timeout=batch_timeout,
        assume_independent_rows=assume_independent_rows,
        max_request_bytes=max_request_bytes,
    )
    deployment = serve.deployment(
        num_replicas=replicas,
        max_ongoing_requests=2 * max(max_batch_size, 16),  # One batch fills while another runs.
        ray_actor_options={"num_cpus": threads or 1, "num_gpus": gpus},
    )
    return deployment(ModelServer).bind(
        {name: _sources(name, model) for name, model in models.items()}, settings
    )


def run(models: Models, *, host: str = "127.0.0.1", port: int = 8501, **options: Any) -> None:
    """Starts `application(models, **options)`, and returns once it answers.

    It joins the cluster of an earlier `ray.init()`, or that in RAY_ADDRESS. Otherwise it starts one of its
    own, which ends with this process.
    """
    if not os.environ.get("RAY_ADDRESS") and "ray" not in sys.modules:
        # Despite its name, this keeps Ray's own ports on loopback on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray
    from ray import serve

    served = application(models, **options)
    if not ray.is_initialized():
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        ray.init(os.environ.get("RAY_ADDRESS") or "local", include_dashboard=False)
    serve.start(http_options={"host": host, "port": port})
    serve.run(served, name="tfkiln")


def _sources(name: str, model: Source | Sequence[Source]) -> list[Engine | Path]:
    given = [model] if isinstance(model, Engine | str | os.PathLike) else list(model)
    if not given or not name or "/" in name or ":" in name:
        raise InputError(
            f'the model "{name}" needs at least one engine or path, and a name without "/" or ":"'
        )
    return [source if isinstance(source, Engine) else Path(source).absolute() for source in given]


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tfkiln.serve", description=__doc__.splitlines()[0], argument_default=argparse.SUPPRESS
    )
    add = parser.add_argument
    add("model", nargs="+", type=Path, help="a model, or an engine file for each signature")
    add("--name", default="default", help="the model's name in URLs")
    add("--host", help="by default 127.0.0.1")
    add("--port", type=int, help="by default 8501")
    add("--replicas", type=int)
    add("--gpus", type=float, help="for each replica; by default none")
    add("--threads", type=int, help="for each replica")
    add("--precision")
    add("--signature", action="append", dest="signatures", help="of a SavedModel (repeatable)")
    add("--max-batch-size", type=int, help="in rows; by default 32")
    add("--batch-timeout", type=float, help="in seconds; by default 0")
    add("--assume-independent-rows", action="store_true", help="merge requests without a proof")
    add("--max-request-bytes", type=int, help="by default 256 MiB")
    options = vars(parser.parse_args())
    name, paths = options.pop("name"), options.pop("model")
    try:
        for path in paths:
            if not path.exists():
                raise FileError(f"there is no {path}")
        run({name: paths}, **options)
    except (Error, RuntimeError) as error:
        sys.exit(f"tfkiln: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"tfkiln: {error}; install tfkiln[ray]")
    print(f"serving {name}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()


if __name__ == "__main__":
    main()
