"""Predicting for a table, in parts and on several threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from geoensemble.engine.columns import columns_of, holds_nan, take_rows
from geoensemble.engine.execution import run
from geoensemble.engine.plan import Categories, Columns, Link, Method, chain
from geoensemble.engine.predictor import Inputs, Predictor, prepare_methods
from geoensemble.engine.reading import offers_plan, read_without_engine
from geoensemble.engine.sizing import MOST_ROWS, bytes_per_row
from geoensemble.threads import thread_count, worker_pool

# Below this many rows, reading a model and loading the kernels costs more than it saves.
LARGE_TABLE = 50_000
BYTES_A_THREAD = 1 << 27


def predict_table(
    model: Any, table: pd.DataFrame | np.ndarray, method: Method, n_jobs: int | None = None
) -> np.ndarray:
    """One method of a model that offers a plan, as an array (rows, outputs)."""
    columns = columns_of(table)
    if len(table) < LARGE_TABLE or not offers_plan(model):
        return np.transpose(run(model._plan(read_without_engine).node(method), columns))
    return predict_columns(Predictor(model, inputs_of(columns, {})), columns, method, n_jobs)


def inputs_of(columns: Columns, categories: Categories, *, widen: bool = False) -> Inputs:
    """What the columns are like. `widen` computes with them in float64."""
    dtypes = tuple(column.dtype for column in columns)
    return Inputs(dtypes, categories, holds_nan(columns), chain(*[Link("float64")] * widen))


def predict_columns(
    predictor: Predictor, columns: Columns, method: Method, n_jobs: int | None
) -> np.ndarray:
    """One method on all rows, as an array (rows, outputs)."""
    function: Callable[..., Any] = prepare_methods(predictor.plan, [method])
    threads, size = thread_count(n_jobs), len(columns[0])
    most = BYTES_A_THREAD // (1 + bytes_per_row(predictor.plan.node(method), len(columns)))
    n_parts = threads * -(-size // (threads * min(MOST_ROWS, max(most, 1024))))
    step = -(-size // n_parts)

    def predict_part(start: int) -> np.ndarray:
        return np.asarray(function(take_rows(columns, slice(start, start + step)))[method]).T

    with worker_pool(threads, limit_libraries=predictor.is_thread_safe) as pool:
        return np.concatenate(list(pool.map(predict_part, range(0, size, step))))
