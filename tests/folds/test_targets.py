import numpy as np
import pandas as pd
import pytest

from geoensemble import FoldError, LabelError, OptionError
from geoensemble.folds.targets import read_targets
from geoensemble.grouping import grouped_index

X = np.zeros((4, 1))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.5, 0.5, 1.5], "Use a regressor"),
        (["a", None, "b", "a"], "empty labels"),
        (pd.array([1, None, 2, 1], "Int64"), "empty labels"),
        (pd.Series([1, "b", 1, "b"]), "int and str"),
        (np.eye(4), "4 columns"),
        ([1, 2, 1], "4 rows and y has 3"),
    ],
)
def test_unusable_classes(y, message):
    with pytest.raises(LabelError, match=message):
        read_targets(X, y, classify=True)


def test_whole_number_measurements_are_not_classes():
    zinc = np.random.default_rng(0).integers(100, 2000, 155)
    with pytest.raises(LabelError, match="continuous"):
        read_targets(zinc, zinc, classify=True)
    assert read_targets(zinc, zinc.astype(str), classify=True).width == len(set(zinc))


def test_text_is_no_regression_target():
    with pytest.raises(LabelError, match="Use a classifier"):
        read_targets(X, list("abab"), classify=False)


@pytest.mark.parametrize("weights", [[1, -1, 1, 1], [1, np.nan, 1, 1], [0] * 4, [1, 1]])
def test_unusable_weights(weights):
    with pytest.raises(OptionError, match="sample_weight"):
        read_targets(X, [0, 1, 0, 1], classify=True, sample_weight=weights)


@pytest.mark.parametrize("groups", [[1, 2], ["a", None, "b", "b"]])
def test_unusable_groups(groups):
    with pytest.raises(FoldError, match="group"):
        read_targets(X, [0, 1, 0, 1], classify=True, groups=groups)


def test_given_groups_come_before_those_of_x_and_then_of_y():
    table = pd.DataFrame(X, grouped_index([5, 5, 5, 9]))
    y = pd.Series([0, 1, 0, 1], grouped_index([3, 4, 4, 4]))
    found = [
        read_targets(features, y, classify=True, groups=groups).groups.tolist()
        for features, groups in [(table, list("aabb")), (table, None), (X, None)]
    ]
    assert found == [[0, 0, 1, 1], [0, 0, 0, 1], [0, 1, 1, 1]]
