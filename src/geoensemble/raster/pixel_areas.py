"""The ground that each pixel covers, whatever the CRS."""

import numpy as np
from rasterio.windows import Window

from geoensemble.raster.grid import Grid, window_lattice
from geoensemble.raster.metres import Ruler

# Over so many metres, a straight line follows the change in area to about a millionth.
_SMOOTH_WITHIN = 10_000


class PixelAreas:
    """Square metres on the CRS's ellipsoid. Without a CRS, every pixel counts as 1."""

    def __init__(self, grid: Grid) -> None:
        self._ruler = None if grid.crs is None else Ruler(grid, None, "An area")

    def at(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The areas of the pixels in these columns and rows; 0 for those off the globe."""
        return np.nan_to_num(self._measure(columns, rows))

    def within(self, window: Window) -> np.ndarray:
        """The area of every pixel of a window, from a lattice of measured ones."""
        if self._ruler is None:
            return np.ones((window.height, window.width))
        sides = np.linalg.norm(self._ruler.steps(*window_lattice(window, 5)), axis=2)
        longest = np.nan_to_num(sides).max() or _SMOOTH_WITHIN
        stride = int(np.clip(_SMOOTH_WITHIN / longest, 1, 256))
        columns, rows = (
            np.unique(np.append(np.arange(0, size, stride), size - 1))
            for size in (window.width, window.height)
        )
        across, down = np.meshgrid(columns + window.col_off, rows + window.row_off)
        areas = self._measure(across.ravel(), down.ravel()).reshape(across.shape)
        areas = _fill_in(_fill_in(areas.T, columns).T, rows)
        # Beside the globe's edge there is nothing to interpolate from.
        rows, columns = np.nonzero(np.isnan(areas))
        areas[rows, columns] = self.at(columns + window.col_off, rows + window.row_off)
        return areas

    def _measure(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._ruler is None:
            return np.ones(len(columns))
        right, down = self._ruler.steps(columns + 0.5, rows + 0.5)
        squared = (right**2).sum(1) * (down**2).sum(1) - (right * down).sum(1) ** 2
        return np.sqrt(np.maximum(squared, 0))


def _fill_in(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """All rows, by straight lines between the known ones, of which the last ends them."""
    places = np.interp(np.arange(known[-1] + 1), known, np.arange(len(known)))
    before, after = np.floor(places).astype(int), np.ceil(places).astype(int)
    return values[before] + (places - before)[:, None] * (values[after] - values[before])
