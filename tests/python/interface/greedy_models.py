"""Text GraphDefs of a few lines that ask for endless time or memory. Each gives "y"."""

import numpy as np
from tiny_models import FLOAT, constant, dims, node, placeholder

X = placeholder("x", "float32", [1])


def function(name, body, result):
    """From the tensor "x" to `result`."""
    signature = f'signature {{ name: "{name}" input_arg {{ name: "x" }} output_arg {{ name: "y" }} }}'
    nodes = body.replace("node {", "node_def {")
    return f'function {{ {signature} {nodes} ret {{ key: "y" value: "{result}" }} }}\n'


def func(name):
    return f'func {{ name: "{name}" }}'


def library(functions):
    return f"library {{ {functions} }}"


def call(name, callee, source):
    return node(name, "PartitionedCall", [source], f=func(callee))


def branch(name, callee, source):
    return node(name, "StatelessIf", [source, source], then_branch=func(callee), else_branch=func(callee))


def loop(name, callee, source):
    return node(name, "StatelessWhile", [source], cond=func("same"), body=func(callee))


SAME = function("same", "", "x")


def nested(depth, invoke=call, times=2, prefix="n"):
    """Each function invokes the next `times` times in a row."""
    functions = SAME + function(f"f{depth}", node("negative", "Neg", ["x"]), "negative:y:0")
    for level in range(depth):
        names = [f"{prefix}{i}" for i in range(times)]
        sources = ["x", *(f"{name}:output:0" for name in names)]
        body = "".join(invoke(name, f"f{level + 1}", sources[i]) for i, name in enumerate(names))
        functions += function(f"f{level}", body, sources[-1])
    return X + invoke("y", "f0", "x") + library(functions)


def recursive():
    return X + call("y", "f", "x") + library(function("f", call("again", "f", "x"), "again:output:0"))


def endless(start, body=""):
    """Loops while "x", which `start` gives, is not zero. `body` may give its next value, as "next"."""
    step = function("step", body, "next:y:0" if body else "x")
    return start + loop("y", "step", "x") + library(SAME + step)


def endless_on_input():
    return endless(placeholder("x", "float32", []), node("next", "Neg", ["x"]))


def short_constant(name, shape):
    return node(
        name, "Const", value=f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims(shape)} }} float_val: 1 }}"
    )


def plus_x(graph, tensor="big"):
    return X + graph + node("y", "AddV2", ["x", tensor], T=FLOAT)


def filled(shape):
    return (
        constant("size", np.int64(shape))
        + constant("one", np.float32(1))
        + node("big", "Fill", ["size", "one"])
    )


def counted(count):
    ends = (
        constant("zero", np.float32(0)) + constant("one", np.float32(1)) + constant("end", np.float32(count))
    )
    return ends + node("big", "Range", ["zero", "end", "one"])


def doubled(times):
    graph = constant("axis", np.int32(0)) + constant("c0", np.float32([1, 2]))
    return graph + "".join(node(f"c{i + 1}", "ConcatV2", [f"c{i}", f"c{i}", "axis"]) for i in range(times))


def chain(length):
    return X + "".join(
        node(f"n{i + 1}" if i + 1 < length else "y", "Neg", [f"n{i}" if i else "x"]) for i in range(length)
    )
