"""Times each op family alone: beside TensorFlow on the CPU, or against its floor on a GPU."""

import argparse
import sys
from pathlib import Path

from bench import cases, report
from bench.sweep import floors, read_cases
from bench.sweep.operands import MANIFEST, SIZES


def _chosen_cases(options: argparse.Namespace) -> list[cases.Case]:
    sizes = options.sizes or (["huge"] if options.floors else ["small", "large"])
    chosen = read_cases(options.folder, sizes, options.ops)
    if options.floors and not options.ops:
        on_host = {case.name for case in read_cases(options.folder, sizes, ["host"])}
        return [case for case in chosen if case.name not in on_host]
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.sweep", description=__doc__)
    parser.add_argument("ops", nargs="*", help="names or families from bench/sweep/graphs.py; default: all")
    parser.add_argument("--folder", type=Path, default=Path("build/sweep"), help="where the graphs are kept")
    parser.add_argument("--make", action="store_true", help="only write the graphs, which needs TensorFlow")
    parser.add_argument(
        "--floors", metavar="DEVICE", help="time tfkiln alone there, against the H100's floors"
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, help="default: small and large; huge for floors")
    cases.add_options(parser)
    options = parser.parse_args()
    if options.make or not (options.folder / MANIFEST).exists():
        from bench.sweep.graphs import write_graphs

        write_graphs(options.folder, SIZES)
    if options.make:
        return 0
    chosen = _chosen_cases(options)
    if not chosen:
        parser.error(f"no op or family is called {' or '.join(options.ops)}")
    measured = floors.measure(chosen, options.floors) if options.floors else cases.compare(chosen, options)
    results = report.collect(measured, options.output)
    print(report.floors_table(results) if options.floors else report.table(results))
    return report.exit_status(results)


if __name__ == "__main__":
    sys.exit(main())
