"""Pictures of rasters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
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


def panels(count: int) -> list[Axes]:
    """The axes of a new figure with `count` panels."""
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    size = (8, 6) if count == 1 else (4.2 * columns, 3.2 * rows)
    figure = plt.figure(figsize=size, layout="compressed")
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
    _add_legend(ax, colours[:_MOST_LEGEND_ENTRIES] / 255, labels)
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


def _add_legend(ax: Axes, colours: np.ndarray, labels: Sequence[str]) -> None:
    if not labels:
        return
    legend = ax.legend(
        [Patch(facecolor=colour) for colour in colours],
        # Set below: a legend may hide a label that starts with "_", and reads "$" as maths.
        ["label"] * len(colours),
        title=f"{len(colours)} of {len(labels)} classes" if len(colours) < len(labels) else None,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        ncols=math.ceil(len(colours) / _LEGEND_ROWS),
        frameon=False,
    )
    for text, label in zip(legend.get_texts(), labels, strict=False):
        text.set(text=label, parse_math=False)


def _show(ax: Axes, picture: np.ndarray, frame: Frame, **style: Any) -> AxesImage:
    a, b, c, d, e, f = frame.transform
    to_world = Affine2D.from_values(a, d, b, e, c, f)
    width, height = frame.width, frame.height
    x, y = to_world.transform([(0, 0), (width, 0), (0, height), (width, height)]).T
    # Nearest, since blending colours would show classes that are not there.
    if b == d == 0:
        extent = (x[0], x[3], y[3], y[0])
        image = ax.imshow(picture, extent=extent, origin="upper", interpolation="nearest", **style)
    else:
        extent = (0, width, height, 0)
        image = ax.imshow(picture, extent=extent, origin="upper", interpolation="nearest", **style)
        image.set_transform(to_world + ax.transData)
    ax.set_xlim(x.min(), x.max())
    ax.set_ylim((y.max(), y.min()) if frame.units == "pixels" else (y.min(), y.max()))
    if frame.units == "degrees":
        ax.set_aspect(1 / max(0.1, math.cos(math.radians(y.mean()))))
    ax.ticklabel_format(useOffset=False, style="plain")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4))
    ax.tick_params(labelsize="small")
    return image
