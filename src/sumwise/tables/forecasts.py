"""What a cell is expected to hold, given the rest of its row."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from sumwise.tables.axes import Axis
from sumwise.tables.columns import Column
from sumwise.tables.histogram import Histogram

FREEDOM = 4.0  # of the one t distribution that sums up a linear forecast


class Blend(NamedTuple):
    """How one column's forecasts are put together."""

    circuits: float = 0.5  # in a best guess
    line: float = 0.5
    line_in_odds: float = 0.5  # in a probability or a quantile
    stretch: float = 1.0  # of an interval's normal scores, so that it covers what it claims


@dataclass(frozen=True, eq=False)
class Line:
    """The linear mixtures' forecast of a number."""

    axis: Axis
    mean: np.ndarray
    centre: np.ndarray  # on the axis, as is the scale
    scale: np.ndarray


@dataclass(frozen=True, eq=False)
class Forecast:
    """Of some cells of one column."""

    place: int
    rows: np.ndarray
    column: Column
    histogram: Histogram
    blend: Blend
    odds: np.ndarray  # [cells, bins], the circuits'
    line: Line | np.ndarray | None  # for a column with no average, more odds

    def opinions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The column's own mean or odds, and how far the circuits and the line move from that."""
        if not self.column.is_averaged:
            other = self.line if isinstance(self.line, np.ndarray) else self.odds
            usual = self.histogram.marginal
            return usual, self.odds - usual, other - usual
        means = self.histogram.bin_means(self.column)
        usual = means @ self.histogram.marginal
        own = self.odds @ (means - usual)
        return usual, own, self.line.mean - usual if isinstance(self.line, Line) else own

    @cached_property
    def blended(self) -> np.ndarray:
        usual, circuits, line = self.opinions()
        return usual + self.blend.circuits * circuits + self.blend.line * line

    def best(self) -> np.ndarray:
        """In ticks: the mean, or the likeliest level."""
        if self.column.is_averaged:
            return self.column.nearest(self.blended).clip(*self.histogram.bulk)
        histogram = self.histogram
        commonest = np.lexsort([histogram.masses, histogram.bins])[
            np.bincount(histogram.bins).cumsum() - 1
        ]
        return commonest[(self._bin_odds * histogram.shares[commonest]).argmax(1)].astype(float)

    def level_probabilities(self, ticks: np.ndarray) -> np.ndarray:
        odds = self._bin_odds[np.arange(len(ticks)), self.histogram.codes(ticks)]
        return odds * np.exp(self.histogram.log_within(ticks))

    @cached_property
    def _bin_odds(self) -> np.ndarray:
        odds = self.odds if self.column.is_averaged else self.blended.clip(0.1 * self.odds)
        return odds / odds.sum(1, keepdims=True, dtype=np.float64)

    def interval(self, level: float, stretch: float) -> np.ndarray:
        """[cells, 2] ticks, both included. The line may reach past the values that were seen."""
        tail = ndtr(stretch * ndtri((1 - level) / 2))
        levels, share = np.tile([tail, 1 - tail], (len(self.rows), 1)), self.blend.line_in_odds
        ticks = self.histogram.quantiles(self.odds, levels)
        if (
            share > 0.1
            and (line := self._line_quantiles(levels[:1], self.histogram.limits)) is not None
        ):
            ticks = np.rint((1 - share) * ticks + share * line)
        best = self.best()
        return np.column_stack([np.minimum(ticks[:, 0], best), np.maximum(ticks[:, 1], best)])

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        levels = rng.uniform(1e-9, 1, (len(self.rows), 1))
        ticks = self.histogram.quantiles(self._bin_odds, levels)[:, 0]
        if (line := self._line_quantiles(levels, self.histogram.bulk)) is None:
            return ticks
        return np.where(rng.random(len(ticks)) < self.blend.line_in_odds, line[:, 0], ticks)

    def _line_quantiles(self, levels: np.ndarray, bounds: np.ndarray) -> np.ndarray | None:
        if not (self.column.is_measured and isinstance(line := self.line, Line)):
            return None
        points = line.centre[:, None] + line.scale[:, None] * stdtrit(FREEDOM, levels)
        return self.column.nearest(line.axis.unwarped(points)).clip(*bounds)

    def probabilities(self, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of these ticks, by the circuits and by the line."""
        cells, codes = np.arange(len(ticks)), self.histogram.codes(ticks)
        within = np.exp(self.histogram.log_within(ticks))
        own = self.odds[cells, codes] * within
        if isinstance(self.line, np.ndarray):
            return own, self.line[cells, codes].clip(0.1 * self.odds[cells, codes]) * within
        if self.line is None or not self.column.is_measured:
            return own, own
        ends = self.line.axis.warped(self.column.number(ticks + np.array([[-0.5], [0.5]])))
        ends = (ends - self.line.centre) / self.line.scale
        lower = stdtr(FREEDOM, np.where(ends.sum(0) > 0, -ends, ends))  # which keeps its digits
        return own, np.abs(lower[1] - lower[0])
