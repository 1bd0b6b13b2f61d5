"""Describes stacks and their sinks to the kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sumwise.kernels import sinks
from sumwise.kernels.cpu import job
from sumwise.kernels.cpu.job import Stack

# Each sink's rule in the kernels, and the fields that the rule reads as tensors and as numbers.
SINKS: dict[type[sinks.Sink], tuple[int, tuple[str, ...], tuple[str, ...]]] = {
    sinks.Gradient: (job.GRADIENT, ("total",), ()),
    sinks.EdgeFlows: (job.EDGE_FLOWS, ("total",), ()),
    sinks.UnitFlows: (job.UNIT_FLOWS, ("usage",), ()),
    sinks.AdamStep: (
        job.ADAM,
        ("mean", "square"),
        ("step_size", "epsilon", "rate1", "rate2", "retain"),
    ),
    sinks.EMStep: (job.EM, ("usage", "average"), ("step", "prior", "freshness")),
}


def described(stack: Tensor) -> Stack:
    return Stack(logits=stack.contiguous(), inputs=stack.shape[2])


def attach(record: Stack, sink: sinks.Sink) -> None:
    record.sink, tensors, numbers = SINKS[type(sink)]
    record.first, record.second = [*(getattr(sink, name) for name in tensors), None][:2]
    record.numbers = np.array([getattr(sink, name) for name in numbers], np.float32)


def publish_updates(stacks: Sequence[Tensor], records: Sequence[Stack]) -> None:
    """Tells torch of the logits that the kernels changed."""
    for stack, record in zip(stacks, records, strict=True):
        if record.sink in (job.ADAM, job.EM):
            torch.autograd.graph.increment_version(stack)
            if not stack.is_contiguous():
                stack.copy_(record.logits)
