import numpy as np

from .table import Case, cases, const, many


def channels_first(case, images=(0,), sizes=None):
    """The same case in NCHW or NCDHW, judged by the original: TensorFlow's CPU kernels are channels-last."""
    rank = case.operands[images[0]].ndim
    order = [0, rank - 1, *range(1, rank - 1)]
    attributes = dict(case.attributes, data_format="NCHW" if rank == 4 else "NCDHW")
    for name in {"strides", "dilations", "ksize", "explicit_paddings"} & attributes.keys():
        attributes[name] = np.reshape(attributes[name], (rank, -1))[order].ravel().tolist()
    operands = [
        x.transpose(order) if i in images else [x[axis] for axis in order] if i == sizes else x
        for i, x in enumerate(case.operands)
    ]

    def oracle(tf, *tensors):
        restored = [
            tf.transpose(x, np.argsort(order)) if i in images else case.operands[i] if i == sizes else x
            for i, x in enumerate(tensors)
        ]
        return tf.transpose((case.oracle or case.node)(tf, *restored), order)

    return Case(case.ops[0], *operands, **attributes).like(oracle)


def window(draw, spatial, *, explicit=False, dilated=True):
    attributes = {
        # In 3-D, TensorFlow's kernels disagree among themselves where a stride exceeds the window by two.
        "strides": [1, *draw.shape(spatial, 1, 3 if spatial == 2 else 2), 1],
        "padding": draw.choice(("SAME", "VALID", "EXPLICIT")[: 2 + explicit]),
    }
    if dilated:
        attributes["dilations"] = [1, *draw.shape(spatial, 1, 2), 1]
    if attributes["padding"] == "EXPLICIT":
        attributes["explicit_paddings"] = [0, 0, *draw.shape(2 * spatial, 0, 3), 0, 0]
    return attributes


def image(draw, spatial, channels, dtype="float32"):
    return draw([draw.integer(1, 2), *draw.shape(spatial, 5, 8), channels], dtype)


def input_gradient(convolve):
    """A transposed convolution by its definition, where TensorFlow's CPU kernel lacks dilation or groups."""

    def oracle(tf, sizes, filter, result):
        count = int(np.prod(tf.get_static_value(tf.convert_to_tensor(sizes))))
        basis = tf.reshape(tf.eye(count // sizes[0]), [-1, *tf.unstack(sizes)[1:]])
        columns = tf.reshape(convolve(tf, basis, filter), [tf.shape(basis)[0], -1])
        return tf.reshape(tf.matmul(tf.reshape(result, [sizes[0], -1]), columns, transpose_b=True), sizes)

    return oracle


def convolved_shape(shape, size, attributes, features):
    pads = np.reshape(attributes.get("explicit_paddings", [0] * 2 * len(shape)), (-1, 2)).sum(1)[1:-1]
    reach = (np.array(size) - 1) * attributes.get("dilations", [1] * len(shape))[1:-1] + 1
    room = np.array(shape[1:-1]) + (0 if attributes["padding"] == "SAME" else pads - reach + 1)
    return [shape[0], *(-(-room // attributes["strides"][1:-1])).tolist(), features]


@cases
def convolutions(draw):
    for dtype in ("float32",) * 6 + ("float64", "float16", "int32"):
        groups = draw.integer(1, 3) if dtype == "float32" else 1
        filter = draw([*draw.shape(2, 1, 3), draw.integer(1, 3), groups * draw.integer(1, 3)], dtype)
        x = image(draw, 2, groups * filter.shape[2], dtype)
        case = Case("Conv2D", x, draw.either(filter), **window(draw, 2, explicit=True)).within(
            3e-2 * (dtype == "float16")
        )
        yield channels_first(case) if dtype != "float16" and draw.flag() else case
    for _ in range(6):
        attributes = window(draw, 2, explicit=True, dilated=False)
        attributes["strides"][2] = attributes["strides"][1]
        filter = draw.either(draw([*draw.shape(2, 1, 4), 3, draw.integer(1, 2)]))
        case = Case("DepthwiseConv2dNative", image(draw, 2, 3), filter, **attributes)
        yield channels_first(case) if draw.flag() else case
        filter = draw.either(draw([*draw.shape(3, 1, 3), 2, 3]))
        case = Case("Conv3D", image(draw, 3, 2), filter, **window(draw, 3, dilated=False))
        yield channels_first(case) if draw.flag() else case
    yield Case(
        "DepthwiseConv2dNative",
        image(draw, 2, 3),
        draw([2, 3, 3, 2]),
        strides=[1] * 4,
        padding="SAME",
        dilations=[1, 2, 2, 1],
    ).like(
        lambda tf, x, w: tf.nn.depthwise_conv2d(
            tf.ensure_shape(x, [None] * 4), tf.reshape(w, [2, 3, 3, 2]), [1] * 4, "SAME", dilations=[2, 2]
        )
    )
    for spatial in (2, 3):
        yield Case(
            "Conv",
            draw([2, 2, *[5] * spatial, 2]),
            draw([2] * spatial + [2, 3]),
            batch_dims=2,
            **window(draw, spatial, dilated=False),
        )
    plain = {"strides": [1] * 4, "padding": "VALID"}
    yield Case("Conv2D", draw([0, 4, 4, 2]), draw([2, 2, 2, 3]), **plain)
    yield Case("Conv2D", draw([1, 2, 4, 2]), draw([3, 2, 2, 3]), **plain)
    yield Case("Conv2D", draw([1, 2, 4, 2]), draw([5, 2, 2, 3]), **plain).fails("does not fit")
    yield Case("Conv2D", draw([1, 4, 4, 3]), draw([2, 2, 2, 3]), **plain).fails("3 channels")


@cases
def transposed_convolutions(draw):
    for op, spatial, count in (
        ("Conv2DBackpropInput", 2, 14),
        ("Conv3DBackpropInputV2", 3, 4),
        ("DepthwiseConv2dNativeBackpropInput", 2, 4),
    ):
        for _ in range(count):
            attributes = window(draw, spatial, explicit=spatial == 2, dilated=False)
            shape, size = list(image(draw, spatial, 3).shape), draw.shape(spatial, 1, 4)
            if depthwise := op.startswith("Depthwise"):
                attributes["strides"][2] = attributes["strides"][1]
            x = draw(convolved_shape(shape, size, attributes, 6 if depthwise else 2))
            case = Case(op, shape, draw.either(draw([*size, 3, 2])), x, **attributes)
            yield channels_first(case, (2,), sizes=0) if draw.flag() else case
    for groups in (1, 1, 2, 3):
        attributes, shape = window(draw, 2, explicit=True), [2, 7, 6, 2 * groups]
        x = draw(convolved_shape(shape, [3, 2], attributes, 3 * groups))
        yield Case("Conv2DBackpropInput", shape, draw([3, 2, 2, 3 * groups]), x, **attributes).like(
            input_gradient(lambda tf, x, w, a=attributes: tf.raw_ops.Conv2D(input=x, filter=w, **a))
        )
    doubling = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    yield Case("Conv2DBackpropInput", [6, 5], draw([3, 3, 2, 4]), draw([2, 3, 3, 4]), **doubling)
    yield Case("Conv2DBackpropInput", [1, 9, 5, 2], draw([3, 3, 2, 4]), draw([1, 3, 3, 4]), **doubling).fails(
        "needs an input"
    )


@cases
def pools(draw):
    for op, spatial in (("AvgPool", 2), ("MaxPool", 2), ("AvgPool3D", 3), ("MaxPool3D", 3)) * 4:
        attributes = window(draw, spatial, dilated=False)
        case = Case(op, image(draw, spatial, 3), ksize=[1, *draw.shape(spatial, 1, 4), 1], **attributes)
        yield channels_first(case) if draw.flag() else case
    for dtype in ("float64", "float16", "int32", "uint8"):
        attributes, ksize = window(draw, 2, dilated=False), [1, *draw.shape(2, 1, 3), 1]
        x = np.round(image(draw, 2, 2, dtype))
        yield Case("MaxPoolV2", x, ksize, attributes.pop("strides"), **attributes)
        yield Case(
            "MaxPoolWithArgmax",
            x,
            ksize=ksize,
            include_batch_in_index=draw.flag(),
            **window(draw, 2, dilated=False),
        )
        sliding = window(draw, 2)
        sliding["rates"] = sliding.pop("dilations")
        yield Case("ExtractImagePatches", x, ksizes=ksize, **sliding)
        yield Case("Dilation2D", x, draw([*ksize[1:3], 2], dtype), **sliding)
    yield Case(
        "ExtractVolumePatches", image(draw, 3, 2), ksizes=[1, 2, 3, 1, 1], **window(draw, 3, dilated=False)
    )
    yield Case(
        "ExtractVolumePatches",
        draw([1, 6, 7, 8, 1]),
        ksizes=[1, 1, 2, 1, 1],
        strides=[1, 3, 7, 4, 1],
        padding="SAME",
    )
    yield Case("AvgPool", image(draw, 2, 2, "float16"), ksize=[1, 3, 3, 1], strides=[1] * 4, padding="SAME")
    yield Case("MaxPool", image(draw, 2, 6), ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID")
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
    yield Case("MaxPool", image(draw, 2, 2), ksize=[1, 3, 2, 1], strides=[1, 2, 1, 1], **explicit)


@cases
def products(draw):
    for dtype in ("float32", "float32", "float64", "float16", "int32", "int64", "complex64"):
        tolerance = 2e-2 * (dtype == "float16")
        m, k, n = draw.shape(3)
        flips = draw.flag(), draw.flag()
        a, b = [m, k][:: 1 - 2 * flips[0]], [k, n][:: 1 - 2 * flips[1]]
        yield Case(
            "MatMul", draw(a, dtype), draw.either(draw(b, dtype)), transpose_a=flips[0], transpose_b=flips[1]
        ).within(tolerance)
        adjoints = {"adj_x": flips[0], "adj_y": flips[1]}
        yield Case("BatchMatMul", draw([2, 3, *a], dtype), draw([2, 3, *b], dtype), **adjoints).within(
            tolerance
        )
        left, right = draw.choice((([2, 1], [3]), ([2, 3], []), ([], [3]), ([4], [1, 1])))
        operands = draw([*left, *a], dtype), draw.either(draw([*right, *b], dtype))
        yield Case("BatchMatMulV2", *operands, **adjoints).within(tolerance)
        if dtype != "float16":
            yield Case("BatchMatMulV3", *operands, Tout=dtype, **adjoints)
    yield Case("BatchMatMulV3", draw([2, 3, 4], "int8", -99, 99), draw([4, 2], "int8", -99, 99), Tout="int32")
    yield Case("MatMul", draw([2, 0]), draw([0, 3]))
    yield Case("MatMul", draw([3, 4], "bfloat16"), draw([4, 2], "bfloat16"))
    yield Case("MatMul", draw([2, 3]), draw([2, 3])).fails("cannot be multiplied")
    yield Case("SparseMatMul", draw([3, 2]), draw([3, 4]), transpose_a=True)
    yield Case("Cross", draw([4, 3]), draw([4, 3]))


@cases
def linear_algebra(draw):
    for dtype, batch in (("float32", []), ("float64", [2, 3]), ("float64", [0])):
        n = draw.integer(2, 5)
        dominant = draw([*batch, n, n], dtype) + 9 * np.eye(n, dtype=dtype)
        shuffled, right = dominant[..., ::-1, :], draw([*batch, n, 2], dtype)
        yield Case("MatrixDeterminant", shuffled)
        yield Case("LogMatrixDeterminant", shuffled)
        yield Case("Cholesky", dominant)
        for adjoint in (False, True):
            yield Case("MatrixInverse", shuffled, adjoint=adjoint)
            yield Case("MatrixSolve", shuffled, right, adjoint=adjoint)
            yield Case(
                "MatrixTriangularSolve", dominant, draw([n, 3], dtype), adjoint=adjoint, lower=draw.flag()
            )
    singular = np.ones([3, 3], "float32")
    yield Case("MatrixInverse", singular).fails("not invertible")
    yield Case("LogMatrixDeterminant", singular)
    yield Case("MatrixDeterminant", draw([0, 0]))
    yield Case.graph(["Cholesky"], lambda tf, x: tf.linalg.band_part(tf.linalg.cholesky(x), -1, 0), -singular)


@cases
def einsums(draw):
    equations = """
        ij->ji ii->i ii-> i->ii iij->ji ...ij->...j ij,jk->ik abc,cde->abde abcd,cde->abe
        aecd,abcd->acbe acbe,aecd->abcd i,j->ij i,i-> ,ab->ba ab,ab->ab abc,bd->d ...ij,...jk->...ik
        i...,i->... iij,jkk->ik ab,b->aa
    """
    for equation in equations.split():
        extents = dict(zip("abcdeijk.", draw.shape(9, 2, 4), strict=True))
        inputs = equation.split("->")[0].replace("...", "..").split(",")
        dtype = draw.choice(("float32", "float32", "float64", "int32", "complex64"))
        yield Case(
            "Einsum",
            many([draw.either(draw([extents[label] for label in labels], dtype)) for labels in inputs]),
            equation=equation,
        )
    yield Case("Einsum", many([draw([2, 1, 3, 4]), draw([5, 4, 2])]), equation="...ij,...jk->...ik")
    yield Case("Einsum", many([draw([2, 0]), draw([0, 3])]), equation="ij,jk->ik")
    yield Case("Einsum", many([draw([2, 3]), draw([4, 3])]), equation="ij,jk->ik").fails("'j'")


@cases
def normalisations(draw):
    for op in ("Softmax", "LogSoftmax"):
        for dtype in ("float32", "float64", "float16"):
            yield Case(op, draw(draw.shape(draw.integer(1, 4)), dtype, -9, 9))
        yield Case(op, np.array([[-np.inf, 1, 2], [1e4, -1e4, 0], [np.nan, 1, 2], [-np.inf] * 3], "float32"))
        yield Case(op, draw([0, 3]))
    yield Case("SoftmaxCrossEntropyWithLogits", draw([3, 5]), draw([3, 5], low=0, high=1))
    yield Case("SparseSoftmaxCrossEntropyWithLogits", draw([3, 5]), draw([3], "int64", 0, 5))
    yield Case("L2Loss", draw([3, 4]))
    yield Case("LRN", draw([1, 2, 2, 14]))
    yield Case("LRN", draw([2, 3, 1, 5]), depth_radius=2, bias=2.0, alpha=0.3, beta=0.75)
    for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
        for training in (False, True):
            layout = draw.choice(("NHWC", "NCHW", "NDHWC", "NCDHW")[: 4 if op.endswith("3") else 2])
            x = draw(
                [3 if axis == "C" else draw.integer(2, 4) for axis in layout],
                "float16" if op.endswith("2") else "float32",
            )
            statistics = [draw.either(draw([3], low=0.1, high=2)) for _ in range(4)]
            options = {
                "data_format": layout,
                "is_training": training,
                "exponential_avg_factor": draw.choice((1.0, 0.25)),
            }
            yield Case(op, x, *statistics, epsilon=0.01, **options).first(5 if training else 3)
    yield Case("FusedBatchNormV3", draw([2, 3, 2, 3]), draw([3]), draw([3]), draw([0]), draw([0])).first(3)
    for scales in (False, True):
        yield Case(
            "BatchNormWithGlobalNormalization",
            draw([1, 2, 2, 3]),
            *(draw([3], low=0.1, high=2) for _ in range(4)),
            variance_epsilon=0.01,
            scale_after_normalization=scales,
        ).like(
            lambda tf, x, m, v, beta, gamma, s=scales: tf.nn.batch_normalization(
                x, m, v, beta, gamma if s else None, 0.01
            )
        )


@cases
def fused(draw):
    def tail(tf, x, names, arguments):
        x = (
            tf.nn.batch_normalization(x, *arguments[2:], *arguments[1::-1], 1e-4)
            if len(arguments) == 4
            else sum(arguments, x)
        )
        activations = {
            "Relu": tf.nn.relu,
            "Relu6": tf.nn.relu6,
            "Elu": tf.nn.elu,
            "LeakyRelu": tf.nn.leaky_relu,
            "Tanh": tf.tanh,
            "Sigmoid": tf.sigmoid,
        }
        activations |= {"GeluExact": tf.nn.gelu, "GeluApproximate": lambda x: tf.nn.gelu(x, True)}
        return activations.get(names[-1], tf.identity)(x)

    kinds = [
        ("_FusedMatMul", "MatMul", [3, 2], [2, 4], {}),
        ("_FusedConv2D", "Conv2D", [1, 5, 4, 2], [2, 3, 2, 4], {"strides": [1, 2, 1, 1], "padding": "SAME"}),
        (
            "_FusedConv3D",
            "Conv3D",
            [1, 3, 3, 3, 2],
            [2, 2, 2, 2, 4],
            {"strides": [1] * 5, "padding": "VALID"},
        ),
        (
            "_FusedDepthwiseConv2dNative",
            "DepthwiseConv2dNative",
            [1, 5, 4, 2],
            [2, 3, 2, 2],
            {"strides": [1] * 4, "padding": "SAME"},
        ),
    ]
    chains = """
        BiasAdd BiasAdd,Relu BiasAdd,Relu6 BiasAdd,Elu BiasAdd,LeakyRelu BiasAdd,Tanh BiasAdd,Sigmoid
        BiasAdd,GeluExact BiasAdd,GeluApproximate FusedBatchNorm FusedBatchNorm,Relu BiasAdd,Add
    """
    for (op, base, shape, weights, attributes), chain in zip(kinds * 3, chains.split(), strict=True):
        names, plain = chain.split(","), Case(base, **attributes)
        arguments = [
            draw([4], low=0.1, high=2)
            for _ in range(4 if "FusedBatchNorm" in names else 1 + names.count("Add"))
        ]
        yield Case(
            op, draw(shape), const(draw(weights)), many(arguments), fused_ops=names, **attributes
        ).like(lambda tf, x, w, rest, names=names, plain=plain: tail(tf, plain.node(tf, x, w), names, rest))
    statistics = [draw([3], low=0.1, high=2) for _ in range(4)]
    yield (
        Case(
            "_FusedBatchNormEx",
            draw([2, 2, 2, 3]),
            *statistics,
            many([draw([2, 2, 2, 3])]),
            activation_mode="Relu",
            is_training=False,
        )
        .first(1)
        .like(lambda tf, x, *rest: tf.nn.relu(tail(tf, x, [""], rest[:4]) + rest[4][0]))
    )
    unit = {"strides": [1] * 4, "padding": "SAME"}
    for side in ([1, 4, 4, 3], [0]):
        yield Case(
            "FusedConv2DBiasActivation",
            draw([1, 4, 4, 2]),
            draw([3, 3, 2, 3]),
            draw([3]),
            draw(side),
            0.5,
            2.0,
            **unit,
        ).like(
            lambda tf, x, w, bias, extra, a, b, adds=side != [0]: tf.nn.relu(
                tf.nn.conv2d(x, w, 1, "SAME") * a + bias + (extra * b if adds else 0)
            )
        )
    options = {"mode": "REFLECT", "strides": [1, 2, 1, 1], "padding": "VALID"}
    paddings = [[0, 0], [1, 2], [2, 0], [0, 0]]
    yield Case("FusedPadConv2D", draw([1, 5, 6, 2]), paddings, draw([3, 2, 2, 3]), **options)
    # TensorFlow's kernel is wrong for all but the first image.
    yield Case("FusedPadConv2D", draw([2, 5, 6, 2]), paddings, draw([3, 2, 2, 3]), **options).like(
        lambda tf, x, pads, w: tf.nn.conv2d(tf.pad(x, pads, "REFLECT"), w, options["strides"], "VALID")
    )
    yield Case(
        "FusedResizeAndPadConv2D",
        draw([1, 5, 6, 2]),
        [9, 4],
        paddings,
        draw([3, 2, 2, 3]),
        resize_align_corners=True,
        **options,
    )


@cases
def recurrent_cells(draw):
    def lstm_operands(*steps):
        return (
            draw([*steps, 2, 3]),
            draw([2, 4]),
            draw([2, 4]),
            draw.either(draw([7, 16])),
            *(draw([n]) for n in (4, 4, 4, 16)),
        )

    for options in ({}, {"use_peephole": True, "cell_clip": 0.5}, {"cell_clip": -1.0}):
        yield Case("LSTMBlockCell", *lstm_operands(), forget_bias=draw.choice((1.0, 0.3)), **options)
        for op in ("BlockLSTM", "BlockLSTMV2"):
            yield Case(op, np.int64(3), *lstm_operands(3), **options)
    yield Case.graph(
        ["BlockLSTM"],
        lambda tf, *operands: Case("BlockLSTM").node(tf, *operands)[1::5],
        np.int64(2),
        *lstm_operands(4),
    )
    yield Case(
        "GRUBlockCell", draw([2, 3]), draw([2, 4]), const(draw([7, 8])), draw([7, 4]), draw([8]), draw([4])
    )


def cudnn_layer(mode, time_major):
    """TensorFlow has these ops for GPUs only. ../models/test_recurrent.py checks the layout against Keras."""

    def oracle(tf, x, h, c, parameters, lengths=4):
        axis, gates = int(not time_major), {"lstm": 4, "gru": 3}[mode]
        w, r, w_bias, r_bias = tf.split(parameters, [gates * 5 * width for width in (3, 5, 1, 1)])
        h, c, outputs = tf.squeeze(h, axis), tf.squeeze(c, axis), []
        for time, row in enumerate(tf.unstack(x, 4, axis)):
            a = tf.split(row @ tf.transpose(tf.reshape(w, [-1, 3])) + w_bias, gates, 1)
            b = tf.split(h @ tf.transpose(tf.reshape(r, [-1, 5])) + r_bias, gates, 1)
            gate = [tf.sigmoid(p + q) for p, q in zip(a, b, strict=True)]
            goes_on = tf.reshape(time < lengths, [-1, 1])
            if mode == "lstm":
                c = tf.where(goes_on, gate[0] * tf.tanh(a[2] + b[2]) + gate[1] * c, c)
                new = gate[3] * tf.tanh(c)
            else:
                new = gate[1] * h + (1 - gate[1]) * tf.tanh(a[2] + gate[0] * b[2])
            h = tf.where(goes_on, new, h)
            outputs.append(tf.where(goes_on, new, 0))
        return tf.stack(outputs, axis), tf.expand_dims(h, axis), tf.expand_dims(c, axis)

    return oracle


@cases
def cudnn_layers(draw):
    for mode, gates in (("lstm", 4), ("gru", 3)):
        parameters = draw([gates * 5 * (3 + 5 + 2)], low=-1, high=1)
        states = draw([1, 2, 5]), draw([1, 2, 5])
        for op in ("CudnnRNN", "CudnnRNNV2"):
            case = Case(op, draw([4, 2, 3]), *states, draw.either(parameters), rnn_mode=mode)
            yield case.like(cudnn_layer(mode, True))
        operands = draw([2, 4, 3]), draw([2, 1, 5]), draw([2, 1, 5]), const(parameters), np.int32([4, 2])
        yield Case("CudnnRNNV3", *operands, rnn_mode=mode, time_major=False).like(cudnn_layer(mode, False))


@cases
def convolutions_with_no_channels(draw):
    same = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    yield Case("Conv2D", draw([1, 3, 3, 2]), draw([1, 1, 2, 0]), **same)
    yield Case("DepthwiseConv2dNative", draw([1, 3, 3, 2]), draw([1, 1, 2, 0]), **same)
    yield Case("DepthwiseConv2dNative", draw([1, 3, 3, 0]), draw([1, 1, 0, 2]), **same)
    empty = draw([1, 3, 3, 0])
    yield Case("DepthwiseConv2dNativeBackpropInput", [1, 3, 3, 0], draw([1, 1, 0, 2]), empty, **same)
    yield Case("Conv2D", empty, draw([1, 1, 0, 2]), **same).fails("does not fit")
