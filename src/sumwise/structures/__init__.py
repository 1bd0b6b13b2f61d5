"""Region graphs: how a circuit splits its variables. Plain data, with no torch."""

from sumwise.structures.chains import chain
from sumwise.structures.graph import RegionGraph
from sumwise.structures.named import from_partitions
from sumwise.structures.quads import quad_graph, quad_tree
from sumwise.structures.random import random_trees
from sumwise.structures.rectangles import poon_domingos

__all__ = [
    "RegionGraph",
    "chain",
    "from_partitions",
    "poon_domingos",
    "quad_graph",
    "quad_tree",
    "random_trees",
]
