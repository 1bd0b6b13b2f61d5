"""Tucker and CP products on one tile of rows, upward and downward."""

from sumwise.kernels.cpu.job import Job, line_length, padded, spare_tile
from sumwise.kernels.cpu.products import ADD, ADD_SCALED, SET, multiply, transpose
from sumwise.kernels.cpu.simd import LANES, Pointer, kernel, load, splat, store
from sumwise.kernels.cpu.softmax import clear

# A product's sizes are its own units, and those of the parts that it reads.
Sizes = tuple[int, int, int]


@kernel
def tucker_upward(
    job: Job, sizes: Sizes, weights: Pointer, a: Pointer, b: Pointer, out: Pointer, width: int
) -> None:
    """out[o] = sum over i of a[i] * (sum over j of weights[o, i, j] * b[j])."""
    units, in_a, in_b = sizes
    tile, length = job.tile, line_length(in_a * in_b)
    clear(out, units * tile)
    for i in range(in_a):
        block, a_i = weights + i * in_b, a + i * tile
        multiply(out, tile, block, length, 1, b, tile, units, in_b, width, ADD_SCALED, a_i)


@kernel
def tucker_downward(
    job: Job,
    scratch: Pointer,
    sizes: Sizes,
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
    units, in_a, in_b = sizes
    tile, length = job.tile, line_length(in_a * in_b)
    back, across, span = spare_tile(job, scratch, 2), spare_tile(job, scratch, 3), padded(in_b)
    if learns:
        transpose(across, span, b, tile, in_b, width)
    clear(by_b, in_b * tile)
    for i in range(in_a):
        multiply(back, tile, weights + i * in_b, 1, length, above, tile, in_b, units, width, SET, a)
        for row in range(0, width, LANES):
            a_i, total = load(a, i * tile + row), splat(0)
            for j in range(in_b):
                at = j * tile + row
                through = load(back, at)
                total = total + through * load(b, at)
                store(by_b, at, load(by_b, at) + through * a_i)
            for unit in range(units * learns):
                store(back, unit * tile + row, load(above, unit * tile + row) * a_i)
            store(by_a, i * tile + row, total)
        if learns:
            depth = min(width, job.rows)
            multiply(
                slopes + i * in_b, length, back, tile, 1, across, span, units, depth, span, ADD, a
            )


@kernel
def dense_upward(
    job: Job, units: int, inputs: int, weights: Pointer, part: Pointer, out: Pointer, width: int
) -> None:
    """One side of a CP product: out[o] = sum over i of weights[o, i] * part[i]."""
    tile = job.tile
    multiply(out, tile, weights, line_length(inputs), 1, part, tile, units, inputs, width, SET, out)


@kernel
def dense_downward(
    job: Job,
    scratch: Pointer,
    units: int,
    inputs: int,
    weights: Pointer,
    slopes: Pointer,
    learns: bool,
    above: Pointer,
    part: Pointer,
    by_part: Pointer,
    width: int,
) -> None:
    tile, length = job.tile, line_length(inputs)
    multiply(by_part, tile, weights, 1, length, above, tile, inputs, units, width, SET, above)
    if learns:
        across, span = spare_tile(job, scratch, 3), padded(inputs)
        transpose(across, span, part, tile, inputs, width)
        depth = min(width, job.rows)
        multiply(slopes, length, above, tile, 1, across, span, units, depth, span, ADD, above)
