"""Compiles what real walks would launch, for a card that need not be there.

`python tests/compile_kernels.py 89` prints each kernel's bytes of shared memory, by variant.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import sumwise as sw
from sumwise.kernels.gpu.walk import CoarseGpuWalk, GpuWalk
from sumwise.kernels.sinks import EdgeFlows, EMStep, Gradient
from sumwise.kernels.walk import Choice, Evidence

target, built = GPUTarget("cuda", int(sys.argv[1]), 32), {}
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
    )
)
run = triton.JITFunction.run


def compile_only(kernel, *arguments, warmup, **named):
    compiled = run(kernel, *arguments, warmup=True, **named)
    built.setdefault(kernel.__name__, {})[compiled.hash] = compiled


triton.JITFunction.run = compile_only


def walked(kind, model, views, rows):
    engine, codes = model.engine, torch.zeros(views, 4, rows, dtype=torch.int32)
    return kind(engine.plan, engine.stacks, Evidence(codes, {}), True), torch.ones(views, rows)


graph, leaf = sw.structures.quad_graph((2, 2)), sw.leaves.Categorical(256)
tucker = sw.Circuit(graph, leaf, 32, "tucker")
tied = sw.Circuit(graph, leaf, 256, "cp", tied=True, reweighted=True)
stacks = dict(enumerate(stack.detach() for stack in tucker.engine.stacks))

walk, seeds = walked(CoarseGpuWalk, tucker, 2, 100)
walk.downward(seeds, sw.Adam().sinks(tucker.engine, sw.Adam().start(tucker.engine), 1, 0.1))
for sink in (EMStep(0.1), EMStep(0.1, 0, 1, stacks[1], stacks[1]), EdgeFlows(stacks[1])):
    walk.downward(seeds, {1: sink})
for kind, model in [(CoarseGpuWalk, tied), (GpuWalk, tied), (GpuWalk, tucker)]:
    walk, seeds = walked(kind, model, 1, 100)
    walk.downward(seeds, {1: Gradient(model.engine.stacks[1].detach())})
narrow = sw.Circuit(graph, sw.leaves.Categorical(2), 1, "cp")
few, seeds = walked(GpuWalk, narrow, 2, 1)
few.downward(seeds, {1: Gradient(narrow.sums.detach())})
for model, given, greedy in [(tucker, walk, False), (narrow, few, True), (tied, None, False)]:
    choice = Choice(torch.ones(9, 4, dtype=torch.bool), given, torch.arange(9), greedy)
    GpuWalk.choose(model.engine.plan, model.engine.stacks, choice)

print(
    json.dumps({name: [k.metadata.shared for k in kinds.values()] for name, kinds in built.items()})
)
