"""A circuit whose leaves and root a network conditions, so that p(y | x) keeps exact marginals.

The leaves' log-densities differ by row, and are handed to the walks. The root is conditioned
through one more variable, joined at the top and always observed, whose "densities" the network
gives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from sumwise import circuit
from sumwise.circuit.engine import Engine, conditional, conditional_seeds, refuse_impossible
from sumwise.circuit.inputs import broadcast_mask, broadcast_value, sample_sizes
from sumwise.circuit.likelihood import first_derivatives_only
from sumwise.distributions import stable
from sumwise.distributions.base import Prescribed
from sumwise.heads.base import Head, Output
from sumwise.kernels.sinks import Gradient
from sumwise.kernels.walk import UNOBSERVED, UNUSED, Choice, Evidence, Walk
from sumwise.kernels.weights import log_zero, refuse_nan
from sumwise.leaves import Leaf
from sumwise.structures import RegionGraph


class Circuit(Head):
    """Takes what `sw.Circuit` does, with one family for all variables.

    The features add to the parameters of each variable's leaves, and reweight the root's mixture.
    """

    def __init__(
        self,
        features: int,
        structure: RegionGraph,
        leaf: Any,
        units: int | Sequence[int] = 16,
        layer: str = "cp",
        **sharing: bool,
    ) -> None:
        super().__init__(features)
        self.family, self.shape = getattr(leaf, "leaf", leaf), torch.Size(structure.shape)
        if not isinstance(self.family, Leaf):
            raise TypeError(f"leaf must be one family or scalar head, not {leaf!r}")
        graph = _with_one_more_variable(structure)
        self.circuit = circuit.Circuit(graph, _Handed(self.family), units, layer, **sharing)
        self.by_variable = Output(features, structure.variables * self.family.size)
        self.by_root = Output(features, self.circuit.engine.plan.leaf_units)

    def forward(self, h: Tensor) -> "Conditioned":
        engine, flat = self.circuit.engine, self.checked(h).reshape(-1, self.features)
        family = engine.plan.families[0]
        shifts = self.by_variable(flat).unflatten(1, (-1, 1, self.family.size))
        parameters = engine.for_each_input(family)[:-1] + shifts[:, family.variables[:-1]]
        shape = h.shape[:-1] + self.shape
        nothing = shifts.new_zeros(shape), h.new_zeros(shape, dtype=torch.bool)
        return Conditioned(self, parameters, self.by_root(flat), *nothing)


class Conditioned(Prescribed):
    """`parameters` is [rows, inputs, units, size]. Observed entries come back untouched."""

    def __init__(
        self, head: Circuit, parameters: Tensor, root: Tensor, values: Tensor, observed: Tensor
    ) -> None:
        self.head, self.parameters, self.root = head, parameters, root
        self.values, self.observed, self.engine = values, observed, head.circuit.engine
        self.family = self.engine.plan.families[0]
        self.variables = self.engine.index(self.family.variables[:-1])
        super().__init__(values.shape[: -len(head.shape)], head.shape, validate_args=False)

    def given(self, value: Any, observed: Any = None) -> "Conditioned":
        """The distribution of the rest: what is NaN, or False in `observed`."""
        values, seen = self._joined(value, observed)
        if values.shape != self.values.shape:
            raise ValueError(f"value has shape {list(values.shape)}, not {list(self.values.shape)}")
        return Conditioned(self.head, self.parameters, self.root, values, seen)

    def log_prob(self, value: Any, observed: Any = None) -> Tensor:
        """What is NaN, or False in `observed`, is summed out."""
        values, seen = self._joined(value, observed)
        batch = values.shape[: -len(self.event_shape)]
        if not values.numel():
            return self.root.new_zeros(batch)
        codes = self._codes(seen, self.observed.expand_as(seen))
        logs = _Walked.apply(
            self.engine, codes, self._densities(values, seen), *self.engine.stacks[:-1]
        )
        return logs.view(batch).to(self.root.dtype)

    @torch.no_grad()
    def marginals(self) -> Distribution:
        """Each variable's own posterior, a mixture of its leaves. It is for the unobserved."""
        flows = self.engine.input_flows(self._walk())[self.family.stack][:-1].permute(2, 0, 1)
        inputs = self.engine.index(self.family.inputs_by_variable()[:-1])
        is_real, inputs = inputs >= 0, inputs.maximum(inputs[:, :1])
        weights = flows[:, inputs] * is_real[..., None]
        shape = (*self.values.shape, weights[0, 0].numel())
        parameters = self.parameters[:, inputs].reshape(*shape, -1)
        return stable.Mixture(
            weights.reshape(shape).log(), self.head.family.distribution(parameters)
        )

    @property
    def mean(self) -> Tensor:
        return torch.where(self.observed, self.values, self.marginals().mean)

    @property
    def variance(self) -> Tensor:
        return self.marginals().variance.masked_fill(self.observed, 0)

    @property
    def mode(self) -> Tensor:
        """Approximate: a greedy decoding."""
        return self._filled(torch.Size(), greedy=True)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._filled(sample_sizes(sample_shape), greedy=False)

    @torch.no_grad()
    def _filled(self, sample_shape: torch.Size, greedy: bool) -> Tensor:
        engine, count = self.engine, len(self.parameters)
        if not count * sample_shape.numel():
            return self.root.new_empty(self._extended_shape(sample_shape))
        rows = torch.arange(count, device=engine.device).repeat(sample_shape.numel())
        hidden = self.observed.new_ones(len(rows), engine.plan.variables)
        units = engine.back_end.choose(
            engine.plan, engine.stacks, Choice(hidden, self._walk(), rows, greedy)
        )
        chosen = units[engine.index(self.family.regions[:-1])]
        inputs, draws = (chosen != UNUSED).nonzero(as_tuple=True)
        leaves = self.head.family.distribution(
            self.parameters[rows[draws], inputs, chosen[inputs, draws]]
        )
        filled = self.root.new_empty(len(rows), self.event_shape.numel())
        filled[draws, self.variables[inputs]] = (leaves.mode if greedy else leaves.sample()).to(
            filled
        )
        return torch.where(
            self.observed, self.values, filled.view(self._extended_shape(sample_shape))
        )

    def _joined(self, value: Any, observed: Any) -> tuple[Tensor, Tensor]:
        value = broadcast_value(value, self.values.shape, self.values.device).to(self.values)
        if value.shape[-self.values.ndim :] != self.values.shape:
            raise ValueError(f"value of shape {list(value.shape)} has more rows than the features")
        seen, leaf = (
            broadcast_mask(observed, value) & ~value.isnan() | self.observed,
            self.head.family,
        )
        value = torch.where(self.observed, self.values, value)
        if not leaf.contains(value[seen]).all():
            raise ValueError(f"{leaf} takes only {leaf.describe_support()}")
        return leaf.filled(value, seen), seen

    def _codes(self, *views: Tensor) -> Tensor:
        seen = torch.stack(views).reshape(len(views), -1, self.event_shape.numel())
        return nn.functional.pad(torch.where(seen, 0, UNOBSERVED), (0, 1)).int().mT

    def _densities(self, values: Tensor, seen: Tensor) -> Tensor:
        """[inputs, units, copies times rows]."""
        leaf, rows = self.head.family, len(self.parameters)
        x = leaf.filled(values, seen).reshape(-1, rows, self.event_shape.numel())[
            ..., self.variables, None
        ]
        logs = leaf.distribution(self.parameters).log_prob(x)
        logs = torch.cat([logs, self.root[:, None].expand(len(x), -1, -1, -1)], 2)
        wide = self.engine.wide
        return logs.flatten(0, 1).permute(1, 2, 0).to(wide).clamp(min=log_zero(wide))

    def _walk(self) -> Walk:
        densities = self._densities(self.values, self.observed)
        walk = _upward(self.engine, self._codes(self.observed), densities)
        refuse_impossible(walk.log_values[0], range(len(self.parameters)))
        return walk


def _upward(engine: Engine, codes: Tensor, densities: Tensor) -> Walk:
    evidence = Evidence(codes, {engine.plan.families[0].stack: densities.detach()})
    walk = engine.back_end(engine.plan, engine.stacks, evidence, True)
    refuse_nan(walk.log_values)
    return walk


class _Walked(torch.autograd.Function):
    """The first view given the second, differentiable by the log-densities and the weights."""

    @staticmethod
    def forward(
        ctx: Any, engine: Engine, codes: Tensor, densities: Tensor, *stacks: Tensor
    ) -> Tensor:
        ctx.engine, ctx.walk = engine, _upward(engine, codes, densities)
        ctx.save_for_backward(codes, densities, *stacks)
        return conditional(ctx.walk.log_values, slice(0, codes.shape[2]))

    @staticmethod
    @first_derivatives_only
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        codes, densities, *stacks = ctx.saved_tensors
        walk = ctx.walk if ctx.walk.intact else _upward(ctx.engine, codes, densities)
        totals = [torch.zeros_like(stack) for stack in stacks]
        flows = walk.downward(conditional_seeds(slopes, 2), dict(enumerate(map(Gradient, totals))))
        return None, None, flows[len(stacks)].to(densities), *totals


@dataclass(frozen=True)
class _Handed(Leaf):
    """Holds a family's parameters, and tells the walks not to evaluate it themselves."""

    family: Leaf

    @property
    def size(self) -> int:
        return self.family.size

    def initial(self, noise: Tensor) -> Tensor:
        return self.family.initial(noise)

    def distribution(self, parameters: Tensor) -> Distribution:
        return self.family.distribution(parameters)


def _with_one_more_variable(graph: RegionGraph) -> RegionGraph:
    added = len(graph.leaves)

    def moved(region: int) -> int:
        return region + (region >= added)

    inner = [tuple((moved(left), moved(right)) for left, right in pairs) for pairs in graph.inner]
    top = ((moved(graph.regions - 1), added),)
    return RegionGraph((graph.variables + 1,), (*graph.leaves, (graph.variables,)), (*inner, top))
