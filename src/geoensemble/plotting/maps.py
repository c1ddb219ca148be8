"""Pictures of rasters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D

from geoensemble.plotting.frame import Frame
from geoensemble.plotting.palette import class_colours

_LEGEND_ROWS = 20
_MOST_LEGEND_ENTRIES = 60


def preview_shape(height: int, width: int, longest: int = 1500) -> tuple[int, int]:
    """As many rows and columns as a figure can show."""
    step = math.ceil(max(height, width) / longest)
    return math.ceil(height / step), math.ceil(width / step)


def panels(count: int, size: tuple[float, float] | None = None) -> list[Axes]:
    """The axes of a new figure with `count` panels, each of `size` inches."""
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width, height = size or ((8, 6) if count == 1 else (4.2, 3.2))
    figure = plt.figure(figsize=(width * columns, height * rows), layout="compressed")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def draw_classes(
    codes: np.ma.MaskedArray, classes: Mapping[int, Any], frame: Frame, ax: Axes | None = None
) -> Axes:
    """Classes in the colours of the map's own palette, with a legend. Nodata is left clear."""
    ax = ax or panels(1)[0]
    colours = np.array([(*colour, 255) for colour in class_colours(classes.values())], np.uint8)
    picture = np.zeros((*codes.shape, 4), np.uint8)
    for code, colour in zip(classes, colours, strict=True):
        picture[np.ma.filled(codes == code, False)] = colour
    _show(ax, picture, frame)
    labels = [str(label) for label in classes.values()]
    add_legend(ax, [Patch(facecolor=colour / 255) for colour in colours], labels)
    return ax


def draw_values(values: np.ma.MaskedArray, name: str, frame: Frame, ax: Axes | None = None) -> Axes:
    """Values with a colour bar, stretched so that a few outliers do not flatten the rest."""
    ax = ax or panels(1)[0]
    known = values.compressed()
    low, high = np.percentile(known, [2, 98]) if known.size else (0, 1)
    if low == high:
        low, high = known.min(), known.max()
    image = _show(ax, values, frame, cmap="viridis", vmin=low, vmax=high)
    is_below, is_above = bool((known < low).any()), bool((known > high).any())
    extend = ("neither", "min", "max", "both")[is_below + 2 * is_above]
    bar = ax.figure.colorbar(image, ax=ax, extend=extend, shrink=0.8)
    bar.set_label(name, parse_math=False)
    return ax


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(title, parse_math=False)


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """A legend beside the axes, whose labels stay plain text."""
    if not labels:
        return
    handles = handles[:_MOST_LEGEND_ENTRIES]
    legend = ax.legend(
        handles,
        # Set below: a legend may hide a label that starts with "_", and reads "$" as maths.
        ["label"] * len(handles),
        title=f"{len(handles)} of {len(labels)} classes" if len(handles) < len(labels) else None,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        ncols=math.ceil(len(handles) / _LEGEND_ROWS),
        frameon=False,
    )
    for text, label in zip(legend.get_texts(), labels, strict=False):
        text.set(text=label, parse_math=False)


def _show(ax: Axes, picture: np.ndarray, frame: Frame, **style: Any) -> AxesImage:
    _, b, _, d, _, _ = frame.transform
    width, height = frame.width, frame.height
    x, y = corners(frame)
    # Nearest, since blending colours would show classes that are not there.
    if b == d == 0:
        extent = (x[0], x[3], y[3], y[0])
        image = ax.imshow(picture, extent=extent, origin="upper", interpolation="nearest", **style)
    else:
        extent = (0, width, height, 0)
        image = ax.imshow(picture, extent=extent, origin="upper", interpolation="nearest", **style)
        image.set_transform(_to_world(frame) + ax.transData)
    ax.set_xlim(x.min(), x.max())
    ax.set_ylim((y.max(), y.min()) if frame.units == "pixels" else (y.min(), y.max()))
    style_as_map(ax, frame, y.mean())
    return image


def corners(frame: Frame) -> np.ndarray:
    """The x and the y of a raster's corners: both of its first row, then both of its last."""
    width, height = frame.width, frame.height
    return _to_world(frame).transform([(0, 0), (width, 0), (0, height), (width, height)]).T


def style_as_map(ax: Axes, frame: Frame | None, middle_y: float) -> None:
    """Undistorted shapes, and few ticks with whole coordinates."""
    if frame is not None and frame.units == "degrees":
        ax.set_aspect(1 / max(0.1, math.cos(math.radians(middle_y))))
    else:
        ax.set_aspect("equal")
    ax.ticklabel_format(useOffset=False, style="plain")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4))
    ax.tick_params(labelsize="small")


def _to_world(frame: Frame) -> Affine2D:
    a, b, c, d, e, f = frame.transform
    return Affine2D.from_values(a, d, b, e, c, f)
