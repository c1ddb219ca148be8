"""The engine for tables."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if

from geoensemble.engine.boosters import as_estimator
from geoensemble.engine.columns import columns_of
from geoensemble.engine.description import classes_of, feature_count, matching_columns
from geoensemble.engine.plan import Columns, Method
from geoensemble.engine.predictor import Inputs, Predictor
from geoensemble.engine.reading import offers_plan
from geoensemble.engine.tables import inputs_of, predict_columns
from geoensemble.threads import thread_count

# The library is as quick for so few rows, and they should never wait for the compiler.
FEW_ROWS = 500


def accelerate(model: Any, *, n_jobs: int | None = -1) -> "Accelerated":
    """Give a fitted model the engine's speed on tables, with the same predictions.

    The result has `predict`, `predict_proba` if the model has it, and `explain`, which tells what
    runs in the engine. If you fit the model again, accelerate it again.

    >>> from sklearn.ensemble import RandomForestRegressor
    >>> X = np.random.default_rng(0).random((1000, 3))
    >>> fast = accelerate(RandomForestRegressor(10).fit(X, X[:, 0]))
    >>> fast.predict(X).shape
    (1000,)
    >>> print(fast.explain())
    RandomForestRegressor -> engine
    """
    return Accelerated(as_estimator(model), thread_count(n_jobs))


class Accelerated:
    """A fitted model that predicts in the engine. `accelerate` makes one."""

    def __init__(self, model: Any, threads: int) -> None:
        self.model, self._threads = model, threads
        self._classes = classes_of(model)
        self._predictors: dict[object, Predictor] = {}
        self._last: Predictor | None = None
        if self._classes is not None:
            self.classes_ = self._classes

    def __repr__(self) -> str:
        return f"accelerate({self.model!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Accelerated, (self.model, self._threads)

    def predict(self, X: Any) -> np.ndarray:
        """Labels or values, one a row, or a column a target."""
        found = self._run(X, "predict")
        return found[:, 0] if found.ndim == 2 and found.shape[1] == 1 else found

    @available_if(lambda self: hasattr(self.model, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, in the order of `classes_`."""
        return self._run(X, "predict_proba")

    def explain(self) -> str:
        """Which parts of the model run in the engine, which in their library, and why.

        It speaks of the last large table, or before there was one, of float32 without NaN.
        """
        dtypes = (np.dtype(np.float32),) * (feature_count(self.model) or 0)
        return (self._last or Predictor(self.model, Inputs(dtypes, {}))).explain()

    def _run(self, X: Any, method: Method) -> np.ndarray:
        table = self._table(X)
        columns = columns_of(table) if table is not None else []
        if table is None or len(table) < FEW_ROWS or _holds_infinity(columns):
            return np.asarray(getattr(self.model, method)(X if table is None else table))
        dtypes = table.dtypes if isinstance(table, pd.DataFrame) else []
        categories = {
            position: np.asarray(dtype.categories)
            for position, dtype in enumerate(dtypes)
            if isinstance(dtype, pd.CategoricalDtype)
        }
        # scikit-learn computes with a table of integers in float64.
        widen = all(c.dtype.kind in "biu" for c in columns) and not offers_plan(self.model)
        inputs = inputs_of(columns, categories, widen=widen and not categories)
        key = inputs.dtypes, inputs.missing, tuple((p, *v) for p, v in categories.items())
        if key not in self._predictors:
            self._predictors[key] = Predictor(self.model, inputs)
        self._last = self._predictors[key]
        found = predict_columns(self._last, columns, method, self._threads)
        if method == "predict" and self._classes is not None:
            return self._classes[found[:, 0].astype(np.intp)]
        return found

    def _table(self, X: Any) -> pd.DataFrame | np.ndarray | None:
        """The features in the model's order, or None for what only the library can judge."""
        if isinstance(X, pd.DataFrame):
            positions = matching_columns(self.model, list(map(str, X.columns)), "the table")
            return X.iloc[:, positions]
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
            fits = X.shape[1] == feature_count(self.model) and not np.ma.isMaskedArray(X)
            return X if fits else None
        return None


def _holds_infinity(columns: Columns) -> bool:
    """Some libraries refuse it, and each has its own words for that."""
    return any(column.dtype.kind == "f" and np.isinf(column).any() for column in columns)
