import numpy as np

from .table import Case, cases, edges


def axes(draw, rank):
    return np.array(
        [axis - rank * draw.flag() for axis in draw.rng.permutation(rank) if draw.flag()], "int32"
    )


@cases
def reductions(draw):
    dtypes = {"All": ["bool"] * 2, "Any": ["bool"] * 2, "EuclideanNorm": ["float32", "float64", "int32"]}
    for op in ("Sum", "Mean", "Prod", "Max", "Min", "All", "Any", "EuclideanNorm"):
        for dtype in dtypes.get(op, ("float32", "float32", "float64", "int32", "int64", "uint8")):
            shape = draw.shape()
            yield Case(op, draw(shape, dtype), draw.either(axes(draw, len(shape))), keep_dims=draw.flag())
            yield (
                Case(op, draw([2, 0], dtype), draw.integer(0, 1))
                if dtype != "uint8"
                else Case(op, draw([99], dtype), 0)
            )
    for op in ("Sum", "Mean", "Prod", "Max", "Min"):
        yield Case(op, np.stack([edges("float32"), np.roll(edges("float32"), 1)]), 0)
        yield Case(op, draw([3, 4], "float16"), [1])
    for op in ("Sum", "Mean", "Prod"):
        yield Case(op, draw([3, 4], "complex64"), -1)
    for op in ("Sum", "Max", "Min"):
        yield Case(op, edges("int64")[2:], 0)
    yield Case("Mean", draw([3, 5], "bfloat16"), 1)
    yield Case("Sum", draw([2, 3]), np.int32(2)).fails("axis 2")
    yield Case("Sum", draw([2, 3]), np.array([1, -1], "int32")).fails("twice")


@cases
def running_totals(draw):
    for op in ("Cumsum", "Cumprod", "CumulativeLogsumexp"):
        for exclusive in (False, True):
            for reverse in (False, True):
                dtype = draw.choice(("float32", "float64") + ("int64",) * (op != "CumulativeLogsumexp"))
                yield Case(op, draw(draw.shape(3), dtype), draw.axis(3), exclusive=exclusive, reverse=reverse)
        yield Case(op, draw([0, 2]), 0, exclusive=True)
    yield Case("CumulativeLogsumexp", np.array([-np.inf, -np.inf, -900, 3, 900], "float32"), 0)


@cases
def rankings(draw):
    for dtype in ("float32", "float16", "int32", "int64", "uint8"):
        x = np.round(draw(draw.shape(3, 2, 9), dtype))
        for op in ("ArgMax", "ArgMin"):
            yield Case(op, x, draw.axis(3), output_type=draw.choice(("int32", "int64")))
        yield Case(
            "TopKV2",
            x,
            draw.either(np.int32(draw.integer(0, x.shape[2]))),
            index_type=draw.choice(("int32", "int64")),
        )
        yield Case("TopKV2", draw([3, 20], dtype), draw.integer(2, 12), sorted=False)
        yield Case("NthElement", x, draw.integer(0, x.shape[2] - 1), reverse=draw.flag())
    yield Case("ArgMax", draw([4, 3], "bool"), 1)
    yield Case("ArgMin", edges("int64"), 0)
    yield Case("ArgMax", draw([0, 3]), 1)
    yield Case("ArgMax", draw([0, 3]), 0).fails("empty")
    yield Case("TopKV2", edges("int64"), 6)
    yield Case("TopKV2", draw([3]), np.int32(4)).fails("k is 4")
    yield Case("TopK", draw([2, 5]), k=2).like(lambda tf, x: tf.math.top_k(x, 2))
    scores = np.round(draw([12, 5]))
    scores[0, 1] = np.inf
    yield Case("InTopK", scores, draw([12], "int32", 0, 6), k=2)
    yield Case("InTopKV2", scores, draw([12], "int64", -1, 5), np.int64(3))


@cases
def segments(draw):
    for dtype in ("float32", "float64", "int32"):
        ids = np.sort(draw([7], draw.choice(("int32", "int64")), 0, 6))
        for kind in ("Sum", "Mean", "Prod", "Min", "Max"):
            yield Case(f"Segment{kind}", draw([7, *draw.shape(draw.integer(0, 2))], dtype), draw.either(ids))
        for kind in ("Sum", "Prod", "Min", "Max"):
            shape = draw.shape(3)
            yield Case(
                f"UnsortedSegment{kind}",
                draw(shape, dtype),
                draw(shape[: draw.integer(0, 3)], "int32", -1, 4),
                5,
            )
        for kind in ("Sum",) if dtype == "int32" else ("Sum", "Mean", "SqrtN"):
            operands = draw([4, 3], dtype), draw([7], "int32", 0, 4), ids
            yield Case(f"SparseSegment{kind}", *operands)
            yield Case(f"SparseSegment{kind}WithNumSegments", *operands, 8)
    nothing = draw([0], "int32")
    yield Case("SegmentMax", draw([0, 2]), nothing)
    yield Case("SparseSegmentMean", draw([3, 2]), nothing, nothing)
    yield Case("UnsortedSegmentSum", draw([0, 2]), nothing, 3)
    yield Case("SegmentSum", draw([3]), np.array([1, 0, 2])).fails("sorted")
    yield Case("UnsortedSegmentSum", draw([2]), np.array([0, 3]), 3).fails("not below 3")
    yield Case("SparseSegmentSum", draw([2]), np.array([2]), [0]).fails("out of range")


@cases
def histograms(draw):
    for dtype in ("float32", "int64"):
        for weighted in (False, True):
            yield Case("Bincount", draw([3, 5], "int32", 0, 8), 6, draw([3, 5] if weighted else [0], dtype))
            shape = draw.choice(([9], [3, 7]))
            weights = draw(shape if weighted else [0], dtype)
            yield Case(
                "DenseBincount",
                draw(shape, "int32", 0, 8),
                6,
                weights,
                binary_output=not weighted and draw.flag(),
            )
        yield Case("HistogramFixedWidth", draw([4, 9], dtype, -9, 9), np.array([-4, 6], dtype), 5)
    yield Case("Bincount", np.array([-1], "int32"), 2, draw([0])).fails("negative")
