"""What the kernels are told, and where things lie in their memory.

Rows are cut into tiles. A *slot* is [tiles, units + 1, tile]: a value for each unit and row, with
rows along the lanes, and a spare line. A region has one slot of probabilities, scaled to a row
maximum between 1 and 2; their logarithmic scale is in `scales`, and the spare line is 1 in rows
where nothing in the region is observed, else 0. It then has two slots per partition. Upward, these
take the partition's sums, and the first's spare line the factor that brings them to the region's
scale. Downward, they are overwritten by the derivatives by the partition's two parts, so no two
threads ever add to one place, and results do not depend on the number of threads.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from sumwise.kernels.cpu.records import Codes, Doubles, Floats, Integers, RecordPointer
from sumwise.kernels.cpu.simd import LANES, Pointer, kernel

NO_SINK, GRADIENT, EDGE_FLOWS, UNIT_FLOWS, ADAM, EM = range(6)

COUNTER_SPACING = 8  # words: a cache line each

# How a region's value in the second view relates to the first.
SAME, STRADDLES, ONE = range(3)


@dataclass
class Stack:
    logits: Floats = None
    inputs: int = 0  # of each unit; 0 for a family that is not a table
    log_densities: Doubles = None
    input_flows: Floats = None
    wants_input_flows: int = 0
    sink: int = NO_SINK
    first: Floats = None  # the sink's tensors and numbers, as `stacks.SINKS` lists them
    second: Floats = None
    numbers: Floats = None
    share_spacing: int = 0  # matrices between the totals that each share of a level adds to


@dataclass
class Job:
    units: int  # of the widest region, which sets the size of a slot
    tucker: int
    tied: int
    leaves: int
    regions: int
    variables: int
    levels: int
    order: Integers  # the regions by level, parts before wholes
    first_of_level: Integers
    first_partition: Integers
    parts: Integers
    width: Integers
    sum_stack: Integers
    sum_place: Integers
    offset_stack: Integers
    offset_place: Integers
    mixing_stack: Integers
    mixing_place: Integers
    first_input: Integers
    input_variable: Integers
    input_stack: Integers
    input_place: Integers
    first_use: Integers  # a use is a partition's side that the region fills
    use_parent: Integers
    use_slot: Integers  # counted from the parent's own slot

    threads: int
    views: int
    rows: int
    padded_rows: int
    tile: int
    slot_size: int
    keep: int
    codes: Codes
    arena: Floats  # slot 0 is all ones
    first_slot: Integers  # [views, regions]
    relation: Integers
    scales: Doubles  # [views * regions + 1, padded rows]; the last line is all zeros
    log_values: Doubles
    scratch: Floats
    scratch_size: int  # of one thread's share, which is cut as the functions below say
    matrix_size: int
    mixing_size: int

    stacks: Annotated[Any, RecordPointer(Stack)] = None
    counters: Integers = None  # the next free slot, then what is taken of each level's shares
    done: Integers = None
    share: Integers = None  # of its level, that each region fell in
    seeds: Floats = None
    covers_unobserved: int = 0
    first_view: int = 0  # 1 if an upward walk has been done, and only the second view has changed


@kernel
def padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@kernel
def line_length(inputs: int) -> int:
    """Of a matrix in scratch. The slack takes overruns, and spreads lines over the cache's sets."""
    return padded(inputs) + (2 * LANES if inputs > 4 * LANES else LANES)


@kernel
def sink_line(job: Job, region: int, stack: Stack, place: int, units: int) -> int:
    """The first line of the sink's tensors that this region's use of a matrix goes to."""
    return (place + job.share[region] * stack.share_spacing) * units


@kernel
def views_of(job: Job, region: int) -> int:
    return 2 if job.relation[region] == STRADDLES else 1


@kernel
def value_slot(job: Job, view: int, region: int) -> Pointer:
    if view and job.relation[region] == ONE:
        return job.arena
    own = min(view, views_of(job, region) - 1)
    return job.arena + job.first_slot[own * job.regions + region] * job.slot_size


@kernel
def scale_line(job: Job, view: int, region: int) -> Pointer:
    line = min(view, views_of(job, region) - 1) * job.regions + region
    if view and job.relation[region] == ONE:
        line = job.views * job.regions
    return job.scales + line * job.padded_rows


@kernel
def tile_start(job: Job, row: int) -> int:
    """Where in a slot the tile that begins at `row` lies."""
    return row * (job.units + 1)


@kernel
def matrices(job: Job, scratch: Pointer) -> tuple[Pointer, Pointer]:
    """Room for one partition's or table's weights, and for the derivatives by them."""
    return scratch + 2 * LANES, scratch + 2 * LANES + job.matrix_size


@kernel
def mixing_matrices(job: Job, scratch: Pointer) -> tuple[Pointer, Pointer]:
    start = scratch + 2 * LANES + 2 * job.matrix_size
    return start, start + job.mixing_size


@kernel
def spare_tile(job: Job, scratch: Pointer, number: int) -> Pointer:
    """One of SPARE_TILES areas, each with room for a tile or its transpose."""
    start = 2 * LANES + 2 * job.matrix_size + 2 * job.mixing_size
    return scratch + start + number * (padded(job.units) + LANES) * job.tile


SPARE_TILES = 4


@kernel
def spare_slots(job: Job, scratch: Pointer) -> Pointer:
    return spare_tile(job, scratch, SPARE_TILES)


def scratch_size(units: int, tile: int, matrix_size: int, mixing_size: int, slots: int) -> int:
    """Of all the areas above, with `slots` numbers of spare slots."""
    tiles = SPARE_TILES * (padded(units) + LANES) * tile
    return 2 * (LANES + matrix_size + mixing_size) + tiles + slots
