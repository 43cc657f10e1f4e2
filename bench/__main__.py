"""Makes the workloads, and times tfkiln beside its peers."""

import argparse
import importlib.util
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import chart, packed, report
from bench.measure import TOLERANCES
from bench.provision import make_missing
from bench.runners import RUNNERS, Job
from bench.turns import Result
from bench.workers import run_in_turns, run_jobs
from bench.workloads import HEADLINE, WIDTH, WORKLOADS

_GROUPS = {"headline": list(HEADLINE), "width": list(WIDTH)}
_PEERS = {"cuda": ["torch.compile", "cudnn", "xla"], "cpu": ["tensorflow", "openvino", "onnxruntime"]}
# Elsewhere, calling the libraries one layer at a time only loses to torch.compile.
_CUDNN_MODELS = ("resnet50", "lstm", "unet", "inception_v3")


def _models(options: argparse.Namespace) -> list[str]:
    return [name for choice in options.models for name in _GROUPS.get(choice, [choice])]


def _make(options: argparse.Namespace) -> int:
    make_missing(_models(options), options.folder, options.packed)
    if options.pack:
        options.pack.mkdir(parents=True, exist_ok=True)
        for name in _models(options):
            packed.pack(options.folder / name, options.pack / f"{name}.zip")
    return 0


def _jobs(options: argparse.Namespace, runners: list[str]) -> list[Job]:
    precisions = options.precisions or ["fp16" if options.device == "cuda" else "fp32"]
    checked_only = [precision for precision in options.check if precision not in precisions]
    return [
        Job(
            runner,
            options.folder / name,
            batch,
            precision,
            options.device,
            precision in precisions,
            options.profile,
        )
        for precision in precisions + checked_only
        for name in _models(options)
        for batch in options.batches or WORKLOADS[name].batches[: None if options.device == "cuda" else -1]
        for runner in runners
        if (runner == "tfkiln" or precision in precisions) and (runner != "cudnn" or name in _CUDNN_MODELS)
    ]


def _results(options: argparse.Namespace) -> Iterator[Result]:
    installed = [peer for peer in _PEERS[options.device] if importlib.util.find_spec(RUNNERS[peer][2])]
    runners = options.runners or ["tfkiln", *installed]
    if options.device == "cpu":
        yield from run_in_turns(_jobs(options, runners), options.timeout, options.cpu_time)
        return
    # tfkiln chooses its kernels by timing them, so it does not build beside the peers.
    yield from run_jobs(
        _jobs(options, [name for name in runners if name == "tfkiln"]), options.jobs, options.timeout
    )
    peers = _jobs(options, [name for name in runners if name != "tfkiln"])
    yield from run_jobs(peers, max(1, len(peers)), options.timeout)


def _print_tables(results: list[Result]) -> None:
    if floors := report.floors_table(results):
        print(floors)
        return
    if costs := report.costs_table(results):
        print(f"\nFloors, calls from the host, builds and memory\n{costs}")
    if any("host_ms" in result for result in results):
        print(f"\nHost memory to host memory, ms per batch\n{report.table(results, 'host_ms')}")
    print(f"\nInputs and outputs on the device, ms per batch\n{report.table(results)}")


def _run(options: argparse.Namespace) -> int:
    make_missing(_models(options), options.folder, options.packed)
    results = report.collect(_results(options), options.output or options.folder / "results.json")
    _print_tables(results)
    return report.exit_status(results)


def _report(options: argparse.Namespace) -> int:
    results = [result for path in options.files for result in json.loads(path.read_text())]
    for result in results:
        if options.kernels and "kernels" in result:
            print(f"\n{report.kernel_table(result)}")
    _print_tables(results)
    if options.chart:
        options.chart.write_text(chart.svg(results))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    commands = parser.add_subparsers(required=True)
    models = argparse.ArgumentParser(add_help=False)
    models.add_argument("--models", nargs="+", choices=[*_GROUPS, *WORKLOADS], default=["headline"])
    models.add_argument(
        "--folder", type=Path, default=Path("build/workloads"), help="where workloads are kept"
    )
    models.add_argument(
        "--packed", type=Path, help="rebuild workloads from these archives, without TensorFlow"
    )

    make = commands.add_parser("make", parents=[models], help="make the workloads that are missing")
    make.add_argument("--pack", type=Path, help="also write a small archive of each to this folder")
    make.set_defaults(command=_make)

    run = commands.add_parser("run", parents=[models], help="make, check and time the workloads")
    run.add_argument("--device", choices=_PEERS, default="cuda" if shutil.which("nvidia-smi") else "cpu")
    run.add_argument(
        "--batches", nargs="+", type=int, help="default: the workload's; not its largest on a CPU"
    )
    run.add_argument("--precisions", nargs="+", choices=TOLERANCES, help="default: fp16 on a GPU, else fp32")
    run.add_argument("--check", nargs="+", choices=TOLERANCES, default=[], help="also check tfkiln at these")
    run.add_argument("--runners", nargs="+", choices=RUNNERS, help="default: tfkiln and the installed peers")
    run.add_argument("--profile", action="store_true", help="record the time of each of tfkiln's kernels")
    run.add_argument("--cpu-time", action="store_true", help="for a busy machine, under `taskset -c 0`")
    run.add_argument("--jobs", type=int, default=1, help="tfkiln's builds side by side on a GPU")
    run.add_argument(
        "--timeout", type=float, default=600, help="seconds for a build, or for one cell's timing"
    )
    run.add_argument("-o", "--output", type=Path, help="default: results.json beside the workloads")
    run.set_defaults(command=_run)

    show = commands.add_parser("report", help="print the tables of one or more results files")
    show.add_argument("files", nargs="+", type=Path)
    show.add_argument("--kernels", action="store_true", help="also print each profile")
    show.add_argument("--chart", type=Path, help="also draw the speed-ups to this SVG file")
    show.set_defaults(command=_report)
    return parser


if __name__ == "__main__":
    arguments = _parser().parse_args()
    sys.exit(arguments.command(arguments))
