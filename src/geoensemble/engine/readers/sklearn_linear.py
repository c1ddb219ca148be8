"""scikit-learn's linear models, and its multi-layer perceptrons."""

from typing import Any

import numpy as np

from geoensemble.engine.plan import Categories, Linear, Link, Network, Node, Plan, Read, chain
from geoensemble.engine.readers.common import logistic, plan_of_scores, require


def _linear(model: Any) -> Linear:
    require(isinstance(model.coef_, np.ndarray), "its coefficients are sparse")
    weights = np.atleast_2d(model.coef_).astype(np.float64)
    return Linear(weights, np.zeros(len(weights)) + np.ravel(model.intercept_))


def read_regressor(model: Any, read: Read, categories: Categories) -> Plan:
    return Plan.of_values(_linear(model))


def read_generalized(model: Any, read: Read, categories: Categories) -> Plan:
    link = type(model._base_loss.link).__name__
    require(link in ("IdentityLink", "LogLink"), f"its link is {link}")
    return Plan.of_values(_linear(model), *[Link("exp")] * (link == "LogLink"))


def read_logistic(model: Any, read: Read, categories: Categories) -> Plan:
    scores = _linear(model)
    return plan_of_scores(scores, len(scores.bias), logistic(len(scores.bias)))


def read_classifier(model: Any, read: Read, categories: Categories) -> Plan:
    """One score a class, against the rest."""
    scores = _linear(model)
    binarizer = getattr(model, "_label_binarizer", None)
    require(not binarizer or "multilabel" not in binarizer.y_type_, "it is multi-label")
    shares: Node | None = None
    if getattr(model, "loss", None) == "log_loss":
        shares = chain(Link("sigmoid"), Link("normalize")) if len(scores.bias) > 1 else logistic(1)
    return plan_of_scores(scores, len(scores.bias), shares)


def read_perceptron(model: Any, read: Read, categories: Categories) -> Plan:
    pairs = zip(model.coefs_, model.intercepts_, strict=True)
    network = Network(tuple(Linear(weights.T, bias) for weights, bias in pairs), model.activation)
    if not hasattr(model, "classes_"):
        return Plan.of_values(network, *[Link("exp")] * (model.out_activation_ == "exp"))
    require("multilabel" not in model._label_binarizer.y_type_, "it is multi-label")
    return plan_of_scores(network, model.n_outputs_, logistic(model.n_outputs_))
