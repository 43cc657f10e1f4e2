"""Rearranges an installed prefix into one Python package, which is all that a wheel holds.

tfkiln/          the Python files, the native module, libtfkiln.so and the TensorFlow op
tfkiln/bin       the command
tfkiln/libs      the private copies of other libraries
tfkiln/licenses  their licences

libtfkiln.so then lies one folder below site-packages, where it looks for NVIDIA's wheels.
"""

import argparse
import json
import os
import shutil
from pathlib import Path

from adopt_dependencies import PRIVATE_PREFIX, run


def copy_licenses(environment: Path, libraries: Path, folder: Path) -> None:
    """Lists the conda packages that the libraries came from, with the texts that their package cache has."""
    shipped = {f"lib/{library.name.replace(PRIVATE_PREFIX, 'lib')}" for library in libraries.iterdir()}
    folder.mkdir()
    lines = []
    for record in sorted(environment.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if shipped.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
        texts = Path(package.get("extracted_package_dir", "")) / "info/licenses"
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    (folder / "libraries.txt").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("patchelf", "environment", "prefix", "package"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    prefix, package = options.prefix, options.package
    (installed,) = prefix.glob("lib/python*/site-packages/tfkiln")
    installed.rename(package)
    (prefix / "bin").rename(package / "bin")
    (prefix / "lib/tfkiln").rename(package / "libs")
    for library in prefix.glob("lib/*.so*"):
        if not library.is_symlink():
            library.rename(package / library.name)
    for binary in (*package.glob("*.so*"), *package.glob("bin/*")):
        home = f"$ORIGIN/{os.path.relpath(package, binary.parent)}"
        run(options.patchelf, "--force-rpath", "--set-rpath", f"{home}:{home}/libs", binary)
    copy_licenses(options.environment, package / "libs", package / "licenses")
    shutil.rmtree(prefix)


if __name__ == "__main__":
    main()
