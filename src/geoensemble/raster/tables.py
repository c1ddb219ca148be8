"""Tables of labels with a column for each coordinate: CSV, Excel or a DataFrame."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import geopandas as gpd
import pandas as pd
import shapely

from geoensemble.errors import LabelError, OptionError, SourceError
from geoensemble.raster.cells import parse_labels, parse_numbers, uses_decimal_commas
from geoensemble.raster.names import list_names

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_DEGREES = (("lon", "lat"), ("long", "lat"), ("lng", "lat"), ("longitude", "latitude"))
_LENGTHS = (("x", "y"), ("easting", "northing"), ("point_x", "point_y"), ("xcoord", "ycoord"))
_LAST_HEADER_ROW = 50

Rows = Iterator[tuple[int, list[str]]]


def is_table(labels: object) -> bool:
    if isinstance(labels, str | os.PathLike):
        return Path(labels).suffix.lower() in _TEXT_SUFFIXES + _EXCEL_SUFFIXES
    return isinstance(labels, pd.DataFrame) and not isinstance(labels, gpd.GeoDataFrame)


def read_points(
    labels: Any, targets: Sequence[str], x: str | None, y: str | None, sheet: str | None
) -> gpd.GeoDataFrame:
    """The table with a point for each row. Longitudes and latitudes are taken for WGS 84."""
    is_file = not isinstance(labels, pd.DataFrame)
    title = repr(os.fspath(labels)) if is_file else "the table"
    table, delimiter = labels, ""
    if is_file:
        table, delimiter = _read_cells(Path(labels).expanduser(), x, y, sheet)
    pair = _coordinate_columns(table.columns, x, y)
    if pair is None:
        raise _no_coordinates(title, table.columns, x, y)
    used = {name: _column(table, name, title) for name in (*pair, *targets)}
    commas = delimiter == ";" or any(uses_decimal_commas(column) for column in used.values())
    east, north = (parse_numbers(used[name], title, commas).to_numpy(float) for name in pair)
    points = shapely.points(east, north)
    points[pd.isna(east) | pd.isna(north)] = None
    attributes = table.loc[:, ~table.columns.duplicated()].copy()
    for name in targets:
        attributes[name] = parse_labels(used[name], title, commas) if is_file else used[name]
    # In either order, so that x= and y= can mend columns that are headed the wrong way round.
    is_degrees = any({*map(_plain, pair)} == {*names} for names in _DEGREES)
    return gpd.GeoDataFrame(attributes, geometry=points, crs=4326 if is_degrees else None)


def _plain(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def _matches(columns: Iterable[Any], name: str) -> list[Any]:
    """Columns of that name, or else of that name in another case or with other spaces."""
    columns = list(columns)
    exact = [column for column in columns if column == name]
    return exact or [column for column in columns if _plain(column) == _plain(name)]


def _column(table: pd.DataFrame, name: str, title: str) -> pd.Series:
    matches = _matches(table.columns, name)
    if len(matches) != 1:
        raise LabelError(
            f"There are {len(matches) or 'no'} columns called {name!r} in {title}, which has "
            f"{list_names(table.columns)}. Name a column that occurs once."
        )
    return table[matches[0]]


def _coordinate_columns(
    columns: Iterable[Any], x: str | None, y: str | None
) -> tuple[str, str] | None:
    pairs = _LENGTHS + _DEGREES if x is None or y is None else ((x, y),)
    found = [pair for pair in pairs if all(_matches(columns, name) for name in pair)]
    if len(found) > 1:
        raise LabelError(
            f"The table has more than one pair of coordinates: {list_names(map('/'.join, found))}. "
            "Choose one with x= and y=."
        )
    return found[0] if found else None


def _no_coordinates(title: str, columns: Iterable[Any], x: str | None, y: str | None) -> LabelError:
    wanted = "of coordinates, such as x and y or lon and lat," if x is None else f"{x!r} and {y!r}"
    return LabelError(
        f"No columns {wanted} were found in {title}, which starts with: {list_names(columns)}. "
        "Name them with x= and y=. Columns may be parted by commas, semicolons, tabs or bars."
    )


def _read_cells(
    path: Path, x: str | None, y: str | None, sheet: str | None
) -> tuple[pd.DataFrame, str]:
    """The cells as text, indexed by line. The header is the row that names the coordinates."""
    title, is_workbook = repr(str(path)), path.suffix.lower() in _EXCEL_SUFFIXES
    if sheet is not None and not is_workbook:
        raise OptionError(f"layer={sheet!r} has no meaning for {title}, one table. Leave it out.")
    first_row: list[str] = []
    found = {}
    try:
        for name, rows in _sheets(path, sheet) if is_workbook else _readings(path):
            for _, header in islice(rows, _LAST_HEADER_ROW):
                if _coordinate_columns(header, x, y):
                    found[name] = _tabulate(header, rows, title)
                    break
                first_row = first_row or header
            if found and not is_workbook:
                return found[name], name
    except UnicodeDecodeError as error:
        raise LabelError(
            f"{title} is not UTF-8 text. Save it as 'CSV UTF-8', or read it with "
            "pandas.read_csv(path, encoding=...) and give the DataFrame."
        ) from error
    except SourceError:
        raise
    except (OSError, csv.Error) as error:
        raise _unreadable(path, error) from error
    if len(found) > 1:
        raise LabelError(
            f"{title} has coordinates on the sheets {list_names(found)}. Choose one with layer=."
        )
    if not found and not first_row:
        raise LabelError(f"{title} is empty. Check that it is the right file, and was saved.")
    if not found:
        raise _no_coordinates(title, first_row, x, y)
    return found.popitem()[1], ""


def _unreadable(path: Path, error: Exception) -> SourceError:
    return SourceError(
        f"{str(path)!r} cannot be read as a table: {str(error).rstrip('.')}. Check the path, or "
        "save it again as .xlsx or 'CSV UTF-8'."
    )


def _sheets(path: Path, wanted: str | None) -> Iterator[tuple[str, Rows]]:
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False)
    except (ValueError, KeyError, ImportError, BadZipFile) as error:
        raise _unreadable(path, error) from error
    if wanted is not None and wanted not in sheets:
        raise LabelError(
            f"{str(path)!r} has no sheet {wanted!r}. Give layer= one of: {list_names(sheets)}."
        )
    for name in sheets if wanted is None else [wanted]:
        yield name, _filled(enumerate(sheets[name].fillna("").to_numpy().tolist(), 1))


def _readings(path: Path) -> Iterator[tuple[str, Rows]]:
    """The rows as each delimiter would part them."""
    text = path.read_text(encoding="utf-8-sig")
    for delimiter in ",;\t|":
        yield delimiter, _filled(_split(text, delimiter, path))


def _split(text: str, delimiter: str, path: Path) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        # A quote that is never closed swallows the lines after it, delimiters and all.
        if any("\n" in cell and cell.count(delimiter) >= max(2, len(cells)) for cell in cells):
            raise LabelError(f"A quote on line {line} of {str(path)!r} is not closed. Close it.")
        yield line, cells
        line = reader.line_num + 1


def _filled(rows: Iterable[tuple[int, list[str]]]) -> Rows:
    for line, cells in rows:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield line, stripped


def _tabulate(header: list[str], rows: Rows, title: str) -> pd.DataFrame:
    width = len(header)
    cells = {}
    for line, row in rows:
        if any(row[width:]):
            raise LabelError(
                f"Line {line} of {title} has {len(row)} cells, but its header has {width}. "
                "Put quotes around values that hold the delimiter, decimal commas included."
            )
        cells[line] = (row + [""] * width)[:width]
    return pd.DataFrame(list(cells.values()), pd.Index(list(cells), name="line"), header, dtype=str)
