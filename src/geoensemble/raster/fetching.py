"""How one call of `sample` reads pixels, and how many it may."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from geoensemble.errors import LimitError
from geoensemble.raster.gathering import gather
from geoensemble.raster.limits import check_fits_in_memory

if TYPE_CHECKING:
    from geoensemble.raster.stack import RasterStack

MOST_ROWS = 20_000_000
"""In one table of samples, and in one polygon that is summarised."""

_FEWER = "Draw fewer with max_per_group= or max_per_class=, or take a row a polygon with summary=."


def check_rows(count: float, what: str = "The labels cover", remedy: str = _FEWER) -> None:
    if count > MOST_ROWS:
        raise LimitError(
            f"{what} {count:,.0f} pixels or more, and at most {MOST_ROWS:,} can be sampled. "
            f"{remedy}"
        )


@dataclass(frozen=True)
class Fetcher:
    stack: "RasterStack"
    threads: int
    allow_missing: bool

    def validity(self, pixels: np.ndarray) -> np.ndarray:
        """Which of the pixels can be samples."""
        return self._gather(pixels, keep_values=False)[0]

    def values(self, pixels: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Which of the pixels can be samples, and each band's values at all of them."""
        bands = self.stack.bands
        check_fits_in_memory(
            len(pixels) * sum(band.feature_dtype.itemsize for band in bands),
            f"{len(pixels):,} pixels of {len(bands):,} bands",
            f"{_FEWER} Or select() fewer bands.",
        )
        return self._gather(pixels, keep_values=True)

    def _gather(self, pixels: np.ndarray, keep_values: bool) -> tuple[np.ndarray, list[np.ndarray]]:
        return gather(
            self.stack,
            pixels,
            self.threads,
            keep_values=keep_values,
            allow_missing=self.allow_missing,
        )
