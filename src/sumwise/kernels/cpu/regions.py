"""Inner regions, which mix their partitions, and the root's sum."""

import math

import numpy as np

from sumwise.kernels.cpu.job import (
    Job,
    line_length,
    matrices,
    mixing_matrices,
    scale_line,
    spare_slots,
    spare_tile,
    tile_start,
    value_slot,
    views_of,
)
from sumwise.kernels.cpu.partitions import (
    dense_downward,
    dense_upward,
    tucker_downward,
    tucker_upward,
)
from sumwise.kernels.cpu.scaling import rescale
from sumwise.kernels.cpu.simd import (
    LANES,
    Lanes,
    Pointer,
    exp,
    kernel,
    lane_sum,
    larger,
    load,
    narrow,
    splat,
    splat_wide,
    store,
)
from sumwise.kernels.cpu.softmax import clear, drain, normalise
from sumwise.kernels.plan import ROOT, SUMS


@kernel
def _sum_slots(job: Job, scratch: Pointer, view: int, region: int, arity: int) -> Pointer:
    if job.keep:
        return value_slot(job, view, region) + job.slot_size
    return spare_slots(job, scratch) + view * 2 * arity * job.slot_size


@kernel
def _mixing_weights(job: Job, scratch: Pointer, region: int, arity: int) -> Pointer:
    mixing = mixing_matrices(job, scratch)[0]
    if arity > 1:
        normalise(
            mixing, job.stacks + job.mixing_stack[region], job.mixing_place[region], job.units
        )
    else:
        for unit in range(job.units):
            mixing[unit * line_length(arity)] = 1.0
    return mixing


@kernel
def _partition_weights(job: Job, weights: Pointer, partition: int) -> int:
    """Normalises a Tucker matrix, or two CP matrices. Returns the size of one."""
    stack, sides = job.stacks + SUMS, 2 - job.tucker
    size = job.units * line_length(stack.inputs)
    for side in range(sides):
        normalise(weights + side * size, stack, partition * sides + side, job.units)
    return size


@kernel
def inner_upward(job: Job, scratch: Pointer, region: int) -> None:
    first = job.first_partition[region]
    arity, weights = job.first_partition[region + 1] - first, matrices(job, scratch)[0]
    for number in range(arity):
        size = _partition_weights(job, weights, first + number)
        parts = job.parts + 2 * (first + number)
        for view in range(views_of(job, region)):
            out = _sum_slots(job, scratch, view, region, arity) + 2 * number * job.slot_size
            a, b = value_slot(job, view, parts[0]), value_slot(job, view, parts[1])
            for start in range(0, job.padded_rows, job.tile):
                at, width = tile_start(job, start), min(job.tile, job.padded_rows - start)
                if job.tucker:
                    tucker_upward(job, weights, a + at, b + at, out + at, width)
                else:
                    dense_upward(job, weights, a + at, out + at, width)
                    dense_upward(job, weights + size, b + at, out + job.slot_size + at, width)
    mixing = _mixing_weights(job, scratch, region, arity)
    for view in range(views_of(job, region)):
        _mix(job, view, region, mixing, _sum_slots(job, scratch, view, region, arity))


@kernel
def _product_scale(job: Job, view: int, partition: int, row: int) -> Lanes:
    left = scale_line(job, view, job.parts[2 * partition])
    return load(left, row) + load(scale_line(job, view, job.parts[2 * partition + 1]), row)


@kernel
def _mix(job: Job, view: int, region: int, mixing: Pointer, sums: Pointer) -> None:
    first, units, tile, slot = job.first_partition[region], job.units, job.tile, job.slot_size
    arity = job.first_partition[region + 1] - first
    length, spare = line_length(arity), units * tile
    left = value_slot(job, view, job.parts[2 * first])
    right = value_slot(job, view, job.parts[2 * first + 1])
    for start in range(0, job.padded_rows, tile):
        for row in range(start, min(start + tile, job.padded_rows), LANES):
            column = tile_start(job, start) + row - start
            values, scale, top = (
                value_slot(job, view, region) + column,
                splat_wide(-np.inf),
                splat(0),
            )
            # With nothing observed the value is exactly one, so rounding cannot pile up there.
            vacant = load(left, column + spare) * load(right, column + spare)
            store(values, spare, vacant)
            for number in range(arity):
                scale = larger(scale, _product_scale(job, view, first + number, row))
            for number in range(arity):
                out = sums + 2 * number * slot + column
                factor = exp(narrow(_product_scale(job, view, first + number, row) - scale))
                store(out, spare, factor)
                factor = factor * (1 - vacant)
                for unit in range(units):
                    at = unit * tile
                    value = load(out, at) * (factor * mixing[unit * length + number])
                    if not job.tucker:
                        value = value * load(out, slot + at)
                    value = value + (load(values, at) if number else vacant)
                    store(values, at, value)
                    top = larger(top, value)
            factor = rescale(job, values, top, scale, scale_line(job, view, region) + row)
            for number in range(arity):
                at = 2 * number * slot + column + spare
                store(sums, at, load(sums, at) * factor)


@kernel
def inner_downward(job: Job, scratch: Pointer, region: int, derivatives: Pointer) -> None:
    first, units, tile, slot = job.first_partition[region], job.units, job.tile, job.slot_size
    arity, stack, sides = job.first_partition[region + 1] - first, job.stacks + SUMS, 2 - job.tucker
    weights, slopes = matrices(job, scratch)
    mixing, length = _mixing_weights(job, scratch, region, arity), line_length(arity)
    mixing_slopes, learns = mixing_matrices(job, scratch)[1], stack.sink != 0
    above, above_right = spare_tile(job, scratch, 0), spare_tile(job, scratch, 1)
    clear(mixing_slopes, units * length)
    for number in range(arity):
        size = _partition_weights(job, weights, first + number)
        parts = job.parts + 2 * (first + number)
        if learns:
            clear(slopes, sides * size)
        for view in range(views_of(job, region)):
            for start in range(0, job.padded_rows, tile):
                at, width = tile_start(job, start), min(tile, job.padded_rows - start)
                left = value_slot(job, view, region) + (1 + 2 * number) * slot + at
                right, by_value = left + slot, derivatives + view * slot + at
                for unit in range(units):
                    share, total = mixing[unit * length + number], splat(0)
                    for row in range(0, width, LANES):
                        here = unit * tile + row
                        slope = load(by_value, here) * load(left, units * tile + row)
                        if not job.tucker:
                            store(above_right, here, slope * share * load(left, here))
                            slope = slope * load(right, here)
                        store(above, here, slope * share)
                        total = total + slope * load(left, here)
                    if arity > 1:
                        mixing_slopes[unit * length + number] += lane_sum(total)
                a, b = value_slot(job, view, parts[0]) + at, value_slot(job, view, parts[1]) + at
                if job.tucker:
                    tucker_downward(
                        job, scratch, weights, slopes, learns, above, a, b, left, right, width
                    )
                else:
                    dense_downward(job, scratch, weights, slopes, learns, above, a, left, width)
                    dense_downward(
                        job,
                        scratch,
                        weights + size,
                        slopes + size,
                        learns,
                        above_right,
                        b,
                        right,
                        width,
                    )
        for side in range(sides * learns):
            place = (first + number) * sides + side
            drain(stack, place, units, weights + side * size, slopes + side * size)
    mixer = job.stacks + job.mixing_stack[region]
    if arity > 1 and mixer.sink:
        drain(mixer, job.mixing_place[region], units, mixing, mixing_slopes)


@kernel
def _root_sum(job: Job, weights: Pointer, values: Pointer) -> float:
    total = 0.0
    for unit in range(job.units):
        total += np.float64(weights[unit]) * values[unit * job.tile]
    return total


@kernel
def root_upward(job: Job, scratch: Pointer) -> None:
    weights, root = matrices(job, scratch)[0], job.regions - 1
    normalise(weights, job.stacks + ROOT, 0, 1)
    for view in range(job.views):
        for row in range(job.rows):
            lane = row % job.tile
            total = _root_sum(
                job, weights, value_slot(job, view, root) + tile_start(job, row - lane) + lane
            )
            job.log_values[view * job.rows + row] = (
                math.log(total) + scale_line(job, view, root)[row]
            )


@kernel
def root_downward(job: Job, scratch: Pointer, derivatives: Pointer) -> None:
    stack, root = job.stacks + ROOT, job.regions - 1
    weights, slopes = matrices(job, scratch)
    normalise(weights, stack, 0, 1)
    clear(slopes, line_length(job.units))
    clear(derivatives, job.views * job.slot_size)
    for view in range(job.views):
        for row in range(job.rows):
            lane = row % job.tile
            column = tile_start(job, row - lane) + lane
            values, out = (
                value_slot(job, view, root) + column,
                derivatives + view * job.slot_size + column,
            )
            slope = job.seeds[view * job.rows + row] / _root_sum(job, weights, values)
            for unit in range(job.units):
                out[unit * job.tile] = slope * weights[unit]
                slopes[unit] += slope * values[unit * job.tile]
    if stack.sink:
        drain(stack, 0, 1, weights, slopes)
