"""How a feature table carries its groups: as one reserved level of its index."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

GROUP_LEVEL = "geoensemble_group"


def grouped_index(groups: ArrayLike) -> pd.MultiIndex:
    """A unique index of row numbers that also holds each row's group."""
    groups = np.asarray(groups)
    return pd.MultiIndex.from_arrays([np.arange(len(groups)), groups], names=["row", GROUP_LEVEL])


def carried_groups(table: object) -> np.ndarray | None:
    """The groups in a table's index, or None if it has none."""
    if isinstance(table, pd.DataFrame | pd.Series) and GROUP_LEVEL in table.index.names:
        return np.asarray(table.index.get_level_values(GROUP_LEVEL))
    return None
