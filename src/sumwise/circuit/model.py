"""The Einsum Network."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sumwise.checks import fits_in_memory, whole_number, whole_numbers
from sumwise.circuit.choose import draws_in_blocks, fill
from sumwise.circuit.engine import Engine
from sumwise.circuit.initial import centre_leaves, standard_normal
from sumwise.circuit.inputs import checked
from sumwise.circuit.likelihood import log_probability
from sumwise.circuit.posterior import Posterior, value_dtype
from sumwise.circuit.restricted import Restricted, restricted
from sumwise.kernels.eager import eager
from sumwise.kernels.plan import Plan
from sumwise.kernels.walk import Choice
from sumwise.kernels.weights import FLOOR, zeros_like
from sumwise.leaves import Categorical, Leaf, TabulatedLeaf
from sumwise.storage import tensors
from sumwise.structures import RegionGraph

FORMAT_VERSION = 2
LAYERS = ("tucker", "cp")


class Circuit(nn.Module):
    """A smooth and decomposable probabilistic circuit, with `units` distributions in each region.

    `leaves` is one family, or one for each variable. A "tucker" layer mixes all products of two
    regions' units; a "cp" layer mixes each region's units and multiplies them pair by pair. A
    region with several partitions mixes those, and the root's units are mixed last.

    `units` may list a number for each level, from the leaves up; the last serves all higher ones.
    `tied` shares weights and leaves between regions that are built alike, and `reweighted` then
    gives each sum its own `offsets` to the shared logits.

    Weights are softmaxes over the last axis of `root`, `sums` and `mixing`, with a floor of 1e-10.
    `exact_zeros` drops the floor, so that a logit of -inf rules an input out; such a model is
    evaluated in log space, which is slower.

    >>> import sumwise as sw
    >>> model = sw.Circuit(sw.structures.chain(3), sw.leaves.Bernoulli(), units=4)
    >>> model.log_prob(model.sample(5)).shape
    torch.Size([5])
    """

    def __init__(
        self,
        structure: RegionGraph,
        leaves: Leaf | Sequence[Leaf],
        units: int | Sequence[int] = 32,
        layer: str = "tucker",
        *,
        tied: bool = False,
        reweighted: bool = False,
        exact_zeros: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(structure, RegionGraph):
            raise TypeError(f"structure must be a RegionGraph, not {type(structure).__name__}")
        if layer not in LAYERS:
            raise ValueError(f"layer must be 'tucker' or 'cp', not {layer!r}")
        if reweighted and not tied:
            raise ValueError("reweighted needs tied=True: untied weights have nothing to gain")
        self.tied, self.reweighted = bool(tied), bool(reweighted)
        self.structure, self.layer, self.exact_zeros = structure, layer, bool(exact_zeros)
        widths = whole_numbers("units", units)
        self.units = widths[0] if len(set(widths)) == 1 else widths
        self.leaves = _one_per_variable(leaves, structure.variables)
        self.metadata: dict[str, Any] = {}  # saved with the model, as JSON
        numbers = {leaf: number for number, leaf in enumerate(dict.fromkeys(self.leaves))}
        self._families = tuple(numbers)
        self._plan = plan = Plan(
            structure,
            [numbers[leaf] for leaf in self.leaves],
            [type(leaf) is Categorical or isinstance(leaf, TabulatedLeaf) for leaf in numbers],
            widths,
            tucker=layer == "tucker",
            floor=0.0 if exact_zeros else FLOOR,
            tied=self.tied,
            reweighted=self.reweighted,
        )
        shapes = plan.shapes + [
            (1 if tied else len(family.variables), plan.leaf_units, leaf.size)
            for family, leaf in zip(plan.families, numbers, strict=True)
        ]
        self._shapes = shapes
        dtype, device = torch.get_default_dtype(), torch.get_default_device()
        if device.type == "cpu":
            count = sum(map(math.prod, shapes))
            what = f"a model of {count:,} parameters"
            fits_in_memory(what, count * dtype.itemsize, "use fewer units or a smaller structure")
        stacks = [standard_normal(shape, dtype, device) for shape in shapes]
        sums, noises = stacks[1 : plan.first_mixing], stacks[len(plan.shapes) :]
        self.root = nn.Parameter(stacks[0])
        self.sums = nn.Parameter(sums[0]) if isinstance(self.units, int) else nn.ParameterList(sums)
        self.mixing = nn.ParameterList(stacks[plan.first_mixing : plan.first_offsets])
        offsets = stacks[plan.first_offsets : len(plan.shapes)]
        self.offsets = nn.ParameterList(stack.zero_() for stack in offsets)
        if device.type != "meta":  # where arithmetic would import much of torch, for nothing
            noises = [leaf.initial(noise) for leaf, noise in zip(numbers, noises, strict=True)]
        self.leaf_parameters = nn.ParameterList(noises)

    @property
    def event_shape(self) -> torch.Size:
        return torch.Size(self.structure.shape)

    @property
    @eager  # older compilers fail on a ParameterList
    def engine(self) -> Engine:
        """The inner workings, for the trainer and the objectives."""
        sums = self.sums if isinstance(self.sums, nn.ParameterList) else [self.sums]
        stacks = (self.root, *sums, *self.mixing, *self.offsets, *self.leaf_parameters)
        if (shapes := [stack.shape for stack in stacks]) != self._shapes:
            raise ValueError(
                f"the model's parameters must keep the shapes {self._shapes}, "
                f"not {list(map(tuple, shapes))}"
            )
        if len({(stack.dtype, stack.device) for stack in stacks}) > 1:
            raise ValueError("the model's parameters must all have one dtype and one device")
        if self.root.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"a circuit's parameters are float32 or float64, not {self.root.dtype}")
        return Engine(self._plan, self.structure.shape, self._families, stacks)

    def log_prob(self, x: Any, observed: Any = None) -> Tensor:
        """[rows], in nats. What is NaN, or False in `observed`, is summed out. Differentiable."""
        engine = self.engine
        values, mask = checked(engine, x, observed)
        return log_probability(engine, values, mask[None]).to(engine.dtype)

    def forward(self, x: Any, observed: Any = None) -> Tensor:
        return self.log_prob(x, observed)

    def given(self, x: Any, observed: Any = None) -> Posterior:
        """The distribution of each row's hidden part: what is NaN, or False in `observed`."""
        engine = self.engine
        return Posterior(engine, *checked(engine, x, observed))

    def restricted(self, low: Any = None, high: Any = None, weights: Any = None) -> Restricted:
        """The distribution given `low <= x <= high`, which broadcast to [rows, *shape].

        NaN is no bound. `weights`, [rows, *shape, values], multiply the odds of each value.
        """
        return restricted(self.engine, low, high, weights)

    def sample(self, n: int = 1) -> Tensor:
        """[n, *shape] exact draws, from torch's global generator."""
        engine, n = self.engine.tabulated(), whole_number("the number of samples", n, least=0)
        dtype, variables = value_dtype(engine), self.structure.variables
        fits_in_memory(f"{n:,} samples", n * variables * dtype.itemsize, "draw fewer at a time")
        result = torch.empty(n, variables, dtype=dtype, device=engine.device)
        for _, rows in draws_in_blocks(engine, 1, n):
            hidden = rows.new_ones(len(rows), variables, dtype=torch.bool)
            result[rows] = fill(engine, Choice(hidden, None, rows)).to(dtype)
        return result.view(n, *self.event_shape)

    def centre_on(self, x: Any, observed: Any = None) -> "Circuit":
        """Starts the leaves among the data. `fit` does so itself for those that are far off."""
        engine = self.engine
        values, mask = checked(engine, x, observed)
        if len(values):
            centre_leaves(engine, values, mask)
        return self

    def save(self, path: str | Path) -> None:
        """Writes one safetensors file, whole or not at all."""
        self.save_with(path, self.state_dict())

    def save_with(self, path: str | Path, state: dict[str, Tensor]) -> None:
        """Saves this model as it would be with the parameters in `state`."""
        description = {**self.describe(), "metadata": self.metadata}
        tensors.write(path, "model", FORMAT_VERSION, state, description)

    def describe(self) -> dict[str, Any]:
        """Everything but the parameters, as JSON."""
        numbers = {leaf: number for number, leaf in enumerate(self._families)}
        return {
            "structure": vars(self.structure),
            "families": [leaf.to_json() for leaf in numbers],
            "family_of_variable": [numbers[leaf] for leaf in self.leaves],
            "units": self.units,
            "layer": self.layer,
            "tied": self.tied,
            "reweighted": self.reweighted,
            "exact_zeros": self.exact_zeros,
        }

    def extra_repr(self) -> str:
        sizes = f"units={self.units}, layer={self.layer!r}"
        sharing = ", tied=True" * self.tied + ", reweighted=True" * self.reweighted
        return f"{self.structure}, {list(self._families)}, {sizes}{sharing}"


def load(path: str | Path, device: str | torch.device = "cpu") -> Circuit:
    state, saved = tensors.read(path, "model", FORMAT_VERSION)
    with tensors.opening(path, state):
        model = rebuilt(saved, state)
        model.metadata = dict(saved["metadata"])
    return model.to(device)


def blank(like: Tensor, *arguments: Any, **options: Any) -> Circuit:
    """A circuit of zeros, of this dtype and device. It leaves the random generator alone."""
    with torch.device("meta"):
        model = Circuit(*arguments, **options)
    zeros = {name: like.new_zeros(stack.shape) for name, stack in model.state_dict().items()}
    model.load_state_dict(zeros, assign=True)
    return model


def rebuilt(description: dict[str, Any], state: dict[str, Tensor]) -> Circuit:
    """From what `describe` and `state_dict` gave."""
    families = [Leaf.from_json(family) for family in description["families"]]
    with torch.device("meta"):  # nothing is allocated for sizes that a file only claims
        model = Circuit(
            RegionGraph(**description["structure"]),
            [families[number] for number in description["family_of_variable"]],
            description["units"],
            description["layer"],
            tied=description.get("tied", False),  # format 1 has neither
            reweighted=description.get("reweighted", False),
            exact_zeros=description["exact_zeros"],
        )
    own = {name: zeros_like(tensor).copy_(tensor) for name, tensor in state.items()}
    model.load_state_dict(own, assign=True)
    return model


def _one_per_variable(leaves: Leaf | Sequence[Leaf], variables: int) -> tuple[Leaf, ...]:
    listed = tuple(leaves) if isinstance(leaves, Sequence) else (leaves,) * variables
    listed = tuple(getattr(leaf, "leaf", leaf) for leaf in listed)  # a scalar head lends its family
    if not all(isinstance(leaf, Leaf) for leaf in listed):
        raise TypeError(
            "leaves must be a family such as sw.leaves.Gaussian(), a scalar head, or a list of them"
        )
    if len(listed) != variables:
        raise ValueError(f"there are {len(listed)} leaves for {variables} variables")
    return listed
