"""The sweep's table, and the graphs that TensorFlow writes from it."""

import json
import math
from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tensorflow as tf

from bench.seeded import Noise
from bench.sweep.operands import MANIFEST, Operand

# A function of tensors, then its operands at the large size.
Entry = tuple[Callable[..., Any], *tuple[Operand, ...]]


def normal(*shape: int) -> Operand:
    return Operand("normal", shape)


def positive(*shape: int) -> Operand:
    return Operand("positive", shape)


def below(limit: int, *shape: int) -> Operand:
    return Operand("integers", shape, "int32", limit)


def weights(*shape: int) -> Any:
    return tf.constant(Noise(0, shape, deviation=math.prod(shape[:-1]) ** -0.5).values())


X, P, N = normal(1000, 1000), positive(1000, 1000), below(1000, 1000, 1000)
D, L = X.of("float64"), N.of("int64")
FEATURES, PICTURES = normal(16, 32, 32, 64), positive(8, 200, 200, 3)
POINTS, ROWS, ROW_IDS = normal(300_000, 3), normal(16_000, 64), below(1000, 16_000)
SORTED_IDS = Operand("sorted", (16_000,), "int32", 1000)
WORDS = Operand("words", (20_000,), "string", 5000)
SENTENCES = Operand("words", (2000,), "string", 5000, words=12)


def _maths() -> dict[str, Entry]:
    signed = "exp expm1 tanh sigmoid erf erfc sin tan atan sinh cosh asinh softplus floor round sign"
    return {
        **{name: (getattr(tf.math, name), X) for name in signed.split()},
        **{name: (getattr(tf.math, name), P) for name in ("log", "log1p", "rsqrt", "lgamma", "digamma")},
        **{name: (getattr(tf.nn, name), X) for name in ("relu", "elu", "leaky_relu", "gelu")},
        "asin": (lambda x: tf.asin(x / 2.5), X),
        "atanh": (lambda x: tf.atanh(x / 2.5), X),
        "acosh": (lambda x: tf.acosh(x + 1), P),
        "erfinv": (lambda x: tf.math.erfinv(x / 2.5), X),
        "add": (tf.add, X, X),
        "add_row_of_3": (tf.add, POINTS, normal(3).fixed),
        "add_column_to_3": (tf.add, POINTS, normal(300_000, 1)),
        "divide": (tf.divide, X, P),
        "pow": (tf.pow, P, X),
        "atan2": (tf.atan2, X, X),
        "floor_mod": (tf.math.floormod, X, P),
        "select": (lambda a, b: tf.where(a > 0, a, b), X, X),
        "fake_quant": (lambda x: tf.quantization.fake_quant_with_min_max_args(x, -2, 2), X),
        "complex_multiply": (lambda a, b: tf.abs(tf.complex(a, b) * tf.complex(b, a)), X, X),
    }


def _dtypes() -> dict[str, Entry]:
    return {
        "int32_multiply": (tf.multiply, N, N),
        "int32_less": (tf.less, N, N),
        "int32_mod": (lambda a, b: a % (b + 1), N, N),
        "int64_divide": (lambda a: a // 7, L),
        "int64_maximum": (tf.maximum, L, L),
        "int64_equal": (tf.equal, L, L),
        "int32_shift": (lambda a, b: tf.bitwise.left_shift(a, b & 15), N, N),
        "logical_and": (tf.logical_and, *[below(2, 1000, 1000).of("bool")] * 2),
        "float16_add": (tf.add, X.of("float16"), X.of("float16")),
        "float64_add": (tf.add, D, D),
        "float64_exp": (tf.exp, D),
        "float64_log": (tf.math.log, P.of("float64")),
        "float64_tanh": (tf.tanh, D),
        "float64_sin": (tf.sin, D),
        "float64_floor": (tf.floor, D),
        "cast_to_int32": (lambda x: tf.cast(x, "int32"), X),
        "cast_to_int64": (lambda x: tf.cast(x, "int64"), X),
        "cast_to_float64": (lambda x: tf.cast(x, "float64"), X),
        "cast_from_uint8": (lambda x: tf.cast(x, "float32"), below(256, 1000, 1000).of("uint8")),
        "cast_from_int64": (lambda x: tf.cast(x, "float32"), L),
        "cast_via_bfloat16": (lambda x: tf.cast(tf.cast(x, "bfloat16"), "float32"), X),
    }


def _normalised(x: Any, axes: list[int]) -> Any:
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


def _reductions() -> dict[str, Entry]:
    return {
        "sum_rows": (lambda x: tf.reduce_sum(x, 1), X),
        "sum_columns": (lambda x: tf.reduce_sum(x, 0), X),
        "sum_all": (tf.reduce_sum, P),
        "sum_rows_of_3": (lambda x: tf.reduce_sum(x, 1), POINTS),
        "sum_3_columns": (lambda x: tf.reduce_sum(x, 0), positive(300_000, 3)),
        "max_rows": (lambda x: tf.reduce_max(x, 1), X),
        "product_rows": (lambda x: tf.reduce_prod(1 + x / 100, 1), X),
        "int32_sum": (lambda x: tf.reduce_sum(x, 1), N),
        "float64_sum": (lambda x: tf.reduce_sum(x, 1), D),
        "any": (lambda x: tf.reduce_any(x > 2.4, 1), X),
        "softmax": (tf.nn.softmax, X),
        "softmax_of_2": (tf.nn.softmax, normal(500_000, 2)),
        "softmax_of_21": (tf.nn.softmax, normal(50_000, 21)),
        "log_softmax": (tf.nn.log_softmax, X),
        "layer_norm": (lambda x: _normalised(x, [1]), X),
        "group_norm": (lambda x: _normalised(x, [1, 3]), normal(16, 1024, 16, 4)),
        "lrn": (lambda x: tf.nn.lrn(x, 2, beta=0.75), FEATURES),
        "argmax_rows": (lambda x: tf.argmax(x, 1), X),
        "argmax_columns": (lambda x: tf.argmax(x, 0), X),
        "argmax_of_21": (lambda x: tf.argmax(x, 1), normal(50_000, 21)),
        "cumsum_rows": (lambda x: tf.cumsum(x, 1), X),
        "cumsum_columns": (lambda x: tf.cumsum(x, 0), X),
        "cumprod_rows": (lambda x: tf.math.cumprod(1 + x / 100, 1), X),
        "top_5": (lambda x: tf.math.top_k(x, 5)[0], X),
        "sort": (tf.sort, normal(100, 1000)),
    }


def _moves() -> dict[str, Entry]:
    return {
        "transpose": (tf.transpose, X),
        "transpose_int64": (tf.transpose, L),
        "transpose_uint8": (tf.transpose, N.of("uint8")),
        "to_nchw": (lambda x: tf.transpose(x, [0, 3, 1, 2]), FEATURES),
        "rgb_to_planes": (lambda x: tf.transpose(x, [0, 3, 1, 2]), PICTURES),
        "planes_to_rgb": (lambda x: tf.transpose(x, [0, 2, 3, 1]), normal(8, 3, 200, 200)),
        "reverse": (lambda x: tf.reverse(x, [1]), X),
        "rgb_to_bgr": (lambda x: tf.reverse(x, [3]), PICTURES),
        "strided_slice": (lambda x: x[:, ::2], X),
        "split": (lambda x: tf.split(x, 4, 1), X),
        "tile": (lambda x: tf.tile(x, [4, 4]), normal(250, 250)),
        "stack_last": (lambda a, b: tf.stack([a, b], -1), X, X),
        "concat": (lambda a, b: tf.concat([a, b], 1), X, X),
        "pad": (lambda x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), FEATURES),
        "pad_3_to_4": (lambda x: tf.pad(x, [[0, 0], [0, 1]]), POINTS),
        "mirror_pad": (lambda x: tf.pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT"), PICTURES),
        "depth_to_space": (lambda x: tf.nn.depth_to_space(x, 4), normal(16, 64, 64, 16)),
        "space_to_batch": (lambda x: tf.space_to_batch(x, [2, 2], [[0, 0], [0, 0]]), FEATURES),
        "roll": (lambda x: tf.roll(x, [3, 3], [1, 2]), FEATURES),
        "band_part": (lambda x: tf.linalg.band_part(x, -1, 0), normal(64, 128, 128)),
        "diagonal": (tf.linalg.diag, normal(250, 64)),
        "reverse_sequence": (lambda x, n: tf.reverse_sequence(x, n, 1), normal(250, 64, 64), below(64, 250)),
    }


def _indexing() -> dict[str, Entry]:
    edges = [edge / 25 for edge in range(-50, 50)]
    return {
        "gather_rows": (tf.gather, normal(1000, 64).fixed, ROW_IDS),
        "gather_scalars": (tf.gather, normal(1000).fixed, N),
        "gather_columns": (lambda x, i: tf.gather(x, i, axis=1), X, below(1000, 1000).fixed),
        "gather_batched": (lambda x, i: tf.gather(x, i, batch_dims=1), X, N),
        "gather_nd": (tf.gather_nd, normal(100, 100).fixed, below(100, 300_000, 2)),
        "one_hot": (lambda i: tf.one_hot(i, 1000), below(1000, 1000)),
        "one_hot_of_10": (lambda i: tf.one_hot(i, 10), below(10, 100_000)),
        "scatter_nd": (lambda i, x: tf.scatter_nd(i[:, None], x, [1000, 64]), ROW_IDS, ROWS),
        "segment_sum": (lambda x, i: tf.math.unsorted_segment_sum(x, i, 1000), ROWS, ROW_IDS),
        "segment_sum_scalars": (lambda x, i: tf.math.unsorted_segment_sum(x, i, 1000), X, N),
        "segment_max_scalars": (lambda x, i: tf.math.unsorted_segment_max(x, i, 1000), X, N),
        "sorted_segment_mean": (tf.math.segment_mean, ROWS, SORTED_IDS),
        "embedding_bag": (tf.sparse.segment_sum, normal(1000, 64).fixed, ROW_IDS, SORTED_IDS),
        "bincount": (lambda i: tf.raw_ops.Bincount(arr=i, size=1000, weights=tf.zeros([0], "int32")), N),
        "bucketize": (lambda x: tf.raw_ops.Bucketize(input=x, boundaries=edges), X),
        "searchsorted": (lambda x: tf.searchsorted([edges], tf.reshape(x, [1, -1])), X),
    }


def _images() -> dict[str, Entry]:
    def resize(size: int, method: str) -> Callable[[Any], Any]:
        return lambda x: tf.image.resize(x, [size, size], method)

    def crops(x: Any, boxes: Any) -> Any:
        return tf.image.crop_and_resize(x, boxes, tf.zeros(boxes.shape[0], "int32"), [14, 14])

    def warp(x: Any) -> Any:
        turn = [[0.9, -0.2, 20, 0.2, 0.9, -5, 0, 0]]
        return tf.raw_ops.ImageProjectiveTransformV2(
            images=x, transforms=turn, output_shape=[200, 200], interpolation="BILINEAR"
        )

    return {
        "bilinear": (resize(64, "bilinear"), normal(4, 32, 32, 64)),
        "bilinear_rgb": (resize(224, "bilinear"), positive(2, 480, 640, 3)),
        "nearest": (resize(64, "nearest"), normal(4, 32, 32, 64)),
        "nearest_rgb": (resize(224, "nearest"), PICTURES),
        "bicubic_rgb": (resize(224, "bicubic"), PICTURES),
        "area_rgb": (resize(64, "area"), PICTURES),
        "lanczos_rgb": (resize(224, "lanczos3"), PICTURES),
        "crop_and_resize": (crops, normal(1, 32, 32, 64).fixed, Operand("boxes", (80, 4))),
        "warp_rgb": (warp, PICTURES),
        "rgb_to_hsv": (tf.image.rgb_to_hsv, PICTURES),
        "patches": (
            lambda x: tf.image.extract_patches(x, [1, 8, 8, 1], [1, 8, 8, 1], [1] * 4, "VALID"),
            PICTURES,
        ),
        "max_pool": (lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), FEATURES),
        "max_pool_rgb": (lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), PICTURES),
        "average_pool": (lambda x: tf.nn.avg_pool2d(x, 3, 1, "SAME"), FEATURES),
        "dilation": (
            lambda x: tf.nn.dilation2d(x, weights(3, 3, 64), [1] * 4, "SAME", "NHWC", [1] * 4),
            FEATURES,
        ),
    }


def _lstm(x: Any) -> Any:
    steps, state = tf.transpose(x, [1, 0, 2]), tf.zeros([x.shape[0], 64])
    unused = dict.fromkeys(("wci", "wcf", "wco"), tf.zeros(64))
    return tf.raw_ops.BlockLSTM(
        seq_len_max=16, x=steps, cs_prev=state, h_prev=state, w=weights(128, 256), b=tf.zeros(256), **unused
    ).h


def _products() -> dict[str, Entry]:
    def convolve(*shape: int, **options: int) -> Callable[[Any], Any]:
        return lambda x: tf.nn.convolution(x, weights(*shape), padding="SAME", **options)

    def depthwise(*shape: int) -> Callable[[Any], Any]:
        return lambda x: tf.nn.depthwise_conv2d(x, weights(*shape), [1] * 4, "SAME")

    def upsample(x: Any) -> Any:
        return tf.nn.conv2d_transpose(x, weights(4, 4, 16, 64), [x.shape[0], 64, 64, 16], 2)

    def attend(q: Any, k: Any, v: Any) -> Any:
        return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8) @ v

    square, few = normal(256, 256), normal(4, 32, 32, 64)
    return {
        "matmul": (tf.matmul, normal(1000, 256), square.fixed),
        "matmul_transposed": (
            lambda a, b: tf.matmul(a, b, transpose_b=True),
            normal(1000, 256),
            square.fixed,
        ),
        "vector_matrix": (tf.matmul, normal(1, 1000).fixed, X.fixed),
        "matrix_vector": (tf.matmul, X, normal(1000, 1).fixed),
        "inner_products": (tf.matmul, normal(8000, 1, 64), normal(8000, 64, 1)),
        "matmul_8x8": (tf.matmul, normal(4000, 8, 8), normal(4000, 8, 8)),
        "matmul_3x3": (tf.matmul, normal(20_000, 3, 3), normal(20_000, 3, 3)),
        "float64_matmul": (tf.matmul, square.of("float64"), square.of("float64").fixed),
        "int32_matmul": (tf.matmul, below(9, 256, 256), below(9, 256, 256).fixed),
        "attention": (attend, *[normal(12, 128, 64)] * 3),
        "lstm": (_lstm, normal(64, 16, 64)),
        "conv": (convolve(3, 3, 64, 64), few),
        "conv_strided": (convolve(3, 3, 64, 64, strides=2), few),
        "conv_dilated": (convolve(3, 3, 64, 32, dilations=2), few),
        "conv_to_1": (convolve(3, 3, 64, 1), FEATURES),
        "conv_from_1": (convolve(5, 5, 1, 32), normal(4, 100, 100, 1)),
        "conv_of_12": (convolve(3, 3, 12, 12), normal(16, 48, 48, 12)),
        "conv_rgb_to_rgb": (convolve(5, 5, 3, 3), PICTURES),
        "conv_grouped": (convolve(3, 3, 4, 64), FEATURES),
        "conv_1d": (convolve(256, 1, 36, strides=4), normal(4, 10_000, 1)),
        "conv_3d": (convolve(3, 3, 3, 16, 16), normal(2, 16, 16, 16, 16)),
        "conv_transposed": (upsample, few),
        "float64_conv": (
            lambda x: tf.nn.conv2d(x, tf.cast(weights(3, 3, 64, 16), x.dtype), 1, "SAME"),
            few.of("float64"),
        ),
        "depthwise": (depthwise(3, 3, 64, 1), FEATURES),
        "depthwise_times_2": (depthwise(3, 3, 64, 2), FEATURES),
        "depthwise_rgb": (depthwise(5, 5, 3, 1), PICTURES),
    }


def _signals() -> dict[str, Entry]:
    return {
        "rfft_512": (lambda x: tf.abs(tf.signal.rfft(x)), normal(1000, 512)),
        "rfft_4096": (lambda x: tf.abs(tf.signal.rfft(x)), normal(128, 4096)),
        "irfft_512": (lambda a, b: tf.signal.irfft(tf.complex(a, b)), normal(1000, 257), normal(1000, 257)),
        "fft_1024": (lambda a, b: tf.abs(tf.signal.fft(tf.complex(a, b))), *[normal(250, 1024)] * 2),
        "fft_2d": (lambda a, b: tf.abs(tf.signal.fft2d(tf.complex(a, b))), *[normal(16, 128, 128)] * 2),
        "stft": (lambda x: tf.abs(tf.signal.stft(x, 400, 160)), normal(10, 16_000)),
    }


def _host() -> dict[str, Entry]:
    def suppress(boxes: Any, scores: Any) -> Any:
        return tf.image.non_max_suppression(boxes, scores, 100)

    return {
        "where": (lambda x: tf.where(x > 1), X),
        "boolean_mask": (lambda x, keep: tf.boolean_mask(x, keep > 0), ROWS, normal(16_000)),
        "unique": (tf.unique, below(5000, 200_000).of("int64")),
        "partition": (lambda x, i: tf.dynamic_partition(x, i, 4), ROWS, below(4, 16_000)),
        "suppression": (suppress, Operand("boxes", (20_000, 4)), normal(20_000)),
        "inverse": (lambda x: tf.linalg.inv(x + 16 * tf.eye(16)), normal(500, 16, 16)),
        "random_normal": (lambda x, seed: tf.random.stateless_normal(x.shape, seed), X, below(99, 2).fixed),
        "hash_strings": (lambda x: tf.strings.to_hash_bucket_fast(x, 1000), WORDS),
        "lower_case": (tf.strings.lower, WORDS),
        "join_strings": (lambda a, b: tf.strings.join([a, b], "_"), WORDS, WORDS),
        "split_strings": (lambda x: tf.raw_ops.StringSplitV2(input=x, sep=" "), SENTENCES),
        "replace": (lambda x: tf.strings.regex_replace(x, "[0-4]+", "#"), SENTENCES),
        "as_string": (tf.as_string, below(100_000, 20_000)),
    }


FAMILIES = (_maths, _dtypes, _reductions, _moves, _indexing, _images, _products, _signals, _host)


def write_graphs(folder: Path, sizes: Collection[str]) -> None:
    """Writes a GraphDef for each entry and size, and last the manifest that lists them."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = []
    for family in FAMILIES:
        for name, (function, *recipes) in family().items():
            for size in sizes:
                operands = [recipe.at(size) for recipe in recipes]
                with tf.Graph().as_default() as graph:
                    inputs = [
                        tf.compat.v1.placeholder(operand.dtype, operand.shape, f"x{position}")
                        for position, operand in enumerate(operands)
                    ]
                    outputs = [tensor.name for tensor in tf.nest.flatten(function(*inputs))]
                (folder / f"{name}.{size}.pb").write_bytes(graph.as_graph_def().SerializeToString())
                labels = {"family": family.__name__[1:], "name": name, "size": size}
                manifest.append(labels | {"operands": list(map(asdict, operands)), "outputs": outputs})
    (folder / MANIFEST).write_text(json.dumps(manifest))
