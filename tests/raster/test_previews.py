import matplotlib.pyplot as plt
import numpy as np
import pytest
import rasterio

from geoensemble import RasterStack


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_map_is_drawn_in_its_own_palette_at_its_place(class_map, tmp_path):
    result = class_map(["forest", "water"], [[1, 0, -1]], tmp_path / "map.tif")
    ax = result.plot()
    with rasterio.open(result.path) as dataset:
        palette = dataset.colormap(1)
    assert ax.images[0].get_array().tolist() == [[[*palette[2]], [*palette[1]], [0, 0, 0, 0]]]
    assert ax.get_xlim() == (500_000, 500_030)


def test_large_map_is_thinned(class_map):
    assert class_map([1], np.zeros((3, 3000), int)).plot().images[0].get_array().shape[1] == 1500


def test_stack_has_a_panel_a_band_with_its_gaps(raster):
    values = np.arange(1200, dtype="int16").reshape(600, 2) % 3
    stack = RasterStack(
        {"dem": raster(values, nodata=0), "soil": raster(values)}, categorical="soil"
    )
    dem, soil = stack.plot()
    assert (dem.get_title(), soil.get_title()) == ("dem", "soil")
    np.testing.assert_array_equal(dem.images[0].get_array().filled(0), values[1::2, 1:])
    assert dem.images[0].get_array().count() == 200
    assert [text.get_text() for text in soil.get_legend().get_texts()] == ["0", "1", "2"]
