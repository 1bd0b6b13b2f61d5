"""Best guesses, intervals and draws for a table's holes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sumwise.tables.bagging import Settings
from sumwise.tables.forecaster import Forecaster
from sumwise.tables.learning import learn
from sumwise.tables.neighbours import with_neighbours
from sumwise.tables.schema import Encoded

INTERVAL_COLUMNS = ["row", "column", "value", "low", "high", "probability"]


@dataclass(frozen=True, eq=False)
class Imputation:
    """`ticks` are the table's, and then any further columns that the forecaster reads."""

    encoded: Encoded
    forecaster: Forecaster
    ticks: np.ndarray

    @classmethod
    def of_itself(cls, encoded: Encoded, settings: Settings, row_order: bool) -> "Imputation":
        """By a model that is fitted for these holes alone, and so may read the rows nearby."""
        columns, ticks = list(encoded.columns), encoded.ticks
        if not encoded.holes.any():
            return cls(encoded, Forecaster((), ()), ticks)
        if row_order:
            columns, ticks = with_neighbours(columns, ticks)
        return cls(encoded, learn(columns, ticks, settings), ticks)

    def best(self) -> np.ndarray:
        """[rows, columns] ticks, in the holes."""
        result = np.zeros(self.encoded.ticks.shape, order="F")
        for forecast in self.forecaster.of_holes(self.ticks, self._holes):
            result[forecast.rows, forecast.place] = forecast.best()
        return result

    def intervals(self, level: float) -> pd.DataFrame:
        """A row for each hole. A level with no order has its probability instead of bounds."""
        check_level(level)
        parts = []
        for forecast in self.forecaster.of_holes(self.ticks, self._holes):
            column, best = forecast.column, forecast.best()
            ticks = {"value": best}
            if column.has_order:
                low, high = forecast.interval(level, forecast.blend.stretch).T
                ticks |= {"low": low, "high": high}
            part = {
                name: pd.Series(column.decode(own)).astype(object) for name, own in ticks.items()
            }
            if not column.is_measured:
                part["probability"] = pd.Series(forecast.level_probabilities(best))
            name = self.encoded.names[forecast.place]
            parts.append(pd.DataFrame({"row": forecast.rows, "column": name, **part}))
        result = pd.concat(parts) if parts else pd.DataFrame()
        return result.reindex(columns=INTERVAL_COLUMNS).sort_values(
            "row", kind="stable", ignore_index=True
        )

    def draw(self, number: int, seed: int) -> np.ndarray:
        """A row's holes are drawn in a random order, each given those before it."""
        rng, result, left = np.random.default_rng([seed, number]), self.ticks.copy(), self._holes
        while len(rows := np.flatnonzero(left.any(1))):
            is_next = np.zeros_like(left)
            is_next[rows, (rng.uniform(1, 2, left[rows].shape) * left[rows]).argmax(1)] = True
            for forecast in self.forecaster.of_holes(result, is_next):
                result[forecast.rows, forecast.place] = forecast.draw(rng)
            left &= ~is_next
        return result

    @property
    def _holes(self) -> np.ndarray:
        holes = self.encoded.holes
        return np.pad(holes, ((0, 0), (0, self.ticks.shape[1] - holes.shape[1])))


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"the level must be between 0 and 1, such as 0.9, not {level}")
