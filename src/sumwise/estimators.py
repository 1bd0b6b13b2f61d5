"""scikit-learn estimators over `sumwise.tables`. They take NaN, and DataFrames of any dtypes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    DensityMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from sumwise import tables
from sumwise.tables.histogram import MOST_LEVEL_BINS
from sumwise.tables.kinds import Choice


class _TableEstimator(BaseEstimator):
    def __init__(
        self,
        *,
        kinds: Mapping[str, Choice] | None = None,
        structure: str = "chow-liu",
        units: int | None = None,
        members: int | None = None,
        epochs: int | None = None,
        minutes: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kinds, self.structure, self.units, self.members = kinds, structure, units, members
        self.epochs, self.minutes, self.random_state = epochs, minutes, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._fit(self._checked(X, reset=True), {})

    def _fit(self, frame: pd.DataFrame, kinds: Mapping[Any, Choice]) -> Self:
        settings = self.get_params()
        seed = check_random_state(settings.pop("random_state")).randint(2**31)
        settings["kinds"] = {**(self.kinds or {}), **kinds}
        self.model_, self._labels = tables.fit(frame, seed=int(seed), **settings), frame.columns
        return self

    def _checked(self, X: Any, reset: bool = False) -> pd.DataFrame:
        if not reset:
            check_is_fitted(self)
        if not isinstance(X, pd.DataFrame) and not hasattr(X, "to_pandas"):
            is_list = isinstance(X, list | tuple)  # which NumPy would turn into all text
            X = pd.DataFrame(X).to_numpy() if is_list and np.ndim(np.array(X, object)) == 2 else X
            X = check_array(X, dtype=None, ensure_all_finite="allow-nan", ensure_min_samples=reset)
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = tables.read(X).frame
        if reset or hasattr(self, "feature_names_in_") == hasattr(X, "columns"):
            return frame
        return frame.set_axis(range(frame.shape[1]), axis=1)  # so they are matched by place

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class Imputer(OneToOneFeatureMixin, TransformerMixin, _TableEstimator):
    """Fills holes with best guesses. A DataFrame comes back as one, with its dtypes.

    A numeric column that the model passes through, being empty or an identifier, gets zeros.

    >>> frame = pd.DataFrame({"legs": [2, 4, 2, 4] * 9, "kind": ["hen", "cow", "hen", "cow"] * 9})
    >>> frame.loc[1, "kind"] = None
    >>> Imputer().fit_transform(frame).loc[1, "kind"]
    'cow'
    """

    def transform(self, X: Any) -> Any:
        frame = self._checked(X)
        filled = self.model_.impute(frame)
        for place, (_, column) in enumerate(filled.items()):
            if column.dtype.kind in "iuf" and column.hasnans:  # the next step takes no NaN
                filled.isetitem(place, column.fillna(0))
        if isinstance(X, pd.DataFrame):
            return filled.set_axis(X.columns, axis=1)
        return filled if hasattr(X, "columns") else filled.to_numpy()


class DensityEstimator(DensityMixin, _TableEstimator):
    """Exact log-densities of rows, with their holes summed out."""

    def score_samples(self, X: Any) -> np.ndarray:
        frame = self._checked(X)
        return self.model_.log_prob(frame)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean over rows."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        check_is_fitted(self)
        seed = int(check_random_state(random_state).randint(2**31))
        rows = self.model_.sample(n_samples, seed=seed).reindex(
            columns=list(self.model_.schema.kinds)
        )
        is_named = self.model_.schema.has_header
        return rows.set_axis(self._labels, axis=1) if is_named else rows.to_numpy()


class Classifier(ClassifierMixin, _TableEstimator):
    """Models the class as one more column, and fills it in from whatever inputs a row has."""

    def fit(self, X: Any, y: Any = None) -> Self:
        frame = self._checked(X, reset=True)
        if y is None:
            raise ValueError("Classifier requires y to be passed, but the target y is None")
        y = check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False, input_name="y")
        check_consistent_length(frame, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) > MOST_LEVEL_BINS:
            raise ValueError(
                f"there are {len(self.classes_)} classes; the limit is {MOST_LEVEL_BINS}"
            )
        frame = _with_last_column(frame, labels)
        return self._fit(frame, {tables.read(frame).names[-1]: "category"})

    def predict_proba(self, X: Any) -> np.ndarray:
        frame = _with_last_column(self._checked(X), np.nan)
        model, result = self.model_, np.empty((len(frame), len(self.classes_)))
        ticks, column = model.imputation(frame).ticks, model.schema.modelled[-1]
        is_class = np.zeros(ticks.shape, bool)
        is_class[:, -1] = True
        for forecast in model.forecaster.of_holes(ticks, is_class):
            for tick, label in enumerate(column.values):
                levels = np.full(len(forecast.rows), tick)
                result[forecast.rows, int(label)] = forecast.level_probabilities(levels)
        return result

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


def _with_last_column(frame: pd.DataFrame, values: Any) -> pd.DataFrame:
    result, place = frame.copy(deep=False), frame.shape[1]
    is_unnamed = list(frame.columns) == list(range(place))
    result.insert(place, place if is_unnamed else "(class)", values, allow_duplicates=True)
    return result
