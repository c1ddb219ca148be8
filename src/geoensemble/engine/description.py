"""What a fitted model of any library says of its inputs and outputs."""

from typing import Any

import numpy as np

from geoensemble.errors import ModelError


def library_of(kind: type) -> str:
    """The top-level package that defines a class."""
    return kind.__module__.partition(".")[0]


def comes_from(model: Any, library: str) -> bool:
    """Whether the model's class or one of its bases is the library's, without importing it."""
    return any(library_of(kind) == library for kind in type(model).__mro__)


def _inner(model: Any, step: int) -> Any:
    """Look through searches, and to the first or last step of pipelines."""
    if hasattr(model, "best_estimator_"):
        return _inner(model.best_estimator_, step)
    if comes_from(model, "sklearn") and isinstance(getattr(model, "steps", None), list):
        steps = [s for _, s in model.steps if s is not None and not isinstance(s, str)]
        return _inner(steps[step], step)
    return model


def first_step(model: Any) -> Any:
    """The estimator that sees the features as they are given."""
    return _inner(model, 0)


def last_step(model: Any) -> Any:
    """The estimator that gives the predictions."""
    return _inner(model, -1)


def feature_names(model: Any) -> list[str] | None:
    """The names that the model was trained with, or None if it has none or made them up."""
    model = first_step(model)
    attribute = "feature_names_" if comes_from(model, "catboost") else "feature_names_in_"
    found = getattr(model, attribute, None)
    if found is None:
        return None
    names = [str(name) for name in found]
    made_up = (
        [f"{prefix}{position}" for position in range(len(names))]
        for prefix, library in (("Column_", "lightgbm"), ("", "catboost"), ("", "xgboost"))
        if prefix or comes_from(model, library)
    )
    return None if names in made_up else names


def feature_count(model: Any) -> int | None:
    """How many features the model takes, if it tells."""
    model = first_step(model)
    if comes_from(model, "catboost"):  # its n_features_in_ is 0 after loading from a file
        return len(model.feature_names_)
    return getattr(model, "n_features_in_", None)


def classes_of(model: Any) -> np.ndarray | None:
    """The labels that `predict` can give, or None for a regressor."""
    model = last_step(model)
    tags = model.__sklearn_tags__() if hasattr(model, "__sklearn_tags__") else None
    kind = getattr(tags, "estimator_type", None) or getattr(model, "_estimator_type", None)
    classes = None if kind == "regressor" else getattr(model, "classes_", None)
    if isinstance(classes, list) and np.ndim(classes[0]):
        raise ModelError(
            f"{type(model).__name__} predicts {len(classes)} sets of classes at once. "
            "Fit one classifier a target."
        )
    if classes is not None and len(classes):
        return np.asarray(classes)
    if kind == "outlier_detector":
        return np.array([-1, 1])
    if kind == "density_estimator" and hasattr(model, "weights_"):
        return np.arange(len(model.weights_))
    if kind == "clusterer":
        if hasattr(model, "cluster_centers_"):
            return np.arange(len(model.cluster_centers_))
        return np.unique(getattr(model, "subcluster_labels_", model.labels_))
    return None
