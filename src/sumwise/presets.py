"""A model, and a way to train it, for given data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sumwise import leaves, structures
from sumwise.circuit import Circuit
from sumwise.data import Dataset
from sumwise.training import EM, Adam, FlowEM, Optimizer

PRESETS = ("default", "thesis")
STRUCTURES = ("quad-tree", "quad-graph", "poon-domingos", "random-trees", "chain")


@dataclass(frozen=True)
class Recipe:
    structure: str
    leaf: leaves.Leaf
    units: int
    layer: str
    optimizers: dict[str, Optimizer]
    batch_size: int
    epochs: int
    patience: int = 8
    steps: tuple[int, ...] = (4, 1)  # of Poon-Domingos
    repeats: int = 8  # of random trees
    uniform_start_for_em: bool = False  # weights, not logits, are drawn at random

    def changed(self, **choices: Any) -> "Recipe":
        """This recipe with every choice that is not None."""
        return replace(
            self, **{name: value for name, value in choices.items() if value is not None}
        )

    def build(self, shape: tuple[int, ...], optimizer: Optimizer) -> Circuit:
        match self.structure:
            case "quad-tree":
                graph = structures.quad_tree(shape)
            case "quad-graph":
                graph = structures.quad_graph(shape)
            case "poon-domingos":
                graph = structures.poon_domingos(shape, self.steps)
            case "random-trees":
                graph = structures.random_trees(shape, self.repeats)
            case "chain":
                graph = structures.chain(shape)
            case other:
                raise ValueError(
                    f"the structure must be one of {', '.join(STRUCTURES)}, not {other!r}"
                )
        model = Circuit(graph, self.leaf, self.units, self.layer)
        if self.uniform_start_for_em and isinstance(optimizer, EM):
            tables = (
                list(model.leaf_parameters) if isinstance(self.leaf, leaves.Categorical) else []
            )
            for logits in (model.root, model.sums, *model.mixing, *tables):
                logits.data.uniform_(1e-6, 1.0).log_()
        return model


def recipe(name: str, data: Dataset, leaf: leaves.Leaf | None = None) -> Recipe:
    """The preset of this name, for this data. Without `leaf`, the values decide the family."""
    if name not in PRESETS:
        raise ValueError(f"the preset must be one of {', '.join(PRESETS)}, not {name!r}")
    if data.values.ndim < 2:
        raise ValueError(f"the data has shape {data.values.shape}; for one variable, use [rows, 1]")
    leaf = leaf or leaf_for(data)
    if name == "thesis":
        published = {"adam": Adam(0.01), "em": EM(0.05), "flow-em": FlowEM()}
        return Recipe(
            "poon-domingos",
            leaf,
            32,
            "tucker",
            published,
            batch_size=100,
            epochs=64,
            uniform_start_for_em=True,
        )
    # Logits bear a high rate, which would throw a mean or a deviation far off.
    is_table = isinstance(leaf, leaves.Categorical)
    tuned = {
        "adam": Adam(0.4, anneal=True, weight_decay=0.03) if is_table else Adam(anneal=True),
        "em": EM(0.3, anneal=True),
        "flow-em": FlowEM(anneal=True),
    }
    shape = data.values.shape[1:]
    structure = "quad-tree" if len(shape) in (2, 3) else "random-trees"
    return Recipe(structure, leaf, 32, "cp", tuned, batch_size=100, epochs=10)


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3))


def leaf_for(data: Dataset) -> leaves.Leaf:
    """Categorical for grey levels and other small whole numbers, and otherwise Gaussian."""
    if data.levels is not None:
        return leaves.Categorical(data.levels)
    values = np.ma.masked_invalid(data.values)
    if not values.count():
        raise ValueError("the data has no rows, or no observed values")
    if values.min() >= 0 and (top := values.max()) <= 255 and (values % 1 == 0).all():
        is_grey = is_image(values.shape[1:]) and top > 1
        return leaves.Categorical(256 if is_grey else max(2, int(top) + 1))
    spreads = np.ma.masked_equal(values.std(0), 0).compressed()
    return leaves.Gaussian(0.01 * np.quantile(spreads, 0.1) if len(spreads) else 1e-3)
