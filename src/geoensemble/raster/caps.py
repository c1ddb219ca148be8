"""Limits on how many samples a class or a group gives."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from geoensemble.errors import OptionError
from geoensemble.raster.runs import places_in_runs
from geoensemble.seeds import check_seed


@dataclass(frozen=True)
class Caps:
    """The most valid pixels to keep of each group and then of each class, and the draw's seed."""

    per_group: int | None
    per_class: int | None
    random_state: int | None

    def __post_init__(self) -> None:
        check_count("max_per_class", self.per_class)
        check_count("max_per_group", self.per_group)
        check_seed(self.random_state)

    @property
    def are_set(self) -> bool:
        return self.per_group is not None or self.per_class is not None

    def check_labels(self, labels: pd.Series | pd.DataFrame) -> None:
        if self.per_class is None:
            return
        if labels.ndim > 1 or (labels.dtype.kind == "f" and (labels.dropna() % 1 != 0).any()):
            raise OptionError(
                "max_per_class= needs one column of classes, but the target holds measurements. "
                "Cap with max_per_group= instead."
            )


def check_count(name: str, cap: object) -> None:
    if cap is not None and (isinstance(cap, bool) or not isinstance(cap, Integral) or int(cap) < 1):
        raise OptionError(f"{name}={cap!r} is not a number of samples. Give 1 or more, or None.")


def beyond(keys: np.ndarray, most: int, order: np.ndarray) -> np.ndarray:
    """All but the `most` of each key that come first in `order`."""
    order = order[np.argsort(keys[order], kind="stable")]
    is_beyond = np.empty(len(keys), bool)
    is_beyond[order] = places_in_runs(keys[order]) >= most
    return is_beyond
