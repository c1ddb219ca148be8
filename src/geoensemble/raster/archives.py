"""The file on disk that an address is read from, which may be an archive around it."""

import os
import re
from pathlib import Path

# GDAL's wrappers, which nest, and the schemes that rasterio and pyogrio turn into them.
_WRAPPERS = re.compile(
    r"(?:/vsi(?:zip|tar|gzip|7z|rar)(?:/\{?|(?=/vsi))|/vsisubfile/[\d_]+,"
    r"|(?:(?:zip|tar|gzip|file)\+?)+://)*"
)


def file_behind(address: str | os.PathLike[str]) -> Path | None:
    """The file itself, or the outermost archive that holds it. None if neither is on disk."""
    address = os.fspath(address)
    inner = _WRAPPERS.sub("", address, count=1)
    ends = [len(inner), *(mark.start() for mark in re.finditer(r"[/\\!}]", inner))]
    for end in ends:
        name = os.path.expanduser(inner[:end])  # noqa: PTH111 - Path would mangle a URL.
        if os.path.isfile(name):  # noqa: PTH113 - Path.is_file raises on a long URL.
            return Path(name).resolve()
    return None
