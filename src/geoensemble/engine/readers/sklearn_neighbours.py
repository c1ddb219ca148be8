"""scikit-learn's nearest neighbours."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from geoensemble.engine.columns import dense
from geoensemble.engine.plan import Call, Categories, Neighbours, Plan, Read
from geoensemble.engine.readers.common import require

# Beyond this, a tree rules out few points, and the library's matrix products win.
MOST_FEATURES = 40


def read_neighbours(model: Any, read: Read, categories: Categories) -> Plan:
    euclidean = model.effective_metric_ == "euclidean" and not model.metric_params
    require(euclidean, "its distance is not Euclidean")
    require(model.weights in ("uniform", "distance", None), "its weights are a function")
    require(model.n_features_in_ <= MOST_FEATURES, f"it has over {MOST_FEATURES} features")
    require(model.n_neighbors <= model.n_samples_fit_, "it has too few samples")
    points = dense(model._fit_X)
    if is_classifier(model):
        require(not model.outputs_2d_, "it predicts several sets of classes")
        values = model._y[:, None] == np.arange(len(model.classes_))
    else:
        values = np.reshape(model._y, (len(points), -1))
    own = Call(model, "predict_proba" if is_classifier(model) else "predict", categories)
    node = Neighbours(points, values, model.n_neighbors, model.weights == "distance", own)
    return Plan.of_probabilities(node) if is_classifier(model) else Plan.of_values(node)
