"""Where a picture lies."""

from typing import Literal, NamedTuple


class Frame(NamedTuple):
    """A raster's full size, whatever the size of its picture, and its six affine terms."""

    height: int
    width: int
    transform: tuple[float, ...]
    units: Literal["pixels", "degrees", "lengths"]
