"""python -m fuzz.seeds FOLDER [OP...] writes the differential cases as seeds, and a SavedModel."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from differential import recording
from differential.table import table


def write_case(folder, model, inputs, outputs):
    (folder / "case.json").write_text(json.dumps({"model": model, "outputs": list(outputs)}))
    save = np.savez_compressed if len(folder.name) % 2 else np.savez
    save(folder / "inputs.npz", **{k: x.astype("S") if x.dtype == object else x for k, x in inputs.items()})
    return folder


def write_graphs(root, op, most=None):
    folders = []
    for i, case in enumerate([case for case in table()[op] if case.error is None][:most]):
        record, folder = recording.record(case), root / "graphs" / f"{op}-{i}"
        folder.mkdir(parents=True)
        (folder / "model.pb").write_bytes(record.graph)
        folders.append(write_case(folder, "model.pb", record.inputs, record.expected))
    return folders


def write_saved_model(root):
    """It has variables of several dtypes, one of them in slices, a table from an asset, and two layers."""
    tf1, folder = tf.compat.v1, root / "saved"
    folder.mkdir(parents=True)
    (folder / "words.txt").write_text("zero\none\n")
    with tf.Graph().as_default(), tf1.Session() as session:
        words = tf1.placeholder(tf.string, [None])
        lines = tf.lookup.TextFileIndex
        source = tf.lookup.TextFileInitializer(
            str(folder / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        )
        weights = tf1.get_variable(
            "weights",
            [5, 64],
            initializer=tf1.random_normal_initializer(seed=0),
            partitioner=tf1.fixed_size_partitioner(2),
        )
        rows = tf.gather(tf.convert_to_tensor(weights), tf.lookup.StaticHashTable(source, 4).lookup(words))
        first, second = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
        outputs = {
            "scores": tf.nn.relu(rows @ first) @ second,
            "flags": tf.identity(tf1.Variable([True, False, True])),
            "names": tf.identity(tf1.Variable(["", "a", "x" * 200])),
        }
        session.run(tf1.global_variables_initializer())
        tf1.saved_model.simple_save(
            session, str(folder / "model"), {"words": words}, outputs, tf1.tables_initializer()
        )
    return write_case(folder, "model", {"words": np.array([b"one", b"two"])}, outputs)


if __name__ == "__main__":
    write_saved_model(Path(sys.argv[1]))
    for name in sys.argv[2:] or table():
        write_graphs(Path(sys.argv[1]), name, most=6)
