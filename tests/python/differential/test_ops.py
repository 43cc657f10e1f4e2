import functools
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tfkiln

from . import recording
from .table import table

MANUAL = Path(__file__).parents[3] / "docs" / "ops.md"
RECORDING = os.environ.get("TFKILN_RECORDING")
OPS = sorted(path.stem for path in Path(RECORDING).glob("*.npz")) if RECORDING else list(table())

# Of each element's magnitude, plus that of the largest element up to 1.
TOLERANCE = {"float16": 4e-3, "float32": 2e-5, "complex64": 2e-5, "float64": 1e-11, "complex128": 1e-11}


@functools.cache
def records(op):
    if RECORDING:
        return recording.load(Path(RECORDING) / f"{op}.npz")
    return [recording.record(case) for case in table()[op]]


def compare(got, want, tolerance):
    if want.dtype.kind == "S":
        got = got.astype("S")
    else:
        assert got.dtype == want.dtype, f"dtype {got.dtype}, expected {want.dtype}"
    assert got.shape == want.shape, f"shape {got.shape}, expected {want.shape}"
    if want.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(got, want)
        return
    tolerance = max(tolerance, TOLERANCE[want.dtype.name])
    scale = min(1.0, float(np.abs(want[np.isfinite(want)]).max(initial=0))) or 1.0
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def fault(record, device, model):
    """What is wrong with tfkiln's answer, if anything."""
    model.write_bytes(record.graph)
    try:
        engine = tfkiln.build(model, device=device, fetch=record.expected, inputs=record.inputs, threads=1)
        outputs = engine(record.inputs)
        assert record.error is None, "it ran, but TensorFlow rejects it"
        for name, want in record.expected.items():
            compare(outputs[name], want, record.tolerance)
    except tfkiln.Error as error:
        return None if record.error and record.error in str(error) else f"{record.name}: {error}"
    except AssertionError as error:
        return f"{record.name}: {error}"
    return None


@pytest.fixture(scope="module", params=["reference", "cpu", "cuda"])
def device(request, tmp_path_factory):
    model = tmp_path_factory.mktemp("probe") / "model.pbtxt"
    model.write_text('node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }')
    try:
        tfkiln.build(model, device=request.param, fetch="x:0")
    except tfkiln.DeviceError as error:
        pytest.skip(str(error))
    return request.param


@pytest.mark.parametrize("op", OPS)
def test_matches_tensorflow(op, device, tmp_path):
    with ThreadPoolExecutor(os.cpu_count() if device == "cuda" else 1) as pool:
        runs = [
            pool.submit(fault, record, device, tmp_path / f"{i}.pb") for i, record in enumerate(records(op))
        ]
    if faults := [run.result() for run in runs if run.result()]:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.skipif(bool(RECORDING), reason="replaying")
def test_the_manual_is_current():
    generated = subprocess.run(["tfkiln", "ops"], check=True, capture_output=True, text=True).stdout
    assert MANUAL.read_text() == generated, "run: ./dev exec tfkiln ops > docs/ops.md"


@pytest.mark.skipif(bool(RECORDING), reason="replaying")
def test_every_op_has_a_case():
    listed = set(re.findall(r"^\| `(\w+)` \|", MANUAL.read_text(), re.MULTILINE))
    assert len(listed) >= 280
    # These read a SavedModel's assets, which a GraphDef lacks, so ../test_keras.py compares them.
    listed -= {"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"}
    assert listed - {op for group in table().values() for case in group for op in case.ops} == set()


@pytest.mark.skipif(bool(RECORDING), reason="replaying")
def test_a_recording_replays(tmp_path):
    recording.save(records("ConcatV2"), tmp_path / "op.npz")
    replayed = recording.load(tmp_path / "op.npz")
    assert [fault(record, "cpu", tmp_path / "model.pb") for record in replayed] == [None] * len(
        records("ConcatV2")
    )


@pytest.mark.skipif(bool(RECORDING), reason="replaying")
def test_random_ops_draw_anew_on_each_run(tmp_path):
    record = records("RandomUniform")[0]
    (tmp_path / "model.pb").write_bytes(record.graph)
    engine = tfkiln.build(tmp_path / "model.pb", device="cpu", fetch=record.expected)
    first, second = (next(iter(engine({}).values())) for _ in range(2))
    assert not np.isin(first, second).any()
