"""A family of leaves in torch operations. `codes` are [inputs, 1, views times rows]."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sumwise.kernels.plan import Family, Plan
from sumwise.kernels.walk import UNOBSERVED, Evidence
from sumwise.kernels.weights import RULED_OUT, normalised, widest_float


def leaf_logs(
    plan: Plan, family: Family, stacks: Sequence[Tensor], evidence: Evidence, codes: Tensor
) -> Tensor:
    """[inputs, units, views times rows], wide."""
    if family.is_table:
        logits = stacks[family.stack]
        table = normalised(logits, plan.floor).log() if plan.floor else logits.log_softmax(-1)
        places = codes.long().clamp(min=0).expand(-1, plan.leaf_units, -1)
        logs = table.expand(len(codes), -1, -1).gather(2, places)
    else:
        logs = evidence.log_densities[family.stack].repeat(1, 1, len(evidence.codes))
        logs.masked_fill_(logs < RULED_OUT, -torch.inf)
    return logs.to(widest_float(codes.device)).masked_fill_(codes == UNOBSERVED, 0.0)


def table_flows(plan: Plan, logits: Tensor, codes: Tensor, flows: Tensor) -> Tensor:
    """A table's edge flows, from its inputs' flows, which are zero where unobserved."""
    places = codes.long().clamp(min=0).expand_as(flows)
    if plan.tied:
        places, flows = (tensor.transpose(0, 1).flatten(1)[None] for tensor in (places, flows))
    edges = torch.zeros_like(logits).scatter_add_(2, places, flows)
    return edges * (1 - plan.floor / normalised(logits, plan.floor)) if plan.floor else edges
