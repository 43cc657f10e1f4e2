"""Keras models, their files and TensorFlow's functions, as SavedModels for the library to read."""

import contextlib
import importlib
import importlib.util
import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ._errors import Error, FileError, InputError, ModelError

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")


@contextlib.contextmanager
def as_path(model: Any) -> Iterator[bytes]:
    """The model's own path, or that of a temporary SavedModel."""
    if isinstance(model, str | bytes | os.PathLike):
        path = os.fsdecode(model)
        if not (path.lower().endswith(_KERAS_SUFFIXES) and os.path.isfile(path)):
            yield os.fsencode(path)
            return
        model = _load_keras(path)
    with tempfile.TemporaryDirectory(prefix="tfkiln-") as folder:
        _export(model, folder)
        yield os.fsencode(folder)


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ModelError(f"Keras models and their files need the package {name}: {error}") from error


def _describe_file(path: str) -> tuple[str, bool]:
    """The version of Keras that wrote a file, and whether its loader would run Python code stored there."""
    if zipfile.is_zipfile(path):
        # Both Keras loaders refuse such code in this format.
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("metadata.json"))["keras_version"], False
    with _import("h5py").File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise FileError(f"{path} holds weights but no model; load them into the model, and give that")
        version, config = (os.fsdecode(file.attrs.get(key, "")) for key in ("keras_version", "model_config"))
    return version, _has_lambda(json.loads(config))


def _has_lambda(config: Any) -> bool:
    if isinstance(config, dict):
        is_lambda = str(config.get("class_name")).rpartition(">")[2] == "Lambda"
        return is_lambda or _has_lambda(list(config.values()))
    return isinstance(config, list) and any(map(_has_lambda, config))


def _load_keras(path: str) -> Any:
    try:
        version, holds_code = _describe_file(path)
        if holds_code:
            raise FileError(
                f"{path} holds Python code in a Lambda layer; if you trust it, load it and give the model"
            )
        is_legacy = version.startswith("2.") and importlib.util.find_spec("tf_keras") is not None
        return _import("tf_keras" if is_legacy else "keras").models.load_model(path, compile=False)
    except Error:
        raise
    except Exception as error:
        raise FileError(
            f"Keras cannot load {path}; if it has custom layers, load it yourself and give the model: {error}"
        ) from error


def _export(model: Any, folder: str) -> None:
    is_keras = hasattr(model, "export") and hasattr(model, "layers")
    if not is_keras and not hasattr(model, "captured_inputs") and not hasattr(model, "get_concrete_function"):
        raise InputError(
            f"the model is a {type(model).__name__}; expected a path, a Keras model or a concrete function"
        )
    try:
        (_export_keras if is_keras else _export_function)(model, folder)
    except (Error, OSError):
        raise
    except Exception as error:
        raise ModelError(f"TensorFlow cannot export the model: {error}") from error


def _export_keras(model: Any, folder: str) -> None:
    if hasattr(model, "_is_graph_network"):  # Keras 2, whose export() cannot be made quiet.
        _import("tensorflow").saved_model.save(model, folder)
    elif (backend := _import("keras").backend.backend()) != "tensorflow":
        raise ModelError(f'Keras runs on {backend}; start with the environment KERAS_BACKEND="tensorflow"')
    else:
        model.export(folder, verbose=False)


def _export_function(function: Any, folder: str) -> None:
    tf = _import("tensorflow")
    if not hasattr(function, "captured_inputs"):
        function = function.get_concrete_function()
    # A SavedModel must hold the variables and tables that it uses. A table's handle knows its owner.
    root = tf.Module()
    root.weights = list(function.variables)
    root.tables = [
        handle._parent_trackable()
        for handle in function.captured_inputs
        if hasattr(handle, "_parent_trackable")
    ]
    tf.saved_model.save(root, folder, signatures=function)
