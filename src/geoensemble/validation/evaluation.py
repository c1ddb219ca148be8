"""How well a model does on samples that it has not seen."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from geoensemble.errors import BandError, LabelError, ModelError, OptionError
from geoensemble.folds import nesting
from geoensemble.folds.fitting import take_rows
from geoensemble.folds.out_of_fold import Learner, Outcome, out_of_fold
from geoensemble.folds.targets import Targets, read_targets, target_names
from geoensemble.label_text import refuse_twins
from geoensemble.raster.samples import Samples
from geoensemble.seeds import random_state_of
from geoensemble.validation.protocols import independent_protocol, outer_splits
from geoensemble.validation.report import Report


def evaluate(
    model: Any,
    samples: Samples,
    *,
    cv: Any = "auto",
    test: Samples | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = -1,
) -> Report:
    """Fit copies of a model, and score them on groups that they have not seen.

    Parameters
    ----------
    model : classifier or regressor
        Any that is compatible with scikit-learn, fitted or not; it is left as it is. Groups
        reach the inner folds of pipelines and searches.
    samples : Samples
    cv : "auto", int, splitter or list of (train, test)
        "auto" is five folds. Those, or any number, keep groups whole and spread each class.
        A class that lies in a single group is then learned in every fold, and not assessed.
    test : Samples, optional
        Fit once to `samples` and score on these, instead of cross-validating.
    random_state : int, optional
        Seeds the folds, and the model if it has no seed of its own.
    n_jobs : int
        Threads for all folds together; all cores by default.

    Examples
    --------
    >>> import geoensemble as ge
    >>> scene = ge.RasterStack(ge.datasets.demo_scene())
    >>> samples = scene.sample(ge.datasets.demo_labels(), "cover", max_per_group=10)
    >>> report = ge.evaluate(ge.ExtraTreesClassifier(n_estimators=10), samples)
    >>> report.protocol
    '5-fold cross-validation, groups kept whole'
    >>> report.metrics["accuracy"] > 0.7
    True
    """
    _check_arguments(model, samples, cv, test)
    random = random_state_of(random_state)
    targets = read_targets(samples.X, samples.y, classify=is_classifier(model))
    # The folds are drawn first, so that they are the same for every model.
    splits, protocol = outer_splits(cv, samples, targets, random) if test is None else ([], "")
    estimator = nesting.unfitted_copy(model)
    nesting.set_seeds(estimator, int(random.randint(nesting.LARGEST_SEED)))
    learner = Learner(type(model).__name__, estimator, partial(take_rows, samples.X))
    if test is None:
        [outcomes] = out_of_fold([learner], targets, splits, n_jobs=n_jobs)
        tested, truth = samples, targets
    else:
        tested, truth = test, _test_targets(test, samples, targets)
        protocol = independent_protocol(samples, test)
        [[whole]] = out_of_fold([learner], targets, [], n_jobs=n_jobs, refit=True)
        assert whole.fitted is not None
        predicted = whole.fitted.predict(test.X[samples.X.columns], "predict")
        outcomes = [Outcome(np.arange(len(test)), predicted)]
    names = target_names(samples.y) or ["target"]
    predictions = _predictions(outcomes, tested, truth, targets, names)
    if targets.classes is None or truth.classes is None:
        return Report(learner.name, protocol, predictions, targets=names)
    assessed: set[Any] = set()
    for train, rows in splits or [(np.arange(len(targets)), np.arange(len(truth)))]:
        assessed |= _classes_in(targets[train]) & _classes_in(truth[rows])
    classes = sorted(_classes_in(targets) | _classes_in(truth))
    unassessed = [label for label in classes if label not in assessed]
    return Report(learner.name, protocol, predictions, classes=classes, not_assessable=unassessed)


def _check_arguments(model: Any, samples: Any, cv: Any, test: Any) -> None:
    if not nesting.is_estimator(model) or not (is_classifier(model) or is_regressor(model)):
        raise ModelError(
            f"model={model!r} is neither a classifier nor a regressor. Give an instance of one."
        )
    for name, given in {"samples": samples, "test": samples if test is None else test}.items():
        if not isinstance(given, Samples):
            raise OptionError(
                f"{name} is a {type(given).__name__}. Give what RasterStack.sample() returns."
            )
        if not len(given):
            raise LabelError(f"{name} has no rows, so there is nothing to evaluate.")
    if test is not None and not (isinstance(cv, str) and cv == "auto"):
        raise OptionError(f"cv={cv!r} has no use beside test=, which replaces folds. Drop one.")


def _test_targets(test: Samples, samples: Samples, targets: Targets) -> Targets:
    """The test samples' targets, once they are found to fit the training samples."""
    if absent := [name for name in samples.X if name not in test.X]:
        raise BandError(
            f"the test samples lack the bands {absent} (they have {list(test.X)}). Sample both "
            "from stacks with the same names."
        )
    y = test.y
    if samples.y.ndim > 1 or y.ndim > 1:
        wanted, found = target_names(samples.y) or [], target_names(y) or []
        if y.ndim == 1 or not set(wanted) <= set(found):
            raise LabelError(f"the targets are {wanted}, but {found} in the test samples.")
        y = y.rename(columns=str)[wanted]
    truth = read_targets(test.X, y, classify=targets.classes is not None, is_checked=True)
    if targets.classes is not None and not targets.are_declared:
        labels = sorted(_classes_in(targets) | _classes_in(truth), key=str)
        refuse_twins(labels, "the training and test samples")
    if targets.classes is not None and not _classes_in(truth) & _classes_in(targets):
        raise LabelError(
            f"the test samples' classes {sorted(_classes_in(truth))} are none of those learned, "
            f"{targets.classes.tolist()}. Sample both with the same kind of target."
        )
    return truth


def _classes_in(targets: Targets) -> set[Any]:
    assert targets.classes is not None
    return set(targets.classes[np.unique(targets.values)].tolist())


def _predictions(
    outcomes: list[Outcome], tested: Samples, truth: Targets, learned: Targets, names: list[str]
) -> pd.DataFrame:
    """A row for each time that a sample was tested, in the samples' order."""
    rows = np.concatenate([outcome.test for outcome in outcomes])
    predicted = np.concatenate([outcome.predictions for outcome in outcomes])
    if learned.classes is not None:
        columns = {
            "observed": truth.labels[rows],
            "predicted": learned.classes[predicted.argmax(1)],
        }
    else:
        suffixes = [""] if len(names) == 1 else [f"_{name}" for name in names]
        sides = {"observed": truth.as_columns()[rows], "predicted": predicted}
        columns = {
            side + suffix: values[:, position]
            for position, suffix in enumerate(suffixes)
            for side, values in sides.items()
        }
    columns["fold"] = np.repeat(range(len(outcomes)), [len(outcome.test) for outcome in outcomes])
    columns["group"] = tested.groups[rows]
    columns |= {axis: tested.coords[axis].to_numpy()[rows] for axis in ("x", "y")}
    return pd.DataFrame(columns, tested.X.index[rows]).iloc[np.argsort(rows, kind="stable")]
