"""Tucker and CP products on one tile of rows, upward and downward."""

from sumwise.kernels.cpu.job import Job, line_length, padded, spare_tile
from sumwise.kernels.cpu.products import ADD, ADD_SCALED, SET, multiply, transpose
from sumwise.kernels.cpu.simd import LANES, Pointer, kernel, load, splat, store
from sumwise.kernels.cpu.softmax import clear


@kernel
def tucker_upward(
    job: Job, weights: Pointer, a: Pointer, b: Pointer, out: Pointer, width: int
) -> None:
    """out[o] = sum over i of a[i] * (sum over j of weights[o, i, j] * b[j])."""
    units, tile, length = job.units, job.tile, line_length(job.units * job.units)
    clear(out, units * tile)
    for i in range(units):
        block, a_i = weights + i * units, a + i * tile
        multiply(out, tile, block, length, 1, b, tile, units, units, width, ADD_SCALED, a_i)


@kernel
def tucker_downward(
    job: Job,
    scratch: Pointer,
    weights: Pointer,
    slopes: Pointer,
    learns: bool,
    above: Pointer,
    a: Pointer,
    b: Pointer,
    by_a: Pointer,
    by_b: Pointer,
    width: int,
) -> None:
    """From `above`, the derivative by the output, to those by a, b and (added) the weights."""
    units, tile, length = job.units, job.tile, line_length(job.units * job.units)
    back, across, span = spare_tile(job, scratch, 2), spare_tile(job, scratch, 3), padded(units)
    if learns:
        transpose(across, span, b, tile, units, width)
    clear(by_b, units * tile)
    for i in range(units):
        multiply(
            back, tile, weights + i * units, 1, length, above, tile, units, units, width, SET, a
        )
        for row in range(0, width, LANES):
            a_i, total = load(a, i * tile + row), splat(0)
            for j in range(units):
                at = j * tile + row
                through = load(back, at)
                total = total + through * load(b, at)
                store(by_b, at, load(by_b, at) + through * a_i)
                store(back, at, load(above, at) * a_i)
            store(by_a, i * tile + row, total)
        if learns:
            depth = min(width, job.rows)
            multiply(
                slopes + i * units, length, back, tile, 1, across, span, units, depth, span, ADD, a
            )


@kernel
def dense_upward(job: Job, weights: Pointer, inputs: Pointer, out: Pointer, width: int) -> None:
    """One side of a CP product: out[o] = sum over i of weights[o, i] * inputs[i]."""
    units, tile = job.units, job.tile
    multiply(out, tile, weights, line_length(units), 1, inputs, tile, units, units, width, SET, out)


@kernel
def dense_downward(
    job: Job,
    scratch: Pointer,
    weights: Pointer,
    slopes: Pointer,
    learns: bool,
    above: Pointer,
    inputs: Pointer,
    by_inputs: Pointer,
    width: int,
) -> None:
    units, tile, length = job.units, job.tile, line_length(job.units)
    multiply(by_inputs, tile, weights, 1, length, above, tile, units, units, width, SET, above)
    if learns:
        across, span = spare_tile(job, scratch, 3), padded(units)
        transpose(across, span, inputs, tile, units, width)
        depth = min(width, job.rows)
        multiply(slopes, length, above, tile, 1, across, span, units, depth, span, ADD, above)
