"""Variables, given their values inside the graph. Each step waits for the one before."""

import itertools

import numpy as np

from .table import Case, cases

graph = Case.graph
numbers = itertools.count()


def resource(tf, value):
    handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=None, shared_name=f"v{next(numbers)}")
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=value)]):
        return tf.identity(handle)


def reference(tf, value, op="VariableV2"):
    variable = getattr(tf.raw_ops, op)(dtype=value.dtype, shape=None)
    return tf.raw_ops.Assign(ref=variable, value=value, validate_shape=False)


def call(tf, op, *operands, **attributes):
    from tensorflow.python.framework import op_def_registry

    names = [argument.name for argument in op_def_registry.get(op).input_arg]
    return getattr(tf.raw_ops, op)(**dict(zip(names, operands, strict=True)), **attributes)


def updated(op, x, *operands, **attributes):
    """A case that gives a variable's value after `op`."""

    def of_resource(tf, first, *rest):
        handle = resource(tf, first)
        with tf.control_dependencies([call(tf, op, handle, *rest, **attributes)]):
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=first.dtype)

    def of_reference(tf, first, *rest):
        return tf.expand_dims(call(tf, op, reference(tf, first), *rest, **attributes), 0)

    if op.startswith("Resource") or op.endswith(("VariableOp", "OnRead")):
        return graph([op, "VarHandleOp", "ReadVariableOp"], of_resource, x, *operands)
    return graph([op, "VariableV2"], of_reference, x, *operands)


def read_by(op, x, *operands, **attributes):
    return graph([op], lambda tf, x, *rest: call(tf, op, resource(tf, x), *rest, **attributes), x, *operands)


@cases
def assignments(draw):
    for op in ("Assign", "AssignVariableOp"):
        for dtype in ("float32", "int64", "bool", "string", "complex64"):
            yield updated(op, draw(3, dtype), draw(3, dtype))
        yield updated(op, draw(3), draw((2, 2)), validate_shape=False)
        yield updated(op, draw(3), draw(2), validate_shape=True).fails("the variable has [3]")
    for op in ("AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp"):
        for dtype in ("float32", "int64"):
            yield updated(op, draw((2, 3), dtype), draw((2, 3), dtype))
        yield updated(op, draw((2, 3)), draw(3)).fails("the variable has [2,3]")
    for op in ("StridedSliceAssign", "ResourceStridedSliceAssign"):
        yield updated(op, draw((4, 3)), [3, 1], [0, 2], [-2, 1], draw(2), shrink_axis_mask=2)
    yield updated("DisableCopyOnRead", draw(2))


@cases
def variable_scatters(draw):
    for prefix in ("", "Resource"):
        for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
            op = f"{prefix}Scatter{kind}"
            indices = np.int32([3, 0, 1] if kind == "Update" else [3, 0, 3])
            yield updated(op, draw((4, 2)), indices, draw((3, 2), low=1, high=2))
            yield updated(op, draw(4, "int32") * 9, indices.astype("int64"), np.int32(2))
            yield updated(op, draw(4), np.int32([4]), draw(1)).fails(op)
        for kind in ("Update", "Add", "Sub", "Min", "Max"):
            yield updated(
                f"{prefix}ScatterNd{kind}", draw((3, 2, 2)), np.int32([[2, 0], [0, 1]]), draw((2, 2))
            )


@cases
def variable_reads(draw):
    def snapshots(tf, x):
        handle = resource(tf, x)
        before = tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=handle, value=before)]):
            return before, tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)

    def initialized(tf, x):
        raw = tf.raw_ops
        handles = (resource(tf, x), raw.VarHandleOp(dtype=x.dtype, shape=None, shared_name="unset"))
        references = (reference(tf, x, "Variable"), raw.VariableV2(dtype=x.dtype, shape=None))
        return [raw.VarIsInitializedOp(resource=handle) for handle in handles] + [
            raw.IsVariableInitialized(ref=variable) for variable in references
        ]

    def temporary(tf, x):
        variable = tf.raw_ops.TemporaryVariable(shape=[2], dtype=x.dtype, var_name="sum")
        doubled = tf.raw_ops.AssignAdd(ref=tf.raw_ops.Assign(ref=variable, value=x), value=x)
        return tf.raw_ops.DestroyTemporaryVariable(ref=doubled, var_name="sum")

    def counted(tf, x):
        return tf.raw_ops.CountUpTo(ref=reference(tf, x), limit=3)

    def in_a_loop(tf, x):
        handle = resource(tf, x)

        def step(i):
            with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=handle, value=x)]):
                return [i + 1]

        with tf.control_dependencies(tf.nest.flatten(tf.while_loop(lambda i: i < 3, step, [0]))):
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=x.dtype)

    yield graph(["ReadVariableOp"], snapshots, draw(3))
    yield graph(["AssignAddVariableOp", "While"], in_a_loop, draw(3))
    yield graph(["VarIsInitializedOp", "IsVariableInitialized", "Variable"], initialized, draw(2))
    yield graph(["TemporaryVariable", "DestroyTemporaryVariable"], temporary, draw(2))
    yield graph(["CountUpTo"], counted, np.int32(2))
    yield graph(["CountUpTo"], counted, np.int32(3)).fails("limit")
    yield read_by("ResourceCountUpTo", np.int64(1), limit=3, T="int64")
    yield read_by("VariableShape", draw((2, 3)), out_type="int64")
    yield read_by("ResourceGatherNd", draw((3, 2)), np.int32([[2, 1], [0, 0]]), dtype="float32")
    yield read_by("ResourceGather", draw((4, 2)), draw((2, 3), "int64", 0, 4), dtype="float32")
    yield read_by(
        "ResourceGather", draw((2, 4, 3)), draw((2, 5), "int32", 0, 4), dtype="float32", batch_dims=1
    )
    yield read_by("ResourceGather", draw((4, 2)), np.int32([4]), dtype="float32").fails("ResourceGather")
