"""How the benchmarks time a call, a training step, and the matrix products alone."""

import itertools
import time

import torch

import sumwise as sw


def fastest(call, seconds=1.0, least=2):
    """The quickest of at least `least` calls in about `seconds`, after one to warm up."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    call()
    wait()
    times = []
    while len(times) < least or sum(times) < seconds:
        began = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - began)
    return min(times)


def step_seconds(model, x, epochs=3, **options):
    """The quickest step of `sw.fit`, where an epoch is the one batch `x`. The first is left out."""
    marks = sw.fit(model, x, epochs=epochs, batch_size=len(x), progress=False, **options).seconds
    return min(later - earlier for earlier, later in itertools.pairwise(marks))


def product_seconds(model, rows):
    """The upward product, and all three of a step, by `torch.bmm` on the model's sum weights.

    Each is timed on up to 32 million weights, in its best orientation and size of block, into a
    buffer that is reused, and then scaled to all the weights.
    """
    count, units, inputs = model.sums.shape
    weights = model.sums.detach()[: max(2, 2**25 // (units * inputs))]
    best = [float("inf")] * 3
    for elements, flipped in itertools.product((2**18, 2**21), (False, True)):
        size = min(len(weights), max(2, elements // (inputs * (units + rows))))
        blocks = weights[: len(weights) // size * size].split(size)[
            : max(1, 2**31 // (size * units * inputs * rows))
        ]
        x, slopes = torch.rand(size, inputs, rows), torch.rand(size, units, rows)
        operands = [
            [(block, x) for block in blocks],
            [(block.mT, slopes) for block in blocks],
            [(slopes, x.mT)] * len(blocks),
        ]
        for number, pairs in enumerate(operands):
            pairs = [(b.mT, a.mT) for a, b in pairs] if flipped else pairs
            out = torch.bmm(*pairs[0])

            def multiply(pairs=pairs, out=out):
                for a, b in pairs:
                    torch.bmm(a, b, out=out)

            seconds = fastest(multiply, seconds=0.05) * count / (size * len(blocks))
            best[number] = min(best[number], seconds)
    return best[0], sum(best)
