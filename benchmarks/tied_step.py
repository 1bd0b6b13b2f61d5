"""A training step of the default image model, beside the same model in plain torch operations.

    python benchmarks/tied_step.py mnist

Pruning gains more as a model learns, so each figure is the mean over a first epoch.
"""

import sys
import time

import torch
from plain_tied_tree import LEVELS, TiedTree

import sumwise as sw

ROWS = 12_800
data = sw.data.load(sys.argv[1])
x = torch.as_tensor(data.values[:ROWS])
torch.set_flush_denormal(True)


def plain(units, batch, steps=8):
    model = TiedTree([units] * LEVELS)
    adam = torch.optim.AdamW(model.parameters(), 0.5, (0.9, 0.99), weight_decay=0.04, fused=True)
    times = []
    for rows in x.long().split(batch)[:steps]:
        began = time.perf_counter()
        adam.zero_grad()
        (-model(rows).mean()).backward()
        adam.step()
        times.append(time.perf_counter() - began)
    return min(times)


def ours(units, batch, prune, rows):
    choices = sw.presets.Choices(units=(128, units), batch_size=batch, epochs=1, prune=prune)
    recipe = sw.presets.recipe("default", data, choices)
    history = recipe.fit(recipe.build((28, 28)), x[:rows], progress=False)
    return history.seconds[-1] / history.steps


print("| Units | Batch | Plain torch | Default | With `prune=0` |\n|" + " --- |" * 5)
for units, batch in [(128, 64), (256, 64), (256, 256), (512, 128)]:
    base = plain(units, batch)
    times = ours(units, batch, None, ROWS), ours(units, batch, 0, 8 * batch)
    cells = " | ".join(f"{t * 1e3:.1f} ({base / t:.1f}x)" for t in times)
    print(f"| {units} | {batch} | {base * 1e3:.1f} | {cells} |", flush=True)
