"""scikit-learn's support vector machines, which are libsvm's."""

from itertools import combinations
from typing import Any

import numpy as np

from geoensemble.engine.columns import dense
from geoensemble.engine.plan import (
    Arithmetic,
    Categories,
    Chain,
    Kernel,
    Linear,
    Link,
    Method,
    Node,
    Plan,
    Read,
    chain,
)
from geoensemble.engine.readers.common import require


def _decisions(model: Any, weights: np.ndarray) -> Node:
    require(model.kernel in ("rbf", "linear"), f"its kernel is {model.kernel!r}")
    require(len(model.support_), "it has no support vectors")
    points = dense(model.support_vectors_)
    if model.kernel == "linear":
        return Linear(weights @ points, model._intercept_)
    return Kernel(points, float(model._gamma), weights, model._intercept_)


def read_regressor(model: Any, read: Read, categories: Categories) -> Plan:
    return Plan.of_values(_decisions(model, dense(model._dual_coef_)))


def read_classifier(model: Any, read: Read, categories: Categories) -> Plan:
    """There is a decision for each pair of classes, from the support vectors of both."""
    count, coefficients = len(model.classes_), dense(model._dual_coef_)
    require(len(model._n_support) == count, "a class had no weight")
    owner = np.repeat(np.arange(count), model._n_support)
    weights = [
        coefficients[second - 1] * (owner == first) + coefficients[first] * (owner == second)
        for first, second in combinations(range(count), 2)
    ]
    scores: Node = Link("pairwise_scores") if model.decision_function_shape == "ovr" else Chain()
    breaks_ties = model.break_ties and count > 2
    require(not breaks_ties or isinstance(scores, Link), "it cannot break ties")
    heads: dict[Method, Node] = {
        "predict": chain(scores if breaks_ties else Link("pairwise_votes"), Link("argmax")),
        "decision_function": scores if count > 2 else Arithmetic("multiply", -1),
    }
    if hasattr(model, "predict_proba"):
        platt = Arithmetic("multiply", -model._probA), Arithmetic("subtract", model._probB)
        heads["predict_proba"] = chain(*platt, Link("sigmoid"), Link("couple"))
    return Plan(_decisions(model, np.array(weights)), heads)
