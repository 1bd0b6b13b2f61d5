"""Test bpd and NCCLL from Lamb, "Self-Supervised Learning of Tractable Generative Models".

Its NCCLL for EM is left out: that came from weights that were reloaded wrongly. Its FIDs are from
another network than ours.
"""

from sumwise.objectives import Objective
from sumwise.presets.specs import parse_objective

DATA = ("mnist", "fashion-mnist")
EM = (1.249, None), (3.348, None)
ADAM = {
    "likelihood": ((1.195, 1.881), (3.329, 4.357)),
    "uniform:4": ((1.346, 1.970), (3.559, 4.264)),
    "uniform:8": ((1.273, 1.929), (3.500, 4.229)),
    "uniform:16": ((1.263, 1.922), (3.521, 4.229)),
    "bisection:2": ((1.211, 1.906), (3.339, 4.218)),
    "bisection:8": ((1.207, 1.897), (3.330, 4.205)),
    "bisection:32": ((1.203, 1.892), (3.337, 4.217)),
    "grid:4:0.0256": ((1.263, 1.969), (3.400, 4.242)),
    "grid:4:0.1024": ((1.256, 1.966), (3.375, 4.228)),
    "grid:4:0.6272": ((1.215, 1.910), (3.344, 4.212)),
    "grid:8:0.1451": ((1.222, 1.920), (3.352, 4.221)),
    "grid:8:0.8889": ((1.197, 1.885), (3.335, 4.205)),
}


def published(source: str, optimizer: str, objective: Objective) -> dict[str, float]:
    name = source.removesuffix(":train")
    by_objective = {parse_objective(text): row for text, row in ADAM.items()}
    row = {"Adam": by_objective.get(objective), "EM": EM}.get(optimizer)
    if name not in DATA or row is None:
        return {}
    figures = zip(("test_bpd", "nccll"), row[DATA.index(name)], strict=True)
    return {metric: figure for metric, figure in figures if figure is not None}
