"""Device tensors and streams. Skipped where there is no GPU; most also need PyTorch."""

import gc

import numpy as np
import pytest
import tfkiln
import tiny_models
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import affine_of


@pytest.fixture
def build(write):
    def on_gpu(graph, **options):
        try:
            tfkiln.build(write(tiny_models.identity("float32")), device="cuda")
        except tfkiln.DeviceError as error:
            pytest.skip(f"no GPU: {error}")
        return tfkiln.build(write(graph), device="cuda", fetch="y", **options)

    return on_gpu


@pytest.fixture
def engine(build):
    return build(tiny_models.affine())


@pytest.fixture
def torch(engine):
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return module


class Foreign:
    """Shows a tensor through the Python protocol alone, as CuPy and JAX do."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


class OldForeign(Foreign):
    def __init__(self, tensor):
        super().__init__(tensor)
        self.__dlpack__ = lambda stream: tensor.__dlpack__(stream=stream)


def test_host_arrays_give_host_arrays(engine, x):
    assert engine.device.startswith("cuda:0")
    assert_array_equal(engine(x)["y"], affine_of(x), strict=True)


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Foreign, OldForeign])
def test_device_tensors_chain(engine, x, wrap):
    y = engine(x=wrap(engine.to_device(x)))["y"]
    assert isinstance(y, tfkiln.DeviceTensor) and (y.dtype, y.shape) == ("float32", (4, 2))
    assert_array_equal(engine(x=wrap(y))["y"].numpy(), affine_of(affine_of(x)))
    assert_array_equal(np.asarray(y), affine_of(x))


def test_buffers_on_either_side(engine, x):
    on_host, on_device = np.zeros_like(x), engine.to_device(np.zeros_like(x))
    assert engine.run({"x": engine.to_device(x)}, outputs={"y": on_host})["y"] is on_host
    assert engine.run({"x": x}, outputs={"y": on_device})["y"] is on_device
    assert_array_equal(on_host, affine_of(x))
    assert_array_equal(on_device.numpy(), affine_of(x))


def test_an_empty_batch(engine, x):
    assert engine(engine.to_device(x[:0]))["y"].numpy().shape == (0, 2)


def test_the_cpu_refuses_a_device_tensor(engine, affine, x):
    with pytest.raises(tfkiln.InputError, match="on cuda:0"):
        tfkiln.build(affine, device="cpu")(engine.to_device(x))


@pytest.mark.parametrize(("saved_on", "loaded_on"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_an_engine_file_moves_between_devices(engine, write, saved_on, loaded_on):
    weight, x = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    tfkiln.build(write(tiny_models.dense(weight)), device=saved_on, inputs={"x": x}).save("m.kiln")
    assert_allclose(tfkiln.load("m.kiln", device=loaded_on)(x)["y:0"], np.maximum(x @ weight, 0), atol=1e-3)


def test_an_enqueued_failure_is_raised(build):
    engine = build(tiny_models.lookup(np.ones((3, 2), np.float32)))
    with pytest.raises(tfkiln.InputError):
        engine(engine.to_device(np.array([3], np.int32)))
        engine.synchronize()
    assert engine(np.array([2], np.int32))["y"].tolist() == [[1, 1]]


def test_torch_shares_memory_and_outlives_the_engine(build, torch, x):
    engine = build(tiny_models.affine())
    y = engine(torch.from_numpy(x).cuda())["y"]
    shared = torch.from_dlpack(y)
    assert shared.data_ptr() == torch.from_dlpack(y).data_ptr()
    del engine, y
    gc.collect()
    assert_array_equal(shared.cpu().numpy(), affine_of(x))


def test_torch_views_and_buffers(engine, torch, x):
    odd = torch.cat([torch.zeros(1), torch.from_numpy(x).flatten()]).cuda()[1:].view(4, 2)
    buffer = torch.zeros(9, device="cuda")[1:].view(4, 2)
    assert engine.run({"x": odd}, outputs={"y": buffer})["y"] is buffer
    assert_array_equal(buffer.cpu().numpy(), affine_of(x))
    with pytest.raises(tfkiln.InputError, match="contiguous"):
        engine(odd[::2])


@pytest.mark.parametrize("mode", ["current", "explicit", "foreign"])
def test_work_is_ordered_after_the_producers_and_before_the_consumers(engine, torch, x, mode):
    source, tensor = torch.from_numpy(x).cuda(), torch.zeros(4, 2, device="cuda")
    engine(tensor)  # Planning would hide a missing wait.
    torch.cuda.synchronize()
    producer, other = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(50_000_000)
        tensor.copy_(source)
    with torch.cuda.stream(other if mode == "explicit" else producer):
        stream = producer.cuda_stream if mode == "explicit" else None
        y = engine.run({"x": Foreign(tensor) if mode == "foreign" else tensor}, stream=stream)["y"]
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_array_equal(torch.from_dlpack(y).cpu().numpy(), affine_of(x))


@pytest.mark.parametrize("explicit", [False, True])
def test_torch_tensors_are_read_with_no_call_into_python(engine, torch, x, monkeypatch, explicit):
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch has no C exchange API")
    tensor, buffer = torch.from_numpy(x).cuda(), torch.zeros(4, 2, device="cuda")
    stream = torch.cuda.Stream().cuda_stream if explicit else None
    torch.cuda.synchronize()
    monkeypatch.setattr(torch.Tensor, "__dlpack__", None)
    engine.run({"x": tensor}, outputs={"y": buffer}, stream=stream)
    engine.synchronize(stream)
    assert_array_equal(buffer.cpu().numpy(), affine_of(x))
