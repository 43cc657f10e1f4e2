"""A workload in a megabyte or so, for a machine that has NumPy but no TensorFlow.

The archive holds the workload's folder, less the checkpoint's large tensors, which seeds stand for.
"""

import hashlib
import json
import math
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench.network import Network
from bench.seeded import Array

_CHECKPOINT = "variables/variables.data-00000-of-00001"
_REMAINDER = "checkpoint.rest"
_LAYOUT = "checkpoint.json"
_SMALLEST_SEEDED = 4096


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _find_seeded(checkpoint: bytes, network: Network) -> list[tuple[int, int, str]]:
    """The start, end and key of each copy of a large seeded tensor, in order."""
    sought = {
        recipe.values().tobytes(): key
        for key, recipe in network.recipes().items()
        if math.prod(recipe.shape) >= _SMALLEST_SEEDED
    }
    # One pass finds every place where a tensor's first two bytes occur, at any alignment.
    by_word: dict[int, list[bytes]] = {}
    for values in sought:
        by_word.setdefault(int.from_bytes(values[:2], "little"), []).append(values)
    is_first = np.zeros(2**16, bool)
    is_first[list(by_word)] = True
    words: Array = np.ndarray((len(checkpoint) - 1,), "<u2", checkpoint, strides=(1,))
    return [
        (start, start + len(values), sought[values])
        for start in np.flatnonzero(is_first[words]).tolist()
        for values in by_word[int(words[start])]
        if checkpoint.startswith(values, start)
    ]


def pack(folder: Path, archive: Path) -> None:
    checkpoint = (folder / _CHECKPOINT).read_bytes()
    holes = _find_seeded(checkpoint, Network.load(folder))
    edges = [0, *(edge for start, end, _ in holes for edge in (start, end)), len(checkpoint)]
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as out:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and path != folder / _CHECKPOINT:
                out.write(path, path.relative_to(folder))
        gaps = zip(edges[0::2], edges[1::2], strict=True)
        out.writestr(_REMAINDER, b"".join(checkpoint[start:end] for start, end in gaps))
        out.writestr(
            _LAYOUT, json.dumps({"size": len(checkpoint), "sha256": _digest(checkpoint), "holes": holes})
        )


def unpack(archive: Path, folder: Path) -> None:
    """Rebuilds the folder that was packed, byte for byte."""
    with zipfile.ZipFile(archive) as source:
        source.extractall(folder, [name for name in source.namelist() if name not in (_REMAINDER, _LAYOUT)])
        layout, remainder = json.loads(source.read(_LAYOUT)), np.frombuffer(source.read(_REMAINDER), np.uint8)
    recipes = Network.load(folder).recipes()
    checkpoint = np.empty(layout["size"], np.uint8)
    is_kept = np.ones(layout["size"], bool)

    def fill(hole: tuple[int, int, str]) -> None:
        start, end, key = hole
        checkpoint[start:end] = recipes[key].values().ravel().view(np.uint8)
        is_kept[start:end] = False

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, layout["holes"]))
    checkpoint[is_kept] = remainder
    if _digest(checkpoint.data) != layout["sha256"]:
        raise ValueError(f"{archive}: the checkpoint rebuilt from its seeds differs from the packed one")
    checkpoint.tofile(folder / _CHECKPOINT)
