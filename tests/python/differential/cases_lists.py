"""TensorLists and TensorArrays."""

import numpy as np

from .cases_control_flow import both_ways
from .table import Case, cases

graph = Case.graph


class Lists:
    """TensorFlow's list ops for one dtype."""

    def __init__(self, tf, dtype):
        self.raw, self.dtype = tf.raw_ops, dtype

    def of(self, x):
        return self.raw.TensorListFromTensor(tensor=x, element_shape=-1)

    def reserve(self, shape, count):
        return self.raw.TensorListReserve(element_shape=shape, num_elements=count, element_dtype=self.dtype)

    def stack(self, items, shape=-1):
        return self.raw.TensorListStack(input_handle=items, element_shape=shape, element_dtype=self.dtype)

    def get(self, items, index):
        return self.raw.TensorListGetItem(
            input_handle=items, index=index, element_shape=-1, element_dtype=self.dtype
        )

    def set(self, items, index, item, **attributes):
        return self.raw.TensorListSetItem(input_handle=items, index=index, item=item, **attributes)


def with_lists(ops, build, x, *more):
    """A case of `build(lists, x, *more)`; the op names leave out their common start."""
    names = [op if op.startswith("Empty") else "TensorList" + op for op in ops.split()]
    return graph(names, lambda tf, first, *rest: build(Lists(tf, first.dtype), first, *rest), x, *more)


@cases
def tensor_lists(draw):
    def overwritten(lists, x, i):
        before = lists.of(x)
        return lists.stack(lists.set(before, i, x[0])), lists.stack(before)

    def sparse(lists, x):
        items = lists.set(lists.reserve([-1], 3), 1, x)
        return lists.stack(items), lists.get(items, 2), lists.stack(lists.reserve([2], 2))

    def pushed(lists, x):
        items = lists.raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=x.dtype)
        for row in (0, 1, 2):
            items = lists.raw.TensorListPushBack(input_handle=items, tensor=x[row])
        items, last = lists.raw.TensorListPopBack(input_handle=items, element_shape=-1, element_dtype=x.dtype)
        return lists.stack(items), last, lists.raw.TensorListLength(input_handle=items)

    def resized(lists, x):
        short = lists.raw.TensorListResize(input_handle=lists.set(lists.of(x), 2, x[0]), size=1)
        return lists.stack(lists.raw.TensorListResize(input_handle=short, size=4))

    def scattered(lists, x, indices):
        raw = lists.raw
        first = raw.TensorListScatter(tensor=x, indices=indices, element_shape=-1)
        second = raw.TensorListScatterV2(tensor=x, indices=indices, element_shape=-1, num_elements=7)
        third = raw.TensorListScatterIntoExistingList(input_handle=second, tensor=x, indices=indices + 1)
        taken = raw.TensorListGather(
            input_handle=second, indices=[4, 1, 4], element_shape=-1, element_dtype=x.dtype
        )
        return lists.stack(first), lists.stack(second), lists.stack(third), taken

    def rejoined(lists, x, lengths):
        raw = lists.raw
        parts = raw.TensorListSplit(tensor=x, element_shape=[-1, 2], lengths=lengths)
        twice = raw.TensorListConcatLists(input_a=parts, input_b=parts, element_dtype=x.dtype)
        return (
            raw.TensorListConcat(input_handle=parts, element_dtype=x.dtype),
            raw.TensorListConcatV2(
                input_handle=twice, element_shape=-1, leading_dims=lengths[:0], element_dtype=x.dtype
            ),
            raw.TensorListElementShape(input_handle=parts, shape_type="int64"),
        )

    def item(lists, x, i):
        return lists.get(lists.of(x), i)

    for dtype in ("float32", "int64", "complex64", "string"):
        x = draw((3, 2), dtype)
        yield with_lists("FromTensor GetItem", item, x, np.int32(2))
        yield with_lists("SetItem Stack", overwritten, x, np.int32(1))
        yield with_lists("Reserve", sparse, x[0])
        yield with_lists("EmptyTensorList PushBack PopBack Length", pushed, x)
        yield with_lists("Resize", resized, x)
        yield with_lists(
            "Scatter ScatterV2 ScatterIntoExistingList Gather", scattered, x, np.int32([4, 0, 2])
        )
        yield with_lists("Split Concat ConcatV2 ConcatLists ElementShape", rejoined, x, np.int64([2, 0, 1]))
    x = draw((3, 2))
    yield with_lists("GetItem", item, x, np.int32(3)).fails("TensorListGetItem")
    yield with_lists("SetItem", overwritten, x, np.int32(3)).fails("outside a list of 3")
    yield with_lists("Stack", lambda lists, x: lists.stack(lists.of(x), [2]), draw((0, 2)))
    yield with_lists("Stack", lambda lists, x: lists.stack(lists.set(lists.of(x), 0, x)), x).fails("both")
    yield with_lists(
        "SetItem",
        lambda lists, x: lists.stack(lists.set(lists.of(x), 4, x[0], resize_if_index_out_of_bounds=True)),
        x,
    )


@cases
def tensor_arrays(draw):
    def every_op(tf, x, i):
        raw, dtype = tf.raw_ops, x.dtype
        array, flow = (
            raw.TensorArrayV3(size=0, dtype=dtype, dynamic_size=True, clear_after_read=False)[0],
            tf.zeros([]),
        )
        flow = raw.TensorArrayScatterV3(handle=array, indices=[2, 0, 1], value=x, flow_in=flow)
        flow = raw.TensorArrayWriteV3(handle=array, index=3, value=x[0], flow_in=flow)
        parts, split = raw.TensorArrayV3(size=2, dtype=dtype)[0], tf.zeros([])
        split = raw.TensorArraySplitV3(handle=parts, value=x, lengths=[1, 2], flow_in=split)
        results = [
            raw.TensorArrayReadV3(handle=array, index=i, flow_in=flow, dtype=dtype),
            raw.TensorArrayGatherV3(handle=array, indices=[3, 1], flow_in=flow, dtype=dtype),
            raw.TensorArraySizeV3(handle=array, flow_in=flow),
            *raw.TensorArrayConcatV3(handle=parts, flow_in=split, dtype=dtype),
        ]
        with (
            tf.control_dependencies(results),
            tf.control_dependencies([raw.TensorArrayCloseV3(handle=array)]),
        ):
            return tf.identity_n(results)

    kinds = ("", "Scatter", "Write", "Split", "Read", "Gather", "Size", "Concat", "Close")
    ops = [f"TensorArray{kind}V3" for kind in kinds]
    for dtype in ("float32", "int32", "string"):
        yield graph(ops, every_op, draw((3, 2), dtype), np.int32(2))
    older = {op: op.replace("V3", "V2") for op in ops}
    yield graph(list(older.values()), every_op, draw((3, 2)), np.int32(1)).renaming(older)
    yield graph(ops, every_op, draw((3, 2)), np.int32(4)).fails("outside a list of 4")


@cases
def lists_in_loops(draw):
    def mapped(tf, x):
        return tf.map_fn(lambda row: row * tf.reduce_sum(row), tf.ensure_shape(x, [None, 2]))

    def scanned(tf, x):
        return tf.scan(lambda total, row: total * 0.5 + row, tf.ensure_shape(x, [None, 2]), reverse=True)

    def collected(tf, x):
        def step(i, y, items):
            return i + 1, y * 1.05, items.write(i, y)

        items = tf.TensorArray(x.dtype, 0, dynamic_size=True)
        return tf.while_loop(lambda i, y, items: y[0] < 100, step, (0, x, items))[2].stack()

    yield from both_ways("TensorListStack", "TensorArrayV3", mapped, draw((5, 2)))
    yield from both_ways("TensorListStack", "TensorArrayV3", scanned, draw((5, 2)))
    for start in (90, 1):
        yield from both_ways("TensorListStack", "TensorArrayV3", collected, np.float32([start, 2]))
