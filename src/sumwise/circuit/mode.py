"""A search for the likeliest completion. The exact answer is NP-hard."""

import torch
from torch import Tensor

from sumwise.circuit.choose import Chooser
from sumwise.circuit.engine import Engine
from sumwise.circuit.mixtures import is_listed, mixtures
from sumwise.kernels.walk import Walk

# The default search reads about this many parameters per row, so a huge model is only decoded.
BUDGET = 2**26
CLIMB_COST = 500  # of a leaf unit whose values cannot be listed, in parameters
# With this few variables hidden, a lucky sample can beat a greedy decoding, so climb regardless.
FEW_HIDDEN = 32


def default_effort(engine: Engine) -> tuple[int, int]:
    """Starts and rounds. They depend on the model alone, not on what else is in the batch."""
    climbed = sum(len(family.variables) for family, leaf in engine.families if not is_listed(leaf))
    cost = sum(stack.numel() for stack in engine.stacks) + CLIMB_COST * climbed * engine.plan.units
    passes = BUDGET // cost
    return min(max(passes // 128, 1), 32), min(passes // 4, 24)


def search(
    engine: Engine, values: Tensor, observed: Tensor, walk: Walk, starts: int, rounds: Tensor
) -> Tensor:
    """Decodes greedily and along `starts` - 1 random trees, climbs from each, and keeps the best.

    `walk` is the upward walk of `observed`, and `rounds` the most steps for each row to climb.
    """
    count, hidden = len(values), ~observed
    rows = torch.arange(count, device=engine.device)
    filled = [Chooser(engine, hidden, walk, rows, greedy=True, peaks=True).fill()]
    if starts > 1:
        generator = torch.Generator(engine.device).manual_seed(0)
        again = rows.repeat(starts - 1)
        filled += [Chooser(engine, hidden[again], walk, again, False, True, generator).fill()]
    rows = rows.repeat(starts)
    points = torch.where(hidden[rows], torch.cat(filled), values[rows])
    heights = torch.zeros(len(points), dtype=engine.wide, device=engine.device)
    climbers = ((rounds[rows] > 0) | (starts > 1)).nonzero()[:, 0]
    for chunk in engine.chunks(len(climbers), 1, True):
        at = climbers[chunk]
        points[at], heights[at] = _climb(engine, points[at], hidden[rows[at]], rounds[rows[at]])
    best = heights.view(starts, count).argmax(0)
    return points[best * count + rows[:count]]


def _climb(engine: Engine, points: Tensor, hidden: Tensor, rounds: Tensor) -> tuple[Tensor, Tensor]:
    """Moves variables to their best values given the rest: many at once, fewer after a failure."""
    heights, targets, gains = _survey(engine, points, hidden)
    reach = hidden.sum(1)
    for number in range(int(rounds.max())):
        reach = torch.minimum(reach, (gains > 1e-6).sum(1))
        live = ((reach > 0) & (rounds > number)).nonzero()[:, 0]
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
