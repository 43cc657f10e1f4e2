"""Times runners on the CPU turn about, so that a drift in the machine's speed meets them all alike.

Each runner keeps one process, which is suspended during the others' turns: idle thread pools spin.
"""

import faulthandler
import math
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, Self

Result = dict[str, Any]
Call = Callable[[], object]
# Runs in the runner's process. Gives what to time, if anything, and what it found.
Prepare = Callable[[], tuple[Call | None, Result]]

_TURN_SECONDS = 0.01
_ROUNDS = 7
# A call this slow needs no warming up, and is timed in fewer rounds.
_SLOW_SECONDS = 0.5
_SLOW_ROUNDS = 3


class _Stopwatch:
    def __init__(self, call: Call, clock: Callable[[], float]) -> None:
        self._call, self._clock = call, clock
        self._seconds = self._burst(1)

    def _burst(self, calls: int) -> float:
        start = self._clock()
        for _ in range(calls):
            self._call()
        return (self._clock() - start) / calls

    def turn(self) -> float:
        """The seconds of one call, once the caches and the threads are warm again."""
        calls = math.ceil(_TURN_SECONDS / self._seconds)
        if self._seconds < _SLOW_SECONDS:
            self._burst(math.ceil(calls / 4))
        self._seconds = self._burst(calls)
        return self._seconds


def _serve(pipe: Connection, cpu_time: bool) -> None:
    """Answers a Prepare with what it found, and None with one turn."""
    faulthandler.enable()
    stopwatch = None
    while True:
        prepare = pipe.recv()
        try:
            if prepare is None and stopwatch:
                pipe.send({"seconds": stopwatch.turn()})
                continue
            stopwatch = call = None
            call, result = prepare()
            stopwatch = (
                _Stopwatch(call, time.process_time if cpu_time else time.perf_counter) if call else None
            )
            pipe.send(result | {"timed": call is not None})
        except Exception as error:
            pipe.send({"failure": f"{type(error).__name__}: {error}"})


class _Process:
    def __init__(self, cpu_time: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, cpu_time), daemon=True)
        self._process.start()
        far_end.close()

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def ask(self, request: Prepare | None, timeout: float) -> Result:
        assert self._process.pid is not None
        os.kill(self._process.pid, signal.SIGCONT)
        try:
            self._pipe.send(request)
            if self._pipe.poll(timeout):
                answer: Result = self._pipe.recv()
                os.kill(self._process.pid, signal.SIGSTOP)
                return answer
        except (EOFError, ConnectionError):
            self._process.join()
            return {"failure": f"the process ended with status {self._process.exitcode}"}
        self.stop()
        return {"failure": "out of time"}

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


class Contest:
    """A runner that fails, crashes or is late loses only that cell."""

    def __init__(self, timeout: float, cpu_time: bool = False) -> None:
        self._timeout, self._cpu_time = timeout, cpu_time
        self._processes: dict[str, _Process] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes.values():
            process.stop()

    def prepare(self, runners: Mapping[str, Prepare]) -> dict[str, Result]:
        for name in runners:
            if name not in self._processes or not self._processes[name].is_alive():
                self._processes[name] = _Process(self._cpu_time)
        return {name: self._processes[name].ask(prepare, self._timeout) for name, prepare in runners.items()}

    def time(self, results: Mapping[str, Result]) -> None:
        """Adds "ms", the median of its turns, to each result of `prepare` that has a call and no failure."""
        turns: dict[str, list[float]] = {
            name: []
            for name, result in results.items()
            if result.pop("timed", False) and "failure" not in result
        }
        for number in range(_ROUNDS):
            if number >= _SLOW_ROUNDS and all(min(seconds) > _SLOW_SECONDS for seconds in turns.values()):
                break
            for name in list(turns):
                answer = self._processes[name].ask(None, self._timeout)
                if "failure" in answer:
                    results[name].update(answer)
                    del turns[name]
                else:
                    turns[name].append(answer["seconds"])
        for name, seconds in turns.items():
            results[name]["ms"] = 1e3 * statistics.median(seconds)
