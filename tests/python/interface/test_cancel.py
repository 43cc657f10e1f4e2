"""Stopping a call that would never end."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import greedy_models as greedy
import numpy as np
import pytest
import tfkiln

ENDS, NEVER_ENDS = np.float32(0), np.float32(1)


@pytest.fixture
def model(write):
    return write(greedy.endless_on_input())


@pytest.fixture
def engine(model, device):
    return tfkiln.build(model, device=device, inputs={"x": ENDS})


def press_ctrl_c_soon():
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()


@pytest.fixture
def default_handler():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("default_handler")
def test_ctrl_c_stops_a_run_and_the_engine_lives_on(engine):
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c_soon()
        engine(NEVER_ENDS)
    assert engine(ENDS)["y:0"] == 0


@pytest.mark.usefixtures("default_handler")
def test_ctrl_c_stops_a_build(model, device):
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c_soon()
        tfkiln.build(model, device=device, inputs={"x": NEVER_ENDS})


@pytest.mark.usefixtures("default_handler")
def test_a_handler_that_does_not_raise_lets_the_call_go_on(engine):
    cancellation, results = tfkiln.Cancellation(), []

    def handle(*_):
        results.append(engine(ENDS)["y:0"])
        threading.Timer(0.05, cancellation.cancel).start()

    signal.signal(signal.SIGINT, handle)
    with pytest.raises(tfkiln.Cancelled), cancellation:
        press_ctrl_c_soon()
        engine(NEVER_ENDS)
    assert results == [0]


def test_a_timeout_ends_with_its_block(engine):
    with pytest.raises(tfkiln.Cancelled), tfkiln.Cancellation(timeout=0.05) as outer, tfkiln.Cancellation():
        engine(NEVER_ENDS)
    assert outer.cancelled
    assert engine(ENDS)["y:0"] == 0


def test_one_cancellation_stops_its_own_threads_alone(engine):
    cancellation = tfkiln.Cancellation()

    def run():
        with cancellation:
            engine(NEVER_ENDS)

    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(run) for _ in range(2)]
        time.sleep(0.05)
        cancellation.cancel()
        assert engine(ENDS)["y:0"] == 0
    assert [type(call.exception()) for call in calls] == [tfkiln.Cancelled] * 2


def test_it_reaches_asyncios_threads(engine):
    async def serve():
        with tfkiln.Cancellation(timeout=0.05):
            await asyncio.to_thread(engine, NEVER_ENDS)

    with pytest.raises(tfkiln.Cancelled):
        asyncio.run(serve())


def test_a_cancelled_save_leaves_the_previous_file(engine, tmp_path):
    (tmp_path / "m.kiln").write_text("previous")
    with pytest.raises(tfkiln.Cancelled), tfkiln.Cancellation(timeout=0):
        engine.save("m.kiln")
    assert (tmp_path / "m.kiln").read_text() == "previous"
