import numpy as np

from .table import Case, cases, many


def sparse(draw, shape, dtype="float32", shuffled=False, **limits):
    """Indices, values and shape."""
    indices = np.argwhere(draw(shape, "float32") > 0.7)
    if shuffled:
        draw.rng.shuffle(indices)
    return np.ascontiguousarray(indices), draw([len(indices)], dtype, **limits), np.array(shape)


def row_splits(draw, rows, dtype="int64"):
    return np.cumsum([0, *draw([rows], "int64", 0, 4)]).astype(dtype)


@cases
def rearranging_sparse(draw):
    for shape, dtype in (([6, 3], "int64"), ([4, 2, 3], "string"), ([7], "float32"), ([0, 2], "float32")):
        rank, filler = len(shape), draw((), dtype)
        yield Case("SparseReorder", *sparse(draw, shape, dtype, shuffled=True))
        yield Case("SparseFillEmptyRows", *sparse(draw, shape, dtype, shuffled=True), filler)
        indices, values, extents = sparse(draw, shape, dtype)
        yield Case("SparseFillEmptyRows", indices, values, extents, filler)
        yield Case("RaggedFillEmptyRows", indices[:, 0].copy(), values, extents[0] + 1, filler)
        yield Case("SparseToDense", indices, extents, values, filler)
        yield Case(
            "SparseToDense", indices[::-1].copy(), extents, draw((), dtype), filler, validate_indices=False
        )
        yield Case(
            "SparseSlice", indices, values, extents, draw([rank], "int64", 0, 3), draw([rank], "int64", 1, 9)
        )
        yield Case("SparseReshape", indices, extents, np.array([1, -1, shape[-1]]))
        parts = [sparse(draw, [*shape[:-1], width], dtype) for width in (2, 4, 1)]
        yield Case("SparseConcat", *(many(list(part)) for part in zip(*parts, strict=True)), concat_dim=-1)
    yield Case("SparseToDense", np.array([1, 3], "int32"), [5], draw([2]), 0.0)
    yield Case("SparseToDense", 2, [5], draw(()), 0.0)
    yield Case("SparseToDense", np.array([3, 1], "int32"), [5], 1, 0).fails("[1] is repeated or out of order")
    yield Case("SparseToDense", np.array([5], "int32"), [5], 1, 0).fails("[5] is outside the shape [5]")
    yield Case("SparseFillEmptyRows", np.array([[2, 0]]), [1], np.array([2, 2]), 0).fails("row 2")
    yield Case("SparseReshape", np.array([[0, 0]]), np.array([2, 3]), np.array([4, -1])).fails(
        "cannot take the shape"
    )


@cases
def sparse_arithmetic(draw):
    for dtype in ("float32", "float64", "int32"):
        yield Case("SparseTensorDenseAdd", *sparse(draw, [3, 4, 2], dtype), draw([3, 4, 2], dtype))
        yield Case("SparseDenseCwiseAdd", *sparse(draw, [3, 4, 2], dtype), draw([4, 1], dtype))
        yield Case("SparseDenseCwiseMul", *sparse(draw, [5, 4], dtype), draw([4], dtype))
        for axes in ([0], [-1, 0], []):
            yield Case("SparseReduceSum", *sparse(draw, [3, 4, 2], dtype), axes, keep_dims=draw.flag())
    yield Case("SparseDenseCwiseDiv", *sparse(draw, [5, 4]), draw([5, 4]))
    for flip_a in (False, True):
        for flip_b in (False, True):
            a, b = (
                sparse(draw, [5, 3] if flip_a else [3, 5], shuffled=True),
                draw([2, 5] if flip_b else [5, 2]),
            )
            yield Case("SparseTensorDenseMatMul", *a, b, adjoint_a=flip_a, adjoint_b=flip_b)
    yield Case("SparseTensorDenseMatMul", np.array([[0, 2]]), [1.0], np.array([2, 2]), draw((2, 2))).fails(
        "outside"
    )
    for binary, weighted in ((False, False), (False, True), (True, False)):
        for shape in ([12], [4, 6]):
            indices, values, extents = sparse(draw, shape, "int32", low=0, high=6)
            yield Case(
                "SparseBincount",
                indices,
                values,
                extents,
                4,
                draw([len(values) * weighted]),
                binary_output=binary,
            )
        splits = row_splits(draw, 6)
        values = draw([splits[-1]], "int32", 0, 6)
        yield Case(
            "RaggedBincount", splits, values, 4, draw([len(values) * weighted], "int64"), binary_output=binary
        )


def crossed_features(draw, second_dtype):
    features = [sparse(draw, [4, 6], "string"), sparse(draw, [4, 5], second_dtype)]
    dense = [draw((4, 2), "string"), draw((4, 1), second_dtype)]
    return [*(many(list(part)) for part in zip(*features, strict=True)), many(dense)]


@cases
def crosses(draw):
    mixed, strings = crossed_features(draw, "int64"), crossed_features(draw, "string")
    splits = row_splits(draw, 4, "int32")
    ragged = many([draw([splits[-1]], "string")]), many([splits])
    for hashed, buckets in ((False, 0), (True, 0), (True, 100)):
        options = {"hashed_output": hashed, "num_buckets": buckets, "hash_key": 956888297470}
        dtype = "int64" if hashed else "string"
        yield Case(
            "SparseCross", *(mixed if hashed else strings), out_type=dtype, internal_type=dtype, **options
        )
        options |= {"out_values_type": dtype, "out_row_splits_type": "int32"}
        yield Case("RaggedCross", *ragged, *mixed, input_order="DSRDS", **options)
        yield Case(
            "SparseCrossHashed",
            *(strings if hashed else mixed),
            np.int64(buckets),
            hashed,
            np.array([137, 173]),
        )
    yield Case("SparseCrossV2", *mixed, "+")


@cases
def ragged(draw):
    for dtype, inner, index in (
        ("float32", [], "int64"),
        ("string", [], "int32"),
        ("int64", [2, 3], "int64"),
    ):
        outer = row_splits(draw, 5, index)
        splits = row_splits(draw, outer[-1], index)
        values = draw([splits[-1], *inner], dtype)
        yield Case("RaggedTensorToSparse", many([outer, splits]), values)
        row_ids = [
            np.repeat(np.arange(len(level) - 1, dtype=index), np.diff(level)) for level in (outer, splits)
        ]
        for shape in (-1, [7, -1, 2, *inner], [2, 5, -1, *inner]):
            operands = np.array(shape), values, draw([1, *inner[1:]] if inner else [], dtype)
            yield Case(
                "RaggedTensorToTensor",
                *operands,
                many([outer, splits]),
                row_partition_types=["ROW_SPLITS"] * 2,
            )
            yield Case(
                "RaggedTensorToTensor",
                *operands,
                many([np.array(5, index), *row_ids]),
                row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"],
            )
        for shape in ([4], [2, 3], [0]):
            yield Case(
                "RaggedGather",
                many([outer, splits]),
                values,
                draw(shape, "int32", 0, 5),
                OUTPUT_RAGGED_RANK=len(shape) + 1,
            )
        yield Case("RaggedGather", many([outer, splits]), values, [5], OUTPUT_RAGGED_RANK=2).fails("index 5")
    for dtype in ("int32", "int64", "float32", "float64"):
        yield Case("RaggedRange", draw([5], dtype), draw([5], dtype), np.array([1, 2, -1, -3, 1], dtype))
        yield Case("RaggedRange", np.array(0, dtype), draw([3], dtype), np.array(1, dtype), Tsplits="int32")
    yield Case("RaggedRange", 0, np.array([3], "int32"), 0).fails("delta is zero")


@cases
def sparse_with_sparse(draw):
    for shape, dtype in (([6, 3], "float32"), ([4, 2, 5], "float64"), ([9], "int32")):
        both = *sparse(draw, shape, dtype), *sparse(draw, shape, dtype)
        yield Case("SparseAdd", *both, np.array(0, dtype))
        yield Case("SparseAdd", *both, np.array(2, dtype))
        yield Case("SparseReduceMax", *sparse(draw, shape, dtype), [-1], keep_dims=draw.flag())
        yield Case("SparseSplit", np.int64(len(shape) - 1), *sparse(draw, shape, dtype), num_split=2)
    yield Case("SparseAdd", *sparse(draw, [2, 3]), *sparse(draw, [3, 2]), 0.0).fails("differ")
    for shape in ([6, 3], [3, 2, 9]):
        yield Case("SparseSoftmax", *sparse(draw, shape, low=-90, high=90))


@cases
def ragged_rows_in_loops(draw):
    ops = ["RaggedTensorToVariant", "RaggedTensorFromVariant"]

    def mapped(row_function, row_spec, rank=1):
        def build(tf, values, *splits):
            values.set_shape([None] * rank)
            rows = tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)
            result = tf.map_fn(lambda row: row_function(tf, row), rows, fn_output_signature=row_spec(tf))
            return tf.nest.flatten(result, expand_composites=True)

        return build

    outer = row_splits(draw, 4)
    inner = row_splits(draw, outer[-1])
    joined = mapped(lambda tf, row: tf.strings.reduce_join(row), lambda tf: tf.string)
    yield Case.graph(ops, joined, draw([outer[-1]], "string"), outer)
    doubled = mapped(
        lambda tf, row: tf.concat([row, row], 0),
        lambda tf: tf.RaggedTensorSpec([None, 2], ragged_rank=0),
        rank=2,
    )
    yield Case.graph(ops, doubled, draw([outer[-1], 2]), outer)
    nested = mapped(lambda tf, row: row[1:], lambda tf: tf.RaggedTensorSpec([None, None]))
    yield Case.graph(ops, nested, draw([inner[-1]]), outer, inner)
