"""The distribution of a first-order conditional random field."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import constraints

from sumwise.chains import cpu
from sumwise.chains.lattice import Lattice
from sumwise.circuit.inputs import as_tensor, broadcast_value, sample_sizes
from sumwise.distributions.base import Prescribed


class LinearChain(Prescribed):
    """p(tags) is in proportion to exp(the sum of their emissions and of their transitions).

    `emissions` is [rows, steps, tags], and `transitions` [from, to] or [rows, steps - 1, from, to].
    Minus infinity forbids a tag or a transition. Whatever lies past a row's length is ignored,
    and is zero in answers.

    >>> chain = LinearChain(torch.zeros(1, 3, 2), torch.eye(2).log())
    >>> chain.log_prob(torch.tensor([[1, 1, 1]])).exp()
    tensor([0.5000])
    """

    def __init__(self, emissions: Any, transitions: Any, lengths: Any = None) -> None:
        emissions, transitions = (
            as_tensor(emissions, "emissions"),
            as_tensor(transitions, "transitions"),
        )
        if emissions.ndim < 2 or 0 in emissions.shape[-2:] or not emissions.is_floating_point():
            raise ValueError(
                f"emissions must be floats of shape [rows, steps, tags], not {emissions.dtype} "
                f"of shape {list(emissions.shape)}"
            )
        batch, (steps, tags) = emissions.shape[:-2], emissions.shape[-2:]
        super().__init__(batch, torch.Size([steps]), validate_args=False)
        self.dtype, self.tags = emissions.dtype, tags
        self.lengths = checked_lengths(lengths, batch, steps, emissions.device, least=0)
        parts = (
            emissions.reshape(-1, steps, tags),
            self._by_row_and_step(transitions.to(emissions.device)),
        )
        parts = parts[0].clone(), parts[1].clone()  # an optimiser may change the originals
        kind = cpu.CpuLattice if emissions.is_cpu else Lattice
        self._lattice = kind(*parts, self.lengths.flatten().contiguous())
        if not all(part.detach().max() < torch.inf for part in parts if part.numel()):
            self._lattice = kind(*self._without_padding(), self._lattice.lengths)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(0, self.tags - 1), 1)

    @property
    def log_partition(self) -> Tensor:
        """Minus infinity for a row that has no allowed path."""
        return self._lattice.totals(self._free()).view(self.batch_shape).to(self.dtype)

    def log_prob(self, value: Any) -> Tensor:
        """A tag below zero is unobserved, and is summed out."""
        tags, shape = self._checked(value)
        totals = self._lattice.totals(torch.cat([self._free(), tags]))
        self._refuse_impossible(totals[0])
        return (totals[1:] - totals[0]).view(shape).to(self.dtype)

    def given(self, value: Any) -> "LinearChain":
        """The distribution of whole paths that agree with the tags that are not below zero."""
        tags, shape = self._checked(value)
        lattice, rows = self._lattice, self.batch_shape.numel()
        emissions = lattice.clamped(tags).view(*shape, *lattice.emissions.shape[1:])
        transitions = lattice.transitions.expand(rows, -1, -1, -1).unflatten(
            0, (*self.batch_shape, 1)
        )
        is_fixed = lattice.transitions.shape[:2] == (1, 1)
        return LinearChain(
            emissions,
            lattice.transitions[0, 0] if is_fixed else transitions.squeeze(-4),
            self.lengths,
        )

    def marginals(self) -> Tensor:
        """[rows, steps, tags]: the probability of each tag at each step."""
        nodes, totals = self._lattice.marginals()
        self._refuse_impossible(totals)
        return nodes.view(*self.batch_shape, *nodes.shape[1:]).to(self.dtype)

    def entropy(self) -> Tensor:
        self._refuse_impossible(self.log_partition.detach().flatten())
        return self._lattice.entropy().view(self.batch_shape).to(self.dtype)

    @property
    def mode(self) -> Tensor:
        """Exact, by Viterbi's recursion."""
        paths, totals = self._lattice.best()
        self._refuse_impossible(totals)
        return paths.view(self._extended_shape())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        sample_shape = sample_sizes(sample_shape)
        self._refuse_impossible(self.log_partition.detach().flatten())
        return self._lattice.paths(sample_shape.numel()).view(self._extended_shape(sample_shape))

    def _by_row_and_step(self, transitions: Tensor) -> Tensor:
        batch, square = self.batch_shape, (self.tags, self.tags)
        if transitions.shape == square:
            return transitions[None, None]
        wanted = (*batch, self.event_shape[0] - 1, *square)
        sizes = zip(transitions.shape[::-1], wanted[::-1], strict=False)
        has_its_axes = 4 <= transitions.ndim <= len(wanted) or transitions.ndim == len(wanted)
        if (
            not has_its_axes
            or transitions.shape[-2:] != square
            or any(a not in (1, b) for a, b in sizes)
        ):
            raise ValueError(
                f"transitions must have shape {list(square)} or {list(wanted)}, "
                f"not {list(transitions.shape)}"
            )
        own = transitions.shape[-3:]
        if not own[0]:  # one step has no transition
            return transitions.new_zeros(1, 1, *square) + transitions.sum()
        is_shared = transitions.shape[:-3].numel() == 1
        return (transitions if is_shared else transitions.expand(*batch, *own)).reshape(-1, *own)

    def _without_padding(self) -> tuple[Tensor, Tensor]:
        """NaN is allowed only past a row's end."""
        lattice, is_real = self._lattice, self._lattice.is_real[..., None]
        parts = [torch.where(is_real, lattice.emissions, 0), lattice.transitions]
        if lattice.transitions.shape[:2] != (1, 1):
            parts[1] = torch.where(is_real[:, 1:, None], lattice.transitions, 0)
        if not all((part < torch.inf).all() for part in parts):
            raise ValueError("the emissions or the transitions include NaN or plus infinity")
        return parts[0], parts[1]

    def _free(self) -> Tensor:
        return self.lengths.new_full((1, *self._lattice.emissions.shape[:2]), -1)

    def _checked(self, value: Any) -> tuple[Tensor, torch.Size]:
        """[copies, rows, steps] tags, and the shape of an answer."""
        value = broadcast_value(value, self._extended_shape(), self.lengths.device)
        if value.is_floating_point():
            raise TypeError(f"tags must be integers, not {value.dtype}")
        shape, rows = value.shape[:-1], self.batch_shape.numel()
        if shape[len(shape) - len(self.batch_shape) :] != self.batch_shape:
            raise ValueError(f"tags of shape {list(value.shape)} have more rows than the chain")
        tags = value.long().reshape(shape.numel() // max(rows, 1), rows, self.event_shape[0])
        tags = torch.where(self._lattice.is_real, tags, -1)
        if tags.numel() and tags.max() >= self.tags:
            raise ValueError(f"there is a tag {int(tags.max())}, but only {self.tags} tags")
        return tags, shape

    @staticmethod
    def _refuse_impossible(totals: Tensor) -> None:
        if totals.isneginf().any():
            raise ValueError(f"row {int(totals.isneginf().nonzero()[0])} has no allowed path")


def checked_lengths(
    lengths: Any, batch: torch.Size, steps: int, device: torch.device, least: int = 1
) -> Tensor:
    """Of shape `batch`; None stands for all the steps."""
    if lengths is None:
        return torch.full(batch, steps, device=device)
    given = as_tensor(lengths, "lengths").to(device)
    if given.is_floating_point() or given.dtype == torch.bool:
        raise TypeError(f"lengths must be integers, not {given.dtype}; sum a mask to get them")
    if given.numel() and not least <= given.min() <= given.max() <= steps:
        raise ValueError(f"lengths must be from {least} to {steps}")
    try:
        return given.long().expand(batch)
    except RuntimeError:
        raise ValueError(f"lengths has shape {list(given.shape)}, not {list(batch)}") from None
