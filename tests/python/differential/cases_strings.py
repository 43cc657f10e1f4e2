import numpy as np

from .table import FLOATS, INTEGERS, Case, cases, const, edges, many

PHRASES = [
    b"",
    b" ",
    b"a",
    b"a b  c",
    b"  lead",
    b"trail \t\n",
    b"a,b,,c,",
    b",",
    "é€😀 x".encode(),
    b"A::b:::C",
]
BROKEN_UTF8 = [
    b"\xff",
    b"a\xc3",
    b"\xe2\x82z",
    b"\xf0\x9f\x98",
    b"\xed\xa0\x80",
    b"\xc0\xaf",
    b"\x01\x7f\x1fz",
]


def texts(*items):
    return np.array([item.encode() if isinstance(item, str) else item for item in items], "S")


def noise(draw, lengths):
    return texts(*(bytes(draw([length], "uint8", 1, 256)) for length in lengths))


@cases
def hashes(draw):
    every_length = noise(draw, [*range(200), 256, 257, 1000])
    for buckets in (7, 2**63 - 1):
        yield Case("StringToHashBucket", every_length, num_buckets=buckets)
        yield Case("StringToHashBucketFast", every_length, num_buckets=buckets)
        yield Case("StringToHashBucketStrong", every_length, num_buckets=buckets, key=[123, -456])
    yield Case("StringToHashBucketFast", draw((2, 0), "string"), num_buckets=3)
    for shape, dtype in (
        ([3], "string"),
        ([3, 1], "string"),
        ([2, 3], "string"),
        ([2, 5], "float32"),
        ([2, 0], "int8"),
    ):
        yield Case("Fingerprint", draw(shape, dtype), "farmhash64")
    yield Case("Fingerprint", draw([2]), np.array(b"md5")).fails('expected "farmhash64"')


@cases
def edits(draw):
    alphabets = [
        *range(0x20, 0x19B),
        *range(0x1C4, 0x264),
        *range(0x370, 0x590),
        *range(0x1E00, 0x2000),
        *range(0xFB00, 0xFB18),
    ]
    words = texts(*map(chr, alphabets), "ΟΔΟΣ ΣΟΣ. Σ ΔΣ'Δ", "Straße İstanbul", *BROKEN_UTF8)
    for op in ("StringLower", "StringUpper"):
        yield Case(op, words)
        yield Case(op, words, encoding="utf-8")
    yield Case("StringStrip", texts(*PHRASES))
    for unit in ("BYTE", "UTF8_CHAR"):
        yield Case("StringLength", texts(*PHRASES, *BROKEN_UTF8), unit=unit)
        for position in (0, 2, 4, -1, -4):
            for length in (0, 1, 3, 99, -1):
                if position >= 0 or length >= 0 or unit == "BYTE":
                    yield Case("Substr", texts("abcd", "é€😀x yz"), position, length, unit=unit)
        yield Case(
            "Substr",
            texts("abcd", "é€😀x"),
            draw((3, 2), "int64", -3, 4),
            draw((3, 2), "int64", 0, 4),
            unit=unit,
        )
        yield Case("Substr", texts("ab", ""), 1, 1, unit=unit).fails("position 1 is outside")


@cases
def regular_expressions(draw):
    phrases = texts(*PHRASES)
    for pattern, rewrite in ((r"\s+", "_"), (r"(\w),(\w)", r"\2-\1"), ("", "|"), (r"[[:punct:]]|\p{So}", "")):
        everywhere = draw.flag()
        yield Case(
            "RegexReplace",
            phrases,
            draw.either(texts(pattern).reshape(())),
            rewrite,
            replace_global=everywhere,
        )
        yield Case(
            "StaticRegexReplace", phrases, pattern=pattern, rewrite=rewrite, replace_global=not everywhere
        )
    yield Case("RegexFullMatch", phrases, "a.*")
    yield Case("StaticRegexFullMatch", phrases, pattern=r"\s*\w*")
    yield Case("RegexFullMatch", phrases, "(").fails('the pattern "(" is invalid')


@cases
def joins(draw):
    yield Case("StringJoin", many([draw((2, 3), "string"), "x", draw((2, 3), "string")]), separator=", ")
    yield Case("StringJoin", many([draw((), "string"), "x"]))
    yield Case("StringJoin", many([draw([2], "string"), draw([3], "string")])).fails("differ")
    for axes in (0, -1, [], [0, 2], [2, 0], [1, 2, 0]):
        yield Case("ReduceJoin", draw((2, 3, 4), "string"), axes, keep_dims=draw.flag(), separator="-")
    yield Case("ReduceJoin", draw((2, 0), "string"), 1)
    yield Case("UnsortedSegmentJoin", draw((5, 2), "string"), draw([5], "int32", 0, 3), 4, separator="+")
    yield Case("UnsortedSegmentJoin", draw([2], "string"), [0, 2], 2).fails("segment 2")


@cases
def splits(draw):
    phrases = texts(*PHRASES)
    for delimiter in ("", " ", ", :"):
        yield Case("StringSplit", phrases, delimiter)
        yield Case("StringSplit", phrases, delimiter, skip_empty=False)
    for separator in ("", ",", "::"):
        for most in (-1, 0, 1, 2):
            yield Case("StringSplitV2", phrases, separator, maxsplit=most)
    yield Case("StringSplitV2", draw([0], "string"), "")
    for widths in ([1, 2], [3], [4, 2], []):
        for pad in (-1, 0, 1):
            yield Case(
                "StringNGrams",
                texts(*"abcdefg"),
                np.array([0, 4, 4, 5, 7], draw.choice(["int32", "int64"])),
                separator=" ",
                ngram_widths=widths,
                left_pad="<",
                right_pad=">",
                pad_width=pad,
                preserve_short_sequences=pad >= 0 and draw.flag(),
            )


@cases
def characters(draw):
    mixed = texts(*PHRASES, *BROKEN_UTF8)
    for errors in ("replace", "ignore"):
        for controls in (False, True):
            options = {"input_encoding": "UTF-8", "errors": errors, "replace_control_characters": controls}
            yield Case("UnicodeDecode", mixed, Tsplits="int32", replacement_char=63, **options)
            yield Case("UnicodeDecodeWithOffsets", mixed, **options)
            yield Case("UnicodeTranscode", mixed, output_encoding="UTF-8", **options)
        codes = np.array([65, 0xE9, 0x1F600, -1, 0xD800, 0xFFFE, 0x110000, 0xFDD0, 66], "int32")
        yield Case("UnicodeEncode", codes, np.array([0, 3, 3, 9]), output_encoding="UTF-8", errors=errors)
    yield Case("UnicodeDecode", mixed, input_encoding="UTF-8", errors="strict").fails("not valid UTF-8")


@cases
def printing(draw):
    for dtype in (*FLOATS, *INTEGERS):
        yield Case("AsString", edges(dtype))
        yield Case("AsString", edges(dtype), width=7, fill=draw.choice(["0", " ", "-", "+", ""]))
    for options in ({"precision": 2}, {"scientific": True}, {"shortest": True, "precision": 3, "width": 9}):
        yield Case("AsString", edges("float32"), **options)
        yield Case("AsString", draw([3], "complex64"), **options)
    yield Case("AsString", draw([4], "bool"))
    yield Case("AsString", draw([4], "bool"), width=6)
    yield Case("AsString", draw([4], "string"), width=4)
    yield Case("AsString", draw([4], "bfloat16"))
    yield Case("AsString", draw([2], "int32"), precision=2).fails("do not apply to int32")


@cases
def reading(draw):
    for dtype in ("float32", "float64"):
        numbers = texts(
            "1", " -2.5 ", "+.5", "1e3", "inf", "-Inf", "NaN", "1e-50", "1e50", "0x1A", "0.1234567890123"
        )
        yield Case("StringToNumber", numbers, out_type=dtype)
    for dtype in ("int32", "int64", "uint32", "uint64"):
        yield Case(
            "StringToNumber",
            texts("0", " 12 ", "007", str(np.iinfo(dtype).max), str(np.iinfo(dtype).min)),
            out_type=dtype,
        )
    for item, dtype in (
        ("", "float32"),
        ("1x", "float32"),
        ("1.5", "int32"),
        ("2147483648", "int32"),
        ("-1", "uint32"),
    ):
        yield Case("StringToNumber", texts(item), out_type=dtype).fails(f"is not a valid {dtype}")
    for dtype in ("uint8", "int16", "int64", "float16", "float32", "complex64"):
        for little in (True, False):
            yield Case("DecodeRaw", noise(draw, [16] * 3), out_type=dtype, little_endian=little)
    yield Case("DecodeRaw", texts("ab", "abc"), out_type="uint8").fails("equally long")
    yield Case("DecodeRaw", texts("abc"), out_type="int16").fails("whole number")
    for dtype in ("uint8", "int32"):
        yield Case(
            "DecodePaddedRaw", noise(draw, [0, 4, 8, 12]), 8, out_type=dtype, little_endian=draw.flag()
        )
    for pad in (False, True):
        yield Case.graph(
            ["EncodeBase64", "DecodeBase64"],
            lambda tf, x, pad=pad: [encoded := tf.io.encode_base64(x, pad), tf.io.decode_base64(encoded)],
            noise(draw, range(20)),
        )
    yield Case("DecodeBase64", texts("a+/b")).fails("base64")


@cases
def csv(_):
    defaults = many([const([7]), const([0.5]), const(["none"])])
    yield Case("DecodeCSV", texts("1,2.5,a", ",,", '"3", 4 ,"x,""y"""', '1,2,""'), defaults)
    yield Case(
        "DecodeCSV", texts('1;?;"a', "?;2;?"), defaults, field_delim=";", use_quote_delim=False, na_value="?"
    )
    yield Case("DecodeCSV", texts('x,1,"y,",2,z,rest'), defaults, select_cols=[1, 3, 4])
    yield Case("DecodeCSV", texts("1,2"), defaults).fails("has 2 fields, expected 3")
    yield Case("DecodeCSV", texts('1,2,"a'), defaults).fails("does not end")
    yield Case("DecodeCSV", texts(",1"), many([const(np.zeros(0, "int64"))] * 2)).fails("required field 0")


@cases
def vast_n_grams(draw):
    """TensorFlow would build these for hours, so the oracle is a failing node."""
    options = {"separator": " ", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": False}
    yield Case("StringNGrams", texts("a", "b"), [0, 2], ngram_widths=[2**30], pad_width=0, **options)
    case = Case("StringNGrams", texts("a", "b"), [0, 2], ngram_widths=[2**30], pad_width=-1, **options)
    yield case.like(lambda tf, *_: tf.debugging.check_numerics(np.nan, "")).fails("16 MiB of padding")


@cases
def formatting(draw):
    for dtype, summarize in (("float32", 3), ("int64", 1), ("string", -1), ("bool", 2), ("float64", 0)):
        tensors = [draw(shape, dtype) for shape in ([], [7], [3, 5, 2], [2, int(dtype == "bool")])]
        yield Case("StringFormat", many(tensors), template="a %s, %s\n%s%s", summarize=summarize)
    yield Case(
        "StringFormat",
        many([np.float32([1e-9, 1 / 3, 1e7, np.inf, np.nan])]),
        template="{}",
        placeholder="{}",
    )


@cases
def parsing_tensors(draw):
    for dtype in ("float32", "int64", "string", "bool"):
        array = draw([2, 3], dtype)

        def parse(tf, array=array, dtype=dtype):
            serialized = tf.make_tensor_proto(array).SerializeToString()
            return tf.io.parse_tensor(serialized, dtype)

        yield Case.graph(["ParseTensor"], parse)
    yield Case("ParseTensor", np.array(b"\xff\xff"), out_type="float32").fails("no serialized tensor")
