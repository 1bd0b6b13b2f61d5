"""Each query, and each command from start to finish, on a model of MNIST.

python benchmarks/queries.py benchmark-models/mnist-1.safetensors
"""

import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import torch
from timing import fastest

import sumwise as sw

TOP_HALF = (torch.arange(28) < 14)[:, None]
QUERIES = {
    "log_prob": lambda model, x: model.log_prob(x),
    "conditional log_prob": lambda model, x: model.given(x, TOP_HALF).log_prob(x),
    "sample": lambda model, x: model.sample(len(x)),
    "conditional sample": lambda model, x: model.given(x, TOP_HALF).sample(),
    "mean": lambda model, x: model.given(x, TOP_HALF).mean,
    "mode": lambda model, x: model.given(x, TOP_HALF).mode,
}
COMMANDS = [
    "--help",
    "fit x.npy -o fitted --epochs 1",
    "score model x.npy",
    "sample model -n 1000 -o samples.npy",
    "inpaint model x.npy --mask bottom -o filled",
    "anomalies x.npy --model model -o ranks.csv",
    "demo",
]


@torch.no_grad()
def main():
    torch.manual_seed(0)
    model = sw.load(sys.argv[1])
    x = torch.as_tensor(sw.data.load("mnist:valid").values[:1000])
    print("| Query, in ms | 1 row | 100 rows | 1,000 rows |\n| --- | --- | --- | --- |")
    for name, query in QUERIES.items():
        times = [fastest(partial(query, model, x[:rows]), 0.2, 1) for rows in (1, 100, 1000)]
        print(f"| {name} |", " | ".join(f"{t * 1e3:,.1f}" for t in times), "|", flush=True)

    print("\n| Command, on 1,000 images | Seconds |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model")
        np.save(f"{folder}/x.npy", x.numpy())
        for command in COMMANDS:
            began, words = time.perf_counter(), [sys.executable, "-m", "sumwise", *command.split()]
            subprocess.run(words, cwd=folder, capture_output=True, check=True)
            print(f"| `sumwise {command}` | {time.perf_counter() - began:.1f} |", flush=True)


if __name__ == "__main__":
    main()
