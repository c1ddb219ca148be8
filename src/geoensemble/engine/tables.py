"""Predicting for a table, as our estimators do."""

from typing import Any

import numpy as np
import pandas as pd

from geoensemble.engine.columns import columns_of
from geoensemble.engine.execution import run
from geoensemble.engine.plan import Call, Categories, Chain, Method, Plan

__all__ = ["columns_of", "predict_table"]


def _read(estimator: Any, categories: Categories | None = None, *, name: str | None = None) -> Plan:
    if hasattr(estimator, "_plan"):
        return estimator._plan(_read)
    methods: list[Method] = ["predict", "predict_proba", "decision_function", "transform"]
    return Plan(
        Chain(), {m: Call(estimator, m, categories or {}) for m in methods if hasattr(estimator, m)}
    )


def predict_table(
    model: Any, table: pd.DataFrame | np.ndarray, method: Method, n_jobs: int | None = None
) -> np.ndarray:
    """One method of a model that offers a plan, as an array (rows, outputs)."""
    return np.column_stack(run(model._plan(_read).node(method), columns_of(table)))
