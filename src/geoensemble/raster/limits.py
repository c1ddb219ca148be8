"""Sizes past which a request is refused at once, rather than left to exhaust the machine."""

from geoensemble.errors import LimitError

MOST_BANDS = 20_000
"""In one stack. Fifty years of daily grids fit."""

MOST_BYTES_IN_MEMORY = 8 * 2**30
"""In one array, table or map. A whole Sentinel-2 tile of 13 float32 bands fits."""


def check_band_count(count: int, what: str) -> None:
    if count > MOST_BANDS:
        raise LimitError(
            f"There are {count:,} bands in {what}, and a stack holds at most {MOST_BANDS:,}. "
            "Give fewer, for example through a VRT or an xarray selection."
        )


def check_fits_in_memory(n_bytes: int, what: str, remedy: str) -> None:
    """`what` is the subject of a sentence, and `remedy` a whole sentence."""
    if n_bytes > MOST_BYTES_IN_MEMORY:
        raise LimitError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB of memory, and the limit is "
            f"{MOST_BYTES_IN_MEMORY / 2**30:g} GiB. {remedy}"
        )
