"""Optimisers whose updates happen inside the downward walk, so no gradient is ever stored."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import torch
from torch import Tensor

from sumwise.circuit.engine import Engine
from sumwise.kernels.sinks import LEAST_FLOW, AdamStep, EMStep, UnitFlows
from sumwise.kernels.weights import zeros_like
from sumwise.leaves import ExponentialLeaf, Leaf
from sumwise.objectives import Objective

State = dict[str, Tensor]


@dataclass(frozen=True)
class Optimizer(ABC):
    """With `anneal`, `lr` falls linearly, and reaches zero as the epochs or the minutes run out."""

    lr: float
    anneal: bool = False

    copies: ClassVar[int] = 0  # of the parameters, in its state
    most_lr: ClassVar[float] = math.inf

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type is float:  # not a NumPy scalar or a tensor
                object.__setattr__(self, field.name, float(getattr(self, field.name)))
        if not (0 < self.lr <= self.most_lr and math.isfinite(self.lr)):
            limit = "" if self.most_lr == math.inf else f" and at most {self.most_lr:g}"
            raise ValueError(f"lr must be above 0{limit}, not {self.lr}")

    def check(self, engine: Engine, objective: Objective) -> None:  # noqa: B027
        """Refuses a job that this optimiser cannot do."""

    @abstractmethod
    def start(self, engine: Engine) -> State: ...

    @abstractmethod
    def sinks(self, engine: Engine, state: State, step: int, lr: float) -> dict[int, Any]:
        """The update of each stack that is not frozen, for the step counted from 1."""

    @abstractmethod
    def summarise_leaves(self, leaf: Leaf, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        """What a family that is not a table needs from these rows. It adds up over rows."""

    @abstractmethod
    def update_leaves(self, leaf: Leaf, parameters: Tensor, summary: Tensor, sink: Any) -> None: ...


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam on the logits. Weight decay is decoupled, and spares the leaves."""

    lr: float = 0.05
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    copies = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "betas", tuple(map(float, self.betas)))
        if not (all(0 <= b < 1 for b in self.betas) and self.eps > 0 and self.weight_decay >= 0):
            raise ValueError(
                "Adam needs betas in [0, 1), eps above 0 and weight_decay of 0 or more"
            )
        if self.lr * self.weight_decay >= 1:
            raise ValueError("lr times weight_decay must be below 1")

    def start(self, engine: Engine) -> State:
        return {
            f"{name}.{place}": zeros_like(stack)
            for place, stack in _trained(engine)
            for name in ("mean", "square")
        }

    def sinks(self, engine: Engine, state: State, step: int, lr: float) -> dict[int, Any]:
        beta1, beta2 = self.betas
        spread_bias = math.sqrt(1 - beta2**step)
        return {
            place: AdamStep(
                state[f"mean.{place}"],
                state[f"square.{place}"],
                step_size=lr * spread_bias / (1 - beta1**step),
                epsilon=self.eps * spread_bias,
                rate1=1 - beta1,
                rate2=1 - beta2,
                retain=1 - lr * self.weight_decay * (place < len(engine.plan.shapes)),
            )
            for place, _ in _trained(engine)
        }

    def summarise_leaves(self, leaf: Leaf, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        return leaf.slopes(parameters.to(x.dtype), x, flows.to(x.dtype))

    def update_leaves(self, leaf: Leaf, parameters: Tensor, summary: Tensor, sink: Any) -> None:
        # An outlier's gradient must not overflow when squared.
        stride = leaf.stride(parameters)
        gradient = (summary * stride).clamp(-1e15, 1e15).to(parameters.dtype)
        parameters += stride * sink.change(gradient)


@dataclass(frozen=True)
class EM(Optimizer):
    """Stochastic EM: each batch moves every unit `lr` of the way to its best fit to that batch.

    With `lr=1` and `batch_size=None` this is full-batch EM, which never lowers the likelihood.
    """

    lr: float = 0.05

    most_lr = 1.0

    def check(self, engine: Engine, objective: Objective) -> None:
        if not objective.is_likelihood:
            raise ValueError("EM maximises the likelihood only; use Adam with this objective")
        if engine.plan.reweighted:
            raise ValueError("EM has no closed-form step for reweighted sums; use Adam")
        for _, leaf in (*engine.formula_families, *engine.computed_tables):
            if not isinstance(leaf, ExponentialLeaf):
                raise ValueError(f"EM has no closed-form step for {leaf}; use Adam")

    def start(self, engine: Engine) -> State:
        return {}

    def sinks(self, engine: Engine, state: State, step: int, lr: float) -> dict[int, Any]:
        return {place: EMStep(lr) for place, _ in _trained(engine)}

    def summarise_leaves(self, leaf: Leaf, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        assert isinstance(leaf, ExponentialLeaf)
        return flows.to(x.dtype) @ torch.stack([torch.ones_like(x), *leaf.statistics(x)], 2)

    def update_leaves(self, leaf: Leaf, parameters: Tensor, summary: Tensor, sink: Any) -> None:
        assert isinstance(leaf, ExponentialLeaf)
        expected = leaf.expected(parameters.to(summary.dtype))
        current = torch.stack([torch.ones_like(expected[0]), *expected], 2)
        mass, *totals = sink.blend(current, summary, summary[..., :1]).unbind(2)
        updated = leaf.matching([total / mass for total in totals])
        moves = (mass[..., None] > LEAST_FLOW) & parameters.isfinite()
        parameters.copy_(torch.where(moves, updated, parameters))


@dataclass(frozen=True)
class FlowEM(EM):
    """EM weighted by flow (Anemone): a unit that the batch hardly used hardly moves.

    Weights go in proportion to (1 - lr) * usage * weights + lr * flows + prior / inputs. Usage is
    the unit's flow when nothing is observed, and flows are averaged under `momentum`.
    """

    lr: float = 0.4
    momentum: float = 0.9
    prior: float = 1e-6

    copies = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 <= self.momentum < 1 and self.prior >= 0):
            raise ValueError("FlowEM needs momentum in [0, 1) and a prior of 0 or more")

    def start(self, engine: Engine) -> State:
        state = {f"average.{place}": zeros_like(stack) for place, stack in _trained(engine)}
        for family, leaf in engine.formula_families:
            assert isinstance(leaf, ExponentialLeaf)
            stack = engine.stacks[family.stack].detach()
            shape = (*stack.shape[:2], 1 + len(leaf.expected(stack)))
            state[f"average.{family.stack}"] = stack.new_zeros(shape, dtype=engine.wide)
        return state

    def sinks(self, engine: Engine, state: State, step: int, lr: float) -> dict[int, Any]:
        nothing = torch.zeros(1, 1, engine.plan.variables, dtype=torch.bool, device=engine.device)
        walk = engine.upward(nothing[0].int(), nothing, keep=True)
        usage = {
            place: engine.stacks[place].new_empty(*shape[:2], 1)
            for place, shape in enumerate(engine.plan.shapes)
        }
        counters = {place: UnitFlows(total) for place, total in usage.items()}
        flows = walk.downward(torch.ones_like(walk.log_values), counters, every_input=True)
        usage |= {place: engine.for_each_matrix(flow) for place, flow in flows.items()}
        freshness = (1 - self.momentum) / (1 - self.momentum**step)
        return {
            place: EMStep(lr, self.prior, freshness, usage[place], state[f"average.{place}"])
            for place, _ in _trained(engine)
        }


NAMED: dict[str, type[Adam | EM]] = {"adam": Adam, "em": EM, "flow-em": FlowEM}


def resolved(optimizer: str | Optimizer) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str) or optimizer not in NAMED:
        raise ValueError(
            f"optimizer must be one of {', '.join(NAMED)}, or sw.Adam, sw.EM or sw.FlowEM, not "
            f"{optimizer!r}; a torch optimiser goes in a loop of your own"
        )
    return NAMED[optimizer]()


def _trained(engine: Engine) -> list[tuple[int, Tensor]]:
    return [(place, stack) for place, stack in enumerate(engine.stacks) if stack.requires_grad]
