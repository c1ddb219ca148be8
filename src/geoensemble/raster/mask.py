"""What a user says of a mask."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from geoensemble.errors import OptionError


@dataclass(frozen=True, eq=False)
class Mask:
    """Says which pixels of a `RasterStack` are missing, from a cloud, QA or other band.

    With no rule, 0 is hidden. Rules test stored values, before any scale and offset. Where the
    mask itself has no data, it hides.

    Parameters
    ----------
    source
        The name of a band of the stack, which is then no feature; or any raster; or polygons,
        which count as 1 inside and 0 outside. One band masks every band that it applies to.
        Many bands (or a list of names or rasters) mask one band each.
    hide
        The value or values to hide. For a class `Map`, labels serve too.
    hide_bits
        The bit or bits, counted from 0, any of which hides a pixel when it is set.
    keep
        The value or values to keep. All others are hidden.
    band
        The band to use, if `source` has many.
    applies_to
        The names of the bands to mask, or patterns such as "may_*". By default all.

    Examples
    --------
    >>> Mask("SCL", keep=[4, 5, 6])
    Mask('SCL', keep=[4, 5, 6])
    >>> Mask("may_QA_PIXEL.tif", hide_bits=[3, 4], applies_to="may_*")
    Mask('may_QA_PIXEL.tif', hide_bits=[3, 4], applies_to='may_*')
    """

    source: Any
    _: KW_ONLY
    hide: Any = None
    hide_bits: int | Iterable[int] | None = None
    keep: Any = None
    band: str | None = None
    applies_to: str | Iterable[str] | None = None

    def __post_init__(self) -> None:
        if self.keep is not None and self.hide is not None:
            raise OptionError(
                f"A Mask got both keep={self.keep!r} and hide={self.hide!r}, which leaves other "
                "values undecided. Give one of them."
            )

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"Mask({', '.join(given).removeprefix('source=')})"
