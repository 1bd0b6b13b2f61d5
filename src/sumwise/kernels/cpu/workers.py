"""One thread's part in a walk: take a region, wait for what it needs, compute it.

Each level of regions is cut into a share for each thread. Neighbouring regions then stay with one
core, and a thread that has finished its share helps with the others. No thread leaves a level
until all of it is taken, so whatever it waits for is already in another's hands.

Tied weights have a total for each share, so that they add up in one order whoever does the work.
Downward, such a share is taken whole, and so is a share of tied leaves upward: its regions then
pass their one table from each to the next.
"""

from collections.abc import Callable

from sumwise.kernels.cpu.job import (
    COUNTER_SPACING,
    ONE,
    SAME,
    STRADDLES,
    Job,
    spare_slots,
    tile_start,
    value_slot,
    views_of,
)
from sumwise.kernels.cpu.leaves import input_codes, leaf_downward, leaf_upward, share_table
from sumwise.kernels.cpu.processor import fetch_and_add, wait_for
from sumwise.kernels.cpu.regions import inner_downward, inner_upward, root_downward, root_upward
from sumwise.kernels.cpu.simd import LANES, Pointer, inlined, kernel, load, store
from sumwise.kernels.cpu.softmax import clear
from sumwise.kernels.walk import UNOBSERVED

RUN = 2  # regions taken at once


def _shared(visit: Callable[..., bool], is_upward: bool) -> Callable[..., None]:
    """A visit is told whether scratch holds its table, and whether the next region wants it too.

    It returns whether scratch holds the table afterwards.
    """

    def walk(job: Job, scratch: Pointer, thread: int) -> None:
        for step in range(job.levels):
            level = step if is_upward else job.levels - 1 - step
            run = job.regions if job.tied and not (is_upward and level) else RUN
            first = job.first_of_level[level]
            count = job.first_of_level[level + 1] - first
            for turn in range(job.threads):
                share = (thread + turn) % job.threads
                counter = job.counters + (1 + level * job.threads + share) * COUNTER_SPACING
                start = first + count * share // job.threads
                stop = first + count * (share + 1) // job.threads
                while True:
                    taken = start + fetch_and_add(counter, run)
                    if taken >= stop:
                        break
                    end, held = min(taken + run, stop), False
                    for place in range(taken, end):
                        region = job.order[place]
                        job.share[region] = share
                        passes = place + 1 < end and share_table(job, region, job.order[place + 1])
                        held = visit(job, scratch, region, held, passes) and passes
                        fetch_and_add(job.done + region, 1)

    return inlined(walk)


@inlined
def _region_upward(job: Job, scratch: Pointer, region: int, held: bool, passes: bool) -> bool:
    first, last = job.first_partition[region], job.first_partition[region + 1]
    for side in range(2 * first, 2 * last):
        wait_for(job.done + job.parts[side], 1)
    if job.views == 2:
        job.relation[region] = _relation(job, region)
        if job.relation[region] == STRADDLES:
            slots = 1 + 2 * (last - first) * job.keep
            job.first_slot[job.regions + region] = fetch_and_add(job.counters, slots)
        elif job.first_view:
            return held
    if region < job.leaves:
        leaf_upward(job, scratch, region, held)
    else:
        inner_upward(job, scratch, region)
    if region == job.regions - 1:
        root_upward(job, scratch)
    return True


@kernel
def _relation(job: Job, region: int) -> int:
    if region == job.regions - 1:
        return STRADDLES
    if region >= job.leaves:
        parts = job.parts + 2 * job.first_partition[region]
        left, right = job.relation[parts[0]], job.relation[parts[1]]
        return left if left == right else STRADDLES
    same, empty = True, True
    for number in range(job.first_input[region], job.first_input[region + 1]):
        first, second = input_codes(job, 0, number), input_codes(job, 1, number)
        for row in range(job.rows):
            same &= first[row] == second[row]
            empty &= second[row] == UNOBSERVED
    return SAME if same else ONE if empty else STRADDLES


@inlined
def _region_downward(job: Job, scratch: Pointer, region: int, held: bool, passes: bool) -> bool:
    derivatives = spare_slots(job, scratch)
    if region == job.regions - 1:
        root_downward(job, scratch, derivatives)
    else:
        _collect(job, region, derivatives)
    if region < job.leaves:
        leaf_downward(job, scratch, region, derivatives, held, passes)
    else:
        inner_downward(job, scratch, region, derivatives)
    return True


@kernel
def _collect(job: Job, region: int, derivatives: Pointer) -> None:
    """Adds up what the region's parents left for it."""
    views, size = views_of(job, region), job.width[region] * job.tile
    for view in range(views):
        for start in range(0, job.padded_rows, job.tile):
            clear(derivatives + view * job.slot_size + tile_start(job, start), size)
    for use in range(job.first_use[region], job.first_use[region + 1]):
        parent = job.use_parent[use]
        wait_for(job.done + parent, 1)
        # A constant one has no gradient; a value that both views share takes from both.
        for view in range(1 if job.relation[region] == ONE else views_of(job, parent)):
            source = value_slot(job, view, parent) + job.use_slot[use] * job.slot_size
            total = derivatives + min(view, views - 1) * job.slot_size
            for start in range(0, job.padded_rows, job.tile):
                for at in range(tile_start(job, start), tile_start(job, start) + size, LANES):
                    store(total, at, load(total, at) + load(source, at))


upward, downward = _shared(_region_upward, True), _shared(_region_downward, False)
