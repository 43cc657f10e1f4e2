import numpy as np

from .table import Case, cases, edges


@cases
def selections(draw):
    for dtype in ("bool", "float32", "int64", "uint8", "complex64"):
        shape = draw.shape(draw.integer(1, 4))
        yield Case("Where", np.asarray(draw(shape, dtype) * draw(shape, "bool")))
    yield Case("Where", edges("float32"))
    yield Case("Where", np.zeros((2, 3), bool))
    for values in (
        draw([20], "int32"),
        draw([9], "string"),
        draw([0]),
        np.tile(edges("float32"), 2),
        np.tile(edges("int64"), 2),
    ):
        yield Case("Unique", values)
        yield Case("UniqueWithCounts", values, out_idx="int64")
        yield Case("UniqueV2", values, [])
        yield Case("ListDiff", values, values[::3].copy(), out_idx=draw.choice(["int32", "int64"]))
    for axis in (0, 1, -1):
        yield Case("UniqueWithCountsV2", draw((2, 9, 2), "int32", 0, 2), [axis])
    yield Case("UniqueV2", np.array([["a", "bc"], ["ab", "c"], ["a", "bc"]], "S"), [0])
    yield Case("Unique", draw((2, 2))).fails("must be a vector")
    for shape, dtype in (([6], "float32"), ([2, 3], "string"), ([], "int64"), ([0], "bool")):
        yield Case("DynamicPartition", draw([*shape, 2], dtype), draw(shape, "int32", 0, 3), num_partitions=4)
    yield Case("DynamicPartition", draw([2]), [0, 2], num_partitions=2).fails("partition 2")
    for merges in (False, True):
        lengths = np.array([9, 0, 4], "int32")
        yield Case(
            "CTCGreedyDecoder", draw((9, 3, 4)), lengths, merge_repeated=merges, blank_index=draw.axis(4)
        )


def boxes(draw, *shape):
    """Some have their corners swapped, and some reach outside the unit square."""
    corners = draw([*shape, 2], "float32", -0.1, 0.7)
    return np.concatenate([corners, corners + draw([*shape, 2], "float32", -0.2, 0.6)], -1)


@cases
def suppression(draw):
    for count, most in ((40, 10), (40, 50), (0, 3), (5, 0)):
        operands = boxes(draw, count), draw([count]).round(1), most
        yield Case("NonMaxSuppression", *operands)
        yield Case("NonMaxSuppressionV2", *operands, 0.2)
        yield Case("NonMaxSuppressionV3", *operands, 0.0, 0.5)
        yield Case(
            "NonMaxSuppressionWithOverlaps", draw((count, count), "float32", 0, 1), *operands[1:], 0.8, -1.0
        )
        for pads in (False, True):
            yield Case("NonMaxSuppressionV4", *operands, 0.3, -1.0, pad_to_max_output_size=pads)
            for sigma in (0.0, 0.3):
                yield Case("NonMaxSuppressionV5", *operands, 0.3, 0.2, sigma, pad_to_max_output_size=pads)
    yield Case("NonMaxSuppressionV3", boxes(draw, 20).astype("float16"), draw([20], "float16"), 9, 0.3, 0.0)
    yield Case("NonMaxSuppressionV3", boxes(draw, 15), edges("float32"), 15, 0.3, -np.inf)
    yield Case("NonMaxSuppressionV2", boxes(draw, 3), draw([3]), 3, 1.5).fails("iou_threshold")
    yield Case("NonMaxSuppressionV2", boxes(draw, 3), draw([4]), 3, 0.5).fails("expected [4,4]")
    for kinds in (1, 3):
        for per_class, total, threshold in ((4, 7, 0.1), (2, 30, 0.1), (30, 40, 0.8)):
            yield Case(
                "CombinedNonMaxSuppression",
                boxes(draw, 2, 20, kinds),
                draw((2, 20, 3), "float32", 0, 1),
                per_class,
                total,
                0.3,
                threshold,
                pad_per_class=kinds == 1,
                clip_boxes=draw.flag(),
            )


@cases
def beam_searches(draw):
    for width, paths, merges in ((1, 1, True), (3, 2, False), (4, 3, True), (100, 2, False)):
        lengths = np.array([12, 5, 9], "int32")
        options = {"beam_width": width, "top_paths": paths, "merge_repeated": merges}
        yield Case("CTCBeamSearchDecoder", draw([12, 3, 5]), lengths, **options)
    yield Case("CTCBeamSearchDecoder", draw([2, 1, 3]), [0], beam_width=4, top_paths=2).fails("fewer than")


@cases
def approximate_top_k(draw):
    def approximate(**options):
        return lambda tf, x: tf.raw_ops.ApproxTopK(input=tf.ensure_shape(x, [6, 40]), k=3, **options)

    def least_of_columns(tf, x):
        values, places = tf.math.top_k(-tf.transpose(x), 3)
        return -tf.transpose(values), tf.transpose(places)

    yield Case.graph(["ApproxTopK"], approximate(), draw([6, 40]))
    # Only XLA has a kernel for this one.
    least = approximate(reduction_dimension=0, is_max_k=False)
    yield Case.graph(["ApproxTopK"], least, draw([6, 40])).like(least_of_columns)
