"""The work done once for each tied matrix, a block of its units at a time."""

from sumwise.kernels.cpu.job import line_length, padded
from sumwise.kernels.cpu.products import SET, multiply, transpose
from sumwise.kernels.cpu.pruned.job import (
    BLOCK,
    ITEM_NEXT,
    ITEM_NODE,
    ITEM_SLOPES,
    ITEM_UNIT,
    ITEM_WORDS,
    NO_ITEM,
    Matrix,
    PrunedJob,
    blocked,
    entries_of,
    matrix_of,
    part_node,
    part_of,
)
from sumwise.kernels.cpu.pruned.lanes import add_multiple, lowest_bit, nonzero_bits, paired
from sumwise.kernels.cpu.records import as_codes
from sumwise.kernels.cpu.simd import LANES, Pointer, kernel, load, store
from sumwise.kernels.cpu.softmax import clear, drain, normalise


@kernel
def reweighting(job: PrunedJob, region: int) -> Pointer:
    matrix = matrix_of(job, region)
    return matrix.lines + job.line_of[region] * line_length(matrix.inputs)


@kernel
def prepare_reweighting(job: PrunedJob, region: int) -> None:
    stack = job.stacks + job.offset_stack[region]
    normalise(reweighting(job, region), stack, job.offset_place[region], 1)


@kernel
def matrix_upward(job: PrunedJob, across: Pointer, matrix: Matrix, first: int) -> None:
    units, inputs = min(BLOCK, matrix.units - first), matrix.inputs
    length, span = line_length(inputs), blocked(matrix.units)
    weights, sums = matrix.weights + first * length, matrix.sums + first
    normalise(weights, job.stacks + matrix.stack, matrix.first_line + first, units)
    transpose(across, BLOCK, weights, length, units, padded(inputs))
    count = matrix.count
    multiply(sums, span, matrix.lines, length, 1, across, BLOCK, count, inputs, BLOCK, SET, sums)
    for line in range(count):
        clear(matrix.slopes + line * span + first, BLOCK)
    for line in range(0 if matrix.on_leaves else inputs):
        source, out = across + line * BLOCK, matrix.halves + (line * span + first) // 2
        for at in range(0, BLOCK, 2 * LANES):
            store(out, at // 2, paired(load(source, at), load(source, at + LANES)))


@kernel
def matrix_downward(job: PrunedJob, slopes: Pointer, matrix: Matrix, first: int) -> None:
    units, length = min(BLOCK, matrix.units - first), line_length(matrix.inputs)
    span, side = blocked(matrix.units), matrix.side
    clear(slopes, units * length)
    for reader in range(matrix.readers):
        region = matrix.regions[reader]
        part = part_of(job, region, side)
        number = job.first_item[(region - job.leaves) * job.most_blocks + first // BLOCK]
        while number != NO_ITEM:
            item = job.items + ((region - job.leaves) * job.capacity + number) * ITEM_WORDS
            words, slope = as_codes(item), item[ITEM_SLOPES + side]
            node, unit = part_node(job, region, words[ITEM_NODE], side), words[ITEM_UNIT]
            if matrix.on_leaves:
                matrix.slopes[node * span + unit] += slope
            else:
                line = slopes + (unit - first) * length
                start, stop = entries_of(job, part, node)
                for entry in range(start, stop):
                    line[job.entry_units[entry]] += slope * job.entry_values[entry]
            number = words[ITEM_NEXT]
    for number in range(matrix.count):
        by_sums, source = matrix.slopes + number * span + first, matrix.lines + number * length
        bits = nonzero_bits(by_sums)
        while bits:
            unit = lowest_bit(bits)
            add_multiple(slopes + unit * length, by_sums[unit], source, matrix.inputs)
            bits &= bits - 1
    weights = matrix.weights + first * length
    drain(job.stacks + matrix.stack, matrix.first_line + first, units, weights, slopes)
