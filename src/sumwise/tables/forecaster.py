"""Asks a table's circuits and linear mixtures for their forecasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from sumwise.circuit import Circuit
from sumwise.tables.axes import Axis, points_of
from sumwise.tables.columns import Column
from sumwise.tables.folds import FOLDS, hashed_folds
from sumwise.tables.forecasts import Blend, Forecast, Line
from sumwise.tables.histogram import Histogram
from sumwise.tables.linear import COMPONENTS, Conditioned, Linear
from sumwise.tables.threads import in_parallel

FLOW_BYTES = 2**25
T_SCALE = 0.8  # of a linear forecast's t distribution, in its standard deviations


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Everything that is learned from a table. Member m never saw fold m mod FOLDS."""

    columns: tuple[Column, ...]
    histograms: tuple[Histogram, ...]
    members: Sequence[Circuit] = ()
    linears: Sequence[Linear] = ()
    blends: Sequence[Blend] = ()

    def codes(self, ticks: np.ndarray) -> np.ndarray:
        result = np.empty(ticks.shape, np.int16)
        for place, histogram in enumerate(self.histograms):
            result[:, place] = histogram.codes(ticks[:, place])
        return result

    def of_holes(self, ticks: np.ndarray, wanted: np.ndarray) -> Iterator[Forecast]:
        """`wanted` marks some of the NaNs."""
        return self._forecasts(ticks, wanted, False)

    def of_values(self, ticks: np.ndarray) -> Iterator[Forecast]:
        """Of each known cell as if it were a hole, by members that never saw its row."""
        return self._forecasts(ticks, ~np.isnan(ticks), True)

    def _forecasts(
        self, ticks: np.ndarray, wanted: np.ndarray, is_known: bool
    ) -> Iterator[Forecast]:
        if not len(needed := np.flatnonzero(wanted.any(1))):
            return
        size = max(64, FLOW_BYTES // (4 * self._tables.shape[0] * self._tables.shape[1]))

        def of_rows(rows: np.ndarray) -> list[Forecast]:
            own, cells = ticks[rows], wanted[rows]
            codes = self.codes(own)
            folds = hashed_folds(codes) if is_known else None
            lines = dict(self._lines(own, cells, folds))
            return [
                Forecast(
                    place,
                    rows[cells[:, place]],
                    self.columns[place],
                    self.histograms[place],
                    self.blends[place] if self.blends else Blend(),
                    odds,
                    lines.get(place),
                )
                for place, odds in self._odds(codes, cells, folds)
            ]

        for forecasts in in_parallel(of_rows, np.array_split(needed, -(-len(needed) // size))):
            yield from forecasts

    @cached_property
    def _inputs(self) -> list[torch.Tensor]:
        """For each member, [columns, copies]: a column's inputs, padded with -1."""
        families = (member.engine.plan.families[0] for member in self.members)
        return [torch.from_numpy(family.inputs_by_variable()) for family in families]

    @cached_property
    def _tables(self) -> torch.Tensor:
        """[columns, every member's units, bins]."""
        each = [
            member.engine.probabilities(member.engine.plan.families[0])[inputs].flatten(1, 2)
            for member, inputs in zip(self.members, self._inputs, strict=True)
        ]
        return torch.cat(each, 1).float()

    def _odds(
        self, codes: np.ndarray, cells: np.ndarray, folds: np.ndarray | None
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The mean of the members' exact posteriors."""
        places, rows = map(torch.from_numpy, np.nonzero(cells.T))
        known, first = torch.from_numpy(codes), 0
        weights = self._tables.new_zeros(len(rows), self._tables.shape[1])
        for number, (member, inputs) in enumerate(zip(self.members, self._inputs, strict=True)):
            span = slice(first, first := first + inputs.shape[1] * member.engine.plan.units)
            asked: slice | torch.Tensor = slice(None)
            at, own_rows, own = places, rows, known
            if folds is not None and len(self.members) >= FOLDS:
                is_unseen = torch.from_numpy(folds == number % FOLDS)
                asked = is_unseen[rows].nonzero()[:, 0]
                at, own_rows, own = (
                    places[asked],
                    is_unseen.cumsum(0)[rows[asked]] - 1,
                    known[is_unseen],
                )
            if not len(at):
                continue
            shares = _shares_of_units(member, inputs[at], own, own_rows)
            if folds is not None:  # takes the cell's own evidence back out
                shares /= self._tables.mT[at, own[own_rows, at].long(), span]
                shares /= shares.sum(1, keepdim=True)
            weights[asked, span] = shares
        for place, own in enumerate(weights.split(cells.sum(0).tolist())):
            if len(own):
                odds = (own @ self._tables[place, :, : self.histograms[place].size]).numpy()
                yield place, odds / odds.sum(1, keepdims=True)

    def _lines(
        self, ticks: np.ndarray, cells: np.ndarray, folds: np.ndarray | None
    ) -> Iterator[tuple[int, Line | np.ndarray]]:
        for linear in self.linears:
            if not cells[:, [axis.place for axis in linear.axes[: linear.targets]]].any():
                continue
            points = points_of(linear.axes, self.columns, self.histograms, ticks)
            given = linear.mixtures.given(points) if folds is None else None
            for axis, span in zip(linear.axes[: linear.targets], linear.spans, strict=False):
                rows = np.flatnonzero(cells[:, axis.place])
                if given is not None:
                    yield axis.place, self._line(linear, axis, span, given, rows, 1 / FOLDS)
                    continue
                assert folds is not None
                others = points[rows]
                others[:, span] = np.nan
                is_unseen = folds[rows, None] == np.arange(FOLDS).repeat(COMPONENTS)
                alone = linear.mixtures.given(others)
                yield axis.place, self._line(linear, axis, span, alone, slice(None), is_unseen)

    def _line(
        self,
        linear: Linear,
        axis: Axis,
        span: slice,
        given: Conditioned,
        rows: np.ndarray | slice,
        weights: np.ndarray | float,
    ) -> Line | np.ndarray:
        column, histogram = self.columns[axis.place], self.histograms[axis.place]
        shares, points = (
            given.shares[rows] * weights,
            given.gaps[rows, span] + linear.mixtures.means[span],
        )
        centres = np.einsum("rdc,rc->rd", points, shares)
        if axis.bins:
            odds = np.tile(histogram.marginal, (len(shares), 1))
            odds[:, axis.bins] = centres * axis.scale + axis.centre
            odds[:, histogram.marginal.argmax()] += 1 - odds.sum(1)
            return odds
        spreads = given.variances[rows, span.start] + (points[:, 0] - centres) ** 2
        numbers = axis.unwarped(
            points[:, 0].clip(*axis.warped(np.sort(column.number(histogram.bulk))))
        )
        mean = (numbers * shares).sum(1) / shares.sum(1, dtype=np.float64)
        return Line(
            axis, mean, centres[:, 0], T_SCALE * np.sqrt((spreads * shares).sum(1).clip(1e-12))
        )


def _shares_of_units(
    member: Circuit, inputs: torch.Tensor, codes: torch.Tensor, rows: torch.Tensor
) -> torch.Tensor:
    """[cells, copies times units]: each leaf unit's posterior, for cells at these places."""
    engine = member.engine
    (flows,) = engine.input_flows(engine.upward(codes, codes[None] >= 0, keep=True)).values()
    shares = flows.mT[inputs, rows[:, None]]
    if inputs.shape[1] > 1:
        shares *= inputs[:, :, None] >= 0
    return shares.flatten(1)
