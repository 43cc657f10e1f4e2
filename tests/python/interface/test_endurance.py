"""What a server meets sooner or later, on each device."""

import ctypes
import os
from pathlib import Path

import greedy_models as greedy
import numpy as np
import pytest
import tfkiln
import tiny_models
from numpy.testing import assert_array_equal
from tiny_models import affine_of, constant, node, placeholder

MIB = 2**20
on_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def host_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class HeapCounts(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def heap_bytes():
    """What malloc has handed out. Blocks of many sizes also touch the holes that earlier tests left, which
    would count as resident memory."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapCounts
    mapped, in_arenas = 4, 7
    counts = mallinfo2().counts
    return counts[mapped] + counts[in_arenas]


def growth(call, count, used=host_bytes):
    for _ in range(count // 20):
        call()
    before = used()
    for _ in range(count):
        call()
    return used() - before


@pytest.fixture
def torch(device):
    return pytest.importorskip("torch")


def test_a_million_calls_leave_host_memory_flat(affine, x):
    engine = tfkiln.build(affine, device="cpu")
    assert growth(lambda: engine(x), 1_000_000) < MIB


@on_gpu
def test_a_million_calls_leave_host_and_device_memory_flat(affine, x, device, torch):
    engine = tfkiln.build(affine, device=device)
    on_device = engine.to_device(x)

    def used():
        engine.synchronize()
        free = torch.cuda.mem_get_info()[0]  # The first time, this itself takes host memory.
        return np.array([host_bytes(), -free])

    assert max(growth(lambda: engine(on_device), 1_000_000, used)) < 4 * MIB
    assert max(growth(lambda: engine(x), 50_000, used)) < MIB
    assert_array_equal(engine(on_device)["y:0"].numpy(), affine_of(x))


def test_failures_and_host_code_leave_memory_flat(write, device):
    table = tiny_models.lookup(np.eye(3, dtype=np.float32))
    engine = tfkiln.build(write(table + node("found", "Where", ["y"])), device=device)
    valid, invalid = np.int32([0, 2]), np.int32([0, 3])

    def call():
        engine(valid)
        with pytest.raises(tfkiln.InputError):
            engine(invalid)

    assert growth(call, 5000, heap_bytes) < MIB / 2


def test_ever_new_shapes_leave_memory_flat(write):
    engine = tfkiln.build(write(tiny_models.affine()), device="cpu")
    batches = iter(range(1, 10_000))
    assert growth(lambda: engine(np.ones((next(batches), 2), np.float32)), 2000, heap_bytes) < MIB


INDEXED = {
    "GatherV2": ["table", "ids", "zero"],
    "GatherNd": ["table", "ids"],
    "TensorScatterUpdate": ["table", "ids", "row"],
    "TensorScatterAdd": ["table", "ids", "row"],
    "ScatterNd": ["ids", "row", "shape"],
}


@pytest.mark.parametrize("op", INDEXED)
def test_an_index_out_of_range_is_an_error(write, device, op):
    graph = placeholder("ids", "int64", [1, 1]) + node("y", op, INDEXED[op])
    graph += constant("table", np.ones((3, 2), np.float32)) + constant("row", np.ones((1, 2), np.float32))
    graph += constant("zero", np.int32(0)) + constant("shape", np.int64([3, 2]))
    engine = tfkiln.build(write(graph), device=device, fetch="y")
    expected = engine(np.int64([[2]]))["y"]
    for index in (3, -1, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)):
        with pytest.raises(tfkiln.InputError, match=op):
            engine(np.int64([[index]]))
    assert_array_equal(engine(np.int64([[2]]))["y"], expected)


def test_an_output_larger_than_the_device_is_survived(write, device):
    graph = greedy.X + placeholder("size", "int64", [1]) + node("y", "BroadcastTo", ["x", "size"])
    engine = tfkiln.build(write(graph), device=device)
    with pytest.raises(tfkiln.Error, match=r"memory|no room"):
        engine(x=np.float32([7]), size=[2**37])
    assert engine(x=np.float32([7]), size=[2])["y:0"].tolist() == [7, 7]


@on_gpu
def test_a_full_gpu_is_an_error_that_passes(write, device, torch):
    weight, x = np.ones((512, 512), np.float32), np.ones((2**15, 512), np.float32)
    model = write(
        placeholder("x", "float32", [-1, 512])
        + greedy.short_constant("weight", weight.shape)
        + node("y", "MatMul", ["x", "weight"])
    )
    planned, unplanned = (
        tfkiln.build(model, device=device, inputs=inputs) for inputs in ({"x": x[:8]}, None)
    )
    ballast = []
    for size in (2**33, 2**28, 2**23):
        with pytest.raises(torch.OutOfMemoryError):
            while True:
                ballast.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    try:
        for call in (planned, unplanned, planned.to_device):
            with pytest.raises(tfkiln.DeviceError, match=r"memory|no room"):
                call(x)
    finally:
        ballast.clear()
        torch.cuda.empty_cache()
    for engine in (planned, unplanned):
        assert (engine(x)["y:0"] == 512).all()


@on_gpu
def test_an_engine_from_another_gpu_is_planned_anew(write, device, monkeypatch):
    weight, x = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float32)
    model = write(tiny_models.dense(weight))
    tfkiln.build(model, device=device, precision="fp16", inputs={"x": x}).save("new.kiln")
    monkeypatch.setenv("TFKILN_CUDA_CAPABILITY", "75")
    older = tfkiln.load("new.kiln", device=device)
    tfkiln.build(model, device=device, precision="fp16", inputs={"x": x}).save("old.kiln")
    monkeypatch.delenv("TFKILN_CUDA_CAPABILITY")
    for engine in (older, tfkiln.load("old.kiln", device=device)):
        assert_array_equal(engine(x)["y:0"], np.maximum(x @ weight, 0))


@on_gpu
def test_the_kernel_cache_recovers_from_damage(affine, x, device, monkeypatch):
    monkeypatch.setenv("TFKILN_CACHE_DIR", "cache")
    for _ in range(2):
        assert_array_equal(tfkiln.build(affine, device=device)(x)["y:0"], affine_of(x))
        entries = list(Path("cache/cuda").iterdir())
        assert entries and all(b"damaged" not in entry.read_bytes() for entry in entries)
        for entry in entries:
            entry.write_bytes(entry.read_bytes()[:-100] + b"damaged")
