import numpy as np

from .table import Case, cases

WORDS = np.array([b"one", b"", b"two", b"\xc3\xa9", b"one"])
NUMBERS = np.array([1, -5, 2**53 + 1, 0, 1])


def steps(table, *calls, first=(), **attributes):
    """Makes a table and applies each (op, *operands) to it in order."""

    def build(tf, *tensors):
        from tensorflow.python.framework import op_def_registry

        def apply(op, *operands, **options):
            names = [argument.name for argument in op_def_registry.get(op).input_arg]
            return getattr(tf.raw_ops, op)(**dict(zip(names, operands, strict=True)), **options)

        handle = apply(table, *first, **attributes)
        done, outputs, operands = [], [], iter(tensors)
        for op, *own in calls:
            types = {"Tkeys": attributes.get("key_dtype"), "Tvalues": attributes["value_dtype"]}
            with tf.control_dependencies(done):
                result = apply(
                    op, handle, *(next(operands) for _ in own), **(types if "Export" in op else {})
                )
            done = tf.nest.flatten(result)
            if "Export" in op:
                outputs += [tf.gather(part, tf.argsort(done[0])) for part in done]
            elif not isinstance(result, tf.Operation):
                outputs += done
        return outputs

    return Case.graph([table, *(op for op, *_ in calls)], build, *(item for _, *own in calls for item in own))


@cases
def immutable_tables(draw):
    for version in ("", "V2"):
        table, find = f"HashTable{version}", f"LookupTableFind{version}"
        for keys, values in ((WORDS, NUMBERS), (NUMBERS, WORDS), (NUMBERS, NUMBERS.astype("float32"))):
            types = {
                f"{side}_dtype": "string" if array.dtype.kind == "S" else array.dtype
                for side, array in (("key", keys), ("value", values))
            }
            queries = np.stack([keys, draw([5], "string" if keys is WORDS else "int64")])
            for initialize in (f"InitializeTable{version}", f"LookupTableImport{version}"):
                calls = (initialize, keys, values), (find, queries, values[2]), (f"LookupTableSize{version}",)
                yield steps(table, *calls, **types)
    lookup, types = (
        ("LookupTableFindV2", WORDS, np.int64(-1)),
        {"key_dtype": "string", "value_dtype": "int64"},
    )
    fill = ("InitializeTableV2", WORDS[:4], NUMBERS[:4])
    yield steps("HashTableV2", fill, fill, lookup, **types)
    yield steps("HashTableV2", lookup, **types).fails("not initialised")
    yield steps("HashTableV2", ("InitializeTableV2", WORDS, np.arange(5)), lookup, **types).fails(
        '"one" is given two'
    )


@cases
def mutable_tables(draw):
    for version in ("", "V2"):
        for table, shape in (("MutableHashTable", []), ("MutableHashTableOfTensors", [3])):
            keys = np.arange(40)
            yield steps(
                table + version,
                (f"LookupTableInsert{version}", keys + 100, draw([40, *shape])),
                (f"LookupTableImport{version}", keys, draw([40, *shape])),
                *([("LookupTableRemoveV2", keys[::3] * 2)] if version else []),
                (f"LookupTableInsert{version}", NUMBERS, draw([5, *shape])),
                (f"LookupTableFind{version}", keys * 3, draw(shape)),
                (f"LookupTableFind{version}", keys * 2, draw([40, *shape])),
                (f"LookupTableExport{version}",),
                key_dtype="int64",
                value_dtype="float32",
                **({"value_shape": shape} if shape else {}),
            )
    yield steps(
        "MutableDenseHashTableV2",
        ("LookupTableInsertV2", WORDS, NUMBERS),
        ("LookupTableRemoveV2", WORDS[2:3]),
        ("LookupTableFindV2", WORDS, np.int64(-1)),
        ("LookupTableSizeV2",),
        first=("<empty>", "<deleted>"),
        value_dtype="int64",
        initial_num_buckets=8,
    )
