"""The recursions for a CPU, a row at a time, in float64.

`scores` are transitions, [1 or rows, 1 or steps - 1, from, to]; `odds` are their exponentials over
each column's greatest, `peaks`. A step is then a matrix product, and only an entry that underflows
is done again in log space. A tag below zero is unobserved.
"""

import math

import numba
import numpy as np
from numpy import ndarray

UNDERFLOW = 1e-250

# Not all of fastmath: minus infinity is a value here.
kernel = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


@kernel
def _matrix(stack: ndarray, row: int, step: int) -> ndarray:
    return stack[min(row, stack.shape[0] - 1), min(step, stack.shape[1] - 1)]


@kernel
def _scale(logs: ndarray, shares: ndarray) -> float:
    top = -np.inf
    for log in logs:
        top = max(top, log)
    for tag in range(len(logs)):
        shares[tag] = math.exp(logs[tag] - top) if logs[tag] > -np.inf else 0.0
    return top


@kernel
def _arriving(logs: ndarray, scores: ndarray, to: int) -> float:
    top, total = -np.inf, 0.0
    for tag in range(len(logs)):
        top = max(top, logs[tag] + scores[tag, to])
    if top == -np.inf:
        return top
    for tag in range(len(logs)):
        total += math.exp(logs[tag] + scores[tag, to] - top)
    return top + math.log(total)


@kernel
def _forward(
    emissions: ndarray, scores: ndarray, odds: ndarray, peaks: ndarray, row: int, tags: ndarray,
    logs: ndarray, shares: ndarray, sums: ndarray,
) -> float:  # fmt: skip
    """Fills in the last three, [steps, tags], for as many steps as `tags` has."""
    count, top = emissions.shape[1], 0.0
    for step in range(len(tags)):
        total, known = sums[step], tags[step]
        first, last = max(known, 0), count if known < 0 else known + 1
        logs[step] = -np.inf
        if step:
            matrix, peak = _matrix(odds, row, step - 1), _matrix(peaks, row, step - 1)
            total[:] = 0.0
            for tag in range(count):
                share = shares[step - 1, tag]
                if share:
                    for to in range(count):
                        total[to] += share * matrix[tag, to]
            for to in range(first, last):
                if total[to] > UNDERFLOW:
                    arriving = math.log(total[to]) + peak[to] + top
                else:
                    arriving = _arriving(logs[step - 1], _matrix(scores, row, step - 1), to)
                logs[step, to] = arriving + emissions[step, to]
        else:
            for to in range(first, last):
                logs[0, to] = emissions[0, to]
        top = _scale(logs[step], shares[step])
    return top + math.log(shares[len(tags) - 1].sum()) if len(tags) else 0.0


@kernel
def _backward(
    scores: ndarray, odds: ndarray, row: int, weight: float, logs: ndarray, shares: ndarray,
    sums: ndarray, nodes: ndarray, edges: ndarray,
) -> None:  # fmt: skip
    """Adds `weight` times the marginals of tags to `nodes`, and of pairs to any `edges`."""
    steps, count = logs.shape
    flows = shares[steps - 1] * (weight / shares[steps - 1].sum())
    earlier, slopes = np.empty(count), np.empty(count)
    for step in range(steps - 1, -1, -1):
        for tag in range(count):
            nodes[step, tag] += flows[tag]
        if not step:
            return
        matrix = _matrix(odds, row, step - 1)
        pairs = _matrix(edges, row, step - 1)
        for to in range(count):
            slopes[to] = flows[to] / sums[step, to] if sums[step, to] > UNDERFLOW else 0.0
        for tag in range(count):
            total, share = 0.0, shares[step - 1, tag]
            if share and pairs.size:
                for to in range(count):
                    flow = share * matrix[tag, to] * slopes[to]
                    pairs[tag, to] += flow
                    total += flow
            elif share:
                for to in range(count):
                    total += share * matrix[tag, to] * slopes[to]
            earlier[tag] = total
        for to in range(count):
            if flows[to] and not sums[step, to] > UNDERFLOW:
                own = _matrix(scores, row, step - 1)
                arriving = _arriving(logs[step - 1], own, to)
                for tag in range(count):
                    flow = flows[to] * math.exp(logs[step - 1, tag] + own[tag, to] - arriving)
                    earlier[tag] += flow
                    if pairs.size:
                        pairs[tag, to] += flow
        flows, earlier = earlier, flows


@kernel
def walk(
    start: int, stop: int, emissions: ndarray, scores: ndarray, odds: ndarray, peaks: ndarray,
    lengths: ndarray, tags: ndarray, totals: ndarray, weights: ndarray, nodes: ndarray,
    edges: ndarray,
) -> None:  # fmt: skip
    """`totals`, [copies, rows]: the log of the sum over paths that agree with each copy's `tags`.

    If there are `weights`, of that shape, it also adds the gradient to `nodes` and `edges`.
    """
    work = np.empty((3, emissions.shape[1], emissions.shape[2]))
    for row in range(start, stop):
        steps = lengths[row]
        logs, shares, sums = work[0, :steps], work[1, :steps], work[2, :steps]
        for copy in range(len(tags)):
            known = tags[copy, row, :steps]
            total = _forward(emissions[row], scores, odds, peaks, row, known, logs, shares, sums)
            totals[copy, row] = total
            if weights.size and steps and total > -np.inf:
                _backward(
                    scores, odds, row, weights[copy, row], logs, shares, sums, nodes[row], edges
                )


@kernel
def viterbi(
    start: int, stop: int, emissions: ndarray, scores: ndarray, lengths: ndarray, paths: ndarray,
    totals: ndarray,
) -> None:  # fmt: skip
    count = emissions.shape[2]
    best = np.empty((emissions.shape[1], count))
    for row in range(start, stop):
        steps = lengths[row]
        if not steps:
            continue
        best[0] = emissions[row, 0]
        for step in range(1, steps):
            matrix, line = _matrix(scores, row, step - 1), best[step]
            line[:] = -np.inf
            for tag in range(0, count, 2):  # two at once, to halve the stores
                other = min(tag + 1, count - 1)
                first, second = best[step - 1, tag], best[step - 1, other]
                for to in range(count):
                    a, b = first + matrix[tag, to], second + matrix[other, to]
                    score = a if a > b else b
                    line[to] = score if score > line[to] else line[to]
            for to in range(count):
                line[to] += emissions[row, step, to]
        to = paths[row, steps - 1] = best[steps - 1].argmax()
        totals[row] = best[steps - 1, to]
        for step in range(steps - 2, -1, -1):
            matrix, top, choice = _matrix(scores, row, step), -np.inf, 0
            for tag in range(count):
                if best[step, tag] + matrix[tag, to] > top:
                    top, choice = best[step, tag] + matrix[tag, to], tag
            to = paths[row, step] = choice
