"""Intervals and paired tests across seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from sumwise.study.settings import Question

LEVEL = 0.05

Figures = Mapping[str, Mapping[str, Sequence[float]]]  # by model and metric, one for each seed


class Interval(NamedTuple):
    mean: float
    margin: float  # half of Student's 95% interval; NaN for one seed


class Contrast(NamedTuple):
    question: str
    metric: str
    model: str
    baseline: str
    difference: float  # the model's figure minus the baseline's; lower is better in every metric
    margin: float
    p: float
    holm_p: float  # corrected for the question's other contrasts

    @property
    def verdict(self) -> str:
        if math.isnan(self.p):
            return "untested"
        if self.holm_p >= LEVEL:
            return "no clear difference"
        return "better" if self.difference < 0 else "worse"


def interval(values: Sequence[float] | np.ndarray) -> Interval:
    count = len(values)
    margin = stats.t.isf(LEVEL / 2, count - 1) * stats.sem(values) if count > 1 else math.nan
    return Interval(float(np.mean(values)), float(margin))


def contrasts(question: Question, figures: Figures) -> list[Contrast]:
    """Two-sided paired t-tests, on those of the question's metrics that were measured."""
    found = []
    for metric in question.metrics:
        for model, baseline in question.pairs:
            if metric not in figures[model]:
                continue
            differences = np.subtract(figures[model][metric], figures[baseline][metric])
            if len(differences) > 1 and np.ptp(differences):
                p = float(stats.ttest_1samp(differences, 0).pvalue)
            else:
                p = math.nan
            found.append(
                Contrast(question.text, metric, model, baseline, *interval(differences), p, p)
            )
    tested = sorted((c.p, place) for place, c in enumerate(found) if not math.isnan(c.p))
    corrected = 0.0
    for rank, (p, place) in enumerate(tested):
        corrected = max(corrected, min(p * (len(tested) - rank), 1.0))
        found[place] = found[place]._replace(holm_p=corrected)
    return found
