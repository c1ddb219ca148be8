import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.windows import Window
from sklearn.linear_model import LinearRegression

from geoensemble import RasterStack, SourceError, predict_map
from geoensemble.raster import gdal

VALUES = np.random.default_rng(0).integers(0, 30_000, (1, 512, 512), "int16")
EXPECTED = np.where(VALUES > 900, VALUES, np.nan)
MODEL = LinearRegression().fit([[0], [1]], [0, 1])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The address of a server that has one COG, with a stored mask."""
    path = tmp_path_factory.mktemp("served") / "scene.tif"
    place = {"crs": "EPSG:32633", "transform": Affine(10, 0, 0, 0, -10, 0)}
    with rasterio.open(path, "w", "COG", 512, 512, 1, dtype="int16", blocksize=128, **place) as cog:
        cog.write(VALUES)
        cog.write_mask(VALUES[0] > 900)
    command = [sys.executable, Path(__file__).with_name("range_server.py"), path]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        process.kill()


def test_cog_gives_its_features_and_a_map(server):
    stack = RasterStack(f"{server}/none/0/0/scene.tif?key=1")
    assert (stack.names, stack.files) == (["scene"], ())
    np.testing.assert_array_equal(stack.read(Window(300, 9, 5, 5)), EXPECTED[:, 9:14, 300:305])
    np.testing.assert_allclose(predict_map(MODEL, stack).read().filled(np.nan), EXPECTED[0], 1e-6)


def test_absent_file(server):
    with pytest.raises(SourceError, match=r"other\.tif.*404"):
        RasterStack(f"{server}/other.tif")


@pytest.mark.parametrize("fault", ["404", "500", "drop"])
def test_server_that_fails_halfway_leaves_no_map(server, tmp_path, fault):
    stack = RasterStack(f"{server}/{fault}/3/999/scene.tif")
    begun = time.perf_counter()
    with pytest.raises(SourceError, match=r"scene\.tif"):
        predict_map(MODEL, stack, tmp_path / "map.tif", memory="1MB")
    assert time.perf_counter() - begun < 20
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", ["404", "500", "drop"])
def test_any_one_failed_request_is_an_error_or_harmless(server, fault):
    errors = 0
    for request in range(7):
        try:
            stack = RasterStack(f"{server}/{fault}/{request}/{request}/scene.tif")
            with stack.open_reader() as reader:
                strips = [reader.read(Window(0, top, 512, 128)) for top in range(0, 512, 128)]
        except SourceError:
            errors += 1
        else:
            np.testing.assert_array_equal(np.hstack([s.to_floats() for s in strips]), EXPECTED)
    assert errors


def test_server_that_goes_quiet(server, monkeypatch):
    monkeypatch.setitem(gdal._PATIENCE, "GDAL_HTTP_LOW_SPEED_TIME", 1)
    monkeypatch.setitem(gdal._PATIENCE, "GDAL_HTTP_LOW_SPEED_LIMIT", 10**9)
    stack = RasterStack(f"{server}/stall/2/2/scene.tif")
    begun = time.perf_counter()
    with pytest.raises(SourceError):
        stack.read()
    assert time.perf_counter() - begun < 20
