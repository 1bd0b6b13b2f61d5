"""Ranks rows by how much likelier their cells would be as slips."""

import math

import numpy as np
import pandas as pd

from sumwise.tables.forecaster import Forecaster
from sumwise.tables.forecasts import Forecast
from sumwise.tables.schema import Encoded

SLIPS = 0.02  # the share of cells that are taken to be slips
WILD = 0.2  # of slips, that are no value the column has, but anything at all
WILD_ODDS = math.log(1000)
NAMED = 3  # cells of a row
WORTH_NAMING = math.log(8)


def surprises(forecaster: Forecaster, encoded: Encoded, known_rows: int) -> pd.DataFrame:
    """A cell's surprise is the odds of its value as a slip, against as part of its row."""
    ticks = encoded.ticks
    odds, expected = np.full(ticks.shape, -np.inf, np.float32), np.zeros(ticks.shape)
    for forecast in forecaster.of_values(ticks):
        at = forecast.rows, forecast.place
        odds[at], expected[at] = _log_odds(forecast, ticks[at]), forecast.best()
    for forecast in forecaster.of_holes(np.where(encoded.strange, np.nan, ticks), encoded.strange):
        at = forecast.rows, forecast.place
        odds[at], expected[at] = math.log(known_rows + 1), forecast.best()

    bits = np.logaddexp(0, odds + math.log(SLIPS)).sum(1, dtype=np.float64) / math.log(2)
    result = {"surprise": bits, "rank": np.argsort(-bits, kind="stable").argsort() + 1}
    for number in range(1, min(NAMED, ticks.shape[1]) + 1):
        places = odds.argmax(1)
        worst = np.arange(len(odds)), places
        places = np.where(odds[worst] > WORTH_NAMING, places, -1)
        odds[worst] = -np.inf
        names, values, guesses = np.full((3, len(odds)), None)
        for place, (column, name) in enumerate(zip(encoded.columns, encoded.names, strict=True)):
            if name and len(rows := np.flatnonzero(places == place)):
                names[rows], values[rows] = name, encoded.table.column(name).iloc[rows].tolist()
                guesses[rows] = pd.Series(column.decode(expected[rows, place])).tolist()
        result |= {f"column_{number}": names, f"value_{number}": values}
        result[f"expected_{number}"] = guesses
    return pd.DataFrame(result, encoded.table.frame.index)


def _log_odds(forecast: Forecast, ticks: np.ndarray) -> np.ndarray:
    histogram, share = forecast.histogram, forecast.blend.line_in_odds
    circuits, line = forecast.probabilities(ticks)
    alone = histogram.marginal[histogram.codes(ticks)] * np.exp(histogram.log_within(ticks))
    as_slip = alone + WILD / (1 + np.ptp(histogram.bulk))
    odds = np.log(as_slip) - (1 - share) * np.log(circuits) - share * np.log(line + 1e-6 * circuits)
    # The histogram has seen a wild value, so only its distance can tell against it.
    beyond = np.abs(ticks - ticks.clip(*histogram.bulk)) / (1 + np.ptp(histogram.bulk))
    return np.where(beyond > 0, np.maximum(odds, WILD_ODDS + np.log1p(beyond)), odds)
