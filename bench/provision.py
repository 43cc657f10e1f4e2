"""Puts workloads in a folder: exported by TensorFlow, or rebuilt from their archives."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from bench import packed


def _export(name: str, folder: Path) -> None:
    from bench.export import export

    export(name, folder)


def make_missing(names: list[str], folder: Path, archives: Path | None) -> None:
    """TensorFlow runs in a process of its own, and a workload appears only once it is whole."""
    missing = [name for name in names if not (folder / name).exists()]
    folder.mkdir(parents=True, exist_ok=True)
    pool = ThreadPoolExecutor() if archives else ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory(dir=folder) as scratch, pool:
        tasks = {
            name: pool.submit(packed.unpack, archives / f"{name}.zip", Path(scratch, name))
            if archives
            else pool.submit(_export, name, Path(scratch, name))
            for name in missing
        }
        for name, task in tasks.items():
            task.result()
            Path(scratch, name).rename(folder / name)
            print(f"made {folder / name}", flush=True)
