"""Points, lines, polygons and tables as labels."""

import os
from collections.abc import Sequence
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio.crs import CRS

from geoensemble.errors import LabelError, OptionError
from geoensemble.raster.claims import Claims
from geoensemble.raster.coverage import covered_pixels
from geoensemble.raster.grid import Grid
from geoensemble.raster.names import list_names
from geoensemble.raster.tables import is_table, read_points
from geoensemble.raster.vectors import describe_miss, onto_grid, own_crs, read_vectors


def claim_by_vectors(
    source: Any,
    target: str | Sequence[str] | None,
    grid: Grid,
    *,
    x: str | None,
    y: str | None,
    crs: CRS | None,
    layer: str | None,
) -> Claims:
    if (x is None) != (y is None):
        raise OptionError(f"x={x!r} and y={y!r} name only one coordinate. Give both or neither.")
    is_several = isinstance(target, list | tuple)
    targets: list[Any] = [] if target is None else list(target) if is_several else [target]
    if len(set(targets)) < len(targets):
        raise OptionError(f"target={target!r} repeats a column. Name each once.")
    if layer is not None and (is_table(source) or not isinstance(source, str | os.PathLike)):
        raise OptionError(f"layer={layer!r} has a meaning only for a vector file. Leave it out.")
    if is_table(source):
        frame = read_points(source, targets, x, y, grid)
    elif x is None:
        frame = read_vectors(source, layer)
    else:
        raise OptionError("x= and y= are for tables, but these labels have geometries. Omit both.")
    table = _label_columns(frame, targets)
    crs = crs or own_crs(frame)
    is_blank = pd.isna(shapely.bounds(frame.geometry.array)[:, 0])
    is_unlabelled = table.isna().any(axis=1).to_numpy()
    if (is_blank | is_unlabelled).all():
        raise LabelError(
            f"None of the {len(frame)} features has both a place and a value in "
            f"{list_names(map(repr, targets))}. Check the file, and the column that target= names."
        )
    geometries = onto_grid(frame, crs, grid)
    geometries[is_unlabelled] = None
    features, pixels, is_plot = covered_pixels(geometries, grid)
    if not len(pixels):
        raise LabelError(
            f"None of the {len(frame)} labels is on the raster. {describe_miss(frame, crs, grid)} "
            "If their CRS is missing or wrong, state it with crs=. Check too that x is east "
            "(longitude) and y north (latitude)."
        )
    claims = Claims(table if is_several else table.iloc[:, 0], features, pixels)
    claims.points = np.column_stack(
        grid.to_world(shapely.get_x(geometries), shapely.get_y(geometries))
    )
    claims.explain(is_blank, "no geometry")
    claims.explain(is_unlabelled, "no label")
    claims.explain_unused("off the raster")
    claims.settle_overlaps(is_plot)
    return claims


def _label_columns(frame: gpd.GeoDataFrame, targets: list[Any]) -> pd.DataFrame:
    """The targets, with every kind of empty value as missing."""
    columns = [column for column in frame.columns if column != frame.geometry.name]
    absent = [name for name in targets if name not in columns]
    if absent or not targets:
        problem = f"have no column {absent[0]!r}" if absent else "need a target"
        raise LabelError(
            f"The labels {problem}. Name the column to learn with target=, out of: "
            f"{list_names(columns) or '(none)'}."
        )
    table = pd.DataFrame(frame[targets])
    for name, column in table.items():
        if column.dtype.kind == "f":
            table[name] = column.mask(column.abs() == np.inf)
        elif column.dtype.kind == "O":
            table[name] = column.mask(column.astype(str).str.strip().eq("").to_numpy())
    return table
