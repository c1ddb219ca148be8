"""The window reader. Sampling and mapping both use it, so a pixel has one set of features."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
from rasterio.enums import Resampling
from rasterio.windows import Window

from geoensemble.errors import OptionError, SourceError
from geoensemble.raster.alignment import Alignment, Layer, blank_layers
from geoensemble.raster.bands import Band
from geoensemble.raster.block import Block
from geoensemble.raster.gdal import GDAL_ERRORS, root_cause
from geoensemble.raster.grid import Grid, overlap
from geoensemble.raster.missing import FillRules, either, unless_empty
from geoensemble.raster.sources import Source


class Area(Protocol):
    def outside(self, window: Window) -> np.ndarray | None: ...


class Reader:
    """Reads windows of a grid on one thread at a time. Any thread may close it afterwards."""

    def __init__(
        self, grid: Grid, bands: Sequence[Band], rules: FillRules, mask: Band | Area | None = None
    ) -> None:
        self._grid, self._bands, self._rules, self._mask = grid, bands, rules, mask
        self._by_source = _group(bands, lambda band: band.source)
        self._zero_bands = _group(rules.zero_bands, lambda band: band.source)
        self._handles: dict[Source, Any] = {}
        self._alignments: dict[tuple[Source, Source | None], Alignment] = {}
        self._zeros: dict[tuple[Source, Window], np.ndarray] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._handles:
            self._handles.popitem()[1].close()

    def read(self, window: Window | None = None) -> Block:
        window = self._checked(window)
        self._zeros.clear()
        outside = self._outside_mask(window)
        if outside is not None and outside.all():
            layers = blank_layers(window, [band.dtype for band in self._bands])
            return Block([layer.values for layer in layers], [layer.missing for layer in layers])
        found: dict[Band, Layer] = {}
        for bands in self._by_source.values():
            found.update(zip(bands, self._read_aligned(bands, window), strict=True))
        return Block(
            [band.unpack(found[band].values) for band in self._bands],
            [either(found[band].missing, outside) for band in self._bands],
        )

    def _checked(self, window: Any) -> Window:
        if window is None:
            return self._grid.window
        if not isinstance(window, Window):
            window = Window.from_slices(*window, height=self._grid.height, width=self._grid.width)
        whole = Window(*(round(number) for number in window.flatten()))
        is_whole = all(
            abs(given - rounded) < 1e-6
            for given, rounded in zip(window.flatten(), whole.flatten(), strict=True)
        )
        if not is_whole or overlap(whole, self._grid.window) != whole:
            raise OptionError(
                f"{window!r} is not a window of whole pixels within the stack's "
                f"{self._grid.height} rows and {self._grid.width} columns. Round or clip it."
            )
        return whole

    def _outside_mask(self, window: Window) -> np.ndarray | None:
        if self._mask is None:
            return None
        if not isinstance(self._mask, Band):
            return self._mask.outside(window)
        ((values, missing),) = self._read_aligned([self._mask], window)
        return unless_empty(either(values == 0, missing))

    def _alignment(self, source: Source, target: Source | None) -> Alignment:
        """From a source to another, or to the stack's grid."""
        if (source, target) not in self._alignments:
            grid = self._grid if target is None else target.grid
            self._alignments[source, target] = Alignment(source.grid, grid)
        return self._alignments[source, target]

    def _read_aligned(self, bands: list[Band], window: Window) -> list[Layer]:
        return self._alignment(bands[0].source, None).read(
            window,
            partial(self._read_stored, bands),
            [band.stored.dtype for band in bands],
            [band.resampling for band in bands],
        )

    def _read_stored(self, bands: list[Band], window: Window) -> list[Layer]:
        """Bands of one source, in its own pixels, with all that is missing marked."""
        source = bands[0].source
        values: dict[Band, np.ndarray] = {}
        for alike in _group(bands, lambda band: band.stored.dtype).values():
            stored = self._call(source, "read", [band.stored.index for band in alike], window)
            values.update(zip(alike, stored, strict=True))
        shared = self._zero_fill(source, window, values)
        if source.alpha_index is not None:
            alpha = self._call(source, "read", [source.alpha_index], window)[0]
            shared = either(shared, unless_empty(alpha == 0))
        masks = {None: shared}
        layers = []
        for band in bands:
            index: Any = band.stored.mask_index
            if index not in masks:
                hidden = self._call(source, "read_masks", index, window) == 0
                masks[index] = either(shared, unless_empty(hidden))
            missing = either(masks[index], self._rules.missing_values(band, values[band]))
            layers.append(Layer(values[band], missing))
        return layers

    def _zero_fill(
        self, source: Source, window: Window, values: dict[Band, np.ndarray]
    ) -> np.ndarray | None:
        """Pixels that are 0 in all untagged uint16 bands, of this source and the others."""
        own = self._zero_bands.get(source, ())
        if not own or any(values[band].min() > 0 for band in own if band in values):
            return None
        fill = self._all_zero(source, window, values)
        for other in self._zero_bands:
            if other is not source and fill.any():
                ((is_zero, is_outside),) = self._alignment(other, source).read(
                    window,
                    partial(self._fetch_zeros, other),
                    [np.dtype(np.uint8)],
                    [Resampling.nearest],
                )
                fill = fill & either(is_zero != 0, is_outside)
        if not fill.any():
            return None
        self._rules.tell_of_zeros()
        return fill

    def _fetch_zeros(self, source: Source, window: Window) -> list[Layer]:
        return [Layer(self._all_zero(source, window, {}).view(np.uint8), None)]

    def _all_zero(
        self, source: Source, window: Window, values: dict[Band, np.ndarray]
    ) -> np.ndarray:
        if (source, window) not in self._zeros:
            zero = np.ones((window.height, window.width), bool)
            # Bands at hand go first: they mostly settle it, and the rest is never read.
            for band in sorted(self._zero_bands[source], key=lambda band: band not in values):
                if band in values:
                    zero &= values[band] == 0
                else:
                    zero &= self._call(source, "read", [band.stored.index], window)[0] == 0
                if not zero.any():
                    break
            self._zeros[source, window] = zero
        return self._zeros[source, window]

    def _call(self, source: Source, method: str, indexes: Any, window: Window) -> np.ndarray:
        try:
            if source not in self._handles:
                self._handles[source] = source.open()
            return getattr(self._handles[source], method)(indexes, window=window)
        except GDAL_ERRORS as error:
            raise SourceError(
                f"Reading {source.title} failed near row {window.row_off}, column "
                f"{window.col_off}: {root_cause(error)}. Check that it is whole and within reach."
            ) from error


class ReaderPool(ExitStack):
    """Reads for many threads at once, with as many readers as that takes. Leaving closes them."""

    def __init__(self, open_reader: Callable[[], Reader]) -> None:
        super().__init__()
        self._open_reader = open_reader
        self._idle: list[Reader] = []

    def read(self, window: Window) -> Block:
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = self.enter_context(self._open_reader())
        try:
            return reader.read(window)
        finally:
            self._idle.append(reader)


def _group(bands: Iterable[Band], key: Callable[[Band], Any]) -> dict[Any, list[Band]]:
    groups: dict[Any, list[Band]] = {}
    for band in bands:
        groups.setdefault(key(band), []).append(band)
    return groups
