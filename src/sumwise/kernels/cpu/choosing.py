"""The choosing walk. A thread takes some draws through every region, from the root down.

A line of weights is normalised when a draw first reaches it, and kept for the draws that follow.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from sumwise.kernels.cpu.job import Job, Stack, tile_start, value_slot
from sumwise.kernels.cpu.records import Codes, Floats, Integers, RecordPointer
from sumwise.kernels.cpu.simd import (
    LANES,
    Pointer,
    inlined,
    kernel,
    lane_sum,
    load,
    load_some,
    splat,
    store,
)
from sumwise.kernels.cpu.softmax import normalise_offset
from sumwise.kernels.plan import ROOT
from sumwise.kernels.walk import UNUSED

NEEDED = -2  # a region with something to fill in, that no unit has been chosen in yet


@dataclass
class ChoosingJob:
    circuit: Annotated[Any, RecordPointer(Job)]  # with its upward walk, if `is_conditioned`
    threads: int
    draws: int
    is_conditioned: int
    is_greedy: int
    wants_values: int
    seed: int
    rows: Integers  # of the walk, for each draw
    hidden: Codes  # [variables, draws]; a table's values replace it, if they are wanted
    units: Codes  # [regions, draws]
    partitions: Integers  # [draws]
    owners: Integers  # [threads, 1 + most units]: the lines' spacing, and each one's matrix
    has_nan: Integers
    scratch: Floats  # the kept lines, and then room for odds and for two regions' values
    scratch_size: int
    lines_size: int
    odds_size: int


@inlined
def choose(task: ChoosingJob, scratch: Pointer, thread: int) -> None:
    job, owners = task.circuit, task.owners + thread * (task.circuit.units + 1) + 1
    span = task.draws * thread // task.threads, task.draws * (thread + 1) // task.threads
    _mark_needed(task, span)
    root = job.regions - 1
    for draw in range(span[0], span[1]):
        line = _line(scratch, owners, 1, job.stacks + ROOT, 0, 0, scratch, False)
        odds = _odds(task, scratch, line, draw, root, np.int64(-1))
        _hand_to(task, root, draw, _pick(task, odds, job.width[root], draw, 0))
    for region in range(root, -1, -1):
        if region >= job.leaves:
            _split(task, scratch, owners, region, span)
        elif task.wants_values:
            _draw_values(task, scratch, owners, region, span)
        units = task.units + region * task.draws
        for draw in range(span[0], span[1]):
            units[draw] = max(units[draw], UNUSED)


@kernel
def _mark_needed(task: ChoosingJob, span: tuple[int, int]) -> None:
    job = task.circuit
    for region in range(job.regions):
        units = task.units + region * task.draws
        if region >= job.leaves:
            parts = job.parts + 2 * job.first_partition[region]
            left, right = task.units + parts[0] * task.draws, task.units + parts[1] * task.draws
            for draw in range(span[0], span[1]):
                units[draw] = min(left[draw], right[draw])
            continue
        for number in range(job.first_input[region], job.first_input[region + 1]):
            hidden = task.hidden + job.input_variable[number] * task.draws
            is_first = number == job.first_input[region]
            for draw in range(span[0], span[1]):
                own = NEEDED if hidden[draw] else UNUSED
                units[draw] = own if is_first else min(own, units[draw])


@kernel
def _hand_to(task: ChoosingJob, region: int, draw: int, unit: int) -> None:
    if task.units[region * task.draws + draw] == NEEDED:
        task.units[region * task.draws + draw] = unit


@kernel
def _split(
    task: ChoosingJob, scratch: Pointer, owners: Pointer, region: int, span: tuple[int, int]
) -> None:
    job, units = task.circuit, task.units + region * task.draws
    first, last, reached = job.first_partition[region], job.first_partition[region + 1], 0
    for draw in range(span[0], span[1]):
        task.partitions[draw] = first if units[draw] >= 0 else -1
        reached += units[draw] >= 0
        if units[draw] >= 0 and last > first + 1:
            task.partitions[draw] += _mix(task, scratch, owners, region, draw)
    sides = 2 - job.tucker
    for number in range(first * sides, last * sides if reached else 0):
        stack, own = job.stacks + job.sum_stack[number], job.stacks + job.offset_stack[number]
        offsets, shifted = (
            own.logits + job.offset_place[number] * stack.inputs,
            job.offset_stack[number] != ROOT,
        )
        lines, name = job.sum_place[number] * job.width[region], 4 * number + 2
        partition = number // sides
        a, b = (
            job.parts[number * (1 + job.tucker)],
            job.parts[2 * partition + 1] if job.tucker else -1,
        )
        for draw in range(span[0], span[1]):
            if task.partitions[draw] != partition:
                continue
            unit = np.int64(units[draw])
            line = _line(scratch, owners, name, stack, lines, unit, offsets, shifted)
            picked = _pick(task, _odds(task, scratch, line, draw, a, b), stack.inputs, draw, name)
            if job.tucker:
                _hand_to(task, b, draw, picked % job.width[b])
            _hand_to(task, a, draw, picked // job.width[b] if job.tucker else picked)


@kernel
def _mix(task: ChoosingJob, scratch: Pointer, owners: Pointer, region: int, draw: int) -> int:
    job, name = task.circuit, 4 * region + 3
    stack = job.stacks + job.mixing_stack[region]
    unit = np.int64(task.units[region * task.draws + draw])
    lines = job.mixing_place[region] * job.width[region]
    odds = line = _line(scratch, owners, name, stack, lines, unit, scratch, False)
    if task.is_conditioned:
        odds = scratch + task.lines_size
        for number in range(stack.inputs):
            sums = _values(task, region, draw) + (1 + 2 * number) * job.slot_size
            value = sums[unit * job.tile] * sums[job.units * job.tile]
            other = np.float32(1) if job.tucker else sums[job.slot_size + unit * job.tile]
            odds[number] = line[number] * value * other
    return _pick(task, odds, stack.inputs, draw, name)


@kernel
def _draw_values(
    task: ChoosingJob, scratch: Pointer, owners: Pointer, region: int, span: tuple[int, int]
) -> None:
    job, units = task.circuit, task.units + region * task.draws
    for number in range(job.first_input[region], job.first_input[region + 1]):
        stack, values = (
            job.stacks + job.input_stack[number],
            job.input_variable[number] * task.draws,
        )
        lines = 0 if job.tied else job.input_place[number] * job.width[region]
        name = -1 - (job.input_stack[number] if job.tied else number)
        for draw in range(span[0], span[1] if stack.inputs else 0):
            if units[draw] >= 0 and task.hidden[values + draw]:
                unit = np.int64(units[draw])
                line = _line(scratch, owners, name, stack, lines, unit, scratch, False)
                task.hidden[values + draw] = _pick(task, line, stack.inputs, draw, 4 * number + 4)


@kernel
def _line(
    scratch: Pointer,
    owners: Pointer,
    name: int,
    stack: Stack,
    first_line: int,
    unit: int,
    offsets: Pointer,
    shifted: bool,
) -> Pointer:
    """`name` tells one matrix from another."""
    line = scratch + unit * owners[-1]
    if owners[unit] != name:
        owners[unit] = name
        normalise_offset(line, stack, first_line + unit, 1, offsets, shifted)
    return line


@kernel
def _values(task: ChoosingJob, region: int, draw: int) -> Pointer:
    job, row = task.circuit, task.rows[draw]
    return value_slot(job, 0, region) + tile_start(job, row - row % job.tile) + row % job.tile


@kernel
def _odds(task: ChoosingJob, scratch: Pointer, line: Pointer, draw: int, a: int, b: int) -> Pointer:
    """The weights times region a's values, and region b's unless that is -1."""
    if not task.is_conditioned:
        return line
    job, odds, left = task.circuit, scratch + task.lines_size, _values(task, a, draw)
    if b < 0:
        for unit in range(job.width[a]):
            odds[unit] = line[unit] * left[unit * job.tile]
        return odds
    right, values, width = odds + task.odds_size, _values(task, b, draw), job.width[b]
    for unit in range(width):
        right[unit] = values[unit * job.tile]
    for unit in range(job.width[a]):
        for at in range(0, width, LANES):  # each line's overrun is mended by the next
            product = load(line, unit * width + at) * load(right, at) * left[unit * job.tile]
            store(odds, unit * width + at, product)
    return odds


@kernel
def _pick(task: ChoosingJob, odds: Pointer, count: int, draw: int, name: int) -> int:
    lanes = splat(0)
    for at in range(0, count, LANES):
        lanes = lanes + load_some(odds, at, count - at, 0)
    total, best = np.float64(lane_sum(lanes)), 0
    if total != total:
        task.has_nan[0] = 1
    if task.is_greedy:
        for at in range(count):
            best = at if odds[at] > odds[best] else best
        return best
    left = _uniform(task.seed, draw, name) * total
    for at in range(0, count - LANES, LANES):
        mass = lane_sum(load(odds, at))
        if mass > left:
            break
        left -= mass
        best += LANES
    last = best
    for at in range(last, min(last + LANES, count)):
        left -= odds[at]
        best += int(left >= 0)
    best = min(best, count - 1)
    while best > 0 and odds[best] == 0:  # where rounding has left a little over
        best -= 1
    return best


@kernel
def _uniform(seed: int, draw: int, name: int) -> float:
    """SplitMix64 at a place of its own, so no draw depends on the number of threads."""
    place = (np.uint64(name) << np.uint64(32)) + np.uint64(draw)
    state = np.uint64(seed) + place * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.float64((state ^ (state >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
