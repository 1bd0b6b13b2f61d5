"""The default model's test likelihood, from the command that users type.

    python benchmarks/likelihood.py mnist --minutes 1 5 --nccll

Models are kept in --folder, where a stopped run goes on and a finished one is only scored.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

import sumwise as sw

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", choices=["mnist", "fashion-mnist"])
parser.add_argument("--minutes", nargs="+", default=["default"], help="numbers, or default")
parser.add_argument("--preset", default="default")
parser.add_argument("--nccll", action="store_true")
parser.add_argument("--folder", type=Path, default=Path("benchmark-models"))
arguments = parser.parse_args()

test = sw.data.load(f"{arguments.data}:test").values
mark = "" if arguments.preset == "default" else f"-{arguments.preset}"
for minutes in arguments.minutes:
    path = arguments.folder / f"{arguments.data}-{minutes}{mark}.safetensors"
    budget = [] if minutes == "default" else ["--minutes", minutes]
    command = [sys.executable, "-m", "sumwise", "fit", arguments.data, "-o", path, *budget]
    subprocess.run([*command, "--preset", arguments.preset, "--resume"], check=True)
    model = sw.load(path, "cuda" if torch.cuda.is_available() else "cpu")
    history = model.metadata["run"]["history"]
    print(
        f"{arguments.data}, {minutes} minutes: test {sw.score(model, test).bpd:.4f} bpd; "
        f"units {model.units}, {sum(p.numel() for p in model.parameters()):,} parameters, "
        f"{history['steps']:,} steps in {history['seconds'][-1]:.0f} s",
        flush=True,
    )
    if arguments.nccll:
        print(sw.metrics.nccll(model, test), flush=True)
