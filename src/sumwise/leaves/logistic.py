"""The discretised logistic family."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from sumwise.checks import whole_number
from sumwise.leaves.categorical import MAX_CATEGORIES, TabulatedLeaf

FIRST_SCALE = 0.015
# Units that start beyond the ends give pure black and pure white, which are common.
FIRST_CENTRES = (-0.3, 1.1)


@dataclass(frozen=True)
class DiscretisedLogistic(TabulatedLeaf):
    """A logistic distribution rounded to the levels 0 to `levels` - 1; the ends take the tails.

    The parameters are the centre and the log of the scale, with the levels spanning 0 to 1. With
    `free` above 0 there is one more for each level, which times `free` is added to its logit: data
    that was resampled or compressed favours some levels over their neighbours.
    """

    levels: int = 256
    free: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", whole_number("levels", self.levels, least=2))
        object.__setattr__(self, "free", float(self.free))
        if self.levels > MAX_CATEGORIES:
            raise ValueError(f"levels must be at most {MAX_CATEGORIES:,}")
        if not 0 <= self.free < math.inf:
            raise ValueError(f"free must be 0 or more, not {self.free}")

    @property
    def bounds(self) -> tuple[float, float]:
        return 0, self.levels - 1

    @property
    def size(self) -> int:
        return 2 + self.levels * (self.free > 0)

    def initial(self, noise: Tensor) -> Tensor:
        parameters, units = torch.zeros_like(noise), noise.shape[1]
        spread = torch.linspace(*FIRST_CENTRES, units, device=noise.device)
        parameters[..., 0] = spread if units > 1 else 0.5
        parameters[..., 1] = math.log(max(FIRST_SCALE, 0.5 / units))
        return parameters

    def stride(self, parameters: Tensor) -> Tensor:
        stride = torch.full_like(parameters, 1 / 3)
        stride[..., 0] /= 10
        return stride

    def logits(self, parameters: Tensor) -> Tensor:
        step = 1 / (self.levels - 1)
        edges = (
            torch.arange(self.levels - 1, device=parameters.device)
            .to(parameters)
            .add_(0.5)
            .mul_(step)
        )
        sharpness = (-parameters[..., 1:2].clamp(-16, 16)).exp()
        z = (edges - parameters[..., :1]) * sharpness
        # sigmoid(b) - sigmoid(a) as a product, which keeps its digits in the tails.
        between = (-(-step * sharpness).expm1()).log().expand(*z.shape[:-1], self.levels - 2)
        below = logsigmoid(z)
        logs = pad(below, (0, 1)) + pad(below - z, (1, 0)) + pad(between, (1, 1))
        return logs + self.free * parameters[..., 2:] if self.free else logs
