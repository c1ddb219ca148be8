"""scikit-learn's pipelines, and the transformers in them."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from geoensemble.engine.calls import table_for
from geoensemble.engine.description import comes_from, feature_count, parts_of
from geoensemble.engine.plan import (
    Arithmetic,
    Call,
    Categories,
    Chain,
    Node,
    Plan,
    Read,
    Select,
    chain,
    descend,
)
from geoensemble.engine.readers.common import require


def transforms(*steps: Node) -> Plan:
    """The plan of a transformer."""
    return Plan(chain(*steps), {"transform": Chain()})


def read_pipeline(model: Any, read: Read, categories: Categories) -> Plan:
    steps = [(name, step) for name, step in model.steps if step not in (None, "passthrough")]
    plans = [
        read(step, {} if position else categories, name=name)
        for position, (name, step) in enumerate(steps)
    ]
    front = [plan.node("transform") for plan in plans[:-1]]
    if any(isinstance(node, Call) for node in descend(chain(*front))):
        _require_plain_numbers([step for _, step in steps], categories)
    return plans[-1].after(*front)


def _require_plain_numbers(steps: list[Any], categories: Categories) -> None:
    """Columns cannot stand for categories, or for sparse rows, whose zeros XGBoost ignores."""
    ones = np.ones((feature_count(steps[0]) or 0, 1), np.float32)
    table: Any = table_for(steps[0], ones, categories)
    for step in steps[:-1]:
        table = step.transform(table)
        dtypes = list(table.dtypes) if hasattr(table, "dtypes") else [table.dtype]
        numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        require(numeric, "its steps hand on categories or text")
    holds_xgboost = any(comes_from(part, "xgboost") for part in parts_of(steps[-1]))
    require(not (holds_xgboost and issparse(table)), "it gives XGBoost sparse rows")


def read_standard_scaler(model: Any, read: Read, categories: Categories) -> Plan:
    return transforms(
        *[Arithmetic("subtract", model.mean_, round_operand=True)] * model.with_mean,
        *[Arithmetic("divide", model.scale_, round_operand=True)] * model.with_std,
    )


def read_robust_scaler(model: Any, read: Read, categories: Categories) -> Plan:
    return transforms(
        *[Arithmetic("subtract", model.center_)] * model.with_centering,
        *[Arithmetic("divide", model.scale_)] * model.with_scaling,
    )


def _clipping(model: Any, low: float, high: float) -> list[Node]:
    steps = Arithmetic("maximum", low, True), Arithmetic("minimum", high, True)
    return list(steps) if getattr(model, "clip", False) else []


def read_min_max_scaler(model: Any, read: Read, categories: Categories) -> Plan:
    scaling = Arithmetic("multiply", model.scale_), Arithmetic("add", model.min_)
    return transforms(*scaling, *_clipping(model, *model.feature_range))


def read_max_abs_scaler(model: Any, read: Read, categories: Categories) -> Plan:
    return transforms(Arithmetic("divide", model.scale_), *_clipping(model, -1, 1))


def read_imputer(model: Any, read: Read, categories: Categories) -> Plan:
    require(not model.add_indicator, "it adds indicators")
    require(model.missing_values != model.missing_values, "its missing value is not NaN")
    fill = np.asarray(model.statistics_, np.float64)
    return transforms(Arithmetic("fill", fill), Select(np.flatnonzero(~np.isnan(fill))))


def read_selector(model: Any, read: Read, categories: Categories) -> Plan:
    return transforms(Select(model.get_support(indices=True)))
