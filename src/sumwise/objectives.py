"""What training maximises: the likelihood, or conditional likelihoods drawn at random."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sumwise.checks import whole_number
from sumwise.circuit import Circuit
from sumwise.circuit.inputs import checked
from sumwise.circuit.likelihood import log_probability
from sumwise.patches import Sampler


class Term(NamedTuple):
    """`weight` * log p(target | given). Masks are flat: [variables], or [rows, variables]."""

    target: Tensor
    given: Tensor | None = None
    weight: float = 1.0

    def views(self, observed: Tensor) -> Tensor:
        """What the two sides of the conditional observe, in rows that have holes of their own."""
        if self.given is None:
            return (observed & self.target.to(observed.device))[None]
        sides = (self.target | self.given, self.given)
        return torch.stack([observed & side.to(observed.device) for side in sides])


class Objective(ABC):
    """Calling one gives [rows] differentiable values to maximise, for your own training loop."""

    is_likelihood = False  # EM can maximise nothing else

    @abstractmethod
    def draw(self, shape: Sequence[int], rows: int, generator: torch.Generator | None) -> Term:
        """One batch's term. Its expectation is the objective."""

    def at(self, step: int) -> "Objective":
        """The objective for this step of a run, where draws depend on each other."""
        return self

    def __call__(
        self, model: Circuit, x: Any, observed: Any = None, generator: torch.Generator | None = None
    ) -> Tensor:
        return _total(model, x, observed, [self.draw(model.event_shape, len(x), generator)])


@dataclass(frozen=True)
class MaximumLikelihood(Objective):
    """log p(x), or of as much of x as is observed."""

    is_likelihood = True

    def draw(self, shape: Sequence[int], rows: int, generator: torch.Generator | None) -> Term:
        return Term(torch.ones(math.prod(shape), dtype=torch.bool))


@dataclass(frozen=True)
class Conditional(Objective):
    """log p(patch | rest), with one patch from `sampler` for each batch."""

    sampler: Sampler

    def __post_init__(self) -> None:
        if not isinstance(self.sampler, Sampler):
            raise TypeError(
                f"expected a sampler such as sw.patches.Uniform(8), not {self.sampler!r}"
            )

    def draw(self, shape: Sequence[int], rows: int, generator: torch.Generator | None) -> Term:
        patch = self.sampler.sample(shape, generator).flatten()
        return Term(patch, ~patch)

    def at(self, step: int) -> "Conditional":
        return Conditional(self.sampler.at(step))


@dataclass(frozen=True)
class Blend(Objective):
    """`share` of an objective plus 1 - `share` of the likelihood. Each batch draws one of them."""

    objective: Objective
    share: float = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.objective, Objective):
            raise TypeError(f"expected an objective from sw.objectives, not {self.objective!r}")
        if not 0 <= self.share <= 1:
            raise ValueError(f"share must be from 0 to 1, not {self.share}")

    def draw(self, shape: Sequence[int], rows: int, generator: torch.Generator | None) -> Term:
        is_own = torch.rand((), generator=generator) < self.share
        return (self.objective if is_own else MaximumLikelihood()).draw(shape, rows, generator)

    def at(self, step: int) -> "Blend":
        return Blend(self.objective.at(step), self.share)


@dataclass(frozen=True, init=False)
class Composite(Objective):
    """The sum of weight * log p(x[A] | x[B]) over pairs (A, B) of flat variable numbers.

    B may be empty. Each batch draws one pair, in proportion to its weight.
    """

    pairs: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
    weights: tuple[float, ...]

    def __init__(
        self,
        pairs: Iterable[tuple[Iterable[int], Iterable[int]]],
        weights: Iterable[float] | None = None,
    ) -> None:
        def numbers(variables: Iterable[int]) -> tuple[int, ...]:
            return tuple(sorted({whole_number("a variable", number, 0) for number in variables}))

        listed = tuple((numbers(target), numbers(given)) for target, given in pairs)
        shares = (1.0,) * len(listed) if weights is None else tuple(map(float, weights))
        if not listed or len(shares) != len(listed) or not all(0 < w < math.inf for w in shares):
            raise ValueError("a composite likelihood needs pairs, and a positive weight for each")
        for number, (target, given) in enumerate(listed):
            if not target or set(target) & set(given):
                raise ValueError(f"pair {number} needs a non-empty A that shares nothing with B")
        object.__setattr__(self, "pairs", listed)
        object.__setattr__(self, "weights", shares)

    def draw(self, shape: Sequence[int], rows: int, generator: torch.Generator | None) -> Term:
        number = int(torch.multinomial(torch.tensor(self.weights), 1, generator=generator))
        return self._term(shape, number, sum(self.weights))

    def exact(self, model: Circuit, x: Any, observed: Any = None) -> Tensor:
        """The whole sum, at a pass for each pair."""
        terms = (self._term(model.event_shape, *pair) for pair in enumerate(self.weights))
        return _total(model, x, observed, terms)

    def _term(self, shape: Sequence[int], number: int, weight: float) -> Term:
        masks = torch.zeros(2, math.prod(shape), dtype=torch.bool)
        largest = max(side[-1] for pair in self.pairs for side in pair if side)
        if largest >= masks.shape[1]:
            raise ValueError(f"a pair has variable {largest}, but there are only {masks.shape[1]}")
        for mask, variables in zip(masks, self.pairs[number], strict=True):
            mask[list(variables)] = True
        return Term(masks[0], masks[1] if masks[1].any() else None, weight)


@dataclass(frozen=True)
class Pseudolikelihood(Objective):
    """The sum over variables of log p(variable | all the others). Each row draws one variable."""

    def draw(self, shape: Sequence[int], rows: int, generator: torch.Generator | None) -> Term:
        count = math.prod(shape)
        target = torch.randint(count, (rows, 1), generator=generator) == torch.arange(count)
        return Term(target, ~target, count)

    def exact(self, model: Circuit, x: Any, observed: Any = None) -> Tensor:
        """The whole sum, at a pass for each variable."""
        variables = torch.arange(model.structure.variables)
        return _total(model, x, observed, (Term(variables == v, variables != v) for v in variables))


def _total(model: Circuit, x: Any, observed: Any, terms: Iterable[Term]) -> Tensor:
    engine = model.engine
    values, mask = checked(engine, x, observed)
    total = torch.zeros(len(values), dtype=engine.wide, device=engine.device)
    for term in terms:
        total = total + term.weight * log_probability(engine, values, term.views(mask))
    return total.to(engine.dtype)
