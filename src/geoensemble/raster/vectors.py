"""Vector files and GeoDataFrames, and their place on a grid."""

import os
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from geoensemble.errors import LabelError, OptionError, SourceError
from geoensemble.raster.archives import file_behind
from geoensemble.raster.coverage import split_parts
from geoensemble.raster.grid import Grid, describe_extent, parse_crs, reproject_points
from geoensemble.raster.names import list_names

_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")


def read_vectors(source: Any, layer: str | None = None) -> gpd.GeoDataFrame:
    if isinstance(source, gpd.GeoDataFrame):
        return source
    if isinstance(source, shapely.Geometry):
        source = [source]
    if isinstance(source, gpd.GeoSeries):
        return gpd.GeoDataFrame(geometry=source)
    if isinstance(source, list | tuple) and shapely.is_geometry(list(source)).all():
        return gpd.GeoDataFrame(geometry=list(source))
    if not isinstance(source, str | os.PathLike):
        raise OptionError(
            f"A {type(source).__name__} holds no geometries. Give the path of a vector file, "
            "a GeoDataFrame or a raster."
        )
    address = os.path.expanduser(source)  # noqa: PTH111 - Path would mangle a URL.
    try:
        layers = [name for name, kind in pyogrio.list_layers(address) if kind is not None]
        if layer not in layers and (layer is not None or len(layers) != 1):
            raise LabelError(
                f"{address!r} has {len(layers)} layers of geometries ({list_names(layers)}). "
                "Choose one with layer=, or read it with geopandas and give the GeoDataFrame."
            )
        return gpd.read_file(address, layer=layer or layers[0])
    except (DataSourceError, DataLayerError) as error:
        raise SourceError(
            f"{address!r} cannot be opened as a raster or as vectors: {str(error).rstrip('.')}. "
            "Check the path, and that a shapefile has its .shx and .dbf beside it."
        ) from error


def own_crs(frame: gpd.GeoDataFrame) -> CRS | None:
    # A GeoPackage must name a CRS, and names an undefined one when there is none.
    if frame.crs is None or frame.crs.name.lower().startswith("undefined"):
        return None
    return parse_crs(frame.crs.to_wkt())


def onto_grid(frame: gpd.GeoDataFrame, crs: CRS | None, grid: Grid) -> np.ndarray:
    """The geometries in the grid's pixels; None for those that its CRS cannot express.

    If either side has no CRS, the coordinates are taken to be in the other's.
    """
    geometries = np.array(frame.geometry.array, object)
    points, owners = shapely.get_coordinates(geometries, return_index=True)
    x, y = points.T
    if crs is not None and grid.crs is not None and crs != grid.crs:
        x, y = reproject_points(x, y, crs, grid.crs)
    positions = np.column_stack(grid.to_pixels(x, y))
    is_lost = ~np.isfinite(positions).all(axis=1)
    positions[is_lost] = 0
    placed = shapely.set_coordinates(geometries, positions)
    placed[owners[is_lost]] = None
    return placed


def describe_miss(frame: gpd.GeoDataFrame, crs: CRS | None, grid: Grid) -> str:
    return (
        f"They span {describe_extent(frame.total_bounds, crs)}, and the raster "
        f"{grid.describe_extent()}."
    )


def mask_polygons(mask: Any, grid: Grid) -> tuple[np.ndarray, list[Path]]:
    """Polygons in the grid's pixels, and the files that they came from."""
    frame = read_vectors(mask)
    if not (shapely.get_dimensions(frame.geometry.array) == 2).any():
        raise OptionError("mask= holds no polygon. Give polygons or a raster.")
    crs = own_crs(frame)
    parts, _ = split_parts(onto_grid(frame, crs, grid))
    polygons = parts[shapely.get_dimensions(parts) == 2]
    if not shapely.intersects(polygons, shapely.box(0, 0, grid.width, grid.height)).any():
        raise OptionError(
            f"No polygon of mask= is on the raster. {describe_miss(frame, crs, grid)} "
            "Check that it is the right file, and that its CRS is right."
        )
    file = file_behind(mask) if isinstance(mask, str | os.PathLike) else None
    if file is None:
        return polygons, []
    ends = _SHAPEFILE_PARTS if file.suffix.lower() == ".shp" else ()
    beside = (file.with_suffix(each) for end in ends for each in (end, end.upper()))
    return polygons, [file, *filter(Path.is_file, beside)]
