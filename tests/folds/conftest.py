import numpy as np
import pandas as pd
import pytest
import rasterio
from affine import Affine

import geoensemble as ge

KILOMETRE = Affine(5, 0, 5e5, 0, -5, 5e6)  # of 200 pixels


@pytest.fixture
def noise(tmp_path):
    """Builds a stack of two bands of noise, valid only where `valid` is."""

    def build(valid=True, crs="EPSG:32633", transform=KILOMETRE, name="noise.tif"):
        bands = np.random.default_rng(0).random((2, 200, 200), "float32")
        profile = {"count": 2, "height": 200, "width": 200, "dtype": "float32"}
        with rasterio.open(tmp_path / name, "w", crs=crs, transform=transform, **profile) as file:
            file.write(np.where(valid, bands, np.nan))
        return ge.RasterStack(tmp_path / name, names=["a", "b"])

    return build


@pytest.fixture
def points():
    """Samples a stack at (column, row) positions."""

    def sample(stack, positions, labels=None):
        x, y = stack.grid.to_world(*np.transpose(positions))
        labels = np.linspace(0.1, 0.9, len(x)) if labels is None else labels
        return stack.sample(pd.DataFrame({"x": x, "y": y, "z": labels}), "z", crs=stack.crs)

    return sample


@pytest.fixture
def fields(noise):
    """Sixty squares of four pixels in three classes, in ten villages."""
    import geopandas as gpd
    import shapely

    stack, random = noise(), np.random.default_rng(0)
    villages = random.permutation(25)[:10]
    columns = np.repeat(villages % 5 * 40 + 15, 6) + np.tile([0, 3, 6, 0, 3, 6], 10)
    rows = np.repeat(villages // 5 * 40 + 15, 6) + np.tile([0, 0, 0, 3, 3, 3], 10)
    x, y = stack.grid.to_world(columns, rows)
    labels = {"crop": random.choice(["oats", "rye", "hay"], 60)}
    squares = gpd.GeoDataFrame(labels, geometry=shapely.box(x, y - 10, x + 10, y), crs=stack.crs)
    return stack.sample(squares, "crop")
