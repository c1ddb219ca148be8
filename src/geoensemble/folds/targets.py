"""What is known of each training row besides its features: target, weight and group."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d

from geoensemble.errors import FoldError, LabelError, OptionError
from geoensemble.grouping import carried_groups

# More numeric classes than this, with under two rows each, are whole-number measurements.
MOST_SPARSE_CLASSES = 30


@dataclass(frozen=True, eq=False)
class Targets:
    """Checked targets, weights and groups, one entry a row."""

    values: np.ndarray  # positions in `classes`; else floats, (rows,) or (rows, targets)
    classes: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # whole numbers

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> Targets:
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Targets(self.values[rows], self.classes, weights, groups)

    @property
    def labels(self) -> np.ndarray:
        """The targets as the user gave them."""
        if self.classes is None:
            return self.values
        # scikit-learn sorts labels several times a fit, and Python strings sort slowly.
        return (self.classes.astype(str) if self.classes.dtype == object else self.classes)[
            self.values
        ]

    @property
    def units(self) -> np.ndarray:
        """Each row's group, numbered from 0. Without groups, every row is its own."""
        return np.arange(len(self)) if self.groups is None else pd.factorize(self.groups)[0]

    @property
    def shares_groups(self) -> bool:
        """Whether any two rows are in one group."""
        return self.groups is not None and len(pd.unique(self.groups)) < len(self)

    @property
    def width(self) -> int:
        """How many columns a prediction has: one a class, or one a target."""
        if self.classes is not None:
            return len(self.classes)
        return 1 if self.values.ndim == 1 else self.values.shape[1]

    def as_columns(self) -> np.ndarray:
        """The perfect prediction, (rows, width)."""
        if self.classes is not None:
            return np.eye(self.width)[self.values]
        return self.values.reshape(len(self), -1)

    def each_target(self) -> list[Targets]:
        """One single-target copy for each column of several targets."""
        return [replace(self, values=np.ascontiguousarray(column)) for column in self.values.T]

    def weighted(self, factors: np.ndarray) -> Targets:
        """A copy whose weights are multiplied by the factors."""
        return replace(self, weights=factors * (1.0 if self.weights is None else self.weights))


def read_targets(
    X: Any, y: Any, *, classify: bool, sample_weight: Any = None, groups: Any = None
) -> Targets:
    """Check `y`, weights and groups against `X`. Groups default to those in either's index."""
    if y is None:
        raise LabelError("fitting requires y to be passed, but the target y is None.")
    values, classes = _read_classes(y) if classify else (_read_values(y), None)
    rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if len(values) != rows:
        raise LabelError(f"X has {rows} rows and y has {len(values)}. Give one target a row.")
    return Targets(values, classes, _read_weights(sample_weight, rows), read_groups(X, y, groups))


def read_groups(X: Any, y: Any, groups: Any = None) -> np.ndarray | None:
    """Number the groups given, else those that `X` carries, else those that `y` carries."""
    # A pipeline step drops the index of X, but hands y on untouched.
    for found in (groups, carried_groups(X), carried_groups(y)):
        if found is not None:
            break
    else:
        return None
    found, rows = np.asarray(found), X.shape[0] if hasattr(X, "shape") else len(X)
    if found.shape != (rows,):
        raise FoldError(f"groups has shape {found.shape} for {rows} rows. Give one group a row.")
    numbers = pd.factorize(found)[0]
    if (numbers < 0).any():
        raise FoldError(
            f"{(numbers < 0).sum()} rows have no group. Give each the polygon or site it came from."
        )
    return numbers


def target_names(y: Any) -> list[str] | None:
    """The names of a table's columns or of a series, if it has any."""
    if isinstance(y, pd.DataFrame):
        return [str(name) for name in y.columns]
    return [str(y.name)] if isinstance(y, pd.Series) and y.name is not None else None


def _refuse_missing(labels: np.ndarray) -> None:
    missing = ~np.isfinite(labels) if labels.dtype.kind == "f" else pd.isna(labels)
    if missing.any():
        raise LabelError(
            f"y contains NaN, infinity or empty labels ({missing.sum()} of {missing.size}), "
            "from which nothing can be learned. Drop those rows."
        )


def _read_classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] > 1:
        raise LabelError(
            f"y has {labels.shape[1]} columns, and a classifier learns one. Fit one a column."
        )
    labels = column_or_1d(labels, warn=True)
    _refuse_missing(labels)
    if labels.dtype == object and pd.api.types.infer_dtype(labels) != "string":
        labels = pd.Series(labels).infer_objects().to_numpy()
        if labels.dtype == object:
            kinds = sorted({type(label).__name__ for label in labels})
            raise LabelError(
                f"Unknown label type: y holds {' and '.join(kinds)}. Make all labels text, "
                "with y.astype(str), or all whole numbers."
            )
    positions, classes = pd.factorize(labels, sort=True)
    classes = np.asarray(classes, labels.dtype)
    fractional = classes.dtype.kind == "f" and bool((classes % 1).any())
    sparse = len(classes) > max(MOST_SPARSE_CLASSES, len(labels) / 2)
    if fractional or (sparse and classes.dtype.kind in "iuf"):
        raise LabelError(
            f"Unknown label type: continuous. y has {len(classes)} different values from "
            f"{classes[0]:g} to {classes[-1]:g} in {len(labels)} rows, so it holds measurements, "
            "not classes. Use a regressor or, if they are classes, give them as text."
        )
    return positions, classes


def _read_values(y: Any) -> np.ndarray:
    values = np.asarray(y)
    _refuse_missing(values)
    if values.dtype.kind in "OUS":
        try:
            values = values.astype(float)
        except (TypeError, ValueError) as error:
            raise LabelError(
                f"a regressor needs numbers, and y holds other labels ({error}). Use a classifier."
            ) from error
    values = check_array(values, ensure_2d=False, dtype=np.float64, input_name="y")
    return values[:, 0] if values.shape[1:] == (1,) else values


def _read_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.array(np.asarray(sample_weight), float)
    if weights.shape not in ((), (rows,)):
        raise OptionError(
            f"sample_weight has shape {weights.shape} for {rows} rows. Give one weight a row."
        )
    weights = weights * np.ones(rows)
    unusable = ~np.isfinite(weights) | (weights < 0)
    if unusable.any():
        raise OptionError(
            f"sample_weight holds {weights[unusable][0]}. Weights must be finite, and 0 or more."
        )
    if not weights.any():
        raise OptionError("every sample_weight is zero. Give some rows a weight above 0.")
    return weights
