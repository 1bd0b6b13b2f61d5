"""A naive float64 circuit, written from the definitions, and small models to compare with it."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import distributions

import sumwise as sw
from sumwise.structures.kinds import region_kinds

FLOOR = 1e-10

STRUCTURES = {
    "poon-domingos": sw.structures.poon_domingos((2, 3), steps=1),
    "coarse": sw.structures.poon_domingos((2, 3), steps=2),
    "quad-tree": sw.structures.quad_tree((3, 2)),
    "quad-graph": sw.structures.quad_graph((2, 3)),
    "colour": sw.structures.quad_tree((1, 2, 3), split_channels=True),
    "random": sw.structures.random_trees(5, repeats=3),
    "shallow": sw.structures.random_trees(5, repeats=2, depth=1),
    "chain": sw.structures.chain(4),
    "single": sw.structures.chain(1),
    "own": sw.structures.from_partitions(
        4, {(0, 1, 2, 3): [[(0,), (1,), (2, 3)], [(0, 1, 2), (3,)]], (2, 3): [[(2,), (3,)]]}
    ),
}
TINY = {
    "three": sw.structures.chain(3),
    "two ways": sw.structures.random_trees(2, repeats=2),
}
FINITE = [
    sw.leaves.Categorical(3),
    sw.leaves.Bernoulli(),
    sw.leaves.Binomial(2),
    sw.leaves.Categorical(2),
]
LOGISTIC = [sw.leaves.DiscretisedLogistic(3, free=0.5), sw.leaves.DiscretisedLogistic(2)]
SHARING = {"none": {}, "tied": {"tied": True}, "reweighted": {"tied": True, "reweighted": True}}
EVERY = [*FINITE[:3], sw.leaves.Gaussian(), sw.leaves.Poisson(), sw.leaves.Gamma()]


@dataclass(frozen=True)
class Laplace(sw.leaves.Leaf):
    size = 2

    def distribution(self, parameters):
        return torch.distributions.Laplace(parameters[..., 0], parameters[..., 1].sigmoid())


def small_model(structure, layer="tucker", leaves=FINITE, units=3, spread=1.5, seed=0, **options):
    torch.manual_seed(seed)
    graph = (STRUCTURES | TINY)[structure]
    chosen = [leaves[(seed + variable) % len(leaves)] for variable in range(graph.variables)]
    model = sw.Circuit(graph, chosen, units, layer, **options)
    with torch.no_grad():
        for offsets in model.offsets:
            offsets.normal_()
        for logits in (model.root, *sum_stacks(model), *model.mixing, *model.offsets):
            logits *= spread
        for leaf, parameters in zip(dict.fromkeys(chosen), model.leaf_parameters, strict=True):
            if isinstance(leaf, sw.leaves.DiscretisedLogistic):
                parameters += 0.3 * torch.randn_like(parameters)
                parameters[..., 1] = -1.5 + 0.3 * torch.randn(parameters.shape[:2])
    return model


def sum_stacks(model):
    return [model.sums] if isinstance(model.units, int) else list(model.sums)


def every_row(model):
    values = itertools.product(*(range(int(leaf.bounds[1]) + 1) for leaf in model.leaves))
    return torch.tensor(list(values)).view(-1, *model.event_shape)


def log_weights(model, logits):
    logs = logits.double().log_softmax(-1)
    if model.exact_zeros:
        return logs
    return (logs.exp() * (1 - FLOOR * logits.shape[-1]) + FLOOR).log()


def leaf_log_prob(model, leaf, parameters, x):
    """[rows, units]."""
    first, last, x = parameters[:, 0].double(), parameters[:, -1].double(), x[:, None]
    match type(leaf).__name__:
        case "Categorical":
            return log_weights(model, parameters).T[x[:, 0].long()]
        case "DiscretisedLogistic":
            edges = (torch.arange(leaf.levels - 1).double() + 0.5) / (leaf.levels - 1)
            below = torch.sigmoid((edges - first[:, None]) / parameters[:, 1:2].double().exp())
            ends = torch.ones(len(below), 1)
            logits = below.diff(prepend=0 * ends, append=ends).log()
            logits = logits + leaf.free * parameters[:, 2:].double() if leaf.free else logits
            return log_weights(model, logits).T[x[:, 0].long()]
        case "Bernoulli":
            return distributions.Bernoulli(logits=first).log_prob(x)
        case "Binomial":
            return distributions.Binomial(leaf.trials, logits=first).log_prob(x)
        case "Poisson":
            return distributions.Poisson(first.exp()).log_prob(x)
        case "Gamma":
            return distributions.Gamma(first.exp(), (first - last).exp()).log_prob(x)
    return distributions.Normal(first, (leaf.min_std**2 + (2 * last).exp()).sqrt()).log_prob(x)


class Matrices:
    """Hands out a model's matrices by shape: the next one, or an earlier one for the same key."""

    def __init__(self, stacks):
        self.unused = {tuple(stack.shape[1:]): iter(stack) for stack in stacks}
        self.given = {}

    def take(self, key, *shape):
        if key not in self.given:
            self.given[key] = next(self.unused[shape])
        return self.given[key]


def log_prob(model, x, observed=True):
    graph = model.structure
    widths = [model.units] if isinstance(model.units, int) else model.units
    observed = torch.as_tensor(observed).expand(x.shape).flatten(1)
    x = torch.where(observed, x.flatten(1).double(), 1.0)
    families = list(dict.fromkeys(model.leaves))
    values = [torch.zeros(len(x), widths[0], dtype=torch.float64) for _ in graph.leaves]
    used = [0] * len(families)
    for variable, region in sorted((v, r) for r, leaf in enumerate(graph.leaves) for v in leaf):
        leaf = model.leaves[variable]
        family = families.index(leaf)
        logs = leaf_log_prob(
            model, leaf, model.leaf_parameters[family][used[family]], x[:, variable]
        )
        values[region] = values[region] + torch.where(observed[:, variable, None], logs, 0.0)
        used[family] += not model.tied

    sums, mixing, offsets = map(Matrices, (sum_stacks(model), model.mixing, model.offsets))
    kinds = region_kinds(graph, list(map(families.index, model.leaves))) if model.tied else None
    levels = [0] * len(values)

    def weighted(logits, inputs):
        return (log_weights(model, logits) + inputs[:, None]).logsumexp(2)

    def mix(key, units, inputs, *parts):
        logits = sums.take(key, units, inputs.shape[1]).double()
        if model.reweighted and any(levels[part] for part in parts):
            logits = logits + offsets.take(object(), 1, inputs.shape[1])
        return weighted(logits, inputs)

    for region, partitions in enumerate(graph.inner, len(values)):
        levels.append(1 + max(levels[part] for pair in partitions for part in pair))
        kind, units = kinds[region] if kinds else region, widths[min(levels[-1], len(widths) - 1)]
        outputs = []
        for number, (left, right) in enumerate(partitions):
            a, b = values[left], values[right]
            if model.layer == "tucker":
                pairs = (a[:, :, None] + b[:, None]).flatten(1)
                outputs.append(mix((kind, number), units, pairs, left, right))
            else:
                first = mix((kind, number, 0), units, a, left)
                outputs.append(first + mix((kind, number, 1), units, b, right))
        mixed = torch.stack(outputs, 2)
        if len(outputs) > 1:
            mixed = mixed + log_weights(model, mixing.take(kind, units, len(outputs)))
        values.append(mixed.logsumexp(2))
    return weighted(model.root[0], values[-1])[:, 0]


def posterior_table(model, x, observed):
    """Every row that there is, and [rows of x, every row] posterior probabilities."""
    rows = every_row(model)
    agrees = ((rows == x[:, None]) | ~observed[:, None]).flatten(2).all(2)
    logs = log_prob(model, rows).detach().masked_fill(~agrees, -math.inf)
    return rows, logs.softmax(1)


def assert_close(actual, expected, rtol=1e-5, atol=2e-6):
    expected = torch.as_tensor(expected).detach().double()
    torch.testing.assert_close(
        torch.as_tensor(actual).detach().double(), expected, rtol=rtol, atol=atol
    )
