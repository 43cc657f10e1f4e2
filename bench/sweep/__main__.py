"""Times each op family alone: beside TensorFlow on the CPU, or against its floor on a GPU."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

from bench import cases, report
from bench.sweep import floors
from bench.sweep.operands import MANIFEST, SIZES, Operand, make_inputs


def _chosen_cases(options: argparse.Namespace) -> list[cases.Case]:
    sizes = options.sizes or (["huge"] if options.floors else ["small", "large"])
    chosen = []
    for entry in json.loads((options.folder / MANIFEST).read_text()):
        is_named = {entry["name"], entry["family"]} & set(options.ops)
        is_default = not options.ops and not (options.floors and entry["family"] == "host")
        if entry["size"] in sizes and (is_named or is_default):
            operands = [Operand(**facts | {"shape": tuple(facts["shape"])}) for facts in entry["operands"]]
            model = options.folder / "{name}.{size}.pb".format_map(entry)
            inputs = partial(make_inputs, operands)
            chosen.append(cases.Case(entry["name"], entry["size"], model, inputs, entry["outputs"]))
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

        write_graphs(options.folder)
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
