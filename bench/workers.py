"""Builds, checks and times jobs, with no two runners in one process.

A job that fails, crashes or is late costs only its own cell.
"""

import faulthandler
import itertools
import multiprocessing
import time
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection

from bench.measure import TOLERANCES, error_of, milliseconds
from bench.runners import Job, Runner, runner_class
from bench.seeded import Arrays
from bench.turns import Call, Contest, Result
from bench.workloads import load_batch


def _labels(job: Job) -> Result:
    return {"model": job.folder.name, "batch": job.batch, "precision": job.precision, "runner": job.runner}


def _check(runner: Runner, expected: Arrays) -> Result:
    errors = {way: error_of(outputs, expected) for way, outputs in runner.outputs_to_check().items()}
    result: Result = {"errors": errors}
    if max(errors.values()) > TOLERANCES[runner.job.precision]:
        result["failure"] = f"differs from TensorFlow: {errors}"
    return result


def _check_and_time(runner: Runner, expected: Arrays) -> Result:
    result = _check(runner, expected)
    if runner.job.timed and "failure" not in result:
        result["ms"] = milliseconds(runner.call, runner.wait)
        result["host_ms"] = milliseconds(runner.call_from_host)
    return result


def _serve(job: Job, pipe: Connection) -> None:
    """Does one phase each time it is asked, and sends what it found."""
    faulthandler.enable()
    try:
        kind = runner_class(job.runner)
        inputs, expected = load_batch(job.folder, job.batch)
        pipe.send({"version": kind.start(job)})
        pipe.recv()
        start = time.perf_counter()
        runner = kind(job, inputs)
        pipe.send({"build_seconds": time.perf_counter() - start})
        pipe.recv()
        pipe.send(_check_and_time(runner, expected))
        pipe.send(runner.details())
    except Exception as error:
        pipe.send({"failure": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()})


class _Worker:
    def __init__(self, job: Job) -> None:
        self.result = _labels(job)
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(job, far_end), daemon=True)
        self._process.start()
        self._is_live = True
        far_end.close()

    def proceed(self) -> None:
        if self._is_live and self._process.is_alive():
            self._pipe.send(None)

    def collect(self, deadline: float) -> None:
        """Waits for the end of the phase, and ends the process if that does not come."""
        if not self._is_live:
            return
        try:
            is_in_time = self._pipe.poll(max(0, deadline - time.monotonic()))
            self.result |= self._pipe.recv() if is_in_time else {"failure": "out of time"}
        except (EOFError, ConnectionError):
            self._process.join()
            self.result["failure"] = f"the process ended with status {self._process.exitcode}"
        else:
            if is_in_time and "traceback" not in self.result:
                return
        self.stop()

    def stop(self) -> None:
        self._is_live = False
        self._process.kill()
        self._process.join()


def _prepare(job: Job) -> tuple[Call | None, Result]:
    kind = runner_class(job.runner)
    inputs, expected = load_batch(job.folder, job.batch)
    result: Result = {"version": kind.start(job)}
    start = time.perf_counter()
    runner = kind(job, inputs)
    result["build_seconds"] = time.perf_counter() - start
    result |= _check(runner, expected) | runner.details()
    return runner.call if job.timed else None, result


def run_in_turns(jobs: Sequence[Job], timeout: float, cpu_time: bool) -> Iterator[Result]:
    """For the CPU. The runners of each cell, which are neighbours in `jobs`, are timed turn about."""
    with Contest(timeout, cpu_time) as contest:
        for _, group in itertools.groupby(jobs, lambda job: (job.folder, job.batch, job.precision)):
            cell = list(group)
            results = contest.prepare({job.runner: partial(_prepare, job) for job in cell})
            contest.time(results)
            yield from (_labels(job) | results[job.runner] for job in cell)


def run_jobs(jobs: Sequence[Job], side_by_side: int, timeout: float) -> Iterator[Result]:
    """For a GPU. Each job has its own process; `side_by_side` build at once, and each phase has `timeout`."""

    def finish_phase(group: list[_Worker]) -> None:
        deadline = time.monotonic() + timeout
        for worker in group:
            worker.collect(deadline)

    workers = [_Worker(job) for job in jobs]
    finish_phase(workers)
    for first in range(0, len(workers), side_by_side):
        group = workers[first : first + side_by_side]
        for worker in group:
            worker.proceed()
        finish_phase(group)
        for worker in group:
            worker.proceed()
            finish_phase([worker])
            finish_phase([worker])
            worker.stop()
            yield worker.result
