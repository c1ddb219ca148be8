import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which is no part of the project."""
    folder = os.environ.get("GEOENSEMBLE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set GEOENSEMBLE_DATA to the folder of real data sets")
    return Path(folder)
