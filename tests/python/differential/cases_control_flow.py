"""Conditions, loops, calls and run-time checks, as TF2 and as TF1 write them."""

import contextlib

import numpy as np

from .table import Case, cases

graph = Case.graph
TRUTHS = (np.True_, np.False_)


@contextlib.contextmanager
def frames(tf):
    tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


def both_ways(op, old_op, build, *operands):
    """A case with functional control flow, and one with Switch and Merge."""

    def build_old(tf, *tensors):
        with frames(tf):
            return build(tf, *tensors)

    return [graph([op], build, *operands), graph([old_op], build_old, *operands)]


def loop(tf, condition, body, *variables):
    invariants = [tf.TensorShape(None)] * len(variables)
    return tf.while_loop(condition, body, variables, shape_invariants=tuple(invariants))


@cases
def conditions(draw):
    def branches(tf, p, x):
        return tf.cond(p, lambda: (x * 2, tf.shape(x)), lambda: (tf.reduce_sum(x), tf.constant([7])))

    def nested(tf, p, x):
        return tf.cond(p, lambda: tf.cond(tf.reduce_sum(x) > 0, lambda: x + 1, lambda: -x), lambda: x * x)

    def guards_an_index(tf, i, x):
        return tf.cond(i < 3, lambda: tf.gather(x, i), lambda: tf.zeros([]))

    for p in TRUTHS:
        yield from both_ways("StatelessIf", "Switch", branches, p, draw((2, 3)))
        yield from both_ways("StatelessIf", "Merge", nested, p, draw(4))
        yield graph(["StatelessIf"], lambda tf, p, x: tf.cond(p, lambda: x, lambda: tf.ones(3)), p, draw(3))
        yield graph(["StatelessIf"], lambda tf, p, x: tf.cond(p, lambda: x, lambda: 1.5), p, draw(()))
    for i in (1, 9):
        yield from both_ways("StatelessIf", "Switch", guards_an_index, np.int32(i), draw(3))

    def by_index(tf, i, x):
        return tf.switch_case(i, [lambda: x + 1, lambda: x * 3, lambda: -x])

    for i in (0, 1, 2, 5, -1):
        yield graph(["StatelessCase"], by_index, np.int32(i), draw(3))
    for value in (np.int32(0), np.float32(2), np.array(b""), np.array(b"a"), draw(0), np.zeros(2, "int32")):
        yield Case("ToBool", value)
    yield graph(
        ["Merge"], lambda tf, p, x: tf.raw_ops.Merge(inputs=tf.raw_ops.Switch(data=x, pred=p)), p, draw(2)
    )


@cases
def loops(draw):
    def counted(tf, n, x):
        return loop(tf, lambda i, y: i < n, lambda i, y: (i + 1, y * 0.5 + tf.cast(i, y.dtype)), 0, x)

    def until_large(tf, x):
        return loop(tf, lambda i, y: tf.reduce_sum(y) < 500, lambda i, y: (i + 1, y * 1.1 + x), 0, x)

    def growing(tf, n, x):
        return loop(tf, lambda y: tf.size(y) < n, lambda y: [tf.concat([y, y[-1:] + 1], 0)], x)

    def collatz(tf, n):
        def step(count, m):
            return count + 1, tf.cond(tf.equal(m % 2, 0), lambda: m // 2, lambda: 3 * m + 1)

        return loop(tf, lambda count, m: m > 1, step, 0, n)

    def nested(tf, n, x):
        def outer(i, y):
            return i + 1, loop(tf, lambda j, z: j < i, lambda j, z: (j + 1, tf.sin(z) + x), 0, y)[1]

        return loop(tf, lambda i, y: i < n, outer, 0, x)

    def inside_a_branch(tf, p, x):
        return tf.cond(p, lambda: until_large(tf, x)[1], lambda: -x)

    def rows_until(tf, x):
        return loop(tf, lambda i, total: total < 4, lambda i, total: (i + 1, total + x[i]), 0, 0.0)

    for n in (0, 1, 6):
        yield from both_ways("StatelessWhile", "Enter", counted, np.int32(n), draw(3))
    yield from both_ways("StatelessWhile", "Exit", until_large, draw(3, low=1, high=2))
    yield from both_ways("StatelessWhile", "NextIteration", growing, np.int32(6), draw(2))
    yield from both_ways("StatelessWhile", "LoopCond", collatz, np.int64(27))
    yield from both_ways("StatelessWhile", "Enter", nested, np.int32(4), draw(2))
    yield from both_ways("StatelessWhile", "Enter", rows_until, draw(9, low=0.5, high=1))
    for p in TRUTHS:
        yield from both_ways("StatelessIf", "Enter", inside_a_branch, p, draw(2, low=1, high=2))


@cases
def calls(draw):
    def nested(tf, x):
        inner = tf.function(lambda y: tf.math.top_k(y, 2), autograph=False)
        return tf.function(lambda y: inner(y)[1] + inner(-y)[1], autograph=False)(x)

    def in_a_frame(tf, x):
        step = tf.function(lambda y: y * tf.constant(2.0), autograph=False)
        with frames(tf):
            return loop(tf, lambda i, y: i < 3, lambda i, y: (i + 1, step(y)), 0, x)

    def constant_in_a_branch(tf, p, x):
        seven = tf.function(lambda y: tf.constant(7.0), autograph=False)
        with frames(tf):
            return tf.cond(p, lambda: seven(x), lambda: x)

    yield graph(["PartitionedCall"], nested, draw(5))
    yield graph(["PartitionedCall"], in_a_frame, draw(2))
    for p in TRUTHS:
        yield graph(["PartitionedCall"], constant_in_a_branch, p, draw(()))


@cases
def checks(draw):
    def positive(tf, x):
        with tf.control_dependencies([tf.debugging.assert_positive(x, message="too low")]):
            return tf.identity(x)

    def bare(tf, p, x):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=p, data=["too low", x])]):
            return x + 1

    def checked_pass(tf, n):
        def step(i):
            with tf.control_dependencies([tf.raw_ops.Assert(condition=i < n, data=["too far"])]):
                return [i + 1]

        return tf.while_loop(lambda i: i < 4, step, [0])

    def checked_branch(tf, i, x):
        return tf.switch_case(i, [lambda: x, lambda: positive(tf, x)])

    yield from both_ways("If", "Assert", positive, draw(3, low=1, high=2))
    for case in both_ways("If", "Assert", positive, draw(3, low=-2, high=-1)):
        yield case.fails("too low")
    yield graph(["Assert"], bare, np.True_, draw(2))
    yield graph(["Assert"], bare, np.False_, draw(2)).fails("too low")
    yield graph(["While"], checked_pass, np.int32(4))
    yield graph(["While"], checked_pass, np.int32(2)).fails("too far")
    yield graph(["Case"], checked_branch, np.int32(0), draw(2, low=-2, high=-1))
    yield graph(["Case"], checked_branch, np.int32(1), draw(2, low=-2, high=-1)).fails("too low")


@cases
def structure(draw):
    def after(make):
        def build(tf, x):
            with tf.control_dependencies([make(tf)]):
                return tf.identity(x)

        return build

    def lock(tf):
        return tf.raw_ops.ConsumeMutexLock(mutex_lock=tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2()))

    def triggered(tf):
        dead = tf.identity(tf.raw_ops.Switch(data=1.0, pred=True)[0])
        with tf.control_dependencies([dead]):
            return tf.raw_ops.ControlTrigger()

    def optionals(tf, x):
        full, empty = tf.raw_ops.OptionalFromValue(components=[x, -x]), tf.raw_ops.OptionalNone()
        parts = tf.raw_ops.OptionalGetValue(
            optional=full, output_types=[x.dtype] * 2, output_shapes=[None] * 2
        )
        return parts, tf.raw_ops.OptionalHasValue(optional=full), tf.raw_ops.OptionalHasValue(optional=empty)

    for dtype in ("bool", "int8", "uint16", "int64", "uint64", "float16", "float64", "complex64", "string"):
        for value in (draw((2, 3), dtype), draw(1, dtype), np.repeat(draw(1, dtype), 4), draw((0, 2), dtype)):
            yield graph(["Const"], lambda tf, value=value: tf.constant(value))
    yield graph(["Placeholder"], lambda tf, x: x, draw(2))
    yield graph(
        ["PlaceholderWithDefault"], lambda tf, x: tf.compat.v1.placeholder_with_default(x, None), draw(2)
    )
    yield graph(["PlaceholderV2"], lambda tf, x: -x, draw(2)).renaming({"Placeholder": "PlaceholderV2"})
    yield graph(["HostConst"], lambda tf: tf.constant([1, 2])).renaming({"Const": "HostConst"})
    yield graph(["ControlTrigger"], after(triggered), draw(2))
    yield graph(["NoOp"], after(lambda tf: tf.no_op()), draw(2))
    yield graph(["PrintV2"], after(lambda tf: tf.print(tf.zeros(0), end="")), draw(2))
    yield graph(["MutexV2", "MutexLock", "ConsumeMutexLock"], after(lock), draw(2))
    yield graph(
        ["OptionalFromValue", "OptionalNone", "OptionalGetValue", "OptionalHasValue"], optionals, draw(2)
    )
    yield graph(
        ["FakeParam"], lambda tf: tf.raw_ops.Rank(input=tf.raw_ops.FakeParam(dtype="float32", shape=[2, 3]))
    )
