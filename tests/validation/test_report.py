import numpy as np
import pandas as pd

import geoensemble as ge


def report(observed, predicted, **fields):
    rows = pd.DataFrame({"observed": observed, "predicted": predicted})
    return ge.Report("Model", "two folds", rows.assign(group=rows.index // 2), **fields)


def test_text_for_classes():
    text = str(report([*"aabb"], [*"abbb"], classes=["a", "b"]))
    assert text.splitlines() == [
        "Model: two folds",
        "Tested on 4 rows in 2 groups",
        "",
        "accuracy  0.750",
        "kappa     0.500",
        "",
        "Confusion matrix (observed down, predicted across)",
        "   a  b",
        "a  1  1",
        "b  0  2",
    ]


def test_text_for_large_values():
    text = str(report([1e5, 3e5], [1.5e5, 2.5e5], targets=["biomass"]))
    assert text.splitlines()[-1].split() == ["biomass", "50,000", "0.750"]


def test_long_class_names_stay_within_a_line():
    names = [f"a rather long class name {number}" for number in range(12)]
    lines = str(report(names, names, classes=names)).splitlines()
    assert max(map(len, lines)) <= 100
    assert names[-1] in lines[-1]


def test_boolean_classes():
    found = report([True, False, True], [True, False, False], classes=[False, True])
    assert found.confusion_matrix.to_numpy().tolist() == [[1, 0], [1, 1]]


def test_undefined_metrics_are_nan():
    assert np.isnan(report([1, 1], [1, 1], classes=[1, 2]).metrics["kappa"])
    assert np.isnan(report([1.0, 1.0], [1.0, 2.0], targets=["height"]).metrics["r2"])
