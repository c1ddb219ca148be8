"""scikit-learn's calibrated classifiers."""

from typing import Any

import numpy as np
from sklearn import calibration

from geoensemble.engine.plan import (
    Arithmetic,
    Categories,
    Chain,
    Combine,
    Curve,
    Linear,
    Link,
    Node,
    Plan,
    Read,
    Select,
    chain,
)
from geoensemble.engine.readers.common import require

# From scikit-learn 1.10 on, probabilities are clipped and calibrated as logits.
AS_LOGITS = hasattr(calibration, "_ensure_logits")


def read_calibration(model: Any, read: Read, categories: Categories) -> Plan:
    members = []
    for fold in model.calibrated_classifiers_:
        require(np.array_equal(fold.estimator.classes_, model.classes_), "a fold lacks a class")
        plan, has_scores = (
            read(fold.estimator, categories),
            hasattr(fold.estimator, "decision_function"),
        )
        require(not has_scores or "decision_function" in plan.heads, "the engine lacks its scores")
        scores = plan.node("decision_function" if has_scores else "predict_proba")
        calibrate = _by_temperature if fold.method == "temperature" else _by_class
        members.append(chain(scores, calibrate(fold.calibrators, len(model.classes_), has_scores)))
    return Plan.of_probabilities(Combine(tuple(members), "mean"))


def _by_temperature(calibrators: list[Any], n_classes: int, has_scores: bool) -> Node:
    logits: Node = Chain()
    if not has_scores:
        above_zero = Link("clip") if AS_LOGITS else Arithmetic("add", 1e-12, round_operand=True)
        logits = chain(above_zero, Link("log"))
    elif n_classes == 2:
        logits = Linear(np.array([[-1.0], [1.0]]), np.zeros(2))
    return chain(logits, Arithmetic("multiply", calibrators[0].beta_), Link("softmax"))


def _by_class(calibrators: list[Any], n_classes: int, has_scores: bool) -> Node:
    second = [Select(np.array([1]))] * (n_classes == 2 and not has_scores)
    if hasattr(calibrators[0], "a_"):
        slopes, offsets = np.array([(-each.a_, each.b_) for each in calibrators]).T
        logits = [Link("clip"), Link("logit")] * (AS_LOGITS and not has_scores)
        curves = chain(
            *logits,
            Arithmetic("multiply", slopes),
            Arithmetic("subtract", offsets),
            Link("sigmoid"),
        )
    else:
        members = (
            chain(Select(np.array([column])), Curve(each.X_thresholds_, each.y_thresholds_))
            for column, each in enumerate(calibrators)
        )
        curves = chain(Combine(tuple(members), "join"))
    return chain(*second, curves, Link("two_classes" if n_classes == 2 else "normalize"))
