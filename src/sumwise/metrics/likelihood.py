"""How well a model predicts data."""

import math
from typing import Any, NamedTuple

import torch

from sumwise.circuit import Circuit
from sumwise.circuit.inputs import checked
from sumwise.circuit.likelihood import log_probability


class Score(NamedTuple):
    rows: int
    nll: float  # nats per row
    bpd: float  # bits per observed value


@torch.no_grad()
def score(model: Circuit, x: Any, observed: Any = None) -> Score:
    """The mean negative log-likelihood of what is observed in `x`."""
    engine = model.engine
    values, mask = checked(engine, x, observed)
    if not (count := int(mask.count_nonzero())):
        raise ValueError("there are no observed values to score")
    nats = -float(log_probability(engine, values, mask[None]).sum())
    return Score(len(values), nats / len(values), nats / count / math.log(2))


def degree_of_overfitting(train: float, valid: float) -> float:
    """(valid - train) / valid, from two mean log-likelihoods, or two scores in any one unit."""
    return (valid - train) / valid if valid else math.nan


def overfitting(model: Circuit, train: Any, valid: Any) -> float:
    return degree_of_overfitting(score(model, train).bpd, score(model, valid).bpd)
