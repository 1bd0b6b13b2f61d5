"""A model of a table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from sumwise.checks import whole_number
from sumwise.circuit import Circuit, ensemble
from sumwise.data.tables import read_table
from sumwise.tables import files
from sumwise.tables.anomalies import surprises
from sumwise.tables.answers import Answer, Situation
from sumwise.tables.bagging import Settings
from sumwise.tables.conditions import Given, conditions
from sumwise.tables.forecaster import Forecaster
from sumwise.tables.frames import filled_frame
from sumwise.tables.imputation import Imputation
from sumwise.tables.kinds import Choice
from sumwise.tables.learning import learn
from sumwise.tables.schema import Encoded, Schema, infer


@dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """Where a method takes a table, that is a DataFrame, an array, a path, or what `read` gave."""

    schema: Schema
    forecaster: Forecaster
    rows: int  # that it learned from

    @cached_property
    def circuit(self) -> Circuit:
        """The members as one circuit, whose variables are the modelled columns' bins."""
        return ensemble(self.forecaster.members).requires_grad_(False)

    def log_prob(self, table: Any) -> np.ndarray:
        """Each row's nats, with holes summed out. Numbers have densities in their own units."""
        encoded, forecaster = self._encoded(table), self.forecaster
        codes = forecaster.codes(encoded.ticks)
        with torch.no_grad():
            logs = self.circuit.log_prob(codes.clip(0), codes >= 0).double().numpy()
        for place, (column, own) in enumerate(
            zip(encoded.columns, forecaster.histograms, strict=True)
        ):
            ticks, is_strange = encoded.ticks[:, place], encoded.strange[:, place]
            logs += own.log_within(ticks) - is_strange * math.log(self.rows + 1)
            if column.is_measured:  # a cell that cannot be read is spread over the whole range
                logs -= column.log_step * (~np.isnan(ticks) | is_strange)
                logs -= math.log1p(np.ptp(own.bulk)) * (np.isnan(ticks) & is_strange)
        return logs

    def impute(self, table: Any) -> pd.DataFrame:
        """A copy with a best guess in each hole."""
        imputation = self.imputation(table)
        return filled_frame(imputation.encoded, imputation.best())

    def intervals(self, table: Any, level: float = 0.9) -> pd.DataFrame:
        """For each hole: its `row` from 0, `column`, `value`, `low`, `high` and `probability`."""
        return self.imputation(table).intervals(level)

    def draws(self, table: Any, n: int = 5, seed: int | None = None) -> list[pd.DataFrame]:
        """Copies with the holes drawn at random, for multiple imputation."""
        imputation, seed = self.imputation(table), _seed(seed)
        count = whole_number("the number of draws", n, least=0)
        return [filled_frame(imputation.encoded, imputation.draw(n, seed)) for n in range(count)]

    def anomalies(self, table: Any) -> pd.DataFrame:
        """Each row's `surprise` in bits and `rank`, and its strangest cells."""
        return surprises(self.forecaster, self._encoded(table), self.rows)

    def query(self, column: str, given: Given = None) -> Answer:
        """One column's exact distribution."""
        place = self.schema.place(column)
        return self._situation(given).possible().answer(place, self.schema.modelled[place])

    def probability(self, event: Given, given: Given = None) -> float:
        given = given if isinstance(given, str | Mapping | None) else list(given)
        both, known = self._situation(event, given), self._situation(given).possible()
        return math.exp(min(both.log_evidence - known.log_evidence, 0))

    def sample(self, n: int = 1, given: Given = None, seed: int | None = None) -> pd.DataFrame:
        """Synthetic rows, without the columns that are passed through."""
        count, rng = whole_number("the number of rows", n, 0), np.random.default_rng(_seed(seed))
        ticks = self._situation(given).possible().sample(count, rng)
        each = zip(self.schema.modelled, ticks.T, strict=True)
        return pd.DataFrame(
            {column.name: column.decode(own) for column, own in each}
        ).infer_objects()

    def save(self, path: str | Path) -> None:
        """Writes one safetensors file, whole or not at all, for `sw.load`."""
        files.write(path, self.schema, self.forecaster, self.rows)

    def imputation(self, table: Any) -> Imputation:
        encoded = self._encoded(table)
        return Imputation(encoded, self.forecaster, encoded.ticks)

    def __repr__(self) -> str:
        return f"TableModel({len(self.schema.columns)} columns, fitted to {self.rows:,} rows)"

    def _encoded(self, table: Any) -> Encoded:
        return table if isinstance(table, Encoded) else self.schema.encode(read_table(table))

    def _situation(self, *givens: Given) -> Situation:
        stated = [own for given in givens for own in conditions(self.schema, given)]
        return Situation(self.circuit, self.forecaster.histograms, stated)


def fit(
    table: Any, *, kinds: Mapping[str, Choice] | None = None, valid: Any = None, **settings: Any
) -> TableModel:
    """Fits a model to a table, holes and all.

    `kinds` overrule what columns are taken for. The settings are `structure`, `units`, `members`,
    `epochs`, `minutes` and `seed`. With `minutes`, the `valid` table says when a member is done.

    >>> model = fit({"size": [1.5, 2.5, 8.0, 9.5] * 9, "kind": ["cat", "cat", "dog", "dog"] * 9})
    >>> model.query("kind", given="size > 5").probabilities.idxmax()
    'dog'
    """
    own = Settings(**settings)
    return fitted(*infer(read_table(table), kinds), own, valid)


def fitted(schema: Schema, encoded: Encoded, settings: Settings, valid: Any = None) -> TableModel:
    watched = None if valid is None else schema.encode(read_table(valid)).ticks
    forecaster = learn(encoded.columns, encoded.ticks, settings, watched)
    return TableModel(schema, forecaster, len(encoded.ticks))


def impute(
    table: Any,
    *,
    kinds: Mapping[str, Choice] | None = None,
    row_order: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Fills a table's holes from the table itself, and from nearby rows if its order matters."""
    own, encoded = Settings(**settings), infer(read_table(table), kinds)[1]
    return filled_frame(encoded, Imputation.of_itself(encoded, own, row_order).best())


def _seed(seed: int | None) -> int:
    return int(torch.randint(2**31, ())) if seed is None else whole_number("seed", seed, 0)
