"""One matrix at a time: from logits to weights, and from derivatives into a sink."""

import numpy as np

from sumwise.kernels.cpu.job import ADAM, EDGE_FLOWS, EM, GRADIENT, Stack, line_length, padded
from sumwise.kernels.cpu.simd import (
    LANES,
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
def normalise(weights: Pointer, stack: Stack, place: int, units: int) -> None:
    """Writes one matrix's floored softmax, a unit to a line."""
    inputs, start = stack.inputs, place * units * stack.inputs
    length, whole = line_length(inputs), inputs & -LANES
    # Memory is idle during the exponentials, so they fetch what is needed next.
    adam = stack.sink == ADAM
    mean, square = (stack.first, stack.second) if adam else (stack.logits, stack.logits)
    # Short lines go through each stage together, so that their latencies overlap.
    group = max(1, 1024 // inputs)
    for first in range(0, units, group):
        last = min(first + group, units)
        for unit in range(first, last):
            logits = stack.logits + start + unit * inputs
            top = load_some(logits, whole, inputs - whole, -np.inf)
            for vector in range(whole // LANES):
                top = larger(top, load(logits, vector * LANES))
            weights[unit * length + length - 1] = lane_max(top)
        for unit in range(first, last):
            offset, line, total = start + unit * inputs, weights + unit * length, splat(0)
            logits, shift = stack.logits + offset, line[length - 1]
            for vector in range(whole // LANES):
                at = vector * LANES
                prefetch(logits + group * inputs, at)
                prefetch(mean + offset, at)
                prefetch(square + offset, at)
                term = exp(load(logits, at) - shift)
                store(line, at, term)
                total = total + term
            if whole < inputs:
                term = exp(load_some(logits, whole, inputs - whole, -np.inf) - shift)
                store(line, whole, term)
                total = total + term
            line[length - 1] = np.float32(1 - FLOOR * inputs) / lane_sum(total)
        for unit in range(first, last):
            line = weights + unit * length
            factor = line[length - 1]
            for vector in range(padded(inputs) // LANES):
                store(line, vector * LANES, load(line, vector * LANES) * factor + FLOOR32)


@kernel
def clear(values: Pointer, count: int) -> None:
    for at in range(0, count, LANES):
        store(values, at, splat(0))


@kernel
def drain(
    stack: Stack, place: int, units: int, weights: Pointer, slopes: Pointer, per_log: bool
) -> None:
    """Hands a matrix to its sink. `slopes` are derivatives by the weights, or by their logs."""
    inputs = stack.inputs
    length = line_length(inputs)
    unfloor = np.float32(1 / (1 - FLOOR * inputs))
    for unit in range(units):
        shares, flows, total = weights + unit * length, slopes + unit * length, splat(0)
        for vector in range(padded(inputs) // LANES):
            at = vector * LANES
            weight = load(shares, at)
            flow = (weight - FLOOR32) * load(flows, at)
            if per_log:
                flow = flow / weight
            store(shares, at, (weight - FLOOR32) * unfloor)
            store(flows, at, flow)
            total = total + flow
        flows[length - 1] = lane_sum(total)
    for unit in range(units):
        shares, flows = weights + unit * length, slopes + unit * length
        usage, line = flows[length - 1], place * units + unit
        if stack.sink == ADAM:
            _adam(stack, line, shares, flows, usage)
        elif stack.sink == EM:
            _em(stack, line, shares, flows, usage)
        elif stack.sink in (GRADIENT, EDGE_FLOWS):
            out = stack.first + line * inputs
            centre = usage if stack.sink == GRADIENT else np.float32(0)
            for at in range(0, inputs, LANES):
                change = load(flows, at) - load(shares, at) * centre
                store_some(out, at, load_some(out, at, inputs - at, 0) + change, inputs - at)
        else:
            stack.first[line] = usage


@kernel
def _adam(stack: Stack, line: int, shares: Pointer, flows: Pointer, usage: float) -> None:
    inputs, numbers = stack.inputs, stack.numbers
    start = line * inputs
    logits, means, squares = stack.logits + start, stack.first + start, stack.second + start
    step_size, unbias, epsilon, retain = numbers[0], numbers[1], numbers[4], numbers[5]
    rate1, rate2 = splat(numbers[2]), splat(numbers[3])

    def update(at: int, count: int) -> None:
        gradient = load(flows, at) - load(shares, at) * usage
        mean, square = load_some(means, at, count, 0), load_some(squares, at, count, 0)
        mean = mean + (gradient - mean) * rate1
        square = square + (gradient * gradient - square) * rate2
        change = mean * step_size / (sqrt(square * unbias) + epsilon)
        store_some(logits, at, load_some(logits, at, count, 0) * retain + change, count)
        store_some(means, at, mean, count)
        store_some(squares, at, square, count)

    for vector in range(inputs // LANES):  # a constant count leaves no branch in the loop
        update(vector * LANES, LANES)
    if inputs % LANES:
        update(inputs & -LANES, inputs % LANES)


@kernel
def _em(stack: Stack, line: int, shares: Pointer, flows: Pointer, usage: float) -> None:
    inputs, numbers = stack.inputs, stack.numbers
    step, prior, freshness = numbers[0], numbers[1], numbers[2]
    arrived = usage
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
        old, new = splat((1 - step) * usage / mass), splat(step / mass)
        even = splat(prior / inputs / mass)
        for at in range(0, inputs, LANES):
            share = load(shares, at) * old + load(flows, at) * new + even
            logit = log(larger(LEAST_SHARE, share))
            store_some(stack.logits, line * inputs + at, logit, inputs - at)
