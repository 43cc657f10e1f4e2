"""Results as text."""

import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bench.turns import Result

# By runner.
Cell = dict[str, Result]


def progress_line(result: Result) -> str:
    figures = [
        pattern.format(result[key])
        for key, pattern in (
            ("ms", "{:.3f} ms"),
            ("host_ms", "host to host {:.3f} ms"),
            ("build_seconds", "build {:.1f} s"),
            ("load_seconds", "load {:.2f} s"),
            ("failure", "FAILED: {:.300}"),
        )
        if key in result
    ]
    if result.get("eight_bit_share"):
        figures.append(f"{result['eight_bit_share']:.1%} in 8 bits")
    if result.get("lifted"):
        figures.append(f"{len(result['lifted'])} layers lifted")
    if "memory_bytes" in result:
        figures.append(f"{result['memory_bytes'] / 2**20:.0f} MiB")
    return "{model} {batch} {precision} {runner}: ".format_map(result) + ", ".join(figures)


def collect(measured: Iterable[Result], output: Path | None) -> list[Result]:
    """Prints each result as it comes, and keeps the file whole in case the run is cut short."""
    results = []
    for result in measured:
        results.append(result)
        if output:
            output.write_text(json.dumps(results))
        print(progress_line(result), flush=True)
    return results


def exit_status(results: Iterable[Result]) -> int:
    return int(any("failure" in result for result in results))


def kernel_rows(profile: Iterable[Any]) -> list[Result]:
    columns = ("origin", "kernel", "microseconds", "flops", "bytes")
    return [{column: getattr(kernel, column) for column in columns} for kernel in profile]


def markdown(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.rjust, row, widths)) + " |" for row in ruled)


def _time(result: Result | None, key: str) -> str:
    if result and key in result:
        return f"{result[key]:.3f}"
    return "failed" if result and "failure" in result else ""


def cells_of(results: Iterable[Result]) -> dict[tuple[str, ...], Cell]:
    """By model, batch and precision. Where a runner has several results for one, the last counts."""
    cells: dict[tuple[str, ...], Cell] = {}
    for result in results:
        labels = result["model"], str(result["batch"]), result["precision"]
        cells.setdefault(labels, {})[result["runner"]] = result
    return cells


def speed_up(cell: Cell, key: str = "ms") -> float | None:
    """Of tfkiln over the best peer, if both have a time."""
    peers = [result[key] for runner, result in cell.items() if runner != "tfkiln" and key in result]
    return min(peers) / cell["tfkiln"][key] if peers and key in cell.get("tfkiln", {}) else None


def _floor_ms(kernels: Iterable[Result]) -> float:
    """What these kernels would take if each ran at the H100's best measured arithmetic or memory rate."""
    return float(sum(max(kernel["flops"] / 703e9, kernel["bytes"] / 3e9) for kernel in kernels))


def _summary(peer: str, cells: Iterable[Cell], key: str) -> str:
    ratios = [ratio for cell in cells if (ratio := speed_up(cell, key))]
    if not ratios:
        return ""
    mean = statistics.geometric_mean(ratios)
    return f"Speed-up over {peer}, geometric mean of {len(ratios)} cells: {mean:.2f}, least {min(ratios):.2f}"


def table(results: Iterable[Result], key: str = "ms") -> str:
    """A row for each cell."""
    cells = cells_of(results)
    runners = list(dict.fromkeys(runner for cell in cells.values() for runner in cell))
    rows = [["Model", "Batch", "Precision", *runners, "Speed-up", "Error"]]
    for labels, cell in cells.items():
        own, ratio = cell.get("tfkiln", {}), speed_up(cell, key)
        error = f"{max(own['errors'].values()):.1e}" if "errors" in own else ""
        times = (_time(cell.get(runner), key) for runner in runners)
        rows.append([*labels, *times, f"{ratio:.2f}" if ratio else "", error])
    summaries = [_summary("the best peer", cells.values(), key)]
    for peer in (runner for runner in runners if runner != "tfkiln" and len(runners) > 2):
        pairs = ({name: cell[name] for name in cell.keys() & {"tfkiln", peer}} for cell in cells.values())
        summaries.append(_summary(peer, pairs, key))
    return "\n".join([markdown(rows), "", *filter(None, summaries)]).rstrip()


def costs_table(results: Iterable[Result]) -> str:
    """What else tfkiln's cells cost on a GPU: a row for each that was timed."""
    rows = [["Model", "Batch", "Floor, ms", "Share", "Host call, ms", "Bare copies, ms", "4 callers, ms"]]
    rows[0] += ["Build, s", "Rebuild, s", "Load, s", "Memory, MiB", "torch.compile, MiB"]
    for (model, batch, _), cell in cells_of(results).items():
        own = cell.get("tfkiln", {})
        if "copies_ms" not in own:
            continue
        floor = _floor_ms(own.get("kernels", []))
        row = [model, batch, *((f"{floor:.3f}", f"{floor / own['ms']:.0%}") if floor else ("", ""))]
        row += [_time(own, key) for key in ("host_ms", "copies_ms", "overlapped_ms")]
        row += [f"{own[f'{phase}_seconds']:.2f}" for phase in ("build", "rebuild", "load")]
        sizes = own["gpu_bytes"], cell.get("torch.compile", {}).get("memory_bytes")
        rows.append(row + ["" if size is None else f"{size / 2**20:.0f}" for size in sizes])
    return markdown(rows) if len(rows) > 1 else ""


def kernel_table(result: Result) -> str:
    """The kernels of a profiled result, in the order they run."""
    rows = [["µs", "TFLOP/s", "GB/s", "Kernel", "Node"]]
    for kernel in result["kernels"]:
        time = max(kernel["microseconds"], 1e-3)
        rates = f"{kernel['flops'] / time / 1e6:.1f}", f"{kernel['bytes'] / time / 1e3:.0f}"
        rows.append([f"{time:.1f}", *rates, kernel["kernel"], kernel["origin"][-60:]])
    return f"{progress_line(result)}\n{markdown(rows)}"


def floors_table(results: Sequence[Result]) -> str:
    """Of the sweep on a GPU. The op that is furthest from its floor comes last."""
    rows = [["Op", "Size", "µs", "Floor, µs", "Share", "Kernels", "The slowest"]]
    timed = [result for result in results if "floor_ms" in result]
    for result in sorted(timed, key=lambda result: result["ms"] / result["floor_ms"]):
        slowest = max(result["kernels"], key=lambda kernel: kernel["microseconds"], default={"kernel": ""})
        times = f"{1e3 * result['ms']:.1f}", f"{1e3 * result['floor_ms']:.1f}"
        share = f"{result['floor_ms'] / result['ms']:.0%}"
        count = str(len(result["kernels"]))
        rows.append([result["model"], result["batch"], *times, share, count, slowest["kernel"][:24]])
    return markdown(rows) if timed else ""
