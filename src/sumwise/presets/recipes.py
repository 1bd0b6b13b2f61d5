"""Everything that settles a model and its training."""

from dataclasses import dataclass
from typing import Any

from sumwise import leaves, structures
from sumwise.circuit import Circuit
from sumwise.training import History, Optimizer, fit

STRUCTURES = ("quad-tree", "quad-graph", "poon-domingos", "random-trees", "chain")
SHARING = ("none", "tied", "reweighted")


@dataclass(frozen=True)
class Recipe:
    structure: str
    leaf: leaves.Leaf
    units: tuple[int, ...]
    layer: str
    optimizer: Optimizer
    epochs: int | None
    minutes: float | None = None
    batch_size: int = 100
    patience: int | None = 8
    sharing: str = "none"
    prune: float = 0.0
    most_valid: int = 10_000  # rows, where the user names no validation data
    steps: tuple[int, ...] = (4, 1)  # of Poon-Domingos
    repeats: int = 8  # of random trees
    split_channels: bool = False
    vertical_pairs: bool = False
    uniform_start: bool = False  # weights, not logits, are drawn at random

    def build(self, shape: tuple[int, ...]) -> Circuit:
        model = Circuit(
            self._graph(shape),
            self.leaf,
            self.units,
            self.layer,
            tied=self.sharing != "none",
            reweighted=self.sharing == "reweighted",
        )
        if self.uniform_start:
            engine = model.engine
            weights = None if isinstance(self.leaf, leaves.Categorical) else len(engine.plan.shapes)
            for logits in engine.stacks[:weights]:
                logits.data.uniform_(1e-6, 1.0).log_()
        return model

    def fit(self, model: Circuit, train: Any, **options: Any) -> History:
        """`sw.fit` with this recipe's settings, and any others in `options`."""
        names = ("epochs", "minutes", "batch_size", "optimizer", "patience", "prune")
        return fit(model, train, **{name: getattr(self, name) for name in names} | options)

    def _graph(self, shape: tuple[int, ...]) -> structures.RegionGraph:
        match self.structure:
            case "quad-tree":
                return structures.quad_tree(shape, self.split_channels, self.vertical_pairs)
            case "quad-graph":
                return structures.quad_graph(shape, self.split_channels)
            case "poon-domingos":
                return structures.poon_domingos(shape, self.steps)
            case "random-trees":
                return structures.random_trees(shape, self.repeats)
            case "chain":
                return structures.chain(shape)
        raise ValueError(
            f"the structure must be one of {', '.join(STRUCTURES)}, not {self.structure!r}"
        )
