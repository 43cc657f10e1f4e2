"""Times each op family alone, on small and large tensors."""

import json
from collections.abc import Collection
from functools import partial
from pathlib import Path

from bench.cases import Case
from bench.sweep.operands import MANIFEST, Operand, make_inputs


def read_cases(folder: Path, sizes: Collection[str], names: Collection[str] = ()) -> list[Case]:
    """The graphs of these ops or families, or of all."""
    cases = []
    for entry in json.loads((folder / MANIFEST).read_text()):
        if entry["size"] in sizes and (not names or entry["name"] in names or entry["family"] in names):
            operands = [Operand(**facts | {"shape": tuple(facts["shape"])}) for facts in entry["operands"]]
            model = folder / "{name}.{size}.pb".format_map(entry)
            cases.append(
                Case(entry["name"], entry["size"], model, partial(make_inputs, operands), entry["outputs"])
            )
    return cases
