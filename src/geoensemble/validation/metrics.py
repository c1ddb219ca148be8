"""Measures of agreement between what was observed and what was predicted."""

from typing import Any

import numpy as np
import pandas as pd


def confusion_matrix(observed: pd.Series, predicted: pd.Series, classes: list[Any]) -> pd.DataFrame:
    """Counts, with a row for each class observed and a column for each class predicted."""
    labels, size = pd.Index(classes), len(classes)
    cells = labels.get_indexer(observed) * size + labels.get_indexer(predicted)
    counts = np.bincount(cells, minlength=size * size).reshape(size, size)
    return pd.DataFrame(counts, labels.rename("observed"), labels.rename("predicted"))


def class_metrics(confusion: pd.DataFrame) -> dict[str, float]:
    """Overall accuracy, and Cohen's kappa, which is NaN where chance alone must agree."""
    counts = confusion.to_numpy(float)
    accuracy = np.trace(counts) / counts.sum()
    chance = counts.sum(axis=0) @ counts.sum(axis=1) / counts.sum() ** 2
    kappa = (accuracy - chance) / (1 - chance) if chance < 1 else np.nan
    return {"accuracy": float(accuracy), "kappa": float(kappa)}


def value_metrics(observed: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """RMSE, and R² as the share of variance explained, which is NaN where there is none."""
    squared = np.mean((observed - predicted) ** 2)
    r2 = 1 - squared / observed.var() if np.ptp(observed) else np.nan
    return {"rmse": float(np.sqrt(squared)), "r2": float(r2)}
