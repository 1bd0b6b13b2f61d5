"""Fits a forecaster: its histograms, circuits and linear mixtures, and then their blend."""

import bisect
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sumwise.tables.bagging import Settings, bag
from sumwise.tables.columns import Column
from sumwise.tables.folds import training_folds
from sumwise.tables.forecaster import Forecaster
from sumwise.tables.forecasts import Blend, Forecast
from sumwise.tables.histogram import histogram_of
from sumwise.tables.linear import fit_linear
from sumwise.tables.members import Leaves

BLENDING_ROWS, BLENDING_CELLS = 4000, 100_000
# The precision of a prior on two weights: near a half each, and nearer to one together.
WEIGHT_PRIOR = 10 * np.eye(2) + 100 * np.ones((2, 2))
HEAVY_TAILS = 3  # errors are not normal, so a cell says this many times less than theirs would
CALIBRATED_LEVEL = 0.89  # a little under the usual one: all the members do better than a fold's
STRETCHES = np.geomspace(0.65, 1.5, 64)


def learn(
    columns: Sequence[Column],
    ticks: np.ndarray,
    settings: Settings,
    valid: np.ndarray | None = None,
) -> Forecaster:
    deadline = time.monotonic() + 0.97 * 60 * (settings.minutes or np.inf)
    rng = np.random.default_rng(settings.seed)
    histograms = tuple(
        histogram_of(column, own) for column, own in zip(columns, ticks.T, strict=True)
    )
    result = Forecaster(tuple(columns), histograms)
    codes = result.codes(ticks)
    watched = result.codes(valid) if valid is not None and len(valid) else None
    folds = training_folds(codes, rng)
    linears = fit_linear(columns, histograms, ticks, folds, settings.seed)
    members = bag(codes, folds, Leaves(columns, histograms), settings, watched, deadline)
    result = replace(result, members=members, linears=linears)
    # Rows with a column that is seldom known come first, more often than not.
    rarity = np.zeros(len(ticks))
    for is_known in (codes >= 0).T:
        rarity = np.maximum(rarity, is_known / is_known.mean())
    rows = np.argsort(rng.exponential(size=len(ticks)) / (rarity + 1e-9))
    rows = rows[: min(BLENDING_ROWS, BLENDING_CELLS // len(columns))]
    return replace(result, blends=_blends(result, ticks[rows]))


def _blends(forecaster: Forecaster, ticks: np.ndarray) -> list[Blend]:
    """Learned from cells that are hidden, in rows that the members never saw."""
    trials = defaultdict(list)
    for forecast in forecaster.of_values(ticks):
        trials[forecast.place].append((forecast, ticks[forecast.rows, forecast.place]))
    blends = [Blend()] * len(forecaster.columns)
    for place, own in trials.items():
        errors = np.concatenate([_errors(*trial) for trial in own], 1)
        odds = np.concatenate([forecast.probabilities(truth) for forecast, truth in own], 1)
        circuits, line = _least_squares(errors).tolist()
        blend = Blend(circuits, line, _mixing_share(*odds))
        blends[place] = blend._replace(stretch=_stretch(own, blend))
    return blends


def _stretch(trials: list[tuple[Forecast, np.ndarray]], blend: Blend) -> float:
    """The least that covers enough of the true values."""
    if not trials[0][0].column.has_order:
        return 1.0
    blended = [(replace(forecast, blend=blend), truth) for forecast, truth in trials]

    def covers(stretch: float) -> bool:
        hits = []
        for forecast, truth in blended:
            low, high = forecast.interval(0.9, stretch).T
            hits.append((low <= truth) & (truth <= high))
        return bool(np.concatenate(hits).mean() >= CALIBRATED_LEVEL)

    return float(STRETCHES[bisect.bisect_left(STRETCHES[:-1], True, key=covers)])


def _errors(forecast: Forecast, truth: np.ndarray) -> np.ndarray:
    """[3, cells, numbers]: the two moves from the column's own forecast, and the right one."""
    usual, *moves = forecast.opinions()
    if forecast.column.is_averaged:
        right = forecast.column.number(truth.clip(*forecast.histogram.bulk)) - usual
        return np.stack([*moves, right])[:, :, None]
    return np.stack(
        [*moves, (forecast.histogram.codes(truth)[:, None] == range(len(usual))) - usual]
    )


def _least_squares(errors: np.ndarray) -> np.ndarray:
    moves, even = errors[:2], np.array(Blend()[:2])
    left = errors[2] - np.tensordot(even, moves, 1)
    noise = np.mean(left**2) * errors.shape[2] / max(errors.shape[2] - 1, 1) * HEAVY_TAILS
    if not noise > 0:
        return even
    flat = moves.reshape(2, -1) / np.sqrt(noise)
    weights = even + np.linalg.solve(
        flat @ flat.T + WEIGHT_PRIOR, flat @ left.ravel() / np.sqrt(noise)
    )
    return weights if weights.min() >= 0 else (weights > 0) * weights.sum().clip(0, 1.2)


def _mixing_share(circuits: np.ndarray, line: np.ndarray) -> float:
    share = Blend().line_in_odds
    for _ in range(20):
        taken = share * line / (share * line + (1 - share) * circuits + 1e-300)
        share = (taken.sum() + 1) / (len(taken) + 2)
    return float(share)
