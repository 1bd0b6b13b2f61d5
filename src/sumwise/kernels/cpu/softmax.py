"""One matrix at a time: from logits to weights, and from derivatives into a sink."""

import numpy as np

from sumwise.kernels.cpu.job import ADAM, EDGE_FLOWS, EM, GRADIENT, UNIT_FLOWS, Stack, line_length
from sumwise.kernels.cpu.simd import (
    LANES,
    Lanes,
    Pointer,
    exp,
    kernel,
    lane_max,
    lane_sum,
    larger,
    load,
    load_some,
    log,
    prefetch,
    splat,
    sqrt,
    store,
    store_some,
)
from sumwise.kernels.sinks import LEAST_FLOW, LEAST_SHARE
from sumwise.kernels.weights import FLOOR

FLOOR32 = np.float32(FLOOR)


@kernel
def normalise(weights: Pointer, stack: Stack, first_line: int, units: int) -> None:
    """Writes the floored softmax of some of a stack's lines, a unit to a line."""
    normalise_offset(weights, stack, first_line, units, stack.logits, False)


@kernel
def normalise_offset(
    weights: Pointer, stack: Stack, first_line: int, units: int, offsets: Pointer, shifted: bool
) -> None:
    """If `shifted`, the offsets are first added to every line."""
    exponentiate(weights, stack, first_line, units, offsets, shifted)
    length = line_length(stack.inputs)
    for unit in range(units):
        line = weights + unit * length
        factor = line[length - 2]
        for at in range(0, stack.inputs, LANES):
            store(line, at, load(line, at) * factor + FLOOR32)


@kernel
def exponentiate(
    terms: Pointer, stack: Stack, first_line: int, units: int, offsets: Pointer, shifted: bool
) -> None:
    """The softmax's terms, with the factor that normalises each line in its last place but one."""
    inputs, start = stack.inputs, first_line * stack.inputs
    length, logits = line_length(inputs), stack.logits + start
    source, spacing = (terms, length) if shifted else (logits, inputs)
    # Short lines go through each stage together, so that their latencies overlap.
    group = max(1, 1024 // inputs)
    for first in range(0, units, group):
        last = min(first + group, units)
        for unit in range(first, last):
            top = splat(-np.inf)
            for at in range(0, inputs, LANES):
                logit = load_some(logits, unit * inputs + at, inputs - at, -np.inf)
                if shifted:
                    logit = logit + load_some(offsets, at, inputs - at, 0)
                    store(terms, unit * length + at, logit)
                top = larger(top, logit)
            terms[unit * length + length - 2] = lane_max(top)
        for unit in range(first, last):
            line, total = terms + unit * length, splat(0)
            shift = line[length - 2]
            for at in range(0, inputs, LANES):
                term = exp(load_some(source, unit * spacing + at, inputs - at, -np.inf) - shift)
                # Memory is idle during the exponentials, so they fetch what is needed next.
                prefetch(logits, (unit + group) * inputs + at)
                if stack.sink == ADAM:
                    prefetch(stack.first + start, unit * inputs + at)
                    prefetch(stack.second + start, unit * inputs + at)
                store(line, at, term)
                total = total + term
            line[length - 2] = np.float32(1 - FLOOR * inputs) / lane_sum(total)


@kernel
def clear(values: Pointer, count: int) -> None:
    for at in range(0, count, LANES):
        store(values, at, splat(0))


@kernel
def drain(stack: Stack, first_line: int, units: int, weights: Pointer, slopes: Pointer) -> None:
    """Hands some lines of weights, with the derivatives by them, to their sink."""
    inputs, length = stack.inputs, line_length(stack.inputs)
    for unit in range(units):
        weight, slope, total = weights + unit * length, slopes + unit * length, splat(0)
        for at in range(0, inputs, LANES):
            total = total + _learned(weight, at) * load(slope, at)
        slope[length - 1] = lane_sum(total)
    for unit in range(units):
        weight, slope = weights + unit * length, slopes + unit * length
        usage, line = slope[length - 1], first_line + unit
        if stack.sink == ADAM:
            _adam(stack, line, weight, slope, _per_learned(usage, inputs))
        elif stack.sink == EM:
            _em(stack, line, weight, slope, usage)
        elif stack.sink in (GRADIENT, EDGE_FLOWS):
            out = stack.first + line * inputs
            centre = _per_learned(usage, inputs) if stack.sink == GRADIENT else np.float32(0)
            for at in range(0, inputs, LANES):
                change = _learned(weight, at) * (load(slope, at) - centre)
                store_some(out, at, load_some(out, at, inputs - at, 0) + change, inputs - at)
        elif stack.sink == UNIT_FLOWS:
            stack.first[line] = usage


@kernel
def add_offset_gradient(
    out: Pointer, inputs: int, units: int, weights: Pointer, slopes: Pointer
) -> None:
    """After `drain`: an offset's gradient is that of all the logits it was added to."""
    length = line_length(inputs)
    for unit in range(units):
        weight, slope = weights + unit * length, slopes + unit * length
        centre = _per_learned(slope[length - 1], inputs)
        for at in range(0, inputs, LANES):
            change = _learned(weight, at) * (load(slope, at) - centre)
            store_some(out, at, load_some(out, at, inputs - at, 0) + change, inputs - at)


@kernel
def _learned(weights: Pointer, at: int) -> Lanes:
    """The weights above the floor, which are zero past the end of a line."""
    return load(weights, at) - FLOOR32


@kernel
def _per_learned(amount: float, inputs: int) -> Lanes:
    """Times `_learned`, this is `amount` times the softmax."""
    return amount * np.float32(1 / (1 - FLOOR * inputs))


@kernel
def _adam(stack: Stack, line: int, weights: Pointer, slopes: Pointer, centre: float) -> None:
    inputs, numbers = stack.inputs, stack.numbers
    start = line * inputs
    logits, means, squares = stack.logits + start, stack.first + start, stack.second + start
    step_size, epsilon, retain = numbers[0], numbers[1], numbers[4]
    rate1, rate2 = splat(numbers[2]), splat(numbers[3])

    def update(at: int, count: int) -> None:
        gradient = _learned(weights, at) * (load(slopes, at) - centre)
        mean, square = load_some(means, at, count, 0), load_some(squares, at, count, 0)
        mean = mean + (gradient - mean) * rate1
        square = square + (gradient * gradient - square) * rate2
        change = mean * step_size / (sqrt(square) + epsilon)
        store_some(logits, at, load_some(logits, at, count, 0) * retain + change, count)
        store_some(means, at, mean, count)
        store_some(squares, at, square, count)

    for vector in range(inputs // LANES):  # a constant count leaves no branch in the loop
        update(vector * LANES, LANES)
    if inputs % LANES:
        update(inputs & -LANES, inputs % LANES)


@kernel
def _em(stack: Stack, line: int, weights: Pointer, slopes: Pointer, usage: float) -> None:
    inputs, numbers = stack.inputs, stack.numbers
    step, prior, freshness = numbers[0], numbers[1], numbers[2]
    arrived, flows = usage, slopes
    for at in range(0, inputs, LANES):
        store(flows, at, _learned(weights, at) * load(slopes, at))
    if freshness:
        averages, total = stack.second + line * inputs, splat(0)
        for at in range(0, inputs, LANES):
            average = load_some(averages, at, inputs - at, 0)
            average = average + (load(flows, at) - average) * freshness
            store_some(averages, at, average, inputs - at)
            store(flows, at, average)
            total = total + average
        arrived, usage = lane_sum(total), stack.first[line]
    mass = (1 - step) * usage + step * arrived + prior
    if mass > LEAST_FLOW:
        old, new = splat(_per_learned((1 - step) * usage / mass, inputs)), splat(step / mass)
        even = splat(prior / inputs / mass)
        for at in range(0, inputs, LANES):
            share = _learned(weights, at) * old + load(flows, at) * new + even
            logit = log(larger(LEAST_SHARE, share))
            store_some(stack.logits, line * inputs + at, logit, inputs - at)
