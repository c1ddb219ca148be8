"""Merging the outputs of an ensemble's members."""

from collections.abc import Iterable

import numpy as np

from geoensemble.engine.plan import Columns, Combine


def combine(node: Combine, outputs: Iterable[Columns]) -> Columns:
    """Merge the members' outputs. Means and votes hold one member's output at a time."""
    if node.how == "join":
        return [column for output in outputs for column in output]
    if node.how == "median":
        stacked = np.array(list(outputs), np.float64)
        return np.array([median(values, node.weights) for values in stacked.swapaxes(0, 1)])
    weights = member_weights(node)
    total = np.zeros((0, 0))
    for weight, output in zip(weights, outputs, strict=True):
        if node.how == "vote":
            output = output[0] == np.arange(node.n_classes)[:, None]
        if not total.size:
            total = np.zeros((len(output), len(output[0])))
        for sums, column in zip(total, output, strict=True):
            sums += weight * column
    total /= weights.sum()
    return total


def member_weights(node: Combine) -> np.ndarray:
    """The node's weights, or equal ones."""
    return np.ones(len(node.members)) if node.weights is None else np.asarray(node.weights, float)


def median(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The median of each row, where `values` is (members, rows)."""
    if weights is not None:
        from geoensemble.engine.kernels.medians import weighted_median

        return weighted_median(values, weights)
    rows = values.T.copy()
    rows.sort(axis=1)
    return (rows[:, (len(values) - 1) // 2] + rows[:, len(values) // 2]) / 2
