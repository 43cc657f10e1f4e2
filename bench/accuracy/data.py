"""Real photographs and sentences from Debian's packages, and the batches made of them.

The packages' copyright files credit the photographers and the authors. Only collecting the photographs needs
more than NumPy.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.seeded import Array, Arrays, integers

PACKAGES = (
    "fortunes fortunes-min lomiri-wallpapers-16.04 lomiri-wallpapers-20.04 mate-backgrounds palapeli-data "
    "python3-skimage"
)
CHECKED = 512
CALIBRATION = 128

_SKIMAGE = "astronaut brick camera chelsea coffee coins grass gravel motorcycle_left rocket"
_PHOTOGRAPHS = [
    "usr/share/backgrounds/*_by_*.jpg",
    "usr/share/backgrounds/mate/nature/*.jpg",
    "usr/share/palapeli/collection/*.jpg",
    *(f"usr/lib/python3/dist-packages/skimage/data/{name}.*" for name in _SKIMAGE.split()),
]
_DRAWINGS = ("analogpattern", "Fossa", "Infinite-Sea", "Painting-Colors", "umang")
_TOPICS = ("education", "literature", "people", "science", "wisdom", "work")
_HEIGHT, _WIDTH, _CROP = 336, 448, 224
_MEAN, _DEVIATION = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)


def collect_photographs(root: Path) -> Arrays:
    """Every fourth is for calibration, so that no checked crop comes from one that calibration has seen."""
    from PIL import Image, ImageOps

    paths = [path for pattern in _PHOTOGRAPHS for path in sorted(root.glob(pattern))]
    photographs = []
    for path in (path for path in paths if not path.name.startswith(_DRAWINGS)):
        with Image.open(path) as image:
            image.draft("RGB", (2 * _WIDTH, 2 * _HEIGHT))
            photographs.append(np.asarray(ImageOps.fit(image.convert("RGB"), (_WIDTH, _HEIGHT))))
    if len(photographs) < 8:
        raise FileNotFoundError(f"{root} lacks the photographs of the packages {PACKAGES}")
    stack = np.stack(photographs)
    return {"calibration": stack[::4], "checked": np.delete(stack, np.s_[::4], 0)}


def collect_sentences(root: Path) -> tuple[list[str], list[str]]:
    """Distinct ones for calibration, and to check."""
    found = set()
    for topic in _TOPICS:
        for entry in (root / "usr/share/games/fortunes" / topic).read_text("latin-1").split("\n%\n"):
            sentence = " ".join(entry.split("\t-- ")[0].split())
            if re.fullmatch(r"[A-Z][a-z ][A-Za-z ,;:'-]{30,200}[.?!]", sentence):
                found.add(sentence)
    ordered = sorted(found)
    shuffled = [ordered[i] for i in np.argsort(integers(0, (len(ordered),), 0, 2**31), kind="stable")]
    return shuffled[:CALIBRATION], shuffled[CALIBRATION : CALIBRATION + CHECKED]


def _resample(image: Array, start: int, side: int) -> Array:
    """`side` rows from `start` as the rows of a crop, by linear interpolation."""
    places = np.linspace(start, start + side - 1, _CROP, dtype=np.float32)
    low = np.minimum(places.astype(int), start + side - 2)
    share = (places - low).astype(np.float32)[:, None, None]
    resampled: Array = image[low] * (1 - share) + image[low + 1] * share
    return resampled


def _crop(photograph: Array, number: int) -> Array:
    size, top, left, is_mirrored = integers(number, (4,), 0, 2**20).tolist()
    side = _CROP + size % (_HEIGHT - _CROP + 1)
    rows = _resample(photograph, top % (_HEIGHT - side + 1), side)
    crop = _resample(rows.swapaxes(0, 1), left % (_WIDTH - side + 1), side).swapaxes(0, 1)
    return np.asarray((crop[:, :: -1 if is_mirrored % 2 else 1] - _MEAN) / _DEVIATION)


def batches(data: Arrays, part: str, size: int, length: int | None = None) -> Iterator[Arrays]:
    """`part` is "calibration" or "checked". Sentences are padded to `length`, or to a batch's longest."""
    values = data[part]
    for first in range(0, CHECKED if part == "checked" else CALIBRATION, size):
        if values.dtype == np.uint8:
            numbers = range(first, first + size)
            yield {"image": np.stack([_crop(values[number % len(values)], number) for number in numbers])}
        else:
            ids = values[first : first + size]
            ids = ids[:, : length or np.count_nonzero(ids, axis=1).max()]
            yield {"ids": ids, "mask": (ids != 0).astype(np.float32)}


def summarize(inputs: Arrays, output: Array) -> Array:
    """Logits as they are, and the tokens' states as their mean, which is a sentence's embedding."""
    if "mask" not in inputs:
        return output
    return np.asarray((output * inputs["mask"][..., None]).sum(1) / inputs["mask"].sum(1, keepdims=True))
