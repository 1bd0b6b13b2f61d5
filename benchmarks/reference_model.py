"""The thesis's model, of 430 million parameters, at a batch of 100. Needs 8 GB of memory.

python benchmarks/reference_model.py
"""

import resource
import time

import torch
from timing import fastest, product_seconds, step_seconds

import sumwise as sw


def main():
    torch.manual_seed(0)
    circuit, x = sw.Circuit, torch.randint(256, (100, 28, 28))
    began = time.perf_counter()
    model = circuit(sw.structures.poon_domingos((28, 28), (4, 1)), sw.leaves.Categorical(256), 32)
    print(f"build: {time.perf_counter() - began:.2f} s")

    step, products = step_seconds(model, x), product_seconds(model, len(x))[1]
    print(f"Adam step: {step:.2f} s, {step / products:.2f} times its products ({products:.2f} s)")
    conditional = sw.objectives.Conditional(sw.patches.Grid(8, keep=0.8889))
    marks = sw.fit(model, x, epochs=6, objective=conditional, progress=False).seconds
    others = {
        "conditional step, mean of five patches": (marks[-1] - marks[0]) / 5,
        "EM step": step_seconds(model, x, optimizer="em"),
    }
    for name, seconds in others.items():
        print(f"{name}: {seconds:.2f} s, {seconds / step:.2f} Adam steps")

    top_half = (torch.arange(28) < 14)[:, None]
    likelihood = fastest(torch.no_grad()(lambda: model.log_prob(x)))
    print(f"likelihood: {likelihood:.2f} s")
    for name, query in {
        "100 samples": lambda: model.sample(100),
        "inpainting by the mean": lambda: model.given(x, top_half).mean,
        "inpainting by the mode": lambda: model.given(x, top_half).mode,
        "inpainting by a sample": lambda: model.given(x, top_half).sample(),
    }.items():
        seconds = fastest(query)
        print(f"{name}: {seconds:.2f} s, {seconds / likelihood:.2f} likelihood passes")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
