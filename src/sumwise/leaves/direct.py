"""Any of torch's families, from the constraints on its parameters."""

import functools
import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints, transform_to

from sumwise.checks import whole_number
from sumwise.distributions import stable
from sumwise.leaves.base import Leaf

# Where a family takes one of several parameters, these give way to the first that it has.
ALTERNATIVES = {"logits": {"probs"}, "scale_tril": {"covariance_matrix", "precision_matrix"}}
STABLE: dict[type, type] = {
    distributions.Normal: stable.Normal,
    distributions.Gumbel: stable.Gumbel,
    distributions.Categorical: stable.Categorical,
}


@dataclass(frozen=True)
class Direct(Leaf):
    """`family` is a class of torch.distributions, or its name.

    `length` is that of its vector parameters, if it has any, and `fixed` holds those that are not
    learned, such as a binomial's `total_count`.
    """

    family: Any
    length: int | None = None
    fixed: Any = ()

    def __post_init__(self) -> None:
        kind = (
            getattr(distributions, self.family, None)
            if isinstance(self.family, str)
            else self.family
        )
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"{self.family!r} is not a class of torch.distributions")
        is_torchs = getattr(distributions, kind.__name__, None) is kind
        object.__setattr__(self, "family", kind.__name__ if is_torchs else kind)
        object.__setattr__(self, "fixed", tuple(sorted(dict(self.fixed).items())))
        if not _learned(self):
            raise ValueError(f"{kind.__name__} has no parameter left to learn")

    @property
    def kind(self) -> Any:
        return getattr(distributions, self.family) if isinstance(self.family, str) else self.family

    @property
    def size(self) -> int:
        return sum(shape.numel() for _, _, shape in _learned(self))

    def distribution(self, parameters: Tensor) -> Distribution:
        if self.family == "Poisson":
            return stable.Poisson(parameters.squeeze(-1))
        learned, arguments = _learned(self), dict(self.fixed)
        if self.length is None:
            raws: Any = parameters.unbind(-1)
        else:
            pieces = parameters.split([shape.numel() for _, _, shape in learned], -1)
            raws = (
                p.reshape(p.shape[:-1] + s) for p, (_, _, s) in zip(pieces, learned, strict=True)
            )
        for (name, constrained, _), raw in zip(learned, raws, strict=True):
            arguments[name] = constrained(raw)
        return (STABLE.get(self.kind) or stable.guarded(self.kind))(**arguments, validate_args=True)

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return _support(self)[0]

    @property
    def bounds(self) -> tuple[float, float]:
        return _support(self)[1:]

    def filled(self, x: Tensor, observed: Tensor) -> Tensor:
        low, high = self.bounds
        is_bounded = high - low < torch.inf and not self.discrete
        return torch.where(observed, x, (low + high) / 2 if is_bounded else min(max(low, 1), high))


@functools.cache
def _learned(leaf: Direct) -> list[tuple[str, Any, torch.Size]]:
    """Each parameter's name, its map from the real numbers, and its shape."""
    kind, fixed = leaf.kind, dict(leaf.fixed)
    if not isinstance(kind.arg_constraints, dict):
        raise ValueError(f"the parameters of {kind.__name__} constrain each other; subclass Leaf")
    taken = inspect.signature(kind).parameters
    if unknown := fixed.keys() - taken.keys():
        raise ValueError(f"{kind.__name__} has no parameter {unknown.pop()}")
    names = kind.arg_constraints.keys() & taken.keys()
    for first, others in ALTERNATIVES.items():
        if first in names:
            names -= others | ({first} if others & fixed.keys() else set())
    learned = []
    for name in sorted(names - fixed.keys()):
        constraint = kind.arg_constraints[name]
        if constraint.event_dim and leaf.length is None:
            raise ValueError(f"{kind.__name__} needs length, the size of its {name}")
        shape = [whole_number("length", leaf.length) for _ in range(constraint.event_dim)]
        learned.append((name, _onto(constraint, f"{kind.__name__}'s {name}"), torch.Size(shape)))
    return learned


def _onto(constraint: Any, what: str) -> Any:
    inner = getattr(constraint, "base_constraint", constraint)
    if inner is constraints.real:
        return lambda raw: raw
    if inner in (constraints.positive, constraints.nonnegative):  # an exponential would overflow
        return stable.positive
    try:
        return transform_to(constraint)
    except NotImplementedError:
        raise ValueError(f"{what} cannot be learned; give it a fixed value") from None


@functools.cache
def _support(leaf: Direct) -> tuple[bool, float, float]:
    found = set()
    for raw in (0.0, 1.0):
        example = leaf.distribution(torch.full([leaf.size], raw, device="cpu"))
        support: Any = example.support
        if example.event_shape:
            raise ValueError(f"{leaf} is not a distribution of one number")
        ends = (0, 1) if support is constraints.boolean else (-torch.inf, torch.inf)
        low = float(getattr(support, "lower_bound", ends[0]))
        high = float(getattr(support, "upper_bound", ends[1]))
        if not support.is_discrete:  # at the very ends, a density may be infinite
            low, high = low + (1e-37 if low == 0 else 1e-7), high - 1e-7
        found.add((support.is_discrete, low, high))
    if len(found) > 1:
        raise ValueError(f"the support of {leaf} depends on its parameters, so it cannot be a leaf")
    return found.pop()
