"""One region, downward: learn its reweighting, and pass its surviving flows to its parts."""

from typing import Any

import numpy as np

from sumwise.kernels.cpu.job import line_length
from sumwise.kernels.cpu.pruned.job import (
    BLOCK,
    ITEM_NEXT,
    ITEM_NODE,
    ITEM_SLOPES,
    ITEM_UNIT,
    ITEM_WORDS,
    NO_ITEM,
    PrunedJob,
    blocked,
    entries_of,
    matrix_of,
    node_number,
    part_node,
    part_of,
)
from sumwise.kernels.cpu.pruned.lanes import add_multiple, lowest_bit, noise_place, nonzero_bits
from sumwise.kernels.cpu.pruned.matrices import reweighting
from sumwise.kernels.cpu.records import as_codes
from sumwise.kernels.cpu.simd import LANES, Pointer, kernel, load, store
from sumwise.kernels.cpu.softmax import clear, drain


@kernel
def region_downward(job: PrunedJob, flows: Pointer, region: int) -> None:
    inner, nodes, bar = region - job.leaves, 0, job.least_share[1]
    for row in range(job.rows):
        nodes = max(nodes, job.node_of[node_number(job, region, row)] + 1)
    if region == job.regions - 1:
        _seed(job, region)
    heads, count = job.first_item + inner * job.most_blocks, 0
    for block in range(job.most_blocks):
        heads[block] = NO_ITEM
    clear(flows, job.width[region])
    for node in range(nodes):
        start, stop = entries_of(job, region, node)
        for entry in range(start, stop):
            flow, unit = job.entry_flows[entry], job.entry_units[entry]
            flows[unit] += flow
            if abs(flow) <= bar * job.noise[noise_place(flow, entry)]:
                continue
            flow = np.copysign(max(abs(flow), bar), flow)
            item = job.items + (inner * job.capacity + count) * ITEM_WORDS
            words = as_codes(item)
            words[ITEM_NEXT], words[ITEM_NODE], words[ITEM_UNIT] = heads[unit // BLOCK], node, unit
            heads[unit // BLOCK], count = count, count + 1
            for side in range(2):
                part, below = part_of(job, region, side), part_node(job, region, node, side)
                item[ITEM_SLOPES + side] = _pass_down(job, part, below, unit, flow)
    _learn_reweighting(job, region, flows)


@kernel
def _seed(job: PrunedJob, root: int) -> None:
    for row in range(job.rows):
        start, stop = entries_of(job, root, job.node_of[node_number(job, root, row)])
        total = np.float32(0)
        for entry in range(start, stop):
            total += job.entry_values[entry]
        for entry in range(start, stop):
            job.entry_flows[entry] += job.seeds[row] * job.entry_values[entry] / total


@kernel
def _pass_down(job: PrunedJob, part: int, node: int, unit: int, flow: Any) -> Any:
    """Shares one unit's flow among a part's entries. Returns the derivative by their sum."""
    matrix = matrix_of(job, part)
    span = blocked(matrix.units)
    if matrix.on_leaves:
        return flow / matrix.sums[node * span + unit]
    at = job.line_of[part] * span + unit
    matrix.slopes[at] -= flow / matrix.sums[at]
    weights, total = matrix.weights + unit * line_length(matrix.inputs), np.float32(0)
    start, stop = entries_of(job, part, node)
    for entry in range(start, stop):
        total += weights[job.entry_units[entry]] * job.entry_values[entry]
    slope = flow / total
    for entry in range(start, stop):
        job.entry_flows[entry] += slope * weights[job.entry_units[entry]] * job.entry_values[entry]
    return slope


@kernel
def _learn_reweighting(job: PrunedJob, region: int, flows: Pointer) -> None:
    """It acts through the region's values, and through the normalisers of the sums above."""
    matrix, own, slopes = matrix_of(job, region), reweighting(job, region), flows
    for at in range(0, matrix.inputs, LANES):
        store(slopes, at, load(flows, at) / load(own, at))
    by_sums = matrix.slopes + job.line_of[region] * blocked(matrix.units)
    for block in range(0, matrix.units, BLOCK):
        bits = nonzero_bits(by_sums + block)
        while bits:
            unit = block + lowest_bit(bits)
            weights = matrix.weights + unit * line_length(matrix.inputs)
            add_multiple(slopes, by_sums[unit], weights, matrix.inputs)
            bits &= bits - 1
    drain(job.stacks + job.offset_stack[region], job.offset_place[region], 1, own, slopes)
