"""Which pixels a geometry covers. Geometries here are in pixels: x is the column, y the row."""

from collections.abc import Iterator

import numpy as np
import shapely
from rasterio.windows import Window
from shapely import GeometryType

from geoensemble.raster.grid import Grid
from geoensemble.raster.missing import unless_empty
from geoensemble.raster.runs import count_up, run_starts

_CELL = 32
_CELLS_AT_ONCE = 1024
# A centre on an edge that two polygons share goes to one of them, the one that GDAL picks.
_NUDGE = 1e-7
_LINE_STEP = 0.1


def split_parts(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Valid single points, lines and polygons, and the position of the geometry each is from."""
    parts = geometries.copy()
    is_broken = ~shapely.is_valid(parts) & ~shapely.is_missing(parts)
    parts[is_broken] = shapely.make_valid(parts[is_broken], method="structure")
    owners = np.arange(len(parts))
    while (shapely.get_type_id(parts) >= GeometryType.MULTIPOINT).any():
        parts, wholes = shapely.get_parts(parts, return_index=True)
        owners = owners[wholes]
    is_real = ~(shapely.is_missing(parts) | shapely.is_empty(parts))
    return parts[is_real], owners[is_real]


def covered_pixels(geometries: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions of geometries, flat indexes of their pixels, and which geometries are plots.

    A polygon covers the pixels whose centres it holds, and a line those that it runs through.
    A plot is a point, or a polygon that holds no centre; it takes the pixel in which it lies.
    """
    parts, owners = split_parts(geometries)
    dimensions = shapely.get_dimensions(parts)
    size = grid.height * grid.width
    pairs = [np.empty(0, np.int64)]

    def add(owner: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> None:
        inside = (columns >= 0) & (columns < grid.width) & (rows >= 0) & (rows < grid.height)
        pixels = rows[inside].astype(np.int64) * grid.width + columns[inside].astype(np.int64)
        pairs.append(owner[inside] * size + pixels)

    polygons, lines = np.flatnonzero(dimensions == 2), np.flatnonzero(dimensions == 1)
    for which, columns, rows in _centres_within(parts[polygons], grid.window):
        add(owners[polygons[which]], columns, rows)
    on_grid = shapely.intersection(parts[lines], shapely.box(0, 0, grid.width, grid.height))
    points, which = shapely.get_coordinates(
        shapely.segmentize(on_grid, _LINE_STEP), return_index=True
    )
    add(owners[lines[which]], *points.T)

    is_plot = np.ones(len(geometries), bool)
    is_plot[np.concatenate(pairs) // size] = False
    plots = np.flatnonzero((dimensions == 0) | (is_plot[owners] & (dimensions == 2)))
    spots = parts[plots]
    is_polygon = dimensions[plots] == 2
    spots[is_polygon] = shapely.point_on_surface(spots[is_polygon])
    add(owners[plots], *shapely.get_coordinates(spots).T)

    ordered = np.sort(np.concatenate(pairs))
    features, pixels = np.divmod(ordered[run_starts(ordered)], size)
    return features, pixels, is_plot


class PolygonArea:
    """The inside of some polygons, for one reader."""

    def __init__(self, polygons: np.ndarray) -> None:
        # A copy, since the index that GEOS builds on a polygon must stay on one thread.
        self._polygons = shapely.from_wkb(shapely.to_wkb(polygons))

    def outside(self, window: Window) -> np.ndarray | None:
        outside = np.ones((window.height, window.width), bool)
        for _, columns, rows in _centres_within(self._polygons, window):
            outside[rows - window.row_off, columns - window.col_off] = False
        return unless_empty(outside)


def _centres_within(
    polygons: np.ndarray, window: Window
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of polygon position, column and row.

    Bounding boxes are cut into cells, and only cells on an outline are tested pixel by pixel.
    """
    first = np.array([window.col_off, window.row_off])
    last = np.add(first, (window.width, window.height))
    bounds = shapely.bounds(polygons).reshape(-1, 4)
    starts = np.clip(np.floor(bounds[:, :2]), first, last).astype(np.int64)
    stops = np.clip(np.ceil(bounds[:, 2:]), first, last).astype(np.int64)
    owners, cells = _lattices(-((starts - stops) // _CELL))
    shapely.prepare(polygons)
    for batch in range(0, len(owners), _CELLS_AT_ONCE):
        owner = owners[batch : batch + _CELLS_AT_ONCE]
        start = starts[owner] + _CELL * cells[batch : batch + _CELLS_AT_ONCE]
        stop = np.minimum(start + _CELL, stops[owner])
        boxes = shapely.box(*start.T, *stop.T)
        is_touched = shapely.intersects(polygons[owner], boxes)
        is_filled = shapely.contains_properly(polygons[owner], boxes)
        cell, steps = _lattices((stop - start) * is_touched[:, None])
        columns, rows = (start[cell] + steps).T
        inside = is_filled[cell]
        edge = np.flatnonzero(~inside)
        inside[edge] = shapely.contains_xy(
            polygons[owner[cell[edge]]], columns[edge] + 0.5 - _NUDGE, rows[edge] + 0.5 + _NUDGE
        )
        yield owner[cell[inside]], columns[inside], rows[inside]


def _lattices(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each (width, height), its position and every (column, row) within it."""
    owners, steps = count_up(sizes.prod(axis=1))
    rows, columns = np.divmod(steps, sizes[owners, 0])
    return owners, np.column_stack([columns, rows])
