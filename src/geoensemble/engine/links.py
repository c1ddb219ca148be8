"""The fixed functions of `Link` nodes. Each takes and gives an array (columns, rows)."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit


def argmax(scores: np.ndarray) -> np.ndarray:
    """The first of the highest columns. NumPy's own would transpose them first."""
    highest = scores.max(axis=0)
    position = np.zeros(scores.shape[1], np.min_scalar_type(len(scores)))
    searching = np.ones(scores.shape[1], bool)
    for column in scores[:-1]:
        searching &= column != highest
        position += searching
    return position[None]


def normalize(shares: np.ndarray) -> np.ndarray:
    """Scale each row to a sum of 1, or share evenly where it is all 0."""
    total = shares.sum(axis=0)
    return np.divide(shares, total, out=np.full_like(shares, 1 / len(shares)), where=total != 0)


def softmax(scores: np.ndarray) -> np.ndarray:
    shares = scores - scores.max(axis=0)
    np.exp(shares, out=shares)
    shares /= shares.sum(axis=0, dtype=np.float64).astype(shares.dtype)
    return shares


def two_classes(second: np.ndarray) -> np.ndarray:
    return np.concatenate([1 - second, second])


LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "argmax": argmax,
    "softmax": softmax,
    "normalize": normalize,
    "two_classes": two_classes,
    "sigmoid": expit,
    "exp": np.exp,
    "softplus": lambda scores: np.logaddexp(0, scores),
    "signed_square": lambda scores: scores * np.abs(scores),
    "positive": lambda scores: (scores > 0).view(np.uint8),
    "not_negative": lambda scores: (scores >= 0).view(np.uint8),
    "tiny_is_zero": lambda columns: np.where(np.abs(columns) <= np.float32(1e-35), 0, columns),
    "float32": lambda columns: columns.astype(np.float32, copy=False),
    "float64": lambda columns: columns.astype(np.float64, copy=False),
}
