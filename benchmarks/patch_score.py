"""NCCLL beside its thirteen plain passes: the joint, and one for each patch.

python benchmarks/patch_score.py
"""

import time

import torch

import sumwise as sw

x, leaf = sw.data.load("mnist:test").values, sw.leaves.Categorical(256)
tree = sw.structures.quad_tree((28, 28))
for name, model in {
    "Tied tree, 64 units": sw.Circuit(tree, leaf, 64, "cp", tied=True, reweighted=True),
    "Poon-Domingos, Tucker 8": sw.Circuit(sw.structures.poon_domingos((28, 28)), leaf, 8),
}.items():
    sw.score(model, x[:100])
    began = time.perf_counter()
    with torch.no_grad():
        model.log_prob(x)
    one = time.perf_counter() - began
    sw.metrics.nccll(model, x)
    ours = time.perf_counter() - began - one
    print(f"{name}: a pass {one:.1f} s, NCCLL {ours:.1f} s, {ours / one:.1f} passes", flush=True)
