"""One region, upward: find its distinct nodes, and keep the likely units of each."""

import math

import numpy as np

from sumwise.kernels.cpu.pruned.job import (
    BLOCK,
    NODE_END,
    NODE_PARTS,
    NODE_WORDS,
    PrunedJob,
    blocked,
    entries_of,
    matrix_of,
    node_number,
    part_node,
    part_of,
)
from sumwise.kernels.cpu.pruned.lanes import (
    exceeding,
    lowest_bit,
    noise_place,
    scrambled,
    sparse_product,
)
from sumwise.kernels.cpu.pruned.matrices import reweighting
from sumwise.kernels.cpu.records import as_codes
from sumwise.kernels.cpu.simd import (
    LANES,
    Pointer,
    kernel,
    lane_max,
    lane_sum,
    larger,
    load,
    splat,
    store,
)


@kernel
def region_upward(job: PrunedJob, scratch: Pointer, region: int) -> None:
    span = blocked(job.width[region])
    gain, values = scratch, scratch + span
    _gain(job, region, gain)
    for node in range(_distinct_nodes(job, region, as_codes(scratch + 2 * span))):
        scale = 0.0
        for side in range(2):
            part, below = part_of(job, region, side), part_node(job, region, node, side)
            matrix, factor = matrix_of(job, part), values if side else gain
            if matrix.on_leaves:
                for at in range(0, span, LANES):
                    store(values, at, load(factor, at) * load(matrix.sums, below * span + at))
                continue
            start, stop = entries_of(job, part, below)
            units, inputs = job.entry_units + start, job.entry_values + start
            for at in range(0, span, BLOCK):
                halves = matrix.halves + at // 2
                sparse_product(
                    values + at, factor + at, halves, span // 2, units, inputs, stop - start
                )
            scale += job.scales[node_number(job, part, below)]
        total = _keep_likely(job, region, node, values)
        job.scales[node_number(job, region, node)] = scale + math.log(total)


@kernel
def _gain(job: PrunedJob, region: int, gain: Pointer) -> None:
    """The region's own reweighting over its two sums' normalisers, and zero past its units."""
    width, own = job.width[region], reweighting(job, region)
    for at in range(0, width, LANES):
        store(gain, at, load(own, at))
    for side in range(2):
        part = part_of(job, region, side)
        if part >= job.leaves:
            normalisers = matrix_of(job, part).sums + job.line_of[part] * blocked(width)
            for at in range(0, width, LANES):
                store(gain, at, load(gain, at) / load(normalisers, at))
    for unit in range(width, blocked(width)):
        gain[unit] = 0.0


@kernel
def _nodes_by_row(job: PrunedJob, region: int) -> Pointer:
    if region < job.leaves:
        return job.codes + job.variable[region] * job.rows
    return job.node_of + node_number(job, region, 0)


@kernel
def _distinct_nodes(job: PrunedJob, region: int, table: Pointer) -> int:
    left = _nodes_by_row(job, part_of(job, region, 0))
    right, own = _nodes_by_row(job, part_of(job, region, 1)), _nodes_by_row(job, region)
    parts, count = job.nodes + node_number(job, region, 0) * NODE_WORDS + NODE_PARTS, 0
    for bucket in range(job.buckets):
        table[bucket] = -1
    for row in range(job.rows):
        a, b = left[row], right[row]
        bucket = scrambled((np.int64(a) << 24) + b) & (job.buckets - 1)
        while table[bucket] >= 0:
            at = table[bucket] * NODE_WORDS
            if parts[at] == a and parts[at + 1] == b:
                break
            bucket = (bucket + 1) & (job.buckets - 1)
        if table[bucket] < 0:
            table[bucket], parts[count * NODE_WORDS], parts[count * NODE_WORDS + 1] = count, a, b
            count += 1
        own[row] = table[bucket]
    return count


@kernel
def _keep_likely(job: PrunedJob, region: int, node: int, values: Pointer) -> float:
    """Lists the node's entries, and returns the values' total.

    A value below the bar is raised to it with just the chance that keeps its expectation.
    """
    span = blocked(job.width[region])
    sums, tops = splat(0), splat(0)
    for at in range(0, span, 4 * LANES):  # in fours, to shorten the chain of additions
        a, b = load(values, at), load(values, at + LANES)
        c, d = load(values, at + 2 * LANES), load(values, at + 3 * LANES)
        sums, tops = sums + ((a + b) + (c + d)), larger(tops, larger(larger(a, b), larger(c, d)))
    total = lane_sum(sums)
    bar, shrink = min(total * job.least_share[0], lane_max(tops)), np.float32(1) / total
    noise, first = job.noise + noise_place(total, region), (region - job.leaves) * job.capacity
    entry = entries_of(job, region, node)[0]
    limit = entry + job.capacity // job.rows
    for block in range(0, span, BLOCK):
        bits = 0
        for at in range(0, BLOCK, LANES):
            bits |= exceeding(load(values, block + at), load(noise, block + at) * bar) << at
        while bits and entry < limit:
            unit = block + lowest_bit(bits)
            job.entry_units[entry], job.entry_flows[entry] = unit, 0.0
            job.entry_values[entry] = max(values[unit], bar) * shrink
            entry, bits = entry + 1, bits & (bits - 1)
    job.nodes[node_number(job, region, node) * NODE_WORDS + NODE_END] = entry - first
    return total
