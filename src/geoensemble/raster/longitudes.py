"""Longitudes repeat: from 0 to 360, from −180 to 180, or on past the date line."""

from dataclasses import replace

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from geoensemble.raster.grid import Grid, reproject_points, window_around, window_lattice


def copies_on(source: Grid, target: Grid) -> list[Grid]:
    """The source, as it is or a turn east or west, wherever the target looks for its pixels."""
    is_same = source.shape == target.shape and source.offset_in(target) == (0, 0)
    if source.turn is None or is_same:
        return [source]
    copies = [
        replace(source, transform=Affine.translation(way * source.turn, 0) @ source.transform)
        for way in (0, -1, 1)
    ]
    if is_torn(source, target):
        return copies
    return [copy for copy in copies if target.reaches(copy)] or [source]


def is_torn(source: Grid, target: Grid) -> bool:
    """Whether the source's longitudes may jump by a turn within a projected target."""
    if source.turn is None or target.turn is not None or source.shares_frame(target):
        return False
    longitudes, _ = _outline(source, target, target.window)
    return bool(longitudes.size and np.ptp(longitudes) > source.turn / 2)


def mended_footprint(
    source: Grid, target: Grid, tile: Window, margin: int
) -> tuple[Grid, Window | None]:
    """The source with longitudes that run on without a jump across a tile, and the tile in it.

    Across a jump, GDAL would average over the whole globe, or find no pixel.
    """
    assert source.crs is not None
    assert source.turn is not None
    x, y = _outline(source, target, tile)
    if not x.size:
        return source, None
    middle = float(x[len(x) // 2])
    x = x + source.turn * np.round((middle - x) / source.turn)
    if np.ptp(x) > source.turn / 2:  # The tile holds a pole, which its points may all miss.
        x = np.append(x, [middle - source.turn / 2, middle + source.turn / 2])
        y = np.append(y, [np.copysign(source.turn / 4, y.mean())] * 2)
    crs = CRS.from_proj4(f"{source.crs.to_proj4()} +lon_wrap={middle:f}")
    return replace(source, crs=crs), window_around(*source.to_pixels(x, y), margin)


def _outline(source: Grid, target: Grid, window: Window) -> np.ndarray:
    """Longitudes and latitudes of points all over a window of the target."""
    x, y = target.to_world(*window_lattice(window, 17))
    points = np.array(reproject_points(x, y, target.crs, source.crs))
    return points[:, np.isfinite(points).all(axis=0)]
