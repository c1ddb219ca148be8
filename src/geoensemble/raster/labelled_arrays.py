"""xarray objects as sources. They are read a window at a time, so lazy ones stay lazy."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio.windows import Window

from geoensemble.errors import RasterError, SourceError
from geoensemble.raster.grid import TILE, Grid
from geoensemble.raster.sources import Source, StoredBand

_AXES = (("y", "x"), ("latitude", "longitude"), ("lat", "lon"))


def is_labelled_array(candidate: object) -> bool:
    return any(kind.__module__.startswith("xarray.") for kind in type(candidate).__mro__)


def describe_labelled_array(data: Any) -> list[Source]:
    """One source for a DataArray, and one for each raster in a Dataset."""
    try:
        import rioxarray  # noqa: F401 - gives xarray objects their `.rio`.
    except ImportError as error:
        raise SourceError(
            "Reading xarray objects needs rioxarray: pip install 'geoensemble[xarray]'."
        ) from error
    axes = _spatial_axes(data)
    if not hasattr(data, "data_vars"):
        return [_describe(data, axes, data.encoding)]
    return [
        _describe(array, axes, data.encoding)
        for array in data.data_vars.values()
        if set(axes) <= set(array.dims)
    ]


class _Handle:
    def __init__(self, array: Any, dtype: np.dtype) -> None:
        self._array, self._dtype = array, dtype

    def read(self, indexes: list[int], window: Window) -> np.ndarray:
        part = self._array[(..., *window.toslices())]
        values = part.values[None] if part.ndim == 2 else part[np.subtract(indexes, 1)].values
        return np.array(values, self._dtype, order="C")

    def close(self) -> None:
        """The array is the user's to close."""


def _spatial_axes(data: Any) -> tuple[str, str]:
    from rioxarray.exceptions import MissingSpatialDimensionError

    try:
        return data.rio.y_dim, data.rio.x_dim
    except MissingSpatialDimensionError as error:
        for axes in _AXES:
            if set(axes) <= set(data.dims):
                return axes
        raise RasterError(
            f"Of the dimensions {tuple(data.dims)}, none are known as y and x. Rename them."
        ) from error


def _describe(array: Any, axes: tuple[str, str], encoding: dict[str, Any]) -> Source:
    title = "the xarray object" if array.name is None else f"the xarray variable {array.name!r}"
    array = array.transpose(..., *axes)
    array = array.squeeze([axis for axis in array.dims[:-2] if array.sizes[axis] == 1])
    if array.ndim > 3 or array.dtype.kind not in "buif":
        raise RasterError(
            f"Bands cannot be taken from {title}, which is {array.dtype} with the dimensions "
            f"{array.dims}. Select or stack until it holds real numbers by band, y and x."
        )
    array = array.rio.set_spatial_dims(y_dim=axes[0], x_dim=axes[1])
    dtype = np.dtype(
        {"bool": "uint8", "float16": "float32"}.get(array.dtype.name, array.dtype.name)
    )
    count = len(array) if array.ndim == 3 else 1
    scales = np.broadcast_to(_packing(array, "scales", "scale_factor", 1.0, count), count)
    offsets = np.broadcast_to(_packing(array, "offsets", "add_offset", 0.0, count), count)
    bands = tuple(
        StoredBand(index + 1, dtype, name, array.rio.nodata, scales[index], offsets[index])
        for index, name in enumerate(_descriptions(array, count))
    )
    origins = (Path(str(each.get("source", ""))) for each in (array.encoding, encoding))
    return Source(
        title=title,
        stem=None if array.name is None else str(array.name),
        grid=Grid(array.rio.crs or None, _transform(array, title), *array.shape[-2:]),
        bands=bands,
        block_shape=(array.chunks[-2][0], array.chunks[-1][0]) if array.chunks else (TILE, TILE),
        open=partial(_Handle, array, dtype),
        files=tuple(origin.resolve() for origin in origins if origin.is_file()),
    )


def _packing(array: Any, plural: str, singular: str, default: float, count: int) -> Any:
    """A scale or offset yet to be applied: xarray moves those it has applied out of `attrs`."""
    by_band = array.attrs.get(plural)
    if by_band is None:
        return float(array.attrs.get(singular, default))
    if len(by_band) != count:
        raise RasterError(
            f"The xarray object has {count} bands but {len(by_band)} {plural}. "
            "Open it with mask_and_scale=True before selecting bands."
        )
    return by_band


def _descriptions(array: Any, count: int) -> list[str | None]:
    if array.ndim == 2 and array.name is not None:
        return [str(array.name)]
    axis = array.dims[0] if array.ndim == 3 else "band"
    labels = np.atleast_1d(array.coords[axis].values) if axis in array.coords else np.arange(0)
    if len(labels) and labels.dtype.kind in "OUS":
        return [str(label) for label in labels]
    names = np.atleast_1d(array.attrs.get("long_name", ())).tolist()
    # rioxarray keeps the names of all the file's bands, whichever are selected or reordered.
    is_numbered = axis == "band" and len(labels) and labels.dtype.kind == "i"
    if is_numbered and labels.min() >= 1 and labels.max() <= len(names):
        return [names[label - 1] for label in labels]
    return names if len(names) == count else [None] * count


def _transform(array: Any, title: str) -> Affine:
    if not all(axis in array.coords for axis in array.dims[-2:]):
        return array.rio.transform()
    for axis in array.dims[-2:]:
        positions = array.coords[axis].values.astype(float)
        even = np.linspace(positions[0], positions[-1], len(positions))
        if len(positions) > 2 and np.abs(positions - even).max() > 0.1 * abs(even[1] - even[0]):
            raise RasterError(
                f"The {axis!r} coordinates of {title} are unevenly spaced, so it has no grid. "
                "Interpolate it to even ones first."
            )
    # The stored transform goes stale when an array is sliced; its coordinates do not.
    return array.rio.transform(recalc=True)
