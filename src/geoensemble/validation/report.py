"""What an evaluation found, as numbers and as text."""

import textwrap
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from geoensemble.validation.metrics import class_metrics, confusion_matrix, value_metrics

LINE_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `evaluate` gives. Print it for a summary.

    Attributes
    ----------
    model
        The name of the model's class.
    protocol
        How the samples were divided into training and test sets.
    predictions
        `observed`, `predicted`, `fold`, `group`, `x` and `y` for each row tested, under the
        samples' index. Several targets have `observed_<name>` and `predicted_<name>`.
    classes
        All labels; None for regression.
    not_assessable
        The classes that were never tested by a model which had learned them.
    targets
        The names of a regression's targets.

    Examples
    --------
    >>> rows = pd.DataFrame({"observed": [1.0, 3.0], "predicted": [1.5, 2.5], "group": [0, 1]})
    >>> Report("Ridge", "by hand", rows, targets=["height"]).metrics
    {'rmse': 0.5, 'r2': 0.75}
    """

    model: str
    protocol: str
    predictions: pd.DataFrame
    classes: list[Any] | None = None
    not_assessable: list[Any] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """`accuracy` and `kappa`, or `rmse` and `r2` (the mean, over several targets)."""
        if self.confusion_matrix is not None:
            return class_metrics(self.confusion_matrix)
        return {str(name): float(values.mean()) for name, values in self.by_target.items()}

    @cached_property
    def confusion_matrix(self) -> pd.DataFrame | None:
        """Counts of rows: observed classes down, predicted across. None for regression."""
        if self.classes is None:
            return None
        return confusion_matrix(self.predictions.observed, self.predictions.predicted, self.classes)

    @cached_property
    def by_target(self) -> pd.DataFrame:
        """`rmse` and `r2` of each regression target."""
        suffixes = [""] if len(self.targets) == 1 else [f"_{name}" for name in self.targets]
        pairs = (self.predictions[[f"observed{end}", f"predicted{end}"]] for end in suffixes)
        return pd.DataFrame([value_metrics(*pair.to_numpy().T) for pair in pairs], self.targets)

    def __repr__(self) -> str:
        rows, groups = self.predictions.index.nunique(), self.predictions["group"].nunique()
        tested = f"Tested on {rows:,} rows" + f" in {groups:,} groups" * (groups < rows)
        parts = [f"{self.model}: {self.protocol}\n{tested}"]
        if self.confusion_matrix is None:
            table = self.by_target.rename(columns={"rmse": "RMSE", "r2": "R²"})
            formats = {"RMSE": _four_digits, "R²": "{:.3f}".format}
            return "\n\n".join([*parts, table.to_string(formatters=formats, col_space=8)])
        parts.append("\n".join(f"{name:<9}{value:6.3f}" for name, value in self.metrics.items()))
        parts.append(_matrix_text(self.confusion_matrix))
        observed = set(self.predictions.observed)
        untested = [label for label in self.not_assessable if label not in observed]
        unlearned = [label for label in self.not_assessable if label not in untested]
        for labels, reason in (
            (untested, "no group of theirs could be tested, so the figures leave them out"),
            (unlearned, "training lacked them whenever they were tested, so they count as errors"),
        ):
            if labels:
                note = f"Classes not assessable: {', '.join(map(str, labels))} ({reason})."
                parts.append(textwrap.fill(note, LINE_WIDTH))
        return "\n\n".join(parts)


def _four_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def _matrix_text(matrix: pd.DataFrame) -> str:
    """The matrix under its labels or, where those make it too wide, under their numbers."""
    table = matrix.rename_axis(index=None, columns=None)
    if len(table.to_string().partition("\n")[0]) > LINE_WIDTH and isinstance(table.index[0], str):
        numbers = range(1, len(table) + 1)
        table.index = pd.Index([f"{n:>2} {c}" for n, c in zip(numbers, table.index, strict=True)])
        table.columns = pd.Index(numbers)
    return f"Confusion matrix (observed down, predicted across)\n{table.to_string()}"
