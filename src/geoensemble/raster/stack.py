"""Rasters as one stack of named features."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from geoensemble.errors import BandError
from geoensemble.raster import sampler
from geoensemble.raster.assembly import (
    assemble_bands,
    finest_grid,
    gather_sources,
    is_raster,
    mask_band,
)
from geoensemble.raster.bands import Band
from geoensemble.raster.gathering import feature_table, valid_pixels
from geoensemble.raster.grid import TILE, Grid, name_crs, parse_crs
from geoensemble.raster.missing import FillRules
from geoensemble.raster.names import (
    as_names,
    check_distinct,
    check_known,
    is_generic_name,
    list_names,
)
from geoensemble.raster.reader import Reader

if TYPE_CHECKING:
    from geoensemble.plotting.maps import Axes

__all__ = ["RasterStack", "is_generic_name"]


class RasterStack:
    """Bands from any rasters, on one grid. Pixels are read only when they are needed.

    Parameters
    ----------
    sources
        A path or URL that GDAL opens, an open rasterio dataset, an xarray object or a `Map`,
        or a list or `{name: source}` dict of them.
    names
        One name a band. By default they come from dict keys, band descriptions or file names.
    categorical
        Names of the bands that hold codes rather than amounts.
    nodata
        The fill value that the files fail to declare, False if there is none, or a dict of
        these by band. By default common fill values are recognised. Declared nodata always holds.
    crs
        The CRS of sources that have none.
    like
        A raster or stack whose grid to use. By default that of the finest source.
    resampling
        How sources on other grids are warped: one of rasterio's method names, or a dict by band.
        By default bilinear up and average down; nearest and mode for categorical bands.
    mask
        Polygons, or a raster that is 0 or nodata outside. All outside is missing.
    """

    def __init__(
        self,
        sources: Any,
        *,
        names: Iterable[str] | None = None,
        categorical: Iterable[str] = (),
        nodata: float | Mapping[str, float] | None = None,
        crs: Any = None,
        like: Any = None,
        resampling: str | Mapping[str, str] | None = None,
        mask: Any = None,
    ) -> None:
        crs = parse_crs(crs)
        keyed = gather_sources(sources, crs)
        files = [file for _, source in keyed for file in source.files]
        if like is None:
            self.grid = finest_grid([source for _, source in keyed])
        elif isinstance(like, Grid):
            self.grid = like
        else:
            template = like if isinstance(like, RasterStack) else RasterStack(like, crs=crs)
            self.grid = template.grid
            files += template.files
        self.bands: tuple[Band, ...] = assemble_bands(
            keyed,
            self.grid,
            names=names,
            categorical=categorical,
            nodata=nodata,
            resampling=resampling,
        )
        self._rules = FillRules(self.bands)
        self._mask: Band | np.ndarray | None = None
        if is_raster(mask):
            self._mask = mask_band(mask, self.grid, crs)
            files += self._mask.source.files
        elif mask is not None:
            from geoensemble.raster.vectors import mask_polygons

            self._mask, mask_files = mask_polygons(mask, self.grid)
            files += mask_files
        self.files: tuple[Path, ...] = tuple(dict.fromkeys(files))
        """All local files that the stack was opened with, whichever bands are selected."""

    @property
    def names(self) -> list[str]:
        return [band.name for band in self.bands]

    @property
    def categorical(self) -> list[str]:
        return [band.name for band in self.bands if band.is_categorical]

    @property
    def dtypes(self) -> list[np.dtype]:
        """The dtype in which the reader gives each band."""
        return [band.dtype for band in self.bands]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Bands, rows, columns."""
        return len(self.bands), *self.grid.shape

    @property
    def crs(self) -> CRS | None:
        return self.grid.crs

    @property
    def transform(self) -> Affine:
        return self.grid.transform

    @property
    def block_shape(self) -> tuple[int, int]:
        """Rows and columns of the blocks in which most of the stack's bytes are read."""
        sizes: Counter[tuple[int, int]] = Counter()
        for band in self.bands:
            shape = band.source.block_shape if band.resampling is None else (TILE, TILE)
            sizes[shape] += band.dtype.itemsize
        return sizes.most_common(1)[0][0]

    def select(self, names: str | Iterable[str]) -> "RasterStack":
        """Some bands, in the given order, with the same grid and the same values."""
        names = as_names(names)
        if not names:
            raise BandError(f"select() got no names. Choose from {list_names(self.names)}.")
        check_known(names, self.names, "select()")
        check_distinct(names)
        by_name = {band.name: band for band in self.bands}
        selection = copy.copy(self)
        selection.bands = tuple(by_name[name] for name in names)
        return selection

    def open_reader(self) -> Reader:
        """A reader of windows for one thread. Use it as a context manager."""
        if not isinstance(self._mask, np.ndarray):
            return Reader(self.grid, self.bands, self._rules, self._mask)
        from geoensemble.raster.coverage import PolygonArea

        return Reader(self.grid, self.bands, self._rules, PolygonArea(self._mask))

    def read(self, window: Window | None = None) -> np.ndarray:
        """Floats (bands, rows, columns) with NaN for missing, scale and offset applied."""
        with self.open_reader() as reader:
            return reader.read(window).to_floats()

    def to_frame(self, allow_missing: bool = False) -> pd.DataFrame:
        """The features of all pixels that miss no band, indexed by row and column."""
        pixels, values = valid_pixels(self, allow_missing)
        index = pd.MultiIndex.from_arrays(divmod(pixels, self.grid.width), names=["row", "column"])
        return feature_table(self.bands, values, index)

    sample = sampler.sample

    def plot(self, ax: "Axes | None" = None) -> "Axes | list[Axes]":
        """A panel for each band; of more than 16 bands, an even selection."""
        from geoensemble.raster.previews import plot_bands

        return plot_bands(self, ax)

    def __repr__(self) -> str:
        count, height, width = self.shape
        names = (
            f"{band.name} (categorical)" if band.is_categorical else band.name
            for band in self.bands
        )
        return (
            f"<RasterStack: {count} × {height} × {width}, {name_crs(self.crs)}; "
            f"{list_names(names)}>"
        )
