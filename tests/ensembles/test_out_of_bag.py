import numpy as np
import pytest

import geoensemble as ge

pytestmark = pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees", "Bagging"])


@pytest.mark.parametrize(("kind", "chance"), [("Classifier", 0.65), ("Regressor", 0.1)])
def test_random_labels_a_polygon_score_near_chance(small, kind, chance, noise_by_polygon):
    X, y = noise_by_polygon
    model = small(kind, oob_score=True)
    assert model.fit(X, y).oob_score_ < chance
    assert model.fit(X.to_numpy(), y).oob_score_ > 0.8


def test_real_signal_scores_well_and_the_model_is_unchanged(small, table):
    X, y = table
    groups = np.arange(len(y)) // 5
    model = small("Regressor", oob_score=True).fit(X, y, groups=groups)
    assert model.oob_score_ > 0.75
    assert model.oob_prediction_.shape == y.shape
    np.testing.assert_array_equal(model.predict(X), small("Regressor").fit(X, y).predict(X))


def test_one_group_a_class_has_no_score(small, table):
    X, y = table
    with pytest.raises(ge.FoldError, match="no rows that a member left out"):
        small("Classifier", oob_score=True).fit(X, y > 0, groups=y > 0)
