"""The JSON of TensorFlow Serving's REST API, to and from arrays."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from ._errors import InputError
from ._native import Engine, TensorSpec

Arrays = dict[str, NDArray[Any]]

DEFAULT_SIGNATURE = "serving_default"

_IRREGULAR_TYPE_NAMES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE", None: "INVALID"}
_URL_SAFE_TO_STANDARD = str.maketrans("-_", "+/")


@dataclass
class PredictRequest:
    signature: str
    is_in_rows: bool
    content: Any

    @classmethod
    def parse(cls, body: bytes) -> "PredictRequest":
        request = _decode(body)
        if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
            raise InputError('the request must be an object with either "instances" or "inputs"')
        signature = request.get("signature_name", "")
        if not isinstance(signature, str):
            raise InputError('"signature_name" must be a string')
        return cls(signature, "instances" in request, request.get("instances", request.get("inputs")))

    def arrays(self, specs: Mapping[str, TensorSpec]) -> Arrays:
        columns = _columns_of(self.content) if self.is_in_rows else self.content
        if not _is_named(columns):
            if len(specs) != 1:
                raise InputError(f"the model's inputs must be given by name: {', '.join(specs)}")
            columns = dict.fromkeys(specs, columns)
        # TensorFlow Serving passes over other keys in columns, but not in rows.
        unknown = columns.keys() - specs.keys() if self.is_in_rows else set()
        if unknown or specs.keys() - columns.keys():
            raise InputError(
                f"the model's inputs are {', '.join(specs)}; the request has {', '.join(columns)}"
            )
        return {key: _to_array(key, columns[key], spec.dtype) for key, spec in specs.items()}

    def response(self, outputs: Arrays) -> bytes:
        values = {key: _from_array(key, array) for key, array in outputs.items()}
        if self.is_in_rows and len({array.shape[:1] for array in outputs.values()} | {()}) != 2:
            raise InputError(
                'the outputs have no first axis in common; send "inputs" in place of "instances"'
            )
        content: Any = values
        if len(values) == 1:
            (content,) = values.values()
        elif self.is_in_rows:
            content = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
        response = {"predictions" if self.is_in_rows else "outputs": content}
        if all(np.isfinite(array).all() for array in outputs.values() if array.dtype != object):
            return orjson.dumps(response, option=orjson.OPT_SERIALIZE_NUMPY)
        return json.dumps(response, default=lambda array: array.tolist()).encode()


def metadata(name: str, version: int, engines: Mapping[str, Engine]) -> bytes:
    signatures = {
        key: {
            "inputs": _tensor_infos(engine.inputs),
            "outputs": _tensor_infos(engine.outputs),
            "method_name": "tensorflow/serving/predict",
        }
        for key, engine in engines.items()
    }
    spec = {"name": name, "signature_name": "", "version": str(version)}
    return orjson.dumps({"model_spec": spec, "metadata": {"signature_def": {"signature_def": signatures}}})


def status(version: int) -> bytes:
    state = {
        "version": str(version),
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    return orjson.dumps({"model_version_status": [state]})


def _tensor_infos(specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    return {
        key: {
            "dtype": "DT_" + (_IRREGULAR_TYPE_NAMES.get(spec.dtype) or str(spec.dtype).upper()),
            "tensor_shape": {
                "dim": [{"size": str(-1 if size is None else size), "name": ""} for size in spec.shape or ()],
                "unknown_rank": spec.shape is None,
            },
            "name": key,
        }
        for key, spec in specs.items()
    }


def _decode(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        pass
    try:
        return json.loads(body)  # It is slower, but knows NaN and Infinity.
    except (ValueError, RecursionError) as error:
        raise InputError(f"the request is not JSON: {error}") from None


def _is_binary(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"} and isinstance(value["b64"], str)


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not _is_binary(value)


def _columns_of(rows: Any) -> Any:
    if not isinstance(rows, list) or not rows:
        raise InputError('"instances" must be a list of at least one row')
    if not _is_named(rows[0]):
        return rows
    for position, row in enumerate(rows):
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            raise InputError(f"instance {position} does not have the keys of the first: {', '.join(rows[0])}")
    return {key: [row[key] for row in rows] for key in rows[0]}


def _to_bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if not _is_binary(value):
        raise ValueError('expected strings or {"b64": ...} objects, in lists of equal length')
    digits = "".join(value["b64"].split()).rstrip("=").translate(_URL_SAFE_TO_STANDARD)
    return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)


def _to_numbers(value: Any, dtype: str) -> NDArray[Any]:
    """The widest of their kind, which the engine narrows with a check of their range."""
    array = np.array(value)
    if dtype == "uint64" and all(type(item) is int and item >= 0 for item in np.array(value, object).flat):
        return np.array(value, np.uint64)  # NumPy takes large and small ones together for floats.
    kinds = "b" if dtype == "bool" else "iuf" if "float" in dtype else "iu"
    if array.size and array.dtype.kind not in kinds:
        raise ValueError(f"expected only {dtype} values")
    return array.astype(np.float64, copy=False) if "f" in kinds else array


def _to_array(key: str, value: Any, dtype: str | None) -> NDArray[Any]:
    try:
        if dtype != "string":
            return _to_numbers(value, dtype or "float32")
        items = np.array(value, object)
        return np.array([_to_bytes(item) for item in items.flat], object).reshape(items.shape)
    except (ValueError, RuntimeError) as error:
        raise InputError(f'the input "{key}" is malformed: {error}') from None


def _from_bytes(value: bytes, is_binary: bool) -> str | dict[str, str]:
    if not is_binary:
        try:
            return value.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(value).decode()}


def _from_array(key: str, array: NDArray[Any]) -> Any:
    if array.dtype == object:
        items = [_from_bytes(item, key.endswith("_bytes")) for item in array.flat]
        return np.array(items, object).reshape(array.shape).tolist()
    if array.dtype.kind == "c":
        raise InputError(f'the output "{key}" is complex, which JSON cannot hold')
    if array.dtype.name in ("float16", "bfloat16"):
        array = array.astype(np.float32)
    return array if array.ndim else array[()]
