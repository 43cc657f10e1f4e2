"""Results as text."""

import statistics
from collections.abc import Iterable, Sequence

from bench.workers import Result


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
    if "memory_bytes" in result:
        figures.append(f"{result['memory_bytes'] / 2**20:.0f} MiB")
    return "{model} {batch} {precision} {runner}: ".format_map(result) + ", ".join(figures)


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.rjust, row, widths)) + " |" for row in ruled)


def _time(result: Result | None, key: str) -> str:
    if result and key in result:
        return f"{result[key]:.3f}"
    return "failed" if result and "failure" in result else ""


def table(results: Iterable[Result], key: str = "ms") -> str:
    """A row for each cell. Where a runner has several results for one, the last counts."""
    cells: dict[tuple[str, ...], dict[str, Result]] = {}
    for result in results:
        cells.setdefault((result["model"], str(result["batch"]), result["precision"]), {})[
            result["runner"]
        ] = result
    runners = list(dict.fromkeys(runner for cell in cells.values() for runner in cell))
    rows = [["Model", "Batch", "Precision", *runners, "Speed-up", "Error"]]
    speed_ups = []
    for labels, cell in cells.items():
        own = cell.get("tfkiln", {})
        peers = [result[key] for runner, result in cell.items() if runner != "tfkiln" and key in result]
        speed_up = ""
        if peers and key in own:
            speed_ups.append(min(peers) / own[key])
            speed_up = f"{speed_ups[-1]:.2f}"
        error = f"{max(own['errors'].values()):.1e}" if "errors" in own else ""
        rows.append([*labels, *(_time(cell.get(runner), key) for runner in runners), speed_up, error])
    if not speed_ups:
        return _markdown(rows)
    mean = statistics.geometric_mean(speed_ups)
    summary = f"Speed-up over the best peer, geometric mean of {len(speed_ups)} cells: {mean:.2f}"
    return f"{_markdown(rows)}\n{summary}"


def kernel_table(result: Result) -> str:
    """The kernels of a profiled result, in the order they run."""
    rows = [["µs", "TFLOP/s", "GB/s", "Kernel", "Node"]]
    for kernel in result["kernels"]:
        time = max(kernel["microseconds"], 1e-3)
        rates = f"{kernel['flops'] / time / 1e6:.1f}", f"{kernel['bytes'] / time / 1e3:.0f}"
        rows.append([f"{time:.1f}", *rates, kernel["kernel"], kernel["origin"][-60:]])
    return f"{progress_line(result)}\n{_markdown(rows)}"
