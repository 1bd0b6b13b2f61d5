"""What the pruned kernels are told, and where things lie in their memory.

A region has one *node* for each distinct thing that the batch shows it, so rows that agree there
are computed once. A node lists *entries*: the units that survived, with their values (reweighted,
and scaled to add up to about one) and their flows. A leaf's node is its value's code. Downward,
each entry whose flow survives leaves an *item*, from which the shared matrices get their slopes.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from sumwise.kernels.cpu.job import Stack
from sumwise.kernels.cpu.records import Codes, Doubles, Floats, Integers, RecordPointer
from sumwise.kernels.cpu.simd import kernel

BLOCK = 64  # units that a task takes of a matrix, and that a product holds in registers
NOISE = 2048  # uniform numbers in the table, which then repeats
NO_ITEM = -1
NODE_PARTS, NODE_END, NODE_WORDS = 0, 2, 3
ITEM_NEXT, ITEM_NODE, ITEM_UNIT, ITEM_SLOPES, ITEM_WORDS = 0, 1, 2, 3, 5

OFFSETS, MATRIX_UP, REGIONS_UP, REGIONS_DOWN, MATRIX_DOWN = range(5)
TASK_WORDS = 4  # its kind, two arguments, and how many tasks must be done first


@dataclass
class Matrix:
    """One tied matrix, and the *lines* that it multiplies in full.

    Over inner regions, a line is one region's reweighting, and its sums are the normalisers. Over
    leaves, a line is their probabilities of one value, and its sums are the result for that value.
    """

    stack: int
    first_line: int
    units: int
    inputs: int
    side: int
    on_leaves: int
    count: int  # of lines
    readers: int
    regions: Integers  # that read their part through this matrix
    lines: Floats = None  # [count, line length of the inputs]
    sums: Floats = None  # [count, blocked units]
    slopes: Floats = None  # by the sums
    weights: Floats = None  # [units, line length of the inputs]
    halves: Floats = None  # the transpose in bfloat16, [inputs, blocked units / 2]


@dataclass
class PrunedJob:
    leaves: int
    regions: int
    order: Integers
    parts: Integers  # [inner regions, 2]
    width: Integers
    variable: Integers  # of each leaf
    matrix_of: Integers  # that each region is read through; the root has one with no units
    line_of: Integers
    offset_stack: Integers
    offset_place: Integers
    noise: Floats

    threads: int
    rows: int
    most_blocks: int
    capacity: int  # entries, and so items, of each region
    buckets: int  # of the hash table that finds equal nodes
    least_share: Floats  # of a node, and of a flow, that is sure to survive
    codes: Codes  # [variables, rows]
    node_of: Codes  # [inner regions, rows]
    nodes: Codes
    scales: Doubles
    entry_units: Codes
    entry_values: Floats
    entry_flows: Floats
    items: Floats
    first_item: Codes  # [inner regions, most blocks]: items are chained by their unit's block
    scratch: Floats
    scratch_size: int
    matrices: Annotated[Any, RecordPointer(Matrix)]

    stacks: Annotated[Any, RecordPointer(Stack)] = None
    tasks: Integers = None
    task_count: int = 0
    counters: Integers = None  # tasks taken, and tasks done
    seeds: Floats = None


@kernel
def blocked(units: int) -> int:
    return (units + BLOCK - 1) // BLOCK * BLOCK


@kernel
def matrix_of(job: PrunedJob, region: int) -> Matrix:
    return job.matrices + job.matrix_of[region]


@kernel
def part_of(job: PrunedJob, region: int, side: int) -> int:
    return job.parts[2 * (region - job.leaves) + side]


@kernel
def node_number(job: PrunedJob, region: int, node: int) -> int:
    """Among all the regions' nodes."""
    return (region - job.leaves) * job.rows + node


@kernel
def part_node(job: PrunedJob, region: int, node: int, side: int) -> int:
    return job.nodes[node_number(job, region, node) * NODE_WORDS + NODE_PARTS + side]


@kernel
def entries_of(job: PrunedJob, region: int, node: int) -> tuple[int, int]:
    first, at = (region - job.leaves) * job.capacity, node_number(job, region, node) * NODE_WORDS
    start = job.nodes[at - NODE_WORDS + NODE_END] if node else 0
    return first + start, first + job.nodes[at + NODE_END]
