"""A search for the likeliest completion. The exact answer is NP-hard."""

import torch
from torch import Tensor

from sumwise.circuit.choose import fill
from sumwise.circuit.engine import Engine
from sumwise.circuit.mixtures import is_listed, mixtures
from sumwise.kernels.walk import Choice, Walk

# With this few variables hidden, a lucky sample can beat a greedy decoding: search harder.
SMALL_HOLE = 48
# The default search reads about this many parameters for a row, so a huge model is only decoded.
BUDGET, SMALL_HOLE_BUDGET = 2**26, 2**29
CLIMB_COST = 500  # of a leaf unit whose values cannot be listed, in parameters


def default_effort(engine: Engine, small_hole: bool) -> tuple[int, int]:
    """Starts and rounds. They do not depend on the number of rows."""
    climbed = sum(len(family.variables) for family, leaf in engine.families if not is_listed(leaf))
    plan, weights = engine.plan, engine.plan.weights_read
    leaves = sum(len(family.variables) * leaf.size for family, leaf in engine.families)
    cost = weights + (leaves + CLIMB_COST * climbed) * plan.leaf_units
    if not small_hole:
        return 1, min(BUDGET // cost // 4, 24)
    effort = SMALL_HOLE_BUDGET // cost // 4
    return min(max(effort, 1), 256), min(max(effort, 4), 24)


def search(
    engine: Engine, values: Tensor, observed: Tensor, walk: Walk, starts: int, rounds: int
) -> Tensor:
    """Decodes greedily and along random trees, climbs from the best, and keeps the highest.

    `walk` is the upward walk of `observed`.
    """
    hidden, rows = ~observed, torch.arange(len(values), device=engine.device)
    filled = [fill(engine, Choice(hidden, walk, rows, greedy=True), peaks=True)]
    if starts > 1:
        generator = torch.Generator(engine.device).manual_seed(0)
        again = rows.repeat(starts - 1)
        filled += [
            fill(engine, Choice(hidden[again], walk, again, generator=generator), peaks=True)
        ]
    points = torch.where(hidden, torch.cat(filled).unflatten(0, (starts, -1)), values)
    if starts > 1:
        everything = torch.ones_like(hidden).repeat(starts, 1)[None]
        heights = engine.upward(points.flatten(0, 1), everything, False).log_values.view(starts, -1)
        heights, order = heights.sort(0, descending=True)
        heights[1:].masked_fill_(heights[1:] == heights[:-1], -torch.inf)  # repeats go last
        points = points[order.gather(0, heights.topk(max(1, starts // 8), 0).indices), rows]
    if not rounds:
        return points[0]
    climbers = len(points)
    tops, heights = _climb(engine, points.flatten(0, 1), hidden.repeat(climbers, 1), rounds)
    return tops.unflatten(0, (climbers, -1))[heights.view(climbers, -1).argmax(0), rows]


def _climb(engine: Engine, points: Tensor, hidden: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    """Moves variables to their best values given the rest: many at once, fewer after a failure."""
    heights, targets, gains = _survey(engine, points, hidden)
    reach = hidden.sum(1)
    for _ in range(rounds):
        reach = torch.minimum(reach, (gains > 1e-6).sum(1))
        live = reach.nonzero()[:, 0]
        if not len(live):
            break
        rank = gains[live].argsort(dim=1, descending=True).argsort(1)
        trial = torch.where(rank < reach[live, None], targets[live], points[live])
        height, target, gain = _survey(engine, trial, hidden[live])
        better = height > heights[live]
        moved = live[better]
        points[moved], heights[moved] = trial[better], height[better]
        targets[moved], gains[moved] = target[better], gain[better]
        reach[live] = torch.where(better, 2 * reach[live], reach[live] // 2)
    return points, heights


def _survey(engine: Engine, points: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's log-probability, each variable's best value given the rest, and its gain."""
    walk = engine.upward(points, torch.ones_like(hidden)[None], keep=True)
    targets, gains = points.clone(), torch.zeros_like(points)
    for block in mixtures(engine, engine.input_flows(walk), hidden.any(0)):
        current = points.T[block.variables]
        alone = block.without_own_value(current)
        best = alone.mode()
        targets[:, block.variables] = best.T
        gains[:, block.variables] = (alone.log_prob(best) - alone.log_prob(current)).T
    return walk.log_values[0], targets, gains.masked_fill_(~hidden, 0.0)
