"""What `random_state=` may be, wherever it is taken."""

from numbers import Integral
from typing import Any

import numpy as np

from geoensemble.errors import OptionError


def check_seed(seed: object) -> None:
    if seed is None or isinstance(seed, np.random.RandomState | np.random.Generator):
        return
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise OptionError(
            f"random_state={seed!r} is not a seed. Give a whole number from 0 to {2**32 - 1}, "
            "or None for a new draw each time."
        )


def random_state_of(seed: Any) -> np.random.RandomState:
    """The kind of generator that scikit-learn takes, from any seed that we take."""
    check_seed(seed)
    if isinstance(seed, np.random.RandomState):
        return seed
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    # With no seed, numpy's global one decides, as it does in scikit-learn.
    return np.random.RandomState(np.random.randint(2**31) if seed is None else seed)  # noqa: NPY002
