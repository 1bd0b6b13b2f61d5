"""One thread's part: take the next task, and wait until the earlier stages are done."""

from sumwise.kernels.cpu.job import COUNTER_SPACING
from sumwise.kernels.cpu.processor import fetch_and_add, wait_for
from sumwise.kernels.cpu.pruned.downward import region_downward
from sumwise.kernels.cpu.pruned.job import (
    MATRIX_DOWN,
    MATRIX_UP,
    OFFSETS,
    REGIONS_UP,
    TASK_WORDS,
    PrunedJob,
)
from sumwise.kernels.cpu.pruned.matrices import matrix_downward, matrix_upward, prepare_reweighting
from sumwise.kernels.cpu.pruned.upward import region_upward
from sumwise.kernels.cpu.simd import Pointer, inlined


@inlined
def work(job: PrunedJob, scratch: Pointer) -> None:
    taken, done = job.counters, job.counters + COUNTER_SPACING
    while True:
        number = fetch_and_add(taken, 1)
        if number >= job.task_count:
            return
        task = job.tasks + number * TASK_WORDS
        kind, first, second = task[0], task[1], task[2]
        wait_for(done, task[3])
        if kind == MATRIX_UP:
            matrix_upward(job, scratch, job.matrices + first, second)
        elif kind == MATRIX_DOWN:
            matrix_downward(job, scratch, job.matrices + first, second)
        else:
            for place in range(first, second):
                if kind == OFFSETS:
                    prepare_reweighting(job, job.order[place])
                elif kind == REGIONS_UP:
                    region_upward(job, scratch, job.order[place])
                else:
                    region_downward(job, scratch, job.order[place])
        fetch_and_add(done, 1)
