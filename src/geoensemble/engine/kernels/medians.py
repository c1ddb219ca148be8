"""Weighted medians without sorting: a block of pixels narrows down on its answers together."""

import numpy as np

from geoensemble.engine.kernels.compiling import kernel

BLOCK = 64


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of (members, rows), the lowest value with half the weight at or below it."""
    result, weights = np.empty(values.shape[1]), np.asarray(weights, np.float64)
    block, scratch = np.empty((len(values), BLOCK)), np.empty((4, BLOCK))
    _narrow(np.ascontiguousarray(values), weights, weights.sum() / 2, block, *scratch, result)
    return result


@kernel
def _narrow(
    values: np.ndarray,
    weights: np.ndarray,
    half: float,
    block: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    pivot: np.ndarray,
    weight: np.ndarray,
    result: np.ndarray,
) -> None:
    for start in range(0, len(result), BLOCK):
        size = min(BLOCK, len(result) - start)
        for member in range(len(block)):
            source = values[member, start:]
            for pixel in range(size):
                block[member, pixel] = source[pixel]
        for pixel in range(size):
            low[pixel], high[pixel] = -np.inf, np.inf
        unsettled = size
        while unsettled:  # the answer is above `low`, and `high` is the best found so far
            for pixel in range(size):
                pivot[pixel], weight[pixel] = high[pixel], 0
            for member in range(len(block)):
                for pixel in range(size):
                    value, chosen = block[member, pixel], pivot[pixel]
                    pivot[pixel] = value if (low[pixel] < value) & (value < high[pixel]) else chosen
            for member in range(len(block)):
                own = weights[member]
                for pixel in range(size):
                    weight[pixel] += own if block[member, pixel] <= pivot[pixel] else 0.0
            unsettled = 0
            for pixel in range(size):
                tried, lower, upper = pivot[pixel], low[pixel], high[pixel]
                unsettled += tried != upper
                high[pixel] = tried if weight[pixel] >= half else upper
                low[pixel] = lower if weight[pixel] >= half else tried
        for pixel in range(size):
            result[start + pixel] = high[pixel]
