import subprocess
import sys

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from rasterio.features import geometry_mask

import geoensemble as ge


@pytest.fixture
def scene():
    with rasterio.open(ge.datasets.demo_scene()) as dataset:
        yield dataset


@pytest.fixture
def labels(scene):
    return geopandas.read_file(ge.datasets.demo_labels()).to_crs(scene.crs)


def pixels_in(polygons, scene):
    return geometry_mask(polygons.geometry, scene.shape, scene.transform, invert=True)


def test_folder_is_under_four_megabytes():
    folder = ge.datasets.demo_scene().parent
    assert sum(file.stat().st_size for file in folder.iterdir()) < 4_000_000


def test_scene_has_ten_named_bands_at_ten_metres(scene):
    assert " ".join(scene.descriptions) == "B02 B03 B04 B05 B06 B07 B08 B8A B11 B12"
    assert set(scene.dtypes) == {"uint16"}
    assert scene.crs == "EPSG:32618"
    assert scene.res == (10, 10)
    assert scene.bounds == (442440, 4169060, 448840, 4175460)


def test_no_pixel_is_missing(scene):
    assert scene.read_masks().all()
    assert scene.read().all()


def test_polygons_are_valid_and_inside_the_scene(scene, labels):
    assert set(labels.geom_type) == {"Polygon"}
    assert labels.is_valid.all()
    assert labels.within(shapely.box(*scene.bounds)).all()


def test_no_two_polygons_overlap_or_touch(labels):
    assert len(labels.union_all().geoms) == len(labels)


def test_class_counts(scene, labels):
    counts = {"water": 10, "marsh": 9, "forest": 8, "crops": 8, "bare soil": 8, "sand": 7}
    assert labels["cover"].value_counts().to_dict() == counts
    for _, polygons in labels.groupby("cover"):
        assert 700 < pixels_in(polygons, scene).sum() < 1500


def test_labels_lie_on_the_covers_that_they_name(scene, labels):
    red, infrared = scene.read([3, 7], out_dtype="float32")
    ndvi = (infrared - red) / (infrared + red)
    median = {
        cover: np.median(ndvi[pixels_in(polygons, scene)])
        for cover, polygons in labels.groupby("cover")
    }
    assert median["water"] < 0 < median["sand"] < median["bare soil"] < 0.4
    assert min(median["forest"], median["crops"]) > 0.4


def test_finding_the_files_imports_nothing_heavy():
    code = (
        "import sys, geoensemble as ge; ge.datasets.demo_scene(); ge.datasets.demo_labels();"
        "print(*{'numpy', 'rasterio', 'geopandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
