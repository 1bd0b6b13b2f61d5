"""Inner regions, which mix their partitions, and the root's sum."""

import math

import numpy as np

from sumwise.kernels.cpu.job import (
    NO_SINK,
    Job,
    line_length,
    matrices,
    mixing_matrices,
    scale_line,
    sink_line,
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
from sumwise.kernels.cpu.softmax import (
    add_offset_gradient,
    clear,
    drain,
    normalise,
    normalise_offset,
)
from sumwise.kernels.plan import ROOT


@kernel
def _sum_slots(job: Job, scratch: Pointer, view: int, region: int, arity: int) -> Pointer:
    if job.keep:
        return value_slot(job, view, region) + job.slot_size
    return spare_slots(job, scratch) + view * 2 * arity * job.slot_size


@kernel
def _mixing_weights(job: Job, scratch: Pointer, region: int, arity: int) -> Pointer:
    mixing, units = mixing_matrices(job, scratch)[0], job.width[region]
    if arity > 1:
        stack = job.stacks + job.mixing_stack[region]
        normalise(mixing, stack, job.mixing_place[region] * units, units)
    else:
        for unit in range(units):
            mixing[unit * line_length(arity)] = 1.0
    return mixing


@kernel
def _partition_weights(job: Job, weights: Pointer, partition: int, units: int) -> tuple[int, int]:
    """Normalises a Tucker matrix, or two CP matrices. Returns where the last starts and ends."""
    sides, start, end = 2 - job.tucker, 0, 0
    for number in range(partition * sides, (partition + 1) * sides):
        stack, shifted = job.stacks + job.sum_stack[number], job.offset_stack[number] != ROOT
        own = job.stacks + job.offset_stack[number]
        offsets = own.logits + job.offset_place[number] * stack.inputs
        start, end = end, end + units * line_length(stack.inputs)
        first_line = job.sum_place[number] * units
        normalise_offset(weights + start, stack, first_line, units, offsets, shifted)
    return start, end


@kernel
def _learns(job: Job, number: int) -> bool:
    offsets = job.offset_stack[number]
    has_sink = (job.stacks + job.sum_stack[number]).sink != NO_SINK
    return has_sink or (offsets != ROOT and (job.stacks + offsets).sink != NO_SINK)


@kernel
def _drain_sum(job: Job, region: int, number: int, weights: Pointer, slopes: Pointer) -> None:
    stack, units = job.stacks + job.sum_stack[number], job.width[region]
    drain(
        stack, sink_line(job, region, stack, job.sum_place[number], units), units, weights, slopes
    )
    offsets = job.stacks + job.offset_stack[number]
    if job.offset_stack[number] != ROOT and offsets.sink:
        out = offsets.first + job.offset_place[number] * stack.inputs
        add_offset_gradient(out, stack.inputs, units, weights, slopes)


@kernel
def inner_upward(job: Job, scratch: Pointer, region: int) -> None:
    first, units = job.first_partition[region], job.width[region]
    arity, weights = job.first_partition[region + 1] - first, matrices(job, scratch)[0]
    for number in range(arity):
        second = weights + _partition_weights(job, weights, first + number, units)[0]
        parts = job.parts + 2 * (first + number)
        in_a, in_b = job.width[parts[0]], job.width[parts[1]]
        for view in range(job.first_view, views_of(job, region)):
            out = _sum_slots(job, scratch, view, region, arity) + 2 * number * job.slot_size
            a, b = value_slot(job, view, parts[0]), value_slot(job, view, parts[1])
            for start in range(0, job.padded_rows, job.tile):
                at, width = tile_start(job, start), min(job.tile, job.padded_rows - start)
                if job.tucker:
                    tucker_upward(
                        job, (units, in_a, in_b), weights, a + at, b + at, out + at, width
                    )
                else:
                    dense_upward(job, units, in_a, weights, a + at, out + at, width)
                    dense_upward(job, units, in_b, second, b + at, out + job.slot_size + at, width)
    mixing = _mixing_weights(job, scratch, region, arity)
    for view in range(job.first_view, views_of(job, region)):
        _mix(job, view, region, mixing, _sum_slots(job, scratch, view, region, arity))


@kernel
def _product_scale(job: Job, view: int, partition: int, row: int) -> Lanes:
    left = scale_line(job, view, job.parts[2 * partition])
    return load(left, row) + load(scale_line(job, view, job.parts[2 * partition + 1]), row)


@kernel
def _mix(job: Job, view: int, region: int, mixing: Pointer, sums: Pointer) -> None:
    first, tile, slot = job.first_partition[region], job.tile, job.slot_size
    arity, units = job.first_partition[region + 1] - first, job.width[region]
    length, spare = line_length(arity), job.units * tile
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
            factor = rescale(job, values, units, top, scale, scale_line(job, view, region) + row)
            for number in range(arity):
                at = 2 * number * slot + column + spare
                store(sums, at, load(sums, at) * factor)


@kernel
def inner_downward(job: Job, scratch: Pointer, region: int, derivatives: Pointer) -> None:
    first, tile, slot = job.first_partition[region], job.tile, job.slot_size
    arity, units, sides = job.first_partition[region + 1] - first, job.width[region], 2 - job.tucker
    weights, slopes = matrices(job, scratch)
    mixing, length = _mixing_weights(job, scratch, region, arity), line_length(arity)
    mixing_slopes = mixing_matrices(job, scratch)[1]
    above, above_b = spare_tile(job, scratch, 0), spare_tile(job, scratch, 1)
    clear(mixing_slopes, units * length)
    for number in range(arity):
        second, size = _partition_weights(job, weights, first + number, units)
        parts, first_sum = job.parts + 2 * (first + number), (first + number) * sides
        in_a, in_b = job.width[parts[0]], job.width[parts[1]]
        learns = _learns(job, first_sum) or _learns(job, first_sum + sides - 1)
        if learns:
            clear(slopes, size)
        for view in range(views_of(job, region)):
            for start in range(0, job.padded_rows, tile):
                at, width = tile_start(job, start), min(tile, job.padded_rows - start)
                left = value_slot(job, view, region) + (1 + 2 * number) * slot + at
                right, by_value = left + slot, derivatives + view * slot + at
                for unit in range(units):
                    share, total = mixing[unit * length + number], splat(0)
                    for row in range(0, width, LANES):
                        here = unit * tile + row
                        slope = load(by_value, here) * load(left, job.units * tile + row)
                        if not job.tucker:
                            store(above_b, here, slope * share * load(left, here))
                            slope = slope * load(right, here)
                        store(above, here, slope * share)
                        total = total + slope * load(left, here)
                    if arity > 1:
                        mixing_slopes[unit * length + number] += lane_sum(total)
                a, b = value_slot(job, view, parts[0]) + at, value_slot(job, view, parts[1]) + at
                if job.tucker:
                    sizes = units, in_a, in_b
                    tucker_downward(
                        job,
                        scratch,
                        sizes,
                        weights,
                        slopes,
                        learns,
                        above,
                        a,
                        b,
                        left,
                        right,
                        width,
                    )
                else:
                    dense_downward(
                        job, scratch, units, in_a, weights, slopes, learns, above, a, left, width
                    )
                    rest, by_rest = weights + second, slopes + second
                    dense_downward(
                        job, scratch, units, in_b, rest, by_rest, learns, above_b, b, right, width
                    )
        for side in range(sides * learns):
            _drain_sum(
                job, region, first_sum + side, weights + side * second, slopes + side * second
            )
    mixer = job.stacks + job.mixing_stack[region]
    if arity > 1 and mixer.sink:
        line = sink_line(job, region, mixer, job.mixing_place[region], units)
        drain(mixer, line, units, mixing, mixing_slopes)


@kernel
def _root_sum(job: Job, weights: Pointer, values: Pointer) -> float:
    total = 0.0
    for unit in range(job.width[job.regions - 1]):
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
    clear(slopes, line_length(stack.inputs))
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
            for unit in range(stack.inputs):
                out[unit * job.tile] = slope * weights[unit]
                slopes[unit] += slope * values[unit * job.tile]
    if stack.sink:
        drain(stack, 0, 1, weights, slopes)
