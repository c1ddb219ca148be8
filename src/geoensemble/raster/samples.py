"""Features and labels side by side, with the group that each row came from."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from numbers import Real
from typing import Any
from uuid import UUID, uuid4

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals
from rasterio.crs import CRS

from geoensemble.errors import BandError, CRSError, FoldError, LabelError, OptionError
from geoensemble.grouping import GROUP_LEVEL, grouped_index
from geoensemble.raster.grid import Grid, name_crs, reproject_points
from geoensemble.raster.names import list_names


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """What `RasterStack.sample` gives: a row for each labelled pixel, in the labels' order.

    Attributes
    ----------
    X
        A column a band. Its index carries the groups, so our folds keep them whole.
    y
        The labels as they were given; a DataFrame if there are several targets.
    coords
        `x` and `y` in the stack's CRS: of the point, or else of the pixel's centre.
    dropped
        `feature`, `label` and `reason` for each feature that gave no row.
    dropped_pixels
        How many claimed pixels were left out for each reason, those of used features included.
    grid
        The grid of the stack; of the first, if samples were joined.
    """

    X: pd.DataFrame
    y: pd.Series
    coords: pd.DataFrame
    dropped: pd.DataFrame
    dropped_pixels: dict[str, int]
    grid: Grid
    # Shared by all rows taken from one table, whose group numbers therefore agree.
    _origin: UUID = field(default_factory=uuid4)

    @property
    def groups(self) -> np.ndarray:
        """For each row, the position among the labels of its polygon, point or patch."""
        return np.asarray(self.X.index.get_level_values(GROUP_LEVEL))

    @property
    def crs(self) -> CRS | None:
        return self.grid.crs

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: Any) -> "Samples":
        """Some rows, by positions, a slice or a boolean mask. A mask's index finds its rows."""
        if isinstance(rows, pd.Series) and rows.dtype.kind == "b":
            rows = _in_order_of(self.X.index, rows)
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if np.size(rows) else np.arange(0)
        rows = np.atleast_1d(np.arange(len(self))[rows])
        index = self.X.index[rows]
        if not index.is_unique:
            index = grouped_index(self.groups[rows])
        X, y, coords = (part.iloc[rows].set_axis(index) for part in (self.X, self.y, self.coords))
        return replace(self, X=X, y=y, coords=coords)

    def split(
        self, test_size: float = 0.25, *, random_state: int | None = 0
    ) -> tuple["Samples", "Samples"]:
        """Training and test samples that share no group.

        The test side gets about `test_size` of each class's rows. A class with two or more groups
        is on both sides; a class with one stays in training.
        """
        if not isinstance(test_size, Real) or not 0 < test_size < 1:
            raise OptionError(f"test_size={test_size!r} is not a share. Give one between 0 and 1.")
        groups, firsts, sizes = np.unique(self.groups, return_index=True, return_counts=True)
        if len(groups) < 2:
            raise FoldError(
                f"{len(groups)} group cannot be split with groups kept whole. Add labels."
            )
        labels = self.y.iloc[firsts]
        # Numbers that hardly repeat are counts rather than classes.
        most = len(groups) * 0.75 if np.asarray(labels).dtype.kind in "iuf" else len(groups) - 1
        is_stratified = holds_classes(labels) and labels.nunique() <= most
        strata = pd.factorize(labels)[0] if is_stratified else np.zeros(len(groups), int)
        random = np.random.default_rng(random_state)
        is_test = np.zeros(len(groups), bool)
        for stratum in np.unique(strata):
            members = random.permutation(np.flatnonzero(strata == stratum))
            if len(members) > 1:
                shares = np.cumsum(sizes[members])[:-1] / sizes[members].sum()
                is_test[members[: np.argmin(np.abs(shares - test_size)) + 1]] = True
        rows = np.isin(self.groups, groups[is_test])
        return self[~rows], self[rows]

    @classmethod
    def concat(cls, parts: Iterable["Samples"], *, same_labels: bool = False) -> "Samples":
        """Join samples that have the same bands. Groups of different tables stay apart.

        Pieces of one table keep their groups. If all parts were sampled with the same labels, as
        on several dates, say `same_labels=True`: a polygon is then one group across them.
        """
        parts = list(parts)
        if not parts:
            raise OptionError("concat() got no samples. Give a list of them.")
        first = parts[0]
        for part in parts[1:]:
            _check_joinable(first, part)
        spans = dict.fromkeys((part._origin for part in parts), 0)
        for part in () if same_labels else parts:
            spans[part._origin] = max(spans[part._origin], part.groups.max(initial=-1) + 1)
        offsets = dict(zip(spans, accumulate(spans.values(), initial=0), strict=False))
        groups = [part.groups + offsets[part._origin] for part in parts]
        index = grouped_index(np.concatenate(groups))
        accounts = {part._origin: part for part in parts}.values()
        columns = {name: _join([part.X[name] for part in parts]) for name in first.X}
        coords = np.concatenate([_coordinates_in(part, first.crs) for part in parts])
        return cls(
            X=pd.DataFrame(columns, index=index),
            y=pd.concat([part.y for part in parts]).set_axis(index),
            coords=pd.DataFrame(coords, index, ["x", "y"]),
            dropped=pd.concat([part.dropped for part in accounts], ignore_index=True),
            dropped_pixels=dict(sum((Counter(p.dropped_pixels) for p in accounts), Counter())),
            grid=first.grid,
            _origin=first._origin if len(spans) == 1 else uuid4(),
        )

    def __repr__(self) -> str:
        groups, firsts = np.unique(self.groups, return_index=True)
        text = f"{len(self)} rows × {self.X.shape[1]} bands, {len(groups)} groups"
        if holds_classes(self.y.iloc[firsts]):
            text += f", {self.y.nunique()} classes"
        if len(self.dropped):
            counts = self.dropped["reason"].value_counts().items()
            text += "; features dropped: " + ", ".join(f"{n} ({reason})" for reason, n in counts)
        return f"<Samples: {text}>"


def holds_classes(labels: pd.Series | pd.DataFrame) -> bool:
    """A guess from one label a feature: text, or whole numbers that are few or much repeated.

    It only shapes warnings and splits. The model's kind decides what is learned.
    """
    if labels.ndim > 1 or labels.dtype.kind not in "iuf":
        return labels.ndim == 1
    count = labels.nunique()
    if labels.dtype.kind == "f" and (count == len(labels) or (labels % 1 != 0).any()):
        return False
    return count <= 30 or count <= min(255, len(labels) / 5)


def _in_order_of(index: pd.Index, mask: pd.Series) -> pd.Series:
    """A mask that was sorted, or made from a larger table, as pandas would align it."""
    is_ours = mask.index.names == index.names and mask.index.is_unique
    return mask.reindex(index) if is_ours and index.isin(mask.index).all() else mask


def _check_joinable(first: Samples, other: Samples) -> None:
    bands = [
        {f"{name} (categorical)" if dtype == "category" else name for name, dtype in dtypes.items()}
        for dtypes in (first.X.dtypes, other.X.dtypes)
    ]
    if bands[0] != bands[1]:
        raise BandError(
            f"Only some of the samples have {list_names(sorted(bands[0] ^ bands[1]))}. Open each "
            "stack with the same names= and categorical=."
        )
    kinds = [
        f"the targets {list_names(sorted(y))}"
        if y.ndim > 1
        else ("numbers" if np.asarray(y).dtype.kind in "iufb" else "text")
        for y in (first.y, other.y)
    ]
    if kinds[0] != kinds[1]:
        raise LabelError(
            f"Some samples are labelled with {kinds[0]} and some with {kinds[1]}. "
            "Sample each with the same kind of target."
        )
    if (first.crs is None) != (other.crs is None):
        raise CRSError(
            f"Samples in {name_crs(first.crs)} cannot be joined to ones in {name_crs(other.crs)}. "
            "Open the stack that has none with crs=."
        )


def _join(columns: list[pd.Series]) -> Any:
    if columns[0].dtype == "category":
        return union_categoricals(columns, sort_categories=True)
    return np.concatenate(columns)


def _coordinates_in(samples: Samples, crs: CRS | None) -> np.ndarray:
    x, y = samples.coords.to_numpy().T
    if samples.crs != crs:
        x, y = reproject_points(x, y, samples.crs, crs)
    return np.column_stack([x, y])
