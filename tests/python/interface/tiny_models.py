"""Text GraphDefs small enough to write by hand, so that these tests need no TensorFlow."""

import numpy as np

TYPES = {"float16": "HALF", "float32": "FLOAT", "float64": "DOUBLE"}


def type_of(dtype):
    return f"type: DT_{TYPES.get(dtype, dtype.upper())}"


def dims(shape):
    return " ".join(f"dim {{ size: {extent} }}" for extent in shape)


def node(name, op, inputs=(), **attributes):
    fields = [f'input: "{source}"' for source in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def placeholder(name, dtype, shape=None):
    extents = "unknown_rank: true" if shape is None else dims(shape)
    return node(name, "Placeholder", dtype=type_of(dtype), shape=f"shape {{ {extents} }}")


def constant(name, array):
    content = "".join(f"\\{byte:03o}" for byte in array.tobytes())
    dtype = type_of(array.dtype.name)
    tensor = f'tensor {{ d{dtype} tensor_shape {{ {dims(array.shape)} }} tensor_content: "{content}" }}'
    return node(name, "Const", dtype=dtype, value=tensor)


FLOAT = type_of("float32")
WEIGHT = np.array([42, 137], np.float32)


def affine(batch=-1):
    """y = x * [42, 137] + x"""
    return (
        placeholder("x", "float32", [batch, 2])
        + constant("weight", WEIGHT)
        + node("scaled", "Mul", ["x", "weight"], T=FLOAT)
        + node("y", "AddV2", ["scaled", "x"], T=FLOAT)
    )


def affine_of(x):
    return x * WEIGHT + x


def two_signatures():
    """A saved_model.pbtxt of the affine graph, with no default signature."""

    def signature(key, output):
        port = '{}s {{ key: "{}" value {{ name: "{}:0" dtype: DT_FLOAT tensor_shape {{ {} }} }} }}'
        ports = [("input", "value", "x"), ("output", "result", output)]
        fields = " ".join(port.format(*names, dims([-1, 2])) for names in ports)
        return f'signature_def {{ key: "{key}" value {{ {fields} }} }}'

    tags = 'meta_info_def { tags: "serve" tags: "gpu" }'
    signatures = signature("scale", "scaled") + signature("all", "y")
    return f"meta_graphs {{ {tags} graph_def {{ {affine()} }} {signatures} }}"


def identity(dtype, shape=None):
    return placeholder("x", dtype, shape) + node("y", "Identity", ["x"], T=type_of(dtype))


def two_ports():
    """sum = a + b and product = a * b"""
    return (
        placeholder("a", "float32", [-1])
        + placeholder("b", "float32", [-1])
        + node("sum", "AddV2", ["a", "b"], T=FLOAT)
        + node("product", "Mul", ["a", "b"], T=FLOAT)
    )


def dense(weight):
    """y = relu(x @ weight)"""
    return (
        placeholder("x", "float32", [-1, len(weight)])
        + constant("weight", weight)
        + node("product", "MatMul", ["x", "weight"], T=FLOAT)
        + node("y", "Relu", ["product"], T=FLOAT)
    )


def lookup(table):
    """y = table[ids]"""
    types = {"Tparams": FLOAT, "Tindices": type_of("int32"), "Taxis": type_of("int32")}
    return (
        placeholder("ids", "int32", [-1])
        + constant("table", table)
        + constant("axis", np.int32(0))
        + node("y", "GatherV2", ["table", "ids", "axis"], **types)
    )


def unknown_ops():
    return (
        placeholder("x", "float32", [2])
        + node("first", "Frobnicate", ["x"], T=FLOAT)
        + node("second", "Defenestrate", ["x"], T=FLOAT)
        + node("y", "AddV2", ["first", "second"], T=FLOAT)
    )


def row_counter():
    """y = x * (the number of rows of x)"""
    return (
        placeholder("x", "float32", [-1, 2])
        + node("size", "Size", ["x"], T=FLOAT, out_type=type_of("int32"))
        + node("elements", "Cast", ["size"], SrcT=type_of("int32"), DstT=FLOAT)
        + constant("half", np.float32(0.5))
        + node("rows", "Mul", ["elements", "half"], T=FLOAT)
        + node("y", "Mul", ["x", "rows"], T=FLOAT)
    )
