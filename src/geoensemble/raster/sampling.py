"""From the pixels that labels claim to a table of samples."""

from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from geoensemble.errors import LabelError, OptionError
from geoensemble.grouping import grouped_index
from geoensemble.raster.claims import Claims
from geoensemble.raster.gathering import feature_table, gather
from geoensemble.raster.samples import Samples

if TYPE_CHECKING:
    from geoensemble.raster.stack import RasterStack


def check_cap(name: str, cap: object) -> None:
    if cap is not None and (isinstance(cap, bool) or not isinstance(cap, Integral) or int(cap) < 1):
        raise OptionError(f"{name}={cap!r} is not a number of samples. Give 1 or more, or None.")


def take_samples(
    stack: "RasterStack",
    claims: Claims,
    *,
    max_per_class: int | None,
    max_per_group: int | None,
    random_state: int | None,
    threads: int,
) -> Samples:
    if max_per_class is not None:
        _check_has_classes(claims.labels)
    # Caps count valid pixels, so those are found first, and values fetched only for the chosen.
    is_capped = max_per_class is not None or max_per_group is not None
    valid, values = gather(stack, claims.pixels, threads, keep_values=not is_capped)
    claims.drop(~valid, "missing data")
    if not valid.any():
        raise _nothing_left(claims)
    if is_capped:
        claims.cap(max_per_group, max_per_class, random_state)
        valid, values = gather(stack, claims.pixels, threads)
    claims.warn_of_lost_classes()
    index = grouped_index(claims.features)
    return Samples(
        X=feature_table(stack.bands, [column[valid] for column in values], index),
        y=_plain_labels(claims.labels.iloc[claims.features]).set_axis(index),
        coords=pd.DataFrame(_coordinates(stack, claims), index, ["x", "y"]),
        dropped=claims.dropped(),
        dropped_pixels=claims.dropped_pixels,
        grid=stack.grid,
    )


def _check_has_classes(labels: pd.Series | pd.DataFrame) -> None:
    if labels.ndim > 1 or (labels.dtype.kind == "f" and (labels.dropna() % 1 != 0).any()):
        raise OptionError(
            "max_per_class= needs one column of classes, but the target holds measurements. "
            "Cap with max_per_group= instead."
        )


def _nothing_left(claims: Claims) -> LabelError:
    counts = claims.dropped()["reason"].value_counts()
    reasons = ", ".join(f"{reason}: {count}" for reason, count in counts.items())
    return LabelError(
        f"None of the {len(claims.labels)} labelled features gives a sample ({reasons}). "
        "A pixel needs one label and data in every band: check the bands with stack.plot(), "
        "and the stack's nodata= and mask=."
    )


def _plain_labels(labels: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Without the dtypes that only served to hold empty labels, which learners mistake."""
    if isinstance(labels, pd.DataFrame):
        return pd.DataFrame({name: _plain_labels(column).array for name, column in labels.items()})
    if isinstance(labels.dtype, pd.CategoricalDtype):
        return labels.cat.remove_unused_categories()
    if isinstance(labels.dtype, pd.StringDtype):
        return labels.astype(str)
    return labels.astype(getattr(labels.dtype, "numpy_dtype", labels.dtype)).infer_objects()


def _coordinates(stack: "RasterStack", claims: Claims) -> np.ndarray:
    rows, columns = np.divmod(claims.pixels, stack.grid.width)
    centres = np.column_stack(stack.grid.to_world(columns + 0.5, rows + 0.5))
    if claims.points is None:
        return centres
    points = claims.points[claims.features]
    return np.where(np.isnan(points), centres, points)
