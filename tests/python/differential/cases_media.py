"""Images, signals, quantisation and random numbers."""

import io
import wave

import numpy as np

from .table import Case, cases, const, typed


@cases
def resizes(draw):
    modes = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    for op in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"):
        for mode in modes[: 2 if op == "ResizeArea" else 3]:
            for size in (draw.shape(2, 2, 13), [12, 15], [1, 2]):
                x = draw(
                    [draw.integer(1, 2), 6, 5, draw.integer(1, 3)],
                    draw.choice(("float32", "float64", "uint8", "int32")),
                )
                yield Case(op, x, draw.either(np.array(size, "int32")), **mode)
    for channels in (3, 9):
        yield Case("ResizeBilinear", draw([2, 9, 20, channels]), [5, 47], half_pixel_centers=True)
        yield Case("ResizeBicubic", draw([1, 4, 20, channels]), [7, 31], half_pixel_centers=True)
    yield Case("ResizeArea", draw([1, 41, 3, 1]), [2, 3])
    yield Case("ResizeBilinear", draw([0, 2, 2, 1]), [3, 3])
    yield Case("ResizeBilinear", draw([1, 2, 2, 1]), np.array([0, 3], "int32")).fails("size")
    for kernel in [
        "lanczos1",
        "lanczos3",
        "lanczos5",
        "gaussian",
        "box",
        "triangle",
        "keyscubic",
        "mitchellcubic",
    ]:
        for antialias in (False, True):
            placement = const(draw([2], low=0.3, high=2)), const(draw([2]))
            yield Case(
                "ScaleAndTranslate",
                draw([1, 9, 7, 2]),
                draw.shape(2, 2, 9),
                *placement,
                kernel_type=kernel,
                antialias=antialias,
            )
    for method in ("bilinear", "nearest"):
        for size, dtype in (([3, 4], "float32"), ([1, 5], "uint8")):
            boxes = np.vstack([draw([4, 4], low=-0.2, high=1.2), np.float32([0, 0, 1, 1])])
            yield Case(
                "CropAndResize",
                draw([2, 6, 7, 2], dtype),
                boxes,
                draw([5], "int32", 0, 2),
                size,
                method=method,
                extrapolation_value=-3.0,
            )
    yield Case("CropAndResize", draw([1, 2, 2, 1]), draw([0, 4]), draw([0], "int32"), [2, 2])
    yield Case("CropAndResize", draw([1, 2, 2, 1]), draw([1, 4]), np.int32([1]), [2, 2]).fails(
        "not in the batch"
    )


@cases
def warps(draw):
    for fill_mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP"):
        for interpolation, dtype in (("BILINEAR", "float32"), ("NEAREST", "uint8")):
            transforms = draw([draw.integer(1, 2), 8]) * np.float32([1, 1, 3, 1, 1, 3, 0.02, 0.02])
            operands = draw([2, 5, 6, 2], dtype), transforms, [7, 4]
            options = {"fill_mode": fill_mode, "interpolation": interpolation}
            yield Case("ImageProjectiveTransformV2", *operands, **options)
            yield Case("ImageProjectiveTransformV3", *operands, 3.0, **options)


@cases
def wav_files(draw):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((2, 2, 16000, 0, "NONE", ""))
        writer.writeframes(draw([9, 2], "int16", -(2**15), -256).tobytes())
    contents = np.array(file.getvalue())
    for options in (
        {},
        {"desired_samples": 4, "desired_channels": 1},
        {"desired_samples": 12, "desired_channels": 3},
    ):
        yield Case("DecodeWav", contents, **options)
    yield Case("DecodeWav", np.array(file.getvalue()[:-4])).fails("ends too soon")


@cases
def colours(draw):
    x = draw([2, 4, 5, 3], low=0, high=1)
    x[0, 0, :3] = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0]]
    yield Case("RGBToHSV", x)
    yield Case("HSVToRGB", x)
    for amount in (-0.3, 0.6, 1.7):
        yield Case("AdjustHue", x, amount / 2)
        yield Case("AdjustSaturation", x, amount)
        yield Case("AdjustContrastv2", x, amount)


@cases
def transforms(draw):
    for rank, suffix in ((1, ""), (2, "2D"), (3, "3D")):
        for real, complex in (("float32", "complex64"), ("float64", "complex128")):
            lengths = draw.shape(rank, 2, 6)
            yield Case(f"FFT{suffix}", draw([2, *lengths], complex))
            yield Case(f"IFFT{suffix}", draw(lengths, complex))
            yield Case(
                f"RFFT{suffix}",
                draw([2, *(length + draw.flag() for length in lengths)], real),
                lengths,
                Tcomplex=complex,
            )
            spectrum = np.fft.rfftn(draw(lengths, real)).astype(complex)
            yield Case(f"IRFFT{suffix}", spectrum, lengths, Treal=real)
    # In two and three stages, with odd factors; a prime; twice a prime; too long for stages.
    for length in (64, 75, 1024, 600, 521, 1042, 33000):
        yield Case("FFT", draw([2, length], "complex128")).within(1e-9)
        yield Case("RFFT", draw([length]) / max(16, length // 256), [length])
        yield Case("IRFFT", draw([length // 2 + 1], "complex64"), [length])
    yield Case("IFFT2D", draw([2, 50, 81], "complex128")).within(1e-9)
    yield Case("RFFT", draw([3, 400], "float64"), [400], Tcomplex="complex128").within(1e-9)
    yield Case("RFFT", draw([0, 8]), [8])
    yield Case("RFFT", draw([4]), np.int32([8])).fails("at least 8")
    for squared in (False, True):
        yield Case(
            "AudioSpectrogram",
            draw([90, 2]),
            window_size=draw.choice((16, 25)),
            stride=7,
            magnitude_squared=squared,
        )
    yield Case("AudioSpectrogram", draw([5, 1]), window_size=8, stride=2)
    yield Case("Mfcc", draw([1, 3, 257], low=0, high=9), 16000)
    options = {
        "lower_frequency_limit": 300.0,
        "upper_frequency_limit": 3000.0,
        "filterbank_channel_count": 10,
    }
    yield Case("Mfcc", draw([2, 2, 65], low=0, high=9), np.int32(8000), dct_coefficient_count=6, **options)


@cases
def quantisation(draw):
    for low, high in ((-6.0, 6.0), (-0.3, 1.7), (0.2, 1.0), (-1.5, -0.5)):
        x = draw([3, 4, 5])
        options = {"num_bits": draw.choice((2, 4, 8)), "narrow_range": draw.flag()}
        yield Case("FakeQuantWithMinMaxArgs", x, min=low, max=high, **options)
        yield Case("FakeQuantWithMinMaxVars", x, np.float32(low), high, **options)
        yield Case(
            "FakeQuantWithMinMaxVarsPerChannel",
            x,
            draw([5], low=-2, high=0),
            draw([5], low=0, high=2),
            **options,
        )
    yield Case("FakeQuantWithMinMaxVars", draw([4]), 0.0, 0.0)
    for axis in (-1, -1, -1, 1, 2):
        x = draw([3, 4, 5])
        per_channel = [] if axis == -1 else [x.shape[axis]]
        ends = draw(per_channel, low=-2, high=-0.1), draw(per_channel, low=0.1, high=2)
        options = {
            "signed_input": draw.flag(),
            "range_given": axis == -1 and draw.flag(),
            "narrow_range": draw.flag(),
            "axis": axis,
        }
        for op in ("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"):
            yield Case(
                op,
                x,
                *ends,
                num_bits=draw.choice((4, 8)),
                round_mode=draw.choice(("HALF_TO_EVEN", "HALF_UP")),
                **options,
            )
        yield Case("QuantizeAndDequantizeV3", x, *ends, 6, **options)
        for mode in ("MIN_COMBINED", "SCALED", "MIN_FIRST")[: 3 if axis == -1 else 2]:
            dtype = draw.choice(("int8", "uint8", "int16"))
            options = {
                "mode": mode,
                "axis": axis,
                "narrow_range": mode == "SCALED" and dtype != "uint8" and draw.flag(),
            }
            yield Case("QuantizeV2", x, *ends, T=f"q{dtype}", **options)
            yield Case("Dequantize", typed(draw(x.shape, dtype, 0, 127), f"q{dtype}"), *ends, **options)
    yield Case("QuantizeAndDequantize", draw([9]), range_given=True, input_min=-1.0, input_max=1.5).like(
        lambda tf, x: tf.raw_ops.QuantizeAndDequantizeV2(
            input=x, input_min=-1.0, input_max=1.5, range_given=True
        )
    )


@cases
def random_numbers(draw):
    seeds = {"seed": draw.integer(1, 2**40), "seed2": draw.integer(0, 99)}
    seed, key, counter = draw([2], "int64"), draw([1], "uint64", 0, 2**63), np.uint64([2**64 - 2, 5])
    for law, stateful in (
        ("RandomUniform", "RandomUniform"),
        ("RandomNormal", "RandomStandardNormal"),
        ("TruncatedNormal",) * 2,
    ):
        for dtype in ("float32", "float64", "float16"):
            yield Case(stateful, [3, 7], dtype=dtype, **seeds)
            yield Case(f"Stateless{law}", [11], seed, dtype=dtype)
            yield Case(f"Stateless{law}V2", [2, 9], key, counter, 1, dtype=dtype)
    for dtype in ("int32", "int64"):
        bounds = np.array(-5, dtype), np.array(np.iinfo(dtype).max, dtype)
        yield Case("RandomUniformInt", [9], *bounds, **seeds)
        yield Case("StatelessRandomUniformInt", [9], seed, *bounds)
        yield Case("StatelessRandomUniformIntV2", [9], key, counter, 3, *bounds)
        yield Case("StatelessRandomGetKeyCounter", draw([2], dtype))
    yield Case("StatelessRandomGetKeyCounterAlg", seed)
    yield Case("StatelessRandomGetAlg")
    yield Case("RandomShuffle", draw([9, 2]), **seeds)
    yield Case("Multinomial", draw([3, 6]), 8, **seeds)
