"""Makes a linked binary independent of the environment that it was built in.

Each library of SOURCE that BINARY needs is copied into PREFIX/lib/tfkiln, and BINARY finds that folder and
PREFIX/lib by relative paths. glibc and NVIDIA's libraries are not in SOURCE.
"""

import argparse
import fcntl
import mmap
import os
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# A process loads one library of each name, and TensorFlow or NumPy may already have loaded an older runtime
# than tfkiln and oneDNN need. So these copies go by names of their own, as do those whose symbols change.
RENAMED_LIBRARY = re.compile(r"^lib(?=(stdc\+\+|gcc_s|protobuf|re2|snappy)\.so)")
PRIVATE_PREFIX = "libtfkiln-"
# In a program that links TensorFlow, its releases of these libraries would otherwise stand in for tfkiln's.
RENAMED_SYMBOL = re.compile(rb"google(8|_2f)protobuf|3re2|snappy")
SYMBOL_SUFFIX = b".tfkiln"

SHT_DYNSYM, STB_WEAK, STB_GNU_UNIQUE = 11, 2, 10


def run(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def dynamic_symbols(elf: mmap.mmap) -> Iterator[tuple[int, int]]:
    """Where each symbol's entry starts, and where its name does."""
    table, header_size, count = struct.unpack_from("<40xQ10xHH", elf)
    for header in range(table, table + count * header_size, header_size):
        kind, start, size, link, symbol_size = struct.unpack_from("<4xI16xQQI12xQ", elf, header)
        if kind == SHT_DYNSYM:
            (names,) = struct.unpack_from("<24xQ", elf, table + link * header_size)
            for entry in range(start, start + size, symbol_size):
                yield entry, names + struct.unpack_from("<I", elf, entry)[0]


def rename_symbols(binary: Path, patchelf: Path) -> None:
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as elf:
        names = {elf[start : elf.find(b"\0", start)] for _, start in dynamic_symbols(elf)}
    chosen = sorted(
        name for name in names if RENAMED_SYMBOL.search(name) and not name.endswith(SYMBOL_SUFFIX)
    )
    if not chosen:
        return
    with tempfile.NamedTemporaryFile() as pairs:
        pairs.writelines(b"%s %s%s\n" % (name, name, SYMBOL_SUFFIX) for name in chosen)
        pairs.flush()
        run(patchelf, "--rename-dynamic-symbols", pairs.name, binary)


def weaken_unique_symbols(library: Path) -> None:
    """The loader merges "unique" symbols across the whole process, however their libraries were loaded.

    Two copies of the C++ runtime would then share the numbers of their locale facets but not the facets, and
    crash in the first stream. Weak symbols are merged only among libraries that see each other.
    """
    with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as elf:
        for entry, _ in dynamic_symbols(elf):
            info = entry + 4
            if elf[info] >> 4 == STB_GNU_UNIQUE:
                elf[info] = STB_WEAK << 4 | elf[info] & 0xF


def adopt(binary: Path, rpath: str, private: Path, options: argparse.Namespace) -> None:
    for name in run(options.patchelf, "--print-needed", binary).split():
        copy = private / RENAMED_LIBRARY.sub(PRIVATE_PREFIX, name)
        if copy.name != name:
            run(options.patchelf, "--replace-needed", name, copy.name, binary)
        if copy.exists() or not (options.source / name).exists():
            continue
        draft = copy.with_name(f"{copy.name}.draft")
        run(options.strip, "--strip-unneeded", "-o", draft, options.source / name)
        weaken_unique_symbols(draft)
        run(options.patchelf, "--set-soname", copy.name, draft)
        adopt(draft, "$ORIGIN", private, options)
        draft.rename(copy)
    rename_symbols(binary, options.patchelf)
    # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH.
    run(options.patchelf, "--force-rpath", "--set-rpath", rpath, binary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("patchelf", "strip", "source", "prefix", "binary"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    private = options.prefix / "lib/tfkiln"
    private.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(private, os.O_RDONLY), fcntl.LOCK_EX)
    lib = f"$ORIGIN/{os.path.relpath(private.parent, options.binary.parent)}"
    linked = options.binary.stat()
    adopt(options.binary, f"{lib}:{lib}/tfkiln", private, options)
    # Ninja links a file again if it has changed since the linker wrote it.
    os.utime(options.binary, ns=(linked.st_atime_ns, linked.st_mtime_ns))


if __name__ == "__main__":
    main()
