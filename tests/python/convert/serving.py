"""Runs models in TensorFlow. As a program it checks converted cases, in a process that has not made them."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def read_graph(path):
    from google.protobuf import text_format

    contents = Path(path).read_bytes()
    is_text = str(path).endswith(".pbtxt")
    return text_format.Parse(contents, v1.GraphDef()) if is_text else v1.GraphDef.FromString(contents)


def all_nodes(path):
    """Of a GraphDef or of a SavedModel, with those of its functions."""
    from tensorflow.core.protobuf import saved_model_pb2

    if Path(path).is_dir():
        saved = saved_model_pb2.SavedModel.FromString((Path(path) / "saved_model.pb").read_bytes())
        graphs = [model.graph_def for model in saved.meta_graphs]
    else:
        graphs = [read_graph(path)]
    bodies = [function.node_def for graph in graphs for function in graph.library.function]
    return [node for nodes in [*(graph.node for graph in graphs), *bodies] for node in nodes]


def engine_nodes(path):
    return [node for node in all_nodes(path) if node.op == "TfkilnEngineOp"]


def graph_runner(path, fetches):
    with tf.Graph().as_default():
        tf.import_graph_def(read_graph(path), name="")
        session = v1.Session()
    return lambda feeds: session.run({name: name for name in fetches}, feeds)


def session_runner(path, signature="serving_default", tags=("serve",)):
    """Loads as TensorFlow Serving does."""
    with tf.Graph().as_default():
        session = v1.Session()
        ports = v1.saved_model.load(session, tags, str(path)).signature_def[signature]
    fetches = {key: port.name for key, port in ports.outputs.items()}
    return lambda feeds: session.run(fetches, {ports.inputs[key].name: value for key, value in feeds.items()})


def object_runner(path, signature="serving_default", tags=("serve",)):
    root = tf.saved_model.load(str(path), list(tags))

    def run(feeds):
        outputs = root.signatures[signature](**{key: tf.constant(value) for key, value in feeds.items()})
        return {key: np.asarray(value.numpy()) for key, value in outputs.items()}

    return run


def check_case(folder, model):
    """The differences from the case's expected outputs, through each of TensorFlow's loaders."""
    from check_cases import TOLERANCE, mismatch

    case = json.loads((folder / "case.json").read_text())
    tolerance = max(TOLERANCE[case.get("precision", "fp32")], case.get("tolerance", 0))
    if case.get("signature"):
        runners = [load(model, case["signature"], case["tags"]) for load in (session_runner, object_runner)]
    else:
        runners = [graph_runner(model, case["outputs"])]
    expected = np.load(folder / "expected.npz")
    for run in runners:
        outputs = run(dict(np.load(folder / "inputs.npz")))
        for name in case["outputs"]:
            got = np.asarray(outputs[name])
            if reason := mismatch(got.astype("S") if got.dtype == object else got, expected[name], tolerance):
                yield f"{name}: {reason}"


def main(shared, jobs, results):
    sys.path.append(shared)
    from tfkiln import tensorflow as trt

    found = {}
    for name, (folder, model) in json.loads(Path(jobs).read_text()).items():
        trt.reset_counters()
        try:
            faults = list(check_case(Path(folder), model))
        except Exception as error:
            faults = [f"{type(error).__name__}: {error}"]
        found[name] = {
            "faults": faults,
            "engine_calls": sum(node.engine_calls for node in trt.counters().values()),
        }
    Path(results).write_text(json.dumps(found))


if __name__ == "__main__":
    os.environ["TFKILN_FALLBACK"] = "fail"
    main(*sys.argv[1:])
