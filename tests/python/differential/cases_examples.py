import functools

import numpy as np

from .table import Case, cases

EXAMPLES = [
    """feature {key: "ids" value {int64_list {value: [1, 9007199254740993, -3, 4]}}}
       feature {key: "age" value {float_list {value: [0.5]}}}
       feature {key: "tags" value {bytes_list {value: ["a", ""]}}}""",
    """feature {key: "age" value {float_list {value: [7]}}}
       feature {key: "ids" value {}}
       feature {key: "pair" value {float_list {value: [1, 2]}}}
       feature {key: "tags" value {bytes_list {}}}""",
    """feature {key: "ids" value {int64_list {value: [5, 6]}}}
       feature {key: "age" value {float_list {value: [2]}}}""",
]
LISTS = [
    """feature_list {key: "steps" value {
         feature {int64_list {value: [1, 2]}} feature {int64_list {value: [3, 4]}}}}
       feature_list {key: "words" value {
         feature {bytes_list {value: ["x"]}} feature {} feature {bytes_list {value: ["y", "z"]}}}}""",
    'feature_list {key: "steps" value {feature {int64_list {value: [5, 6]}}}}',
    "",
]


def serialized(tf, order):
    """The examples, of which `order` is fed so that nothing is folded."""
    from google.protobuf import text_format

    messages = [
        text_format.Parse(f"context {{{context}}} feature_lists {{{lists}}}", tf.train.SequenceExample())
        for context, lists in zip(EXAMPLES, LISTS, strict=True)
    ]
    return tf.gather([message.SerializeToString() for message in messages], order)


def features(io):
    return {
        "age": io.FixedLenFeature([], "float32"),
        "pair": io.FixedLenFeature([1, 2], "float32", [[8, 9]]),
        "absent": io.FixedLenFeature([], "string", "none"),
        "ids": io.VarLenFeature("int64"),
        "tags": io.VarLenFeature("string"),
    }


def parse(tf, order, wanted=features):
    batch = tf.reshape(serialized(tf, order), [-1])
    return tf.nest.flatten(tf.io.parse_example(batch, wanted(tf.io)), expand_composites=True)


def parse_one(tf, order):
    wanted = features(tf.io) | {"tags": tf.io.RaggedFeature("string")}
    parsed = tf.io.parse_single_example(tf.reshape(serialized(tf, order), []), wanted)
    return tf.nest.flatten(parsed, expand_composites=True)


def parse_first_version(tf, order):
    return tf.raw_ops.ParseExample(
        serialized=serialized(tf, order),
        names=tf.constant([], "string"),
        sparse_keys=["ids", "tags"],
        dense_keys=["pair"],
        dense_defaults=[[3.0, 4.0]],
        sparse_types=["int64", "string"],
        dense_shapes=[[2]],
    )


def parse_single(tf, order):
    return tf.raw_ops.ParseSingleExample(
        serialized=serialized(tf, order),
        num_sparse=1,
        sparse_keys=["tags"],
        sparse_types=["string"],
        dense_keys=["pair", "ids"],
        dense_defaults=[[3.0, 4.0], tf.constant(0, "int64")],
        dense_shapes=[[2], [None, 2]],
    )


def parse_sequences(tf, order, ragged, single):
    lists = {
        "steps": tf.io.FixedLenSequenceFeature([2], "int64", allow_missing=True),
        "words": tf.io.RaggedFeature("string") if ragged else tf.io.VarLenFeature("string"),
    }
    read = tf.io.parse_single_sequence_example if single else tf.io.parse_sequence_example
    parsed = read(tf.reshape(serialized(tf, order), [] if single else [-1]), features(tf.io), lists)
    return tf.nest.flatten(parsed, expand_composites=True)


@cases
def examples(_):
    batch = np.array([0, 1, 2, 0])

    def parsing(wanted):
        return Case.graph(["ParseExampleV2"], functools.partial(parse, wanted=wanted), batch)

    yield parsing(features)
    yield parsing(lambda io: {"ids": io.FixedLenSequenceFeature([2], "int64", True, -1)})
    yield parsing(lambda io: {"tags": io.RaggedFeature("string"), "ids": io.RaggedFeature("int64")})
    yield parsing(lambda io: {"pair": io.FixedLenFeature([2], "float32")}).fails('required feature "pair"')
    yield parsing(lambda io: {"age": io.FixedLenFeature([2], "float32")}).fails("has 1 values in entry 0")
    yield parsing(lambda io: {"age": io.VarLenFeature("int64")}).fails('"age" is float32, expected int64')
    yield Case.graph(["ParseExampleV2"], parse, batch[:0])
    yield Case.graph(
        ["ParseExampleV2"],
        lambda tf, x: tf.io.parse_example(x, features(tf.io))["age"],
        np.array([b"\n\x09junk"]),
    ).fails("not a serialised tf.Example")
    yield Case.graph(["ParseExample"], parse_first_version, batch)
    for ragged in (False, True):
        for order in (batch, batch[0]):
            build = functools.partial(parse_sequences, ragged=ragged, single=order.ndim == 0)
            yield Case.graph(["ParseSequenceExampleV2"], build, order)
    for row in map(np.int64, range(len(EXAMPLES))):
        yield Case.graph(["ParseExampleV2"], parse_one, row)
        yield Case.graph(["ParseSingleExample"], parse_single, row)
