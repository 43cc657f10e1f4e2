"""The same cases, exported to ONNX and run in ONNX Runtime."""

import pytest
import tfkiln

from .test_ops import OPS, compare, records

onnx_check = pytest.importorskip("bench.onnx_check")

# The others have strings, complex numbers, state, host code or a fed shape.
LEAST_EXPORTED = 1100


def fault(record, folder):
    """What is wrong with the exported model's answer, if anything."""
    (folder / "model.pb").write_bytes(record.graph)
    engine = tfkiln.build(folder / "model.pb", device="reference", fetch=record.expected, feed=record.inputs)
    engine.export_onnx(folder / "model.onnx", inputs=record.inputs)
    try:
        outputs = onnx_check.checked(folder / "model.onnx")(record.inputs)
        for got, want in zip(outputs, record.expected.values(), strict=True):
            compare(got, want, record.tolerance)
    except Exception as error:
        return f"{record.name}: {error}"
    return None


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy, in ONNX's reference evaluator, meets NaN.
def test_exported_ops_match_tensorflow(tmp_path):
    outcomes = []
    for record in (record for op in OPS for record in records(op) if record.error is None):
        try:
            outcomes.append(fault(record, tmp_path))
        except tfkiln.UnsupportedError as error:
            assert "cannot be exported" in str(error), record.name
    if faults := list(filter(None, outcomes)):
        pytest.fail("\n".join(faults), pytrace=False)
    assert len(outcomes) >= LEAST_EXPORTED
