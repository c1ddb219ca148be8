"""A raster as labels. Its features are patches: touching pixels of one value."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from geoensemble.errors import LabelError
from geoensemble.raster.claims import Claims
from geoensemble.raster.gathering import valid_pixels
from geoensemble.raster.names import check_known, list_names
from geoensemble.raster.runs import count_up, run_starts

if TYPE_CHECKING:
    from geoensemble.raster.stack import RasterStack


def claim_by_raster(raster: "RasterStack", target: str | Sequence[str] | None) -> Claims:
    """`raster` is the labels, already on the grid of the features."""
    names = raster.names
    if target is None and len(names) == 1:
        target = names[0]
    if not isinstance(target, str):
        raise LabelError(
            f"The label raster has the bands {list_names(names)}. Choose one with target=."
        )
    if len(names) > 1:
        check_known([target], names, "target=")
        raster = raster.select(target)
    band = raster.bands[0]
    pixels, (values,) = valid_pixels(raster)
    if not len(pixels):
        raise LabelError(
            f"No pixel of {band.source.title} has a label on the stack's grid, which spans "
            f"{raster.grid.describe_extent()}. Check its nodata value and its extent, "
            f"{band.source.grid.describe_extent()}."
        )
    if band.stored.nodata is None and band.guesses_fill and not values.all():
        raise LabelError(
            f"Is 0 a label in {band.source.title}, or does it mean no label? The raster declares "
            "no nodata. Give nodata=0 to leave it out, or nodata=False to learn it as a label."
        )
    patches = _number_patches(pixels, values, raster.grid.width)
    order = np.argsort(patches, kind="stable")
    patches = patches[order]
    labels = pd.Series(values[order[run_starts(patches)]], name=target)
    if band.source.classes is not None:
        labels = labels.map(band.source.classes)
    elif ((labels % 1 == 0) & (labels.abs() < 2**53)).all():
        labels = labels.astype(np.int64)
    return Claims(labels, patches, pixels[order])


def _number_patches(pixels: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    """Each pixel's patch. Corners count as touching, which errs toward keeping pixels together.

    It joins runs along rows, so its cost follows the labelled pixels, not the raster's size.
    """
    stride = width + 1  # A spare column parts the end of one row from the start of the next.
    spaced = pixels + pixels // width
    starts = run_starts(spaced - np.arange(len(spaced)), values)
    lengths = np.diff(starts, append=len(spaced))
    first, last = spaced[starts], spaced[starts] + lengths - 1
    below = np.searchsorted(last, first + stride - 1)
    upper, steps = count_up(np.searchsorted(first, last + stride + 1, side="right") - below)
    lower = below[upper] + steps
    agree = values[starts[upper]] == values[starts[lower]]
    links = coo_array((agree[agree], (upper[agree], lower[agree])), shape=(len(starts),) * 2)
    return np.repeat(connected_components(links, directed=False)[1].astype(np.int64), lengths)
