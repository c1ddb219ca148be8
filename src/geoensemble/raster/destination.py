"""Where a map may be written, and how it takes its place there."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from geoensemble.errors import OverwriteError, WriteError
from geoensemble.raster.gdal import GDAL_ERRORS, open_dataset
from geoensemble.raster.layout import MAP_TAG
from geoensemble.raster.temporaries import Temporaries

# GDAL trusts these over the file itself, so those of an earlier map must go with it.
_SIDECARS = (".aux.xml", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".vat.dbf", ".vat.cpg")
_OTHER_FORMATS = {".asc", ".csv", ".gpkg", ".img", ".jp2", ".jpeg", ".jpg", ".nc", ".png", ".vrt"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Category names are listed by position, from 0.
_LARGEST_NAMED_CODE = 65535


class Destination:
    """A path that has been checked, and the temporary files that will replace it."""

    def __init__(
        self, path: str | os.PathLike[str], inputs: Iterable[Path], overwrite: bool
    ) -> None:
        self.title = repr(os.fspath(path))
        if "://" in self.title or os.fspath(path).startswith("/vsi"):
            raise WriteError(f"{self.title} is not a local path. Write a file, then upload it.")
        self._given = Path(path).expanduser().absolute()
        self.path = self._given.resolve()
        self._inputs, self._overwrite = tuple(inputs), overwrite
        self.temporaries = Temporaries(self.path.parent)
        self._check()

    def stage_names(self, classes: Mapping[int, Any] | None) -> Path | None:
        """Write the sidecar from which QGIS and ArcGIS take class names."""
        if classes is None or min(classes) < 0 or max(classes) > _LARGEST_NAMED_CODE:
            return None
        root = ElementTree.Element("PAMDataset")
        band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
        names = ElementTree.SubElement(band, "CategoryNames")
        for code in range(max(classes) + 1):
            name = _NOT_IN_XML.sub(" ", str(classes.get(code, "")))
            ElementTree.SubElement(names, "Category").text = name
        staged = self.temporaries.new()
        staged.write_text(ElementTree.tostring(root, encoding="unicode"), encoding="utf-8")
        return staged

    def replace_with(self, finished: Path, names: Path | None) -> None:
        self._check()  # The job may have taken hours.
        for sidecar in self._sidecars():
            sidecar.unlink(missing_ok=True)
        ours = finished.stat()
        finished.replace(self.path)
        if names is not None:
            sidecar = names.replace(f"{self.path}.aux.xml")
            if not os.path.samestat(ours, self.path.stat()):  # another job's map came in between
                sidecar.unlink(missing_ok=True)

    def _sidecars(self) -> list[Path]:
        return [Path(f"{path}{end}") for path in {self.path, self._given} for end in _SIDECARS]

    def _check(self) -> None:
        folder = self.path.parent
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            state = "is read-only" if folder.is_dir() else "does not exist"
            raise WriteError(
                f"{self.title} cannot be written: the folder {str(folder)!r} {state}. "
                "Give a path in a folder that you can write to."
            )
        if self.path.exists() and not self.path.is_file():
            raise WriteError(f"{self.title} is a folder or a device. Give the path of a .tif file.")
        if _identities([self.path, *self._sidecars()]) & _identities(self._inputs):
            raise OverwriteError(
                f"{self.title} is an input of this map, and inputs are never replaced. "
                "Give another path."
            )
        if self.path.exists() and not self._overwrite and not _is_our_map(self.path):
            raise OverwriteError(
                f"{self.title} exists and is not a map that geoensemble wrote. Give another path, "
                "or overwrite=True to replace it."
            )
        if self.path.suffix.lower() in _OTHER_FORMATS:
            raise WriteError(
                f"{self.title} names another format, but maps are GeoTIFFs. End the path in .tif."
            )


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """What tells the files apart under any name. Another job may remove one at any moment."""
    found = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            found.add((status.st_dev, status.st_ino))
    return found


def _is_our_map(path: Path) -> bool:
    try:
        with open_dataset(path, driver="GTiff") as dataset:
            return MAP_TAG in dataset.tags()
    except GDAL_ERRORS:
        return False
