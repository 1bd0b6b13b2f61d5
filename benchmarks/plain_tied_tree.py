"""The default model for 28 x 28 images in plain torch operations, as a baseline for its speed."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

LEVELS = 10  # halvings that take 28 x 28 to 1 x 1


class Intensities(nn.Module):
    """Discretised logistic distributions over 0..255, plus a slowly learned free part."""

    def __init__(self, count):
        super().__init__()
        self.centre = nn.Parameter(torch.linspace(-3, 11, count))
        self.log_width = nn.Parameter(torch.zeros(count))
        self.free = nn.Parameter(torch.zeros(256, count))

    def forward(self):
        edges = (torch.arange(255)[:, None] + 0.5) * 10 / 255
        below = torch.sigmoid((edges - self.centre) / (0.15 * self.log_width.exp()))
        mass = F.pad(F.pad(below, (0, 0, 1, 0)), (0, 0, 0, 1), value=1.0).diff(dim=0)
        return (mass.clamp_min(1e-9).log() + 0.3 * self.free).softmax(0)


class TiedTree(nn.Module):
    def __init__(self, units):
        super().__init__()
        self.leaves = Intensities(128)
        widths = [128, *units]
        self.weights = nn.ParameterList(torch.randn(2, a, b) for a, b in pairwise(widths))
        shapes, (h, w) = [], (14, 28)
        for _ in range(LEVELS - 1):
            shapes.append((2, (w + 1) // 2, h))
            h, w = (w + 1) // 2, h
        self.positions = nn.ParameterList(
            torch.zeros(*s, k) for s, k in zip(shapes, units, strict=False)
        )
        self.root = nn.Parameter(torch.zeros(units[-1]))

    def forward(self, images):
        """Log-likelihood per image. The value 256 marks a pixel as unobserved."""
        tables = self.leaves() @ self.weights[0].softmax(1)
        tables = F.pad(tables, (0, 0, 0, 8), value=1.0)
        pixels = images.permute(1, 2, 0).unflatten(0, (14, 2)).transpose(0, 1)
        sides = [F.embedding(p, t) for p, t in zip(pixels, tables, strict=True)]
        log_scale = 0.0
        for level in range(LEVELS):
            x = sides[0] * sides[1]
            top = x.detach().amax(-1, keepdim=True).clamp_min(1e-36)
            log_scale = log_scale + top.log().sum((0, 1, 3))
            x = x / top
            if level == LEVELS - 1:
                break
            x = F.pad(x.transpose(0, 1), (0, 0, 0, 0, 0, 0, 0, x.shape[1] % 2), value=1.0)
            x = x.unflatten(0, (-1, 2)).transpose(0, 1)
            w = self.weights[level + 1].softmax(1) + 1e-12
            r = self.positions[level].softmax(-1) * x.shape[-1] + 1e-6
            mixed = ((x * r[..., None, :]).flatten(1, 3) @ w).unflatten(1, x.shape[1:4])
            sides = mixed / (r.flatten(1, 2) @ w).unflatten(1, r.shape[1:3])[..., None, :]
        return log_scale + (x[0, 0] @ self.root.softmax(0)).log()
