"""What a pruned walk needs of a plan: its matrices, and its tasks in stages."""

import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sumwise.kernels.cpu.pruned import job
from sumwise.kernels.cpu.pruned.job import BLOCK, NOISE, Matrix, blocked
from sumwise.kernels.plan import ROOT, Indices, Plan

TASKS_PER_LEVEL = 32

Task = tuple[int, int, int]


@dataclass(frozen=True)
class Schedule:
    matrices: list[Matrix]  # without their memory
    tables: list[int]  # the stack of leaves under each matrix, or ROOT
    indices: dict[str, Any]  # the fields of a job that depend on the plan alone
    upward: Indices
    downward: Indices


_SCHEDULES: "weakref.WeakKeyDictionary[Plan, Schedule]" = weakref.WeakKeyDictionary()


def schedule_for(plan: Plan) -> Schedule:
    if plan not in _SCHEDULES:
        _SCHEDULES[plan] = _schedule(plan)
    return _SCHEDULES[plan]


def _schedule(plan: Plan) -> Schedule:
    parts, identity = plan.parts.ravel(), plan.sum_place * len(plan.shapes) + plan.sum_stack
    matrix_of, line_of, offset_stack, offset_place = np.zeros((4, plan.regions), np.int64)
    offset_stack[parts], offset_place[parts] = plan.offset_stack, plan.offset_place
    matrices = [Matrix(ROOT, 0, 0, int(plan.width[-1]), 0, False, 1, 0, None)]
    tables = [ROOT]
    for key in np.unique(identity):
        sums = np.flatnonzero(identity == key)
        stack, part, count = int(plan.sum_stack[sums[0]]), parts[sums[0]], len(sums)
        _, units, inputs = plan.shapes[stack]
        on_leaves, line = bool(part < plan.leaves), int(plan.sum_place[sums[0]]) * units
        matrix_of[parts[sums]], line_of[parts[sums]] = len(matrices), np.arange(count)
        side, readers = int(sums[0] % 2), plan.owner[sums // 2]
        matrices.append(Matrix(stack, line, units, inputs, side, on_leaves, count, count, readers))
        tables.append(int(plan.input_stack[part]) if on_leaves else ROOT)

    # Regions that read the same matrices follow each other, while those are in the cache.
    order = plan.leaves + np.lexsort([matrix_of[plan.parts[:, 0]], plan.depth[plan.leaves :]])
    edges = np.searchsorted(plan.depth[order], np.arange(1, plan.depth[-1] + 2)).tolist()
    levels = list(itertools.pairwise(edges))
    dearest_first = sorted(enumerate(matrices), key=lambda pair: -pair[1].count * pair[1].inputs)
    blocks = [(n, first) for n, matrix in dearest_first for first in range(0, matrix.units, BLOCK)]
    upward = [
        _runs(job.OFFSETS, 0, len(order)),
        [(job.MATRIX_UP, *block) for block in blocks],
        *(_runs(job.REGIONS_UP, *level) for level in levels),
    ]
    downward = [
        *(_runs(job.REGIONS_DOWN, *level) for level in reversed(levels)),
        [(job.MATRIX_DOWN, *block) for block in blocks],
    ]
    uniform = (np.random.RandomState(0).permutation(NOISE) + 0.5) / NOISE
    indices = {
        "leaves": plan.leaves,
        "regions": plan.regions,
        "order": order,
        "parts": plan.parts,
        "width": plan.width,
        "variable": plan.input_variable,
        "matrix_of": matrix_of,
        "line_of": line_of,
        "offset_stack": offset_stack,
        "offset_place": offset_place,
        "noise": np.resize(uniform.astype(np.float32), NOISE + blocked(plan.units)),
    }
    return Schedule(matrices, tables, indices, _staged(upward), _staged(downward))


def _runs(kind: int, start: int, stop: int) -> list[Task]:
    size = -(-(stop - start) // TASKS_PER_LEVEL)
    return [(kind, first, min(first + size, stop)) for first in range(start, stop, size)]


def _staged(stages: Sequence[Sequence[Task]]) -> Indices:
    earlier = itertools.accumulate(map(len, stages), initial=0)
    tasks = [
        (*task, count) for stage, count in zip(stages, earlier, strict=False) for task in stage
    ]
    return np.array(tasks, np.int64)
