"""The rough edges of talking to GDAL: opening, files in memory, the block cache."""

import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rasterio
from affine import Affine
from rasterio._err import CPLE_BaseError
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile

GDAL_ERRORS = (RasterioError, CPLE_BaseError, OSError)

# Left alone, GDAL waits for ever on a server that has gone quiet.
_PATIENCE = {
    "GDAL_HTTP_CONNECTTIMEOUT": 30,
    "GDAL_HTTP_LOW_SPEED_TIME": 30,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
}

_filter_lock = threading.RLock()
_cache_lock = threading.Lock()
_cache_claims: list[int] = []
_cache_before = 0


@contextmanager
def georeferencing_optional() -> Iterator[None]:
    """Keep rasterio from warning of a raster that is only a grid of pixels."""
    with _filter_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


def _with_timeouts() -> rasterio.Env:
    """A handle keeps the timeouts that it was opened with. The user's own settings win."""
    unset = {name: value for name, value in _PATIENCE.items() if get_gdal_config(name) is None}
    return rasterio.Env(**unset)


def open_dataset(address: str | os.PathLike[str], mode: str = "r", **options: Any) -> Any:
    with georeferencing_optional(), _with_timeouts():
        return rasterio.open(address, mode, **options)


class _UnplacedReader(DatasetReader):
    def read_transform(self) -> list[float]:
        return list(Affine.identity().to_gdal())


def reopen_dataset(address: str, *, has_transform: bool, **options: Any) -> DatasetReader:
    """Open a known raster on any thread. Warning filters are global, so none is touched."""
    with _with_timeouts():
        return (rasterio.open if has_transform else _UnplacedReader)(address, **options)


def root_cause(error: BaseException) -> str:
    """GDAL's own words, which rasterio hides behind 'See previous exception'."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().rstrip(".")


class InMemoryFile:
    """An address in GDAL's memory that is freed with this object."""

    def __init__(self) -> None:
        file = MemoryFile(ext="tif")
        self.address: str = file.name
        weakref.finalize(self, file.close)


@contextmanager
def bounded_cache(size: int = 128 * 2**20) -> Iterator[None]:
    """Hold GDAL's block cache to `size` bytes; left alone it grows to 5% of all memory.

    The cache belongs to the process, so concurrent callers get the sum of their claims. It
    never exceeds its earlier limit, which returns when the last caller leaves.
    """
    global _cache_before
    with _cache_lock:
        if not _cache_claims:
            _cache_before = get_gdal_config("GDAL_CACHEMAX")
        _cache_claims.append(int(size))
        _resize_cache()
    try:
        yield
    finally:
        with _cache_lock:
            _cache_claims.remove(int(size))
            _resize_cache()


def _resize_cache() -> None:
    claimed = sum(_cache_claims) if _cache_claims else _cache_before
    set_gdal_config("GDAL_CACHEMAX", min(claimed, _cache_before))
