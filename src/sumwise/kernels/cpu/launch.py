"""Compiles the workers, once per installation, and runs one on each thread."""

import functools
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch
from numba import types

from sumwise.kernels.cpu.choosing import ChoosingJob, choose
from sumwise.kernels.cpu.job import Job
from sumwise.kernels.cpu.processor import FLUSH_DENORMALS, call_worker, swap_float_mode
from sumwise.kernels.cpu.pruned.job import PrunedJob
from sumwise.kernels.cpu.pruned.worker import work
from sumwise.kernels.cpu.records import RecordPointer, pack
from sumwise.kernels.cpu.workers import downward, upward

# One walk fills every core, and numba's simplest thread pool takes one caller at a time.
_POOL = threading.Lock()


def run(name: str, job: Job | PrunedJob | ChoosingJob) -> None:
    words, threads, worker = pack([job]), job.threads, compiled(name)
    if threads == 1:
        _alone(worker.address, words.ctypes.data, 0)
        return
    with _POOL:
        torch_threads = torch.get_num_threads()
        numba.set_num_threads(threads)
        _together(worker.address, words.ctypes.data, threads)
        if torch.get_num_threads() != torch_threads:  # numba may share torch's OpenMP settings
            torch.set_num_threads(torch_threads)


def available_threads() -> int:
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


@numba.njit(cache=True, nogil=True)
def _alone(address: int, job: int, thread: int) -> None:
    call_worker(address, job, thread)


@numba.njit(cache=True, nogil=True, parallel=True)
def _together(address: int, job: int, threads: int) -> None:
    for thread in numba.prange(threads):
        call_worker(address, job, thread)


@functools.cache
def compiled(name: str) -> Any:
    """The worker called "upward", "downward", "choosing" or "pruned"."""
    # numba's cache watches this file alone, but it is keyed by closures: so close over the rest.
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()
    version = int.from_bytes(digest[:7])

    is_upward, is_pruned, is_choosing = name == "upward", name == "pruned", name == "choosing"

    def worker(job: Any, thread: int) -> int:
        mode = swap_float_mode(-1, FLUSH_DENORMALS)
        scratch = job.scratch + thread * job.scratch_size
        if is_pruned:
            work(job, scratch)
        elif is_choosing:
            choose(job, scratch, thread)
        elif is_upward:
            upward(job, scratch, thread)
        else:
            downward(job, scratch, thread)
        swap_float_mode(0, mode)
        return version

    # Cached code is linked by name, so workers compiled by different processes must not share one.
    worker.__qualname__ = f"{name}_worker"
    record = RecordPointer(PrunedJob if is_pruned else ChoosingJob if is_choosing else Job)
    compiler: Callable[..., Any] = numba.cfunc(
        types.int64(record, types.int64), cache=True, error_model="numpy", _nrt=False
    )
    return compiler(worker)
