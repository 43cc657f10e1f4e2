"""What each Ray Serve replica runs."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from . import _native, _rest, build, load
from ._batching import Arrays, Batcher
from ._errors import Error, InputError

Source = _native.Engine | Path

_ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>[0-9]{1,18}))?(?P<call>/metadata|:predict)?"
)


@dataclass
class Settings:
    device: str
    precision: str | None
    threads: int
    signatures: Sequence[str]
    max_batch_size: int
    batch_timeout: float
    assume_independent_rows: bool
    max_request_bytes: int


class Refusal(Exception):
    """An HTTP status and its message."""


class Signature:
    """One engine, and the queue in which requests wait while it is busy."""

    def __init__(self, engine: _native.Engine, settings: Settings) -> None:
        self.engine = engine
        self._batcher = batcher = Batcher(engine, settings.max_batch_size, settings.assume_independent_rows)

        @serve.batch(max_batch_size=settings.max_batch_size, batch_wait_timeout_s=settings.batch_timeout)  # type: ignore[misc]
        async def run_batch(requests: list[Arrays]) -> list[Arrays | Error]:
            return await asyncio.to_thread(batcher.run, requests)

        self._run_batch = run_batch

    async def predict(self, inputs: Arrays) -> Arrays:
        if not await asyncio.to_thread(self._batcher.can_merge, inputs):
            return await asyncio.to_thread(self.engine, inputs)
        result: Arrays | Error = await self._run_batch(inputs)
        if isinstance(result, Error):
            raise result
        return result


def _open(source: Source, settings: Settings) -> list[_native.Engine]:
    if isinstance(source, _native.Engine):
        return [source]
    options: dict[str, Any] = {"device": settings.device, "threads": settings.threads}
    if _native.is_engine_file(source):
        return [load(source, precision=settings.precision, **options)]
    precision = settings.precision or "fp32"
    return [
        build(source, signature=key, precision=precision, **options) for key in settings.signatures or [""]
    ]


def _version_of(source: Source) -> int:
    """The number of a SavedModel's folder, or the highest in a folder of such; otherwise 1."""
    if isinstance(source, _native.Engine) or not source.is_dir():
        return 1
    folders = [file.parent for pattern in ("", "*/") for file in source.glob(f"{pattern}saved_model.pb*")]
    return max((int(folder.name) for folder in folders if folder.name.isdecimal()), default=1)


class Model:
    def __init__(self, sources: Sequence[Source], settings: Settings) -> None:
        self.version = _version_of(sources[0])
        self.signatures: dict[str, Signature] = {}
        for engine in (engine for source in sources for engine in _open(source, settings)):
            key = engine.signature or _rest.DEFAULT_SIGNATURE
            if key in self.signatures:
                raise InputError(f'a model is given two engines for the signature "{key}"')
            self.signatures[key] = Signature(engine, settings)

    async def predict(self, body: bytes) -> bytes:
        request = _rest.PredictRequest.parse(body)
        default = next(iter(self.signatures)) if len(self.signatures) == 1 else _rest.DEFAULT_SIGNATURE
        signature = self.signatures.get(request.signature or default)
        if signature is None:
            served = ", ".join(self.signatures)
            raise InputError(
                f'there is no signature "{request.signature or default}"; these are served: {served}'
            )
        return request.response(await signature.predict(request.arrays(signature.engine.inputs)))


class ModelServer:
    def __init__(self, models: Mapping[str, Sequence[Source]], settings: Settings) -> None:
        self._models = {name: Model(sources, settings) for name, sources in models.items()}
        self._max_request_bytes = settings.max_request_bytes

    async def __call__(self, request: Request) -> Response:
        try:
            return Response(await self._answer(request), media_type="application/json")
        except Refusal as refusal:
            status, message = refusal.args
        except Error as error:
            status, message = 400 if isinstance(error, InputError) else 500, str(error)
        return Response(orjson.dumps({"error": message}), status, media_type="application/json")

    async def _answer(self, request: Request) -> bytes:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
        route = _ROUTE.fullmatch(path)
        if not route or request.method != ("POST" if route["call"] == ":predict" else "GET"):
            calls = "GET /v1/models/NAME, GET /v1/models/NAME/metadata and POST /v1/models/NAME:predict"
            raise Refusal(400, f"{request.method} {path} is not served; the calls are {calls}")
        name, model = route["name"], self._models.get(route["name"])
        if model is None:
            raise Refusal(404, f'there is no model "{name}"')
        if route["version"] and int(route["version"]) != model.version:
            raise Refusal(404, f'the model "{name}" is served in version {model.version} only')
        if route["call"] == ":predict":
            return await model.predict(await self._body_of(request))
        engines = {key: signature.engine for key, signature in model.signatures.items()}
        return _rest.metadata(name, model.version, engines) if route["call"] else _rest.status(model.version)

    async def _body_of(self, request: Request) -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_request_bytes:
                raise Refusal(413, f"the request is over {self._max_request_bytes} bytes")
        return bytes(body)
