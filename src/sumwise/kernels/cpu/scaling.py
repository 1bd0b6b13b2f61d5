"""Keeps a region's probabilities in range."""

from sumwise.kernels.cpu.job import Job
from sumwise.kernels.cpu.simd import (
    LN2,
    Lanes,
    Pointer,
    exponent,
    kernel,
    load,
    power_of_two,
    store,
    widen,
)


@kernel
def rescale(
    job: Job, values: Pointer, units: int, top: Lanes, scale: Lanes, scale_out: Pointer
) -> Lanes:
    """Brings rows whose maximum is `top` to between 1 and 2, exactly. Returns the factor."""
    whole = exponent(top)
    factor = power_of_two(0 - whole)
    for unit in range(units):
        store(values, unit * job.tile, load(values, unit * job.tile) * factor)
    store(scale_out, 0, scale + widen(whole) * LN2)
    return factor
