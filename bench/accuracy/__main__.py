"""Checks reduced precisions against FP32, with pretrained weights and real data."""

import argparse
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

from bench.accuracy import data
from bench.seeded import Array, Arrays
from bench.workloads import BERT_SEQUENCE, read_arrays

# Name -> the repository at Hugging Face, and whether the archive must be small enough to carry about.
_MODELS = {
    "resnet50": ("timm/resnet50.a1_in1k", False),
    "bert_base": ("google-bert/bert-base-uncased", False),
    "resnet18": ("timm/resnet18.a1_in1k", True),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", True),
}
_LEAST_AGREEMENT, _LEAST_COSINE, _LEAST_SHARE = 0.97, 0.99, 0.8


def _make(options: argparse.Namespace) -> int:
    from bench.accuracy.export import export

    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        repository, is_small = _MODELS[name]
        export(repository, options.root, options.folder / f"{name}.zip", is_small)
    return 0


def _judge_classes(found: Array, arrays: Arrays) -> tuple[bool, str]:
    expected = arrays["expected"]
    agrees = found.argmax(1) == expected.argmax(1)
    is_sure = np.exp(expected - expected.max(1, keepdims=True)).sum(1) <= 2
    return agrees[is_sure].mean() >= _LEAST_AGREEMENT, (
        f"top-1 agreement {agrees[is_sure].mean():.1%} on the {is_sure.sum()} crops where FP32 is at "
        f"least half sure, and {agrees.mean():.1%} on all {len(found)} crops of "
        f"{len(arrays['checked'])} photographs"
    )


def _judge_embeddings(found: Array, arrays: Arrays) -> tuple[bool, str]:
    expected = arrays["expected"]
    cosines = (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)
    return cosines.mean() >= _LEAST_COSINE, (
        f"mean cosine similarity {cosines.mean():.4f}, least {cosines.min():.4f}, on {len(found)} sentences"
    )


def _check(folder: Path, precision: str, options: argparse.Namespace) -> tuple[bool, str]:
    import tfkiln

    arrays = read_arrays(folder / "data.npz")
    start = time.perf_counter()
    engine = tfkiln.build(
        folder / "model.pb",
        device=options.device,
        precision=precision,
        calibration=data.batches(arrays, "calibration", 8),
        calibration_method=options.method,
    )
    seconds = time.perf_counter() - start
    # A GPU gets the benchmark's largest shape, since small products stay in FP16 there.
    shape = (128, BERT_SEQUENCE) if engine.device.startswith("cuda") else (16, None)
    found = np.concatenate(
        [data.summarize(batch, *engine(batch).values()) for batch in data.batches(arrays, "checked", *shape)]
    )
    report = engine.precision_report()
    has_images = arrays["checked"].dtype == np.uint8
    passes, verdict = (_judge_classes if has_images else _judge_embeddings)(found, arrays)
    if has_images and precision in ("int8", "fp8"):
        passes = passes and report.eight_bit_share >= _LEAST_SHARE
    error = np.linalg.norm(found - arrays["expected"]) / np.linalg.norm(arrays["expected"])
    lifted = [layer.name for layer in report.layers if layer.is_lifted]
    return passes, (
        f"on {engine.device}: {verdict}; relative error {error:.1e}; {report.eight_bit_share:.1%} of the "
        f"multiply-adds in 8 bits; calibrated in {seconds:.0f} s; the guard took the error from "
        f"{report.unguarded_error or 0:.1e} to {report.error or 0:.1e} by lifting {lifted}"
    )


def _run(options: argparse.Namespace) -> int:
    failures = 0
    for name in options.models:
        with (
            tempfile.TemporaryDirectory() as folder,
            zipfile.ZipFile(options.folder / f"{name}.zip") as archive,
        ):
            archive.extractall(folder)
            for precision in options.precisions:
                passes, line = _check(Path(folder), precision, options)
                print(f"{'ok' if passes else 'FAILED'}: {name} in {precision} {line}", flush=True)
                failures += not passes
    return int(failures > 0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench.accuracy", description=__doc__)
    commands = parser.add_subparsers(required=True)
    models = argparse.ArgumentParser(add_help=False)
    models.add_argument("models", nargs="+", choices=_MODELS)
    models.add_argument("--folder", type=Path, default=Path("build/accuracy"), help="where archives are kept")

    make = commands.add_parser("make", parents=[models], help="make the archives, with TensorFlow")
    make.add_argument("--root", type=Path, default=Path("/"), help=f"holds Debian's {data.PACKAGES}")
    make.set_defaults(command=_make)

    run = commands.add_parser("run", parents=[models], help="calibrate and check, without TensorFlow")
    run.add_argument("--device", default="auto")
    run.add_argument("--precisions", nargs="+", default=["int8"])
    run.add_argument("--method", default="minmax")
    run.set_defaults(command=_run)
    return parser


if __name__ == "__main__":
    arguments = _parser().parse_args()
    sys.exit(arguments.command(arguments))
