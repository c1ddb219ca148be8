import numpy as np
import pytest
import rasterio
from affine import Affine

import geoensemble as ge

NAMES = ["red", "near infrared", "height"]


@pytest.fixture
def write(tmp_path):
    def write_raster(name, bands, names=None, **profile):
        count, height, width = bands.shape
        place = {"crs": "EPSG:32633", "transform": Affine(10, 0, 5e5, 0, -10, 5e6)}
        shape = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
        with rasterio.open(
            tmp_path / name, "w", driver="GTiff", **shape, **place, **profile
        ) as file:
            file.write(bands)
            file.descriptions = names or [None] * count
        return tmp_path / name

    return write_raster


@pytest.fixture
def bands():
    """Ragged against the tiles, with a window of nothing, one of one pixel, and a hole."""
    values = np.random.default_rng(0).integers(1, 3000, (3, 530, 300), "int16")
    values[:, :512, :256] = -1
    values[:, 300, 7] = 5
    values[2, 520:, 280:] = -1
    return values


@pytest.fixture
def scene(write, bands):
    return ge.RasterStack(write("scene.tif", bands, NAMES, nodata=-1))


@pytest.fixture
def X(scene):
    return scene.to_frame().sample(400, random_state=0)


@pytest.fixture
def assert_maps_as_predicted():
    def check(result, model, stack):
        frame, values = stack.to_frame(), result.read()
        rows, columns = (frame.index.get_level_values(level) for level in (0, 1))
        found = values[..., rows, columns]
        assert found.count() == found.size == values.count()
        expected = np.squeeze(model.predict(frame))
        if result.classes is None:
            np.testing.assert_allclose(
                found.T, expected, rtol=2e-6, atol=1e-6 * abs(expected).max()
            )
            return
        wrong = np.array([result.classes[code] for code in found.tolist()]) != expected
        if wrong.any():
            assert np.diff(np.sort(model.predict_proba(frame[wrong]))[:, -2:]).max() <= 1e-6

    return check
