"""A mixture of circuits, as one circuit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumwise.circuit.model import Circuit, blank
from sumwise.kernels.weights import normalised
from sumwise.structures import RegionGraph


@torch.no_grad()
def ensemble(members: Sequence[Circuit], weights: Any = None) -> Circuit:
    """Mixes untied circuits of the same leaves, layer and width. Their structures may differ.

    >>> import sumwise as sw
    >>> graphs = [sw.structures.random_trees(4, seed=seed) for seed in range(3)]
    >>> ensemble([sw.Circuit(graph, sw.leaves.Bernoulli(), 2) for graph in graphs]).structure
    RegionGraph(shape=(4,), 19 regions, 9 partitions)
    """
    if not members or not all(isinstance(member, Circuit) for member in members):
        raise TypeError("an ensemble takes a list of circuits")
    first = members[0]
    builds = {
        (m.event_shape, m.leaves, m.layer, m.units, m.exact_zeros, not m.structure.inner)
        for m in members
    }
    if len(builds) > 1 or any(m.tied for m in members) or not isinstance(first.units, int):
        raise ValueError(
            "members must be untied, and share their shape, leaves, layer and one width"
        )
    shares = torch.as_tensor([1.0] * len(members) if weights is None else weights).to(first.root)
    if shares.shape != (len(members),) or not (shares.isfinite() & (shares > 0)).all():
        raise ValueError(f"weights must be {len(members)} numbers above 0, not {weights}")
    roots = [
        share * normalised(member.root[0, 0], member.engine.plan.floor)
        for share, member in zip(shares / shares.sum(), members, strict=True)
    ]
    if not first.structure.inner:
        result = _like(first, first.structure, first.units * len(members))
        result.root.copy_(torch.cat(roots).log())
        for at, stack in enumerate(result.leaf_parameters):
            stack.copy_(torch.cat([member.leaf_parameters[at] for member in members], 1))
        return result
    graph, numbers = _joined([member.structure for member in members])
    result = _like(first, graph, first.units)
    _copy_weights(result, members, numbers, roots)
    return result


def _like(member: Circuit, graph: RegionGraph, units: int) -> Circuit:
    options = {"exact_zeros": member.exact_zeros}
    return blank(member.root, graph, member.leaves, units, member.layer, **options)


def _joined(graphs: list[RegionGraph]) -> tuple[RegionGraph, list[np.ndarray]]:
    """The graphs under one root, and each one's new numbers for its other regions."""
    leaves = [leaf for graph in graphs for leaf in graph.leaves]
    inner: list[Any] = []
    root: list[Any] = []
    numbers, first_leaf = [], 0
    for graph in graphs:
        own_inner = len(leaves) + len(inner) + np.arange(len(graph.inner) - 1)
        number = np.concatenate([first_leaf + np.arange(len(graph.leaves)), own_inner])
        *lower, top = [number[np.array(pairs)].tolist() for pairs in graph.inner]
        inner, root, first_leaf = inner + lower, root + top, first_leaf + len(graph.leaves)
        numbers.append(number)
    return RegionGraph(graphs[0].shape, leaves, [*inner, root]), numbers


def _copy_weights(
    result: Circuit, members: Sequence[Circuit], numbers: list[np.ndarray], roots: list[Tensor]
) -> None:
    plan, stacks = result.engine.plan, result.engine.stacks
    lower, upper, odds, first_input = [], [], [], 0
    for member, number, root in zip(members, numbers, roots, strict=True):
        own, own_stacks = member.engine.plan, member.engine.stacks
        cut = own.sides * own.first_partition[-2]
        lower.append(own_stacks[1][:cut])
        upper.append(own_stacks[1][cut:])
        mixing = {
            region: own_stacks[own.mixing_stack[region]][own.mixing_place[region]]
            for region in np.flatnonzero(own.arity > 1).tolist()
        }
        top = mixing.pop(own.regions - 1, root.new_zeros(len(root), 1))
        odds.append(root[:, None] * normalised(top, own.floor))
        for region, logits in mixing.items():
            stacks[plan.mixing_stack[number[region]]][plan.mixing_place[number[region]]] = logits
        for family, new in zip(own.families, plan.families, strict=True):
            inputs = np.flatnonzero(own.input_stack == family.stack)
            places = result.engine.index(plan.input_place[first_input + inputs])
            stacks[new.stack][places] = own_stacks[family.stack][own.input_place[inputs]]
        first_input += len(own.input_variable)
    stacks[1].copy_(torch.cat(lower + upper))
    joint = torch.cat(odds, 1)
    result.root.copy_(joint.sum(1).log())
    if plan.arity[-1] > 1:
        is_unused = joint.sum(1, keepdim=True) == 0
        stacks[plan.mixing_stack[-1]][plan.mixing_place[-1]] = joint.masked_fill(is_unused, 1).log()
