"""Steps and queries on a CUDA card, beside cirkit and PyJuice.

    python benchmarks/gpu.py [reference] [cirkit] [pyjuice] [cold]

A section whose peer is not installed says so, and is left out. Times are in milliseconds.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time

import torch
from timing import fastest, step_seconds

import sumwise as sw

IMAGE, LEAF = (28, 28), sw.leaves.Categorical(256)
TOP_HALF = (torch.arange(28) < 14)[:, None]


def images(rows):
    return torch.as_tensor(sw.data.load("mnist").values[:rows]).long().cuda()


def likelihood_seconds(model, x):
    return fastest(torch.no_grad()(lambda: model.log_prob(x)))


def show(work, ours, peer=None):
    beside = f", peer {peer * 1e3:.2f} ({peer / ours:.2f}x)" if peer else ""
    print(f"{work}: {ours * 1e3:.2f}{beside}", flush=True)


def reference():
    model, x = sw.Circuit(sw.structures.poon_domingos(IMAGE), LEAF, 32).cuda(), images(100)
    print(f"back end: {model.engine.back_end.name}")
    show("Adam step", step_seconds(model, x, 20))
    print(f"peak memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")
    conditional = sw.objectives.Conditional(sw.patches.Grid(8, keep=0.8889))
    marks = sw.fit(model, x, epochs=30, objective=conditional, progress=False).seconds
    show("conditional step", (marks[-1] - marks[4]) / 25)
    show("EM step", step_seconds(model, x, 20, optimizer="em"))
    show("likelihood", likelihood_seconds(model, x))
    show("100 samples", fastest(lambda: model.sample(100)))
    show("inpainting by the mean", fastest(lambda: model.given(x, TOP_HALF).mean))
    show("inpainting by the mode", fastest(lambda: model.given(x, TOP_HALF).mode))


def cirkit():
    from against_cirkit import time_cirkit

    x = images(256)
    for units in (64, 128, 256, 512):
        model = sw.Circuit(sw.structures.quad_graph(IMAGE), LEAF, units, "cp").cuda()
        ours = step_seconds(model, x, 20), likelihood_seconds(model, x)
        del model
        _, compiled = time_cirkit("cp", units, x, compiled=True)
        for work, *times in zip(("step", "likelihood"), ours, compiled, strict=True):
            show(f"quad graph, CP {units}, {work}", *times)


def pyjuice():
    for units in (32, 256):
        beside_hclt(units, images(512))


def beside_hclt(units, x):
    """An HCLT has a matrix for each pixel, and a CP tree two, so ours has fewer units."""
    import pyjuice as juice

    tree = juice.structures.HCLT(images(10_000).flatten(1).float(), num_latents=units)
    circuit, flat = juice.compile(tree).to(x.device), x.flatten(1)
    weights = units * (783 * units + 784 * 256)
    width = next(k for k in range(1, 999) if k * (1566 * k + 784 * 256) >= weights)
    model = sw.Circuit(sw.structures.quad_tree(IMAGE), LEAF, width, "cp").cuda()

    def step():
        circuit.init_param_flows(flows_memory=0.0)
        circuit(flat).mean().backward()
        circuit.mini_batch_em(step_size=0.05, pseudocount=0.1)

    name = f"HCLT {units} and CP tree {width}"
    show(f"{name}, EM step", step_seconds(model, x, 20, optimizer="em"), fastest(step))
    peer = fastest(torch.no_grad()(lambda: circuit(flat)))
    show(f"{name}, likelihood", likelihood_seconds(model, x), peer)


def cold():
    script = (
        "import torch, sumwise as sw; structure = sw.structures.poon_domingos((28, 28)); "
        "model = sw.Circuit(structure, sw.leaves.Categorical(256)).cuda(); "
        "sw.fit(model, torch.zeros(100, 28, 28), epochs=1)"
    )
    with tempfile.TemporaryDirectory() as cache:
        began, environment = time.perf_counter(), os.environ | {"TRITON_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        show("first step from a cold start", time.perf_counter() - began)


print(torch.cuda.get_device_name())
for section in (cold, reference, cirkit, pyjuice):
    if section.__name__ not in (sys.argv[1:] or [section.__name__]):
        continue
    if section in (cirkit, pyjuice) and not importlib.util.find_spec(section.__name__):
        print(f"{section.__name__} is not installed")
        continue
    section()
