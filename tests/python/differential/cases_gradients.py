import numpy as np

from .table import FLOATS, Case, cases


@cases
def elementwise_gradients(draw):
    for op in ("Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "LeakyRelu"):
        for dtype in FLOATS:
            shape = draw.shape()
            yield Case(f"{op}Grad", draw(shape, dtype), draw(shape, dtype, -1 if "Elu" in op else -8, 8))
    yield Case("LeakyReluGrad", draw([4]), np.array([0, -1, 1, np.nan], "float32"), alpha=0.7)
    yield Case("Relu6Grad", draw([4], "int32"), np.array([0, 1, 6, 7], "int32"))
    for op in ("Tanh", "Sigmoid", "Sqrt", "Rsqrt", "Reciprocal", "Inv"):
        for dtype in FLOATS:
            shape = draw.shape()
            yield Case(f"{op}Grad", draw(shape, dtype, 0.1, 1), draw(shape, dtype))


@cases
def structural_gradients(draw):
    for a, b in (([2, 1, 3], [4, 1]), ([1, 3], [1, 3]), ([1, 1, 5], [1, 1]), ([0, 3], [3])):
        yield Case("BroadcastGradientArgs", a, b)
    yield Case("BroadcastGradientArgs", [2], [3]).fails("do not broadcast")
    yield Case("StridedSliceGrad", [4, 7], [2, 6], [3, 0], [1, -2], draw([3]), shrink_axis_mask=1)
    yield Case("BiasAddGrad", draw([2, 3, 4]))
    yield Case("BiasAddGrad", draw([2, 3, 4, 2]), data_format="NCHW")
    for op, extra in (("", 0), ("V2", 0), ("V3", 1)):
        statistics = [draw([3]), draw([3]), draw([3], "float32", 0.5, 2), *[draw([0])] * extra]
        images = draw([2, 4, 2, 3]), draw([2, 4, 2, 3])
        yield Case(f"FusedBatchNormGrad{op}", *images, *statistics, is_training=False, epsilon=0.01).first(3)


@cases
def pool_gradients(draw):
    for padding, size in (("SAME", [4, 6]), ("VALID", [3, 5])):
        window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": padding}
        yield Case("AvgPoolGrad", [2, 7, 6, 3], draw([2, *size, 3]), **window)
        yield Case.graph(
            ["MaxPoolGrad"],
            lambda tf, x, dy, window=window: tf.raw_ops.MaxPoolGrad(
                orig_input=x, orig_output=tf.raw_ops.MaxPool(input=x, **window), grad=dy, **window
            ),
            draw([2, 7, 6, 3]).round(),
            draw([2, *size, 3]),
        )
