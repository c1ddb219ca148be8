"""`RasterStack.sample`: its options, and which kind of labels goes which way."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from geoensemble.errors import OptionError
from geoensemble.raster.assembly import gather_sources, is_raster
from geoensemble.raster.caps import Caps
from geoensemble.raster.grid import parse_crs
from geoensemble.raster.names import list_names
from geoensemble.raster.samples import Samples
from geoensemble.raster.sampling import take_samples
from geoensemble.threads import thread_count

if TYPE_CHECKING:
    from geoensemble.raster.stack import RasterStack


def sample(
    self: "RasterStack",
    labels: Any,
    target: str | Sequence[str] | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    crs: Any = None,
    layer: str | None = None,
    nodata: float | None = None,
    max_per_class: int | None = None,
    max_per_group: int | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = -1,
) -> Samples:
    """The bands at each labelled pixel. Only blocks that hold labels are read.

    Parameters
    ----------
    labels
        Points, lines or polygons (a file or a GeoDataFrame), a table with coordinates
        (CSV, Excel or a DataFrame), or a label raster.
    target
        The column to learn, or a list of them. For a label raster, the band.
    x, y
        A table's coordinate columns, if their names are not common ones.
    crs
        States or corrects the CRS of the labels.
    layer
        The layer, in a vector file that has several.
    nodata
        The value that means no label in a label raster, or False if all values are labels.
    max_per_class, max_per_group
        Keep at most this many valid pixels of each class, or of each polygon, line or patch.
        `random_state` seeds the choice.
    """
    caps = Caps(max_per_group, max_per_class, random_state)
    crs, threads = parse_crs(crs), thread_count(n_jobs)
    if layer is None and is_raster(labels):
        from geoensemble.raster.raster_labels import claim_by_raster
        from geoensemble.raster.shortlist import Shortlist

        _refuse_options("a label raster", x=x, y=y)
        sources = gather_sources(labels, crs, corrects=True)
        raster = type(self)(
            [source for _, source in sources],
            like=self.grid,
            nodata=nodata,
            crs=self.crs,
            resampling="nearest",
        )
        claims = claim_by_raster(raster, target, Shortlist(self, caps, threads))
    else:
        from geoensemble.raster.vector_labels import claim_by_vectors

        _refuse_options("vectors or a table", nodata=nodata)
        claims = claim_by_vectors(labels, target, self.grid, x=x, y=y, crs=crs, layer=layer)
    return take_samples(self, claims, caps, threads)


def _refuse_options(kind: str, **options: object) -> None:
    if given := [f"{name}={value!r}" for name, value in options.items() if value is not None]:
        raise OptionError(f"{list_names(given)} has no meaning for {kind}. Leave it out.")
