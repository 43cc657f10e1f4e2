"""Turns cases into graphs with TensorFlow's answers, and keeps those in a folder."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .table import const, many, table, typed

BFLOAT16_TOLERANCE = 2e-2


@dataclass
class Record:
    name: str
    graph: bytes
    inputs: dict
    expected: dict
    """By tensor name. A case that fails has the names alone."""
    tolerance: float
    error: str | None


def _tensorflow():
    # oneDNN's kernels, the default on some processors, differ from TensorFlow's own at the edges.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import tensorflow

    return tensorflow


def _tensor(tf, operand, inputs):
    match operand:
        case many(items):
            return [_tensor(tf, item, inputs) for item in items]
        case typed(array, dtype):
            convert = tf.bitcast if tf.as_dtype(dtype).is_quantized else tf.cast
            return tf.ensure_shape(convert(_tensor(tf, array, inputs), dtype), array.shape)
        case const(value):
            return tf.constant(value)
        case np.ndarray() | np.generic():
            # With no declared shape, TensorFlow's kernels and not its shape functions judge the arguments.
            placeholder = tf.compat.v1.placeholder(tf.string if operand.dtype.kind in "SO" else operand.dtype)
            inputs[placeholder.name] = np.asarray(operand)
            return placeholder
    return tf.constant(operand, dtype=tf.int32 if operand == [] else None)


def _spelled_out(tf, case, tensors):
    """The node as a NodeDef, since its op may be internal to TensorFlow, or retired."""
    node = tf.compat.v1.NodeDef(name="node", op=case.ops[0], input=[x.name for x in tf.nest.flatten(tensors)])
    for key, value in case.attributes.items():
        items = [item.encode() if isinstance(item, str) else item for item in tf.nest.flatten(value)]
        field = {bool: "b", int: "i", float: "f", bytes: "s"}[type(items[0])]
        fields = {"list": {field: items}} if isinstance(value, list) else {field: items[0]}
        node.attr[key].CopyFrom(tf.compat.v1.AttrValue(**fields))
    return node


def _in_numpy_dtype(tf, tensor):
    if tensor.dtype.is_quantized:
        return tf.bitcast(tensor, tensor.dtype.name[1:])
    return tf.cast(tensor, "float32") if tensor.dtype == tf.bfloat16 else tensor


def _run(tf, tensors, inputs):
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    config.graph_options.place_pruned_graph = True
    with tf.compat.v1.Session(config=config) as session:
        session.run(tf.compat.v1.get_collection("variables") and tf.compat.v1.global_variables_initializer())
        return [
            np.asarray(value, "S" if tensor.dtype == tf.string else None)
            for tensor, value in zip(tensors, session.run(tensors, inputs), strict=True)
        ]


def record(case):
    tf = _tensorflow()
    from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs

    inputs = {}
    with tf.Graph().as_default() as graph:
        tensors = [_tensor(tf, operand, inputs) for operand in case.operands]
        is_spelled_out = case.oracle and not case.build
        made = tf.nest.flatten((case.build or case.oracle or case.node)(tf, *tensors))[: case.outputs]
        outputs = [_in_numpy_dtype(tf, tensor) for tensor in made]
        answers = tf.nest.flatten(case.oracle(tf, *tensors)) if case.oracle and case.build else outputs
        try:
            expected = _run(tf, [_in_numpy_dtype(tf, tensor) for tensor in answers], inputs)
            assert case.error is None, f"TensorFlow accepts {case}"
        except tf.errors.OpError as error:
            assert case.error is not None, f"TensorFlow rejects {case}: {error.message[-300:]}"
            expected = [np.zeros(0)] * len(outputs)

    meta = tf.compat.v1.MetaGraphDef(graph_def=graph.as_graph_def())
    strip_graph_default_valued_attrs(meta)
    names = [f"node:{i}" if is_spelled_out else tensor.name for i, tensor in enumerate(outputs)]
    if is_spelled_out:
        meta.graph_def.node.append(_spelled_out(tf, case, tensors))
    for node in meta.graph_def.node:
        node.op = case.renames.get(node.op, node.op)
    bodies = [meta.graph_def.node, *(function.node_def for function in meta.graph_def.library.function)]
    unused = set(case.ops) - {node.op for body in bodies for node in body}
    assert not unused, f"{case} does not use {unused}"
    is_coarse = any(tensor.dtype == tf.bfloat16 for tensor in made)
    return Record(
        repr(case),
        meta.graph_def.SerializeToString(),
        inputs,
        dict(zip(names, expected, strict=True)),
        max(case.tolerance, BFLOAT16_TOLERANCE if is_coarse else 0),
        case.error,
    )


def save(records, path):
    arrays, index = [], []

    def keep(array):
        arrays.append(array)
        return f"arr_{len(arrays) - 1}"

    for item in records:
        index.append(
            vars(item)
            | {
                "graph": keep(np.frombuffer(item.graph, np.uint8)),
                "inputs": {
                    name: keep(array.astype("S") if array.dtype == object else array)
                    for name, array in item.inputs.items()
                },
                "expected": {name: keep(array) for name, array in item.expected.items()},
            }
        )
    np.savez_compressed(path, *arrays, index=json.dumps(index))


def load(path):
    with np.load(path) as arrays:
        return [
            Record(
                **entry
                | {"graph": arrays[entry["graph"]].tobytes()}
                | {
                    side: {name: arrays[key] for name, key in entry[side].items()}
                    for side in ("inputs", "expected")
                }
            )
            for entry in json.loads(arrays["index"].item())
        ]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for op in sys.argv[2:] or table():
        save([record(case) for case in table()[op]], folder / f"{op}.npz")
