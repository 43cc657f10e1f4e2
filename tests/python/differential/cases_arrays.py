import numpy as np

from .table import Case, cases, const, many

MOVED = ("float32", "int64", "bool", "string", "complex64", "float16", "uint8")


@cases
def identities_and_shapes(draw):
    identities = "Identity Snapshot StopGradient PreventGradient DeepCopy GuaranteeConst"
    for op in (*identities.split(), "DebugGradientIdentity"):
        yield Case(op, draw(draw.shape(), draw.choice(("float32", "int64"))))
    for op in ("_CopyFromHostToGpu", "_CopyFromGpuToHost"):
        yield Case(op, draw([2, 3])).like(lambda tf, x: x)
    yield Case("IdentityN", many([draw([2], "string"), draw([3], "complex64"), draw([])]))
    yield Case("Print", draw([2]), many([draw([1], "int32")]), first_n=0)
    yield Case("EnsureShape", draw([2, 3]), shape=[None, 3])
    yield Case("EnsureShape", draw([2, 3]), shape=[None, 4]).fails("expected [?,4]")
    for dtype in MOVED:
        x = draw(draw.shape(low=0), dtype)
        yield Case("Shape", x, out_type=draw.choice(("int32", "int64")))
        yield Case("Size", x, out_type=draw.choice(("int32", "int64")))
        yield Case("Rank", x)
        yield Case("ZerosLike", x)
        yield Case("OnesLike", x if dtype != "string" else draw([2]))
        yield Case("Fill", draw.either(np.array(draw.shape(low=0), "int32")), draw([], dtype))
    yield Case("Fill", np.array([2, -1], "int32"), 1.0).fails("dims")
    yield Case("ShapeN", many([draw([2, 0]), draw([])]))
    yield Case("Empty", [2, 3], dtype="int32", init=True)
    yield Case("BroadcastArgs", np.array([3, 1, 0]), np.array([5, 1]))
    yield Case("ConcatOffset", 1, many([[2, 3, 4], [2, 1, 4], [2, 5, 4]]))
    yield Case("UnravelIndex", draw([5], "int32", 0, 24), np.array([2, 3, 4], "int32"))
    yield Case("UnravelIndex", np.int64(24), np.array([2, 3, 4])).fails("out of range")
    for shape in ([4], [2], [4, 2]):
        yield Case("DataFormatVecPermute", draw(shape, "int32"))
        yield Case("DataFormatVecPermute", draw(shape, "int64"), src_format="NCHW", dst_format="WHCN")
    yield Case("DataFormatVecPermute", draw([3], "int32"), src_format="NDHWC", dst_format="NCDHW")
    yield Case("DataFormatDimMap", draw([9], "int32", -4, 4))


@cases
def ranges(draw):
    for dtype, bounds in [
        ("int32", (3, 17, 4)),
        ("int32", (5, -5, -3)),
        ("int32", (2, 2, 1)),
        ("int64", (2**53 + 1, 2**53 + 8, 2)),
        ("float32", (0, 1, 0.1)),
        ("float32", (0.3, -2.4, -0.3)),
        ("float64", (0, 1, 0.125)),
    ]:
        yield Case("Range", *(draw.either(np.array(bound, dtype)) for bound in bounds))
    yield Case("Range", np.int32(0), 5, 0).fails("step")
    yield Case("Range", np.int32(5), 0, 1).fails("step")
    for count in (1, 2, 7):
        yield Case("LinSpace", draw([]), draw([]), count)


@cases
def reshapes(draw):
    for dtype in MOVED:
        x = draw(draw.shape(3), dtype)
        yield Case("Reshape", x, draw.either(np.array([x.shape[2], -1, 1])))
        yield Case("ExpandDims", x, draw.axis(4))
        yield Case("Squeeze", x[:1, :, :1], axis=draw.choice(([], [0], [-1, 0])))
        yield Case("Transpose", x, draw.either(draw.rng.permutation(3)))
        yield Case("BroadcastTo", x[:, :1], [2, x.shape[0], 3, x.shape[2]])
        yield Case("Tile", x, draw.shape(3, 0, 3))
        yield Case("ReverseV2", x, draw.choice(([], [0], [-1, 1])))
        yield Case("Reverse", x, [draw.flag() for _ in range(3)])
        yield Case("Roll", x, draw([3], "int32"), [0, -1, 0])
    for shape, target in (([0, 3], [-1, 3]), ([0, 6], [0, -1, 2]), ([1], []), ([], [-1])):
        yield Case("Reshape", draw(shape), target)
    yield Case("Reshape", draw([2, 3]), np.array([4, -1])).fails("[4,-1]")
    yield Case("Squeeze", draw([2, 3]), axis=[1]).fails("squeezed")
    yield Case("ExpandDims", draw([2]), np.int32(2)).fails("axis 2")
    yield Case("Transpose", draw([2, 3]), np.array([1, 1])).fails("order")
    yield Case("Transpose", draw([2, 0, 3]), [2, 0, 1])
    yield Case("Tile", draw([1, 3]), [4, 1])
    yield Case("ReverseV2", draw([0, 3]), [0, 1])
    yield Case("Roll", draw([0, 3]), 2, 0)
    yield Case("Roll", draw([2, 3, 4, 5]), np.int32([1, -6, 4]), [2, 1, 2])
    for batch, time in ((0, 1), (1, 0), (2, 0), (0, 2)):
        x = draw(draw.shape(3, 2), draw.choice(("float32", "int32")))
        lengths = draw([x.shape[batch]], "int64", 0, x.shape[time] + 1)
        yield Case("ReverseSequence", x, lengths, seq_dim=time, batch_dim=batch)
    yield Case("ReverseSequence", draw([1, 2]), np.array([3]), seq_dim=1).fails("length")


@cases
def joins_and_splits(draw):
    for dtype in MOVED:
        shape, axis = draw.shape(3), draw.axis(3)
        parts = [draw.either(np.repeat(draw(shape, dtype), draw.integer(0, 2), axis)) for _ in range(3)]
        yield Case("ConcatV2", many(parts), axis)
        yield Case("Concat", axis % 3, many(parts))
        yield Case("Pack", many([draw(shape, dtype) for _ in range(draw.integer(1, 3))]), axis=draw.axis(4))
        yield Case("Unpack", draw(shape, dtype), num=shape[axis], axis=axis)
        shape[axis] = 6
        yield Case("Split", axis, draw(shape, dtype), num_split=draw.choice((1, 2, 3)))
        yield Case("SplitV", draw(shape, dtype), draw.choice(([1, -1, 2], [0, 6, 0])), axis, num_split=3)
    yield Case("ConcatV2", many([draw([2, 3]), draw([3, 2])]), 0).fails("differ")
    yield Case("Pack", many([draw([0]), draw([0])]), axis=1)
    yield Case("Split", 0, draw([5]), num_split=2).fails("evenly")
    yield Case("Split", 0, draw([0, 2]), num_split=2)
    yield Case("SplitV", draw([5]), np.array([2, 2]), 0, num_split=2).fails("sizes")
    yield Case.graph(
        ["ParallelConcat"], lambda tf, x: tf.parallel_stack([tf.reshape(x, [3]), tf.zeros(3)]), draw([3])
    )


@cases
def pads_and_blocks(draw):
    for dtype in ("float32", "int64", "complex64", "string"):
        x = draw(draw.shape(3, 3), dtype)
        yield Case("Pad", x, draw.either(draw([3, 2], "int32", 0, 3)))
        yield Case("PadV2", x, const(draw([3, 2], "int64", 0, 3)), draw([], dtype))
        yield Case("MirrorPad", x, const(draw([3, 2], "int32", 0, 3)), mode="REFLECT")
        yield Case("MirrorPad", x, const(draw([3, 2], "int32", 0, 4)), mode="SYMMETRIC")
    yield Case("PadV2", draw([0, 2]), [[1, 1], [0, 1]], 7.0)
    yield Case("Pad", draw([2]), np.array([[-1, 0]])).fails("paddings")
    yield Case("MirrorPad", draw([2]), np.array([[2, 0]]), mode="REFLECT").fails("mirrored")
    for op, shape in (("DepthToSpace", [2, 2, 3, 18]), ("SpaceToDepth", [2, 6, 3, 2])):
        yield Case(op, draw(shape, "int32"), block_size=3)
        yield Case(op, draw(shape).transpose(0, 3, 1, 2), block_size=3, data_format="NCHW").like(
            lambda tf, x, op=op: tf.transpose(
                getattr(tf.raw_ops, op)(input=tf.transpose(x, [0, 2, 3, 1]), block_size=3), [0, 3, 1, 2]
            )
        )
        yield Case(op, draw(shape), block_size=4).fails("blocks")
    yield Case("SpaceToBatch", draw([2, 3, 4, 2]), [[1, 0], [1, 1]], block_size=2)
    yield Case("BatchToSpace", draw([8, 3, 2, 2]), [[1, 0], [1, 1]], block_size=2)
    yield Case("SpaceToBatchND", draw([2, 5, 4, 2, 2]), [3, 2], [[1, 0], [0, 2]])
    yield Case("SpaceToBatchND", draw([1, 5], "int32"), [2], [[0, 1]])
    yield Case("BatchToSpaceND", draw([12, 2, 3, 2]), [3, 2], [[1, 2], [0, 1]])
    yield Case("BatchToSpaceND", draw([4, 2], "int64"), [2], [[2, 2]])


def subscripts(draw, shape):
    """The operands and masks of a valid StridedSlice."""
    entries, masks, axis = [], dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0), 0
    kinds = [draw.choice(("range", "range", "shrink_axis")) for _ in range(draw.integer(1, len(shape)))]
    skipped = len(shape) - len(kinds)
    for extra in ("ellipsis", "new_axis", "new_axis"):
        if draw.flag():
            kinds.insert(draw.integer(0, len(kinds)), extra)
    for bit, kind in enumerate(kinds):
        if kind == "shrink_axis":
            entries.append((index := draw.axis(shape[axis]), index + 1, 1))
        else:
            entries.append((draw.integer(-6, 6), draw.integer(-6, 6), draw.choice((1, 1, 2, -1, -3))))
        for name in ("begin", "end") if kind == "range" else ():
            masks[name] |= (draw.integer(0, 2) > 0) << bit
        if kind != "range":
            masks[kind] |= 1 << bit
        axis += {"ellipsis": skipped, "new_axis": 0}.get(kind, 1)
    operands = [draw.either(column) for column in np.array(entries, draw.choice(("int32", "int64"))).T]
    return operands, {f"{name}_mask": mask for name, mask in masks.items()}


@cases
def slices(draw):
    for dtype in MOVED * 5:
        shape = draw.shape(draw.integer(1, 4), 2)
        operands, masks = subscripts(draw, shape)
        yield Case("StridedSlice", draw(shape, dtype), *operands, **masks)
    for dtype in ("float32", "int32", "bool"):
        operands, masks = subscripts(draw, [4, 5, 3])
        yield Case("TensorStridedSliceUpdate", draw([4, 5, 3], dtype), *operands, draw([], dtype), **masks)
    yield Case("TensorStridedSliceUpdate", draw([5, 3]), [4], [0], [-2], draw([2, 3]))
    yield Case("StridedSlice", draw([0, 3]), [0, 1], [0, 0], [-1, 1], begin_mask=1, end_mask=3)
    yield Case("StridedSlice", draw([3]), np.array([3], "int32"), [4], [1], shrink_axis_mask=1).fails(
        "out of range"
    )
    yield Case("StridedSlice", draw([3]), [0], [3], np.array([0], "int32")).fails("zero")
    for dtype in MOVED:
        begin = draw([3], "int32", 0, 3)
        yield Case(
            "Slice", draw([4, 5, 4], dtype), draw.either(begin), [draw.choice((-1, 0, 1, 2)) for _ in begin]
        )
    yield Case("Slice", draw([4, 5]), np.array([1, 2], "int32"), [2, 3])
    yield Case("Slice", draw([4]), np.array([3], "int32"), [2]).fails("out of range")


@cases
def gathers(draw):
    for dtype in MOVED:
        x, axis = draw(draw.shape(3), dtype), draw.axis(3)
        index_dtype = draw.choice(("int32", "int64"))
        yield Case("Gather", x, draw(draw.shape(2, 0), index_dtype, 0, len(x)))
        yield Case(
            "GatherV2", draw.either(x), draw.either(draw(draw.shape(), index_dtype, 0, x.shape[axis])), axis
        )
        depth = draw.integer(0, 3)
        yield Case("GatherNd", x, draw([2, 3, depth], index_dtype, 0, np.array(x.shape[:depth], int)))
        yield Case(
            "OneHot",
            draw([2, 3], index_dtype, -1, 5),
            4,
            draw([], dtype),
            draw([], dtype),
            axis=draw.integer(-1, 2),
        )
        order = draw.rng.permutation(6).astype("int32")
        for op in ("DynamicStitch", "ParallelDynamicStitch"):
            yield Case(
                op,
                many([order[:4].reshape(2, 2), order[4:]]),
                many([draw([2, 2, 3], dtype), draw([2, 3], dtype)]),
            )
    yield Case("DynamicStitch", many([[0, 1], [1, 2]]), many([draw([2]), draw([2])]))
    for batch_dims, axis in ((1, 1), (1, 3), (2, 2), (-1, 2)):
        yield Case(
            "GatherV2", draw([2, 3, 4, 5]), draw([2, 3, 2], "int32", 0, 3), axis, batch_dims=batch_dims
        )
    for index in (-1, 3, 2**53 + 1):
        yield Case("GatherV2", draw([3, 2]), np.array([0, index]), 0).fails("out of range")
    yield Case("GatherV2", draw([2, 3]), np.array([[3], [0]]), 1, batch_dims=1).fails("out of range")
    yield Case("GatherNd", draw([3, 2]), np.array([[0, 2]])).fails("out of range")
    yield Case("OneHot", np.uint8(2), 3, 1.0, 0.0)
    yield Case("InvertPermutation", draw.rng.permutation(7))
    yield Case("InvertPermutation", np.array([1, 1])).fails("repeats")


@cases
def scatters(draw):
    for depth, dtype in ((1, "float32"), (2, "int64"), (3, "float64")):
        shape = draw.shape(3, 2)
        index, updates = draw([2, 4, depth], "int32", 0, shape[:depth]), draw([2, 4, *shape[depth:]], dtype)
        yield Case("ScatterNd", index, updates, shape)
        for kind in ("Add", "Sub", "Min", "Max", "Update"):
            yield Case(f"TensorScatter{kind}", draw(shape, dtype), index, updates)
        yield Case("ScatterNdNonAliasingAdd", draw(shape, dtype), index, updates)
    yield Case("ScatterNd", draw([0, 1], "int32"), draw([0]), [3])
    yield Case("ScatterNd", [[0], [0], [2]], draw([3], "bool"), [4])
    yield Case("ScatterNd", np.array([[3]], "int32"), draw([1]), [3]).fails("out of range")
    yield Case("TensorScatterUpdate", draw([3], "string"), [[2]], draw([1], "string"))
    for op in ("InplaceAdd", "InplaceSub", "InplaceUpdate"):
        yield Case(op, const(draw([4, 2])), np.array([-1, 1], "int32"), draw([2, 2]))


@cases
def searches(draw):
    for length in (0, 1, 7, 8):
        for op in ("LowerBound", "UpperBound"):
            yield Case(op, np.sort(draw([2, length], "int32")), draw([2, 9], "int32"), out_type="int64")
    for count, dtype in ((0, "float32"), (4, "float32"), (5, "int64"), (40, "float64")):
        boundaries = sorted(map(float, draw([count], "int32")))
        yield Case("Bucketize", np.round(draw([3, 9], dtype, -9, 9)), boundaries=boundaries)


@cases
def diagonals(draw):
    for dtype in ("float32", "int64", "complex64"):
        yield Case("Diag", draw(draw.shape(draw.integer(1, 2)), dtype))
        yield Case("DiagPart", draw(draw.shape(draw.integer(1, 2)) * 2, dtype))
        yield Case("MatrixDiag", draw(draw.shape(2), dtype))
        yield Case("MatrixDiagPart", draw(draw.shape(3), dtype))
        yield Case("MatrixSetDiag", draw([2, 3, 5], dtype), draw([2, 3], dtype))
        yield Case("MatrixBandPart", draw([2, 4, 5], dtype), *(np.int64(draw.integer(-1, 3)) for _ in "lu"))
    for align in (None, "LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT") * 2:
        version, options = ("V3", {"align": align}) if align else ("V2", {})
        rows, columns = draw.shape(2, 3)
        lower, upper = sorted(draw.integer(1 - rows, columns - 1) for _ in "lu")
        longest = min(rows + min(upper, 0), columns - max(lower, 0))
        packed = draw([2, longest] if lower == upper else [2, upper - lower + 1, longest])
        sizes = draw.choice(((rows, columns), (-1, -1)))
        yield Case(f"MatrixDiag{version}", packed, [lower, upper], *sizes, 9.0, **options)
        yield Case(f"MatrixDiagPart{version}", draw([2, rows, columns]), [lower, upper], 9.0, **options)
        yield Case(f"MatrixSetDiag{version}", draw([2, rows, columns]), packed, [lower, upper], **options)
    yield Case("MatrixDiagPartV3", draw([2, 0, 0]), 0, 0.0)
