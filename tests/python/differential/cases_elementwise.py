import numpy as np

from .table import COMPLEXES, FLOATS, INTEGERS, Case, cases, const, edges, many

WIDE_FLOATS = ("float32", "float64")
COMPLEX_UNARY = """Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Inv Log Log1p Neg Reciprocal Rsqrt
    Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh"""
REAL_UNARY = """Abs Ceil Elu Erf Erfc Floor IsFinite IsInf IsNan LeakyRelu Lgamma Relu Relu6 Rint Round Selu
    Softplus Softsign"""


def broadcasting(draw):
    """Two shapes that broadcast together."""
    shape = draw.shape()
    return [
        [1 if draw.integer(0, 3) == 0 else extent for extent in shape[draw.integer(0, 1) :]] for _ in "ab"
    ]


def edge_pairs(dtype):
    return edges(dtype)[:, None], edges(dtype)


@cases
def unary(draw):
    for op in (COMPLEX_UNARY + " " + REAL_UNARY).split():
        yield Case(op, np.concatenate([edges("float32"), draw([30], low=-4, high=4)]))
        yield Case(op, draw(draw.shape(), draw.choice(("float16", "float64"))))
    for op in COMPLEX_UNARY.split():
        yield Case(op, draw([7], draw.choice(COMPLEXES)))
    for op in ("Abs", "Neg", "Relu", "Relu6", "Sign", "Square"):
        yield Case(op, edges(draw.choice(("int32", "int64"))))
    for op in ("Invert", "PopulationCount"):
        yield from (Case(op, edges(dtype)) for dtype in ("int8", "uint16", "int32", "int64"))
    for dtype in WIDE_FLOATS:
        yield Case("Digamma", np.append(draw([30], dtype, -3, 20), np.array([0, -2], dtype))).within(1e-4)
        yield Case("Erfinv", np.append(draw([30], dtype, -1, 1), np.array([0, 1, -1, 2, 0.999], dtype)))
        yield Case("Ndtri", np.append(draw([30], dtype, 0, 1), np.array([0, 1, 0.5], dtype)))
    yield Case("Tanh", draw([3, 4], "bfloat16"))
    yield Case("Exp", draw([0, 3]))
    # The kernel for integers gives zeros, which tf.round avoids.
    yield Case("Round", edges("int64")).like(lambda tf, x: tf.round(x))
    yield Case("LeakyRelu", draw([9]), alpha=1.5)
    yield Case("LogicalNot", draw([2, 5], "bool"))
    for op in ("CheckNumerics", "CheckNumericsV2"):
        yield Case(op, draw([3]), message="logits")
        yield Case(op, edges("float32"), message="logits").fails("logits")


@cases
def casts(draw):
    dtypes = (*FLOATS, *INTEGERS, *COMPLEXES, "bool")
    for source in dtypes:
        for target in (draw.choice(dtypes), draw.choice(dtypes)):
            yield Case("Cast", draw([9], source, 0, 2 if source == "bool" else 100), DstT=target)
    for target in ("bool", "float16", "float64", "bfloat16"):
        yield Case("Cast", edges("float32"), DstT=target)
    for target in ("int8", "uint32", "float32", "float64"):
        yield Case("Cast", edges("int64"), DstT=target)
    yield Case("Cast", draw([20], low=-100, high=100), DstT="int32")
    yield Case("Cast", draw([20], "float64"), DstT="float32", Truncate=True)
    yield Case.graph(
        ["Cast"],
        lambda tf, x: tf.bitcast(tf.raw_ops.Cast(x=x, DstT="float16", Truncate=True), "int16"),
        draw([20]),
    )
    for source, target, shape in [
        ("float32", "int32", [3]),
        ("float32", "uint8", [2, 3]),
        ("float64", "uint16", []),
        ("int8", "int32", [3, 4]),
        ("float32", "int64", [2]),
        ("complex64", "float32", [3]),
        ("float32", "complex128", [3, 4]),
    ]:
        yield Case("Bitcast", draw(shape, source), type=target)
    yield Case("Bitcast", draw([3], "int8"), type="int32").fails("last extent")


@cases
def arithmetic(draw):
    total = """Add AddV2 Sub Mul Maximum Minimum SquaredDifference Equal NotEqual Less LessEqual Greater
        GreaterEqual"""
    for op in total.split():
        yield Case(op, *edge_pairs("float32"))
        yield Case(op, *edge_pairs("int64"))
        for dtype in ("float16", "float64", "int32"):
            yield Case(op, *(draw.either(draw(shape, dtype)) for shape in broadcasting(draw)))
    for op in ("Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"):
        for dtype in ("int32", "int64"):
            x, y = edge_pairs(dtype)
            yield Case(op, x, y[y != 0])
        yield Case(op, draw([4, 5], low=-9, high=9), draw([5]))
        yield Case(op, draw([3], "int32"), np.array([1, 0, 2], "int32")).fails("division by zero")
    for op in ("RealDiv", "FloorMod", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "Atan2", "Pow"):
        yield Case(op, *edge_pairs("float32"))
        yield Case(op, *(draw(shape, "float64") for shape in broadcasting(draw)))
    of_complex = "Add AddV2 Sub Mul Div RealDiv DivNoNan MulNoNan Xdivy Xlogy Pow SquaredDifference"
    for op in (*of_complex.split(), "Equal", "NotEqual"):
        yield Case(op, draw([3, 1], "complex64"), draw([4], "complex64"))
    for op in ("Add", "Equal", "NotEqual"):
        yield Case(op, draw([3, 1], "string"), draw([4], "string"))
    for dtype in ("int8", "uint8", "int16", "uint16", "uint32", "uint64"):
        yield Case(draw.choice(("AddV2", "Sub", "Mul", "Maximum", "Less")), *edge_pairs(dtype))
    for exponent in (2.0, 3.0, 0.5, -1.0):
        yield Case("Pow", draw([9]), exponent)
    yield Case("Pow", draw([5, 1], "int64"), draw([6], "int64", 0, 30))
    yield Case("Pow", draw([5], "int32"), 7)
    yield Case("Pow", draw([5], "int32"), np.int32(-1)).fails("negative power")
    yield Case("AddV2", draw([4], "bfloat16"), draw([4], "bfloat16"))
    yield Case("AddV2", draw([2, 3]), draw([4])).fails("broadcast")
    yield Case("Mul", draw([0, 3]), draw([3]))
    for op in ("Equal", "NotEqual"):
        yield Case(op, draw([2]), draw([3]), incompatible_shape_error=False)
    yield Case("ApproximateEqual", draw([20]), draw([20]), tolerance=1.0)
    yield Case.graph(
        ["NextAfter"],
        lambda tf, x, y: tf.bitcast(tf.math.nextafter(x, y), "int32"),
        draw([6, 1]),
        edges("float32")[1:],
    )


@cases
def bits(draw):
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"):
        yield from (Case(op, *edge_pairs(dtype)) for dtype in ("int8", "uint16", "int32", "uint64"))
    for op in ("LogicalAnd", "LogicalOr"):
        yield Case(op, draw([4, 1], "bool"), draw([6], "bool"))


@cases
def several_operands(draw):
    for dtype in ("float32", "int64", "bool", "string", "complex64"):
        shape = draw.shape(3)
        yield Case(
            "Select",
            draw(draw.choice(([], shape[:1], shape)), "bool"),
            draw(shape, dtype),
            draw(shape, dtype),
        )
        yield Case("SelectV2", draw([3, 1, 1], "bool"), draw([4, 1], dtype), draw([2], dtype))
    yield Case("Select", draw([3], "bool"), draw([2, 3]), draw([2, 3])).fails("condition")
    for dtype in ("float32", "int32", "complex128"):
        yield Case("AddN", many([draw([2, 3], dtype) for _ in range(draw.integer(1, 4))]))
        yield Case("BiasAddV1", draw([2, 3], dtype), draw([3], dtype))
    yield Case("AddN", many([draw([2]), draw([1])])).fails("shape")
    yield Case("AccumulateNV2", many([draw([3]), draw([3])]), shape=[3])
    for rank in (2, 3, 4, 5):
        shape = draw.shape(rank)
        yield Case("BiasAdd", draw(shape), const(draw(shape[-1:])))
        yield Case("BiasAdd", draw(shape), draw(shape[1:2]), data_format="NCHW")
    yield Case("BiasAdd", draw([2, 3]), draw([1])).fails("bias")
    yield Case("ClipByValue", draw([3, 4]), -0.5, np.float32(1))
    yield Case("ClipByValue", draw([9], "int32"), draw([9], "int32", -9, 0), draw([9], "int32", 0, 9))


@cases
def complex_parts(draw):
    for dtype, part in zip(COMPLEXES, WIDE_FLOATS, strict=True):
        for op in ("Real", "Imag", "Angle", "ComplexAbs"):
            yield Case(op, draw([2, 4], dtype), Tout=part)
        yield Case("Complex", draw([3, 1], part), draw([2], part), Tout=dtype)
        yield Case("Conj", draw([4], dtype))
    for dtype in ("complex64", "float32"):
        yield Case("ConjugateTranspose", draw([2, 3, 4], dtype), [2, 0, 1])
