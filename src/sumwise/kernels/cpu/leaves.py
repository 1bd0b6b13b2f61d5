"""Leaf regions, upward and downward."""

import numpy as np

from sumwise.kernels.cpu.job import (
    Job,
    line_length,
    matrices,
    scale_line,
    sink_line,
    spare_slots,
    tile_start,
    value_slot,
    views_of,
)
from sumwise.kernels.cpu.records import as_doubles
from sumwise.kernels.cpu.scaling import rescale
from sumwise.kernels.cpu.simd import (
    LANES,
    Pointer,
    exp,
    gather,
    inlined,
    kernel,
    larger,
    load,
    log,
    narrow,
    splat,
    splat_wide,
    store,
    widen,
)
from sumwise.kernels.cpu.softmax import FLOOR32, clear, drain, exponentiate, normalise
from sumwise.kernels.walk import UNOBSERVED
from sumwise.kernels.weights import LOG_ZERO


@kernel
def input_codes(job: Job, view: int, number: int) -> Pointer:
    return job.codes + (view * job.variables + job.input_variable[number]) * job.padded_rows


@kernel
def _table_place(job: Job, number: int) -> int:
    return 0 if job.tied else job.input_place[number]


@kernel
def _is_lone_table(job: Job, region: int) -> bool:
    if region >= job.leaves:
        return False
    first = job.first_input[region]
    is_lone = job.first_input[region + 1] == first + 1
    return is_lone and (job.stacks + job.input_stack[first]).inputs > 0


@kernel
def share_table(job: Job, one: int, other: int) -> bool:
    if not (job.tied and _is_lone_table(job, one) and _is_lone_table(job, other)):
        return False
    return job.input_stack[job.first_input[one]] == job.input_stack[job.first_input[other]]


@inlined
def leaf_upward(job: Job, scratch: Pointer, region: int, has_table: bool) -> None:
    if _is_lone_table(job, region):
        _look_up(job, scratch, region, has_table)
    else:
        _add_logs(job, scratch, region)
    _mark_vacant(job, region)


@kernel
def _mark_vacant(job: Job, region: int) -> None:
    """Sets the spare line to 1 in rows where none of the region's variables is observed."""
    first = job.first_input[region]
    for view in range(views_of(job, region)):
        for start in range(0, job.padded_rows, job.tile):
            vacant = value_slot(job, view, region) + tile_start(job, start) + job.units * job.tile
            for number in range(first, job.first_input[region + 1]):
                codes = input_codes(job, view, number) + start
                for row in range(min(job.tile, job.padded_rows - start)):
                    so_far = np.float32(1) if number == first else vacant[row]
                    vacant[row] = so_far * np.float32(codes[row] == UNOBSERVED)


@kernel
def _look_up(job: Job, scratch: Pointer, region: int, has_table: bool) -> None:
    """A lone table's entries have the floor, so they need no logarithm."""
    number, units, tile = job.first_input[region], job.width[region], job.tile
    stack, table = job.stacks + job.input_stack[number], matrices(job, scratch)[0]
    length = line_length(stack.inputs)
    flags = matrices(job, scratch)[1] + LANES
    if not has_table:
        # Few entries will be looked up, so only those are normalised.
        exponentiate(table, stack, _table_place(job, number) * units, units, table, False)
        clear(flags, stack.inputs)
        flags[UNOBSERVED] = 1.0
        for unit in range(units):
            table[unit * length + UNOBSERVED] = 0.0
    for view in range(views_of(job, region)):
        for start in range(0, job.padded_rows, tile):
            values = value_slot(job, view, region) + tile_start(job, start)
            for row in range(0, min(tile, job.padded_rows - start), LANES):
                codes, top = input_codes(job, view, number) + start + row, splat(0)
                unobserved = gather(flags, codes)
                for unit in range(units):
                    line = table + unit * length
                    found = larger(unobserved, gather(line, codes) * line[length - 2] + FLOOR32)
                    store(values, unit * tile + row, found)
                    top = larger(top, found)
                scale = scale_line(job, view, region) + start + row
                rescale(job, values + row, units, top, splat_wide(0), scale)


@kernel
def _add_logs(job: Job, scratch: Pointer, region: int) -> None:
    """A product of leaves has no floor: a unit far behind may still catch up."""
    units, tile, rows, views = job.width[region], job.tile, job.padded_rows, views_of(job, region)
    logs, table = as_doubles(spare_slots(job, scratch)), matrices(job, scratch)[0]
    clear(spare_slots(job, scratch), 2 * views * units * rows)
    for number in range(job.first_input[region], job.first_input[region + 1]):
        stack, place = job.stacks + job.input_stack[number], job.input_place[number]
        if stack.inputs:
            normalise(table, stack, _table_place(job, number) * units, units)
        for unit in range(units):
            line = table + unit * line_length(stack.inputs)
            if stack.inputs:
                line[UNOBSERVED] = 0.0
                for at in range(0, stack.inputs, LANES):
                    store(line, at, log(load(line, at)))
            for view in range(views):
                codes, total = input_codes(job, view, number), logs + (view * units + unit) * rows
                if stack.inputs:
                    for row in range(0, rows, LANES):
                        store(total, row, load(total, row) + widen(gather(line, codes + row)))
                else:
                    densities = stack.log_densities + (place * units + unit) * job.rows
                    for row in range(job.rows):
                        total[row] += 0.0 if codes[row] == UNOBSERVED else densities[row]
    for view in range(views):
        for start in range(0, rows, tile):
            values = value_slot(job, view, region) + tile_start(job, start)
            for row in range(0, min(tile, rows - start), LANES):
                column, top = logs + view * units * rows + start + row, splat_wide(LOG_ZERO)
                for unit in range(units):
                    top = larger(top, load(column, unit * rows))
                for unit in range(units):
                    below = larger(LOG_ZERO, load(column, unit * rows)) - top
                    store(values, unit * tile + row, exp(narrow(below)))
                store(scale_line(job, view, region), start + row, top)


@kernel
def leaf_downward(
    job: Job, scratch: Pointer, region: int, derivatives: Pointer, has_flows: bool, passes: bool
) -> None:
    """A table's flows may be begun by the region before, and passed to the next to finish."""
    units, tile, views = job.width[region], job.tile, views_of(job, region)
    for view in range(views):
        flows, values = derivatives + view * job.slot_size, value_slot(job, view, region)
        for start in range(0, job.padded_rows, tile):
            for at in range(tile_start(job, start), tile_start(job, start) + units * tile, LANES):
                store(flows, at, load(flows, at) * load(values, at))
    table, slopes = matrices(job, scratch)
    for number in range(job.first_input[region], job.first_input[region + 1]):
        stack, place = job.stacks + job.input_stack[number], job.input_place[number]
        length = line_length(stack.inputs)
        if stack.sink and not has_flows:
            clear(slopes, units * length)
        for view in range(views):
            for start in range(0, job.rows, tile):
                flows = derivatives + view * job.slot_size + tile_start(job, start)
                codes, width = input_codes(job, view, number) + start, min(tile, job.rows - start)
                if stack.sink:
                    for row in range(width):
                        if codes[row] != UNOBSERVED:
                            column = slopes + codes[row]
                            for unit in range(units):
                                column[unit * length] += flows[unit * tile + row]
                elif stack.wants_input_flows:
                    for unit in range(units):
                        out = stack.input_flows + (place * units + unit) * job.rows + start
                        for row in range(width):
                            if job.covers_unobserved or codes[row] != UNOBSERVED:
                                out[row] += flows[unit * tile + row]
        if stack.sink and not passes:
            place = _table_place(job, number)
            normalise(table, stack, place * units, units)
            for unit in range(units):  # flows are derivatives by the logarithms
                for at in range(unit * length, unit * length + stack.inputs, LANES):
                    store(slopes, at, load(slopes, at) / load(table, at))
            drain(stack, sink_line(job, region, stack, place, units), units, table, slopes)
