import pytest


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def calls():
    """Gives the calls that engines and TensorFlow have served since it was last asked."""
    from tfkiln import tensorflow as trt

    def since_last():
        counters = trt.counters().values()
        trt.reset_counters()
        return sum(node.engine_calls for node in counters), sum(node.fallback_calls for node in counters)

    trt.reset_counters()
    return since_last
