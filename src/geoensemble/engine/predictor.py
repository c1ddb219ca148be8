"""A model made ready to run: read, checked against its library, and simplified."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from joblib import parallel_config

from geoensemble.engine.calls import is_thread_safe
from geoensemble.engine.columns import take_rows
from geoensemble.engine.description import classes_of, feature_count, last_step
from geoensemble.engine.execution import prepare, run
from geoensemble.engine.plan import (
    Call,
    Categories,
    Columns,
    Method,
    Node,
    Plan,
    chain,
    descend,
)
from geoensemble.engine.probing import agree, probe_rows
from geoensemble.engine.readers.common import Unsupported, require
from geoensemble.engine.reading import EngineReader, Route, describe, read_without_engine
from geoensemble.engine.simplification import simplify


@dataclass(frozen=True)
class Inputs:
    """The columns that a model is going to get."""

    dtypes: tuple[np.dtype, ...]
    categories: Categories
    missing: bool = False  # whether they may hold NaN
    first: Node = chain()  # noqa: RUF009, as it is frozen. What is done to them beforehand.


class Predictor:
    """Runs a model's methods on columns, in the engine as far as it agrees with the library."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        self._model, self.inputs = model, inputs
        # One check of the whole is cheap. Only if it fails is each part checked alone.
        for reader in EngineReader(), EngineReader(partial(_check_part, inputs)):
            self.plan = _simplified(reader(model, inputs.categories).after(inputs.first))
            self.routes: list[Route] = reader.routes
            try:
                if self.uses_engine:
                    _check(model, self.plan, inputs)
                return
            except Unsupported as error:
                failure = error
        if not isinstance(failure, _Refused):
            self.plan = read_without_engine(model, inputs.categories).after(inputs.first)
            self.routes = [self.routes[0]._replace(reason=str(failure))]

    @property
    def uses_engine(self) -> bool:
        return self.routes[0].reason is None

    def explain(self) -> str:
        """Which path each part of the model takes, and why."""
        return describe(self.routes)

    def count_targets(self) -> int:
        """How many values a regressor predicts for a row."""
        if isinstance(count := getattr(last_step(self._model), "n_outputs_", None), int):
            return count
        return self._try_out(self._made_up_rows()) or 1

    def refuses_nan(self) -> bool:
        """Whether the model takes some rows as they are, but not with NaN in them."""
        rows = self._made_up_rows()
        holed = [np.concatenate([[np.nan], column[1:]], dtype=column.dtype) for column in rows]
        for position in self.inputs.categories:
            holed[position] = rows[position]
        return self._try_out(holed) is None and self._try_out(rows) is not None

    def _made_up_rows(self) -> list[np.ndarray]:
        rows = probe_rows(self.plan.body, self.inputs.dtypes, False, self.inputs.categories)
        return take_rows(rows, slice(2))

    def _try_out(self, rows: Columns) -> int | None:
        """How many columns the library predicts for the rows, or None if it refuses them."""
        own = read_without_engine(self._model, self.inputs.categories).after(self.inputs.first)
        try:
            with np.errstate(all="ignore"):
                return len(run(own.node("predict"), rows))
        except Exception:  # real rows will show what is wrong, if anything is
            return None

    @property
    def is_thread_safe(self) -> bool:
        """False if some part takes its turn, and should have all cores to itself."""
        return all(is_thread_safe(node.estimator) for node in _calls_in(self.plan))


def prepare_methods(
    plan: Plan, methods: Sequence[Method]
) -> Callable[[Columns], dict[Method, Columns]]:
    """A function that gives the outputs of several methods, and does their shared work once."""
    if len(methods) == 1:
        whole = prepare(simplify(plan.node(methods[0])))
        return lambda columns: {methods[0]: whole(columns)}
    body, heads = prepare(plan.body), {method: prepare(plan.heads[method]) for method in methods}

    def run_all(columns: Columns) -> dict[Method, Columns]:
        shared = body(columns)
        return {method: head(shared) for method, head in heads.items()}

    return run_all


def _simplified(plan: Plan) -> Plan:
    return Plan(simplify(plan.body), plan.heads)


class _Refused(Unsupported):
    """The library itself does not take the probe rows."""


def _check(model: Any, plan: Plan, inputs: Inputs) -> None:
    """Raise `Unsupported` unless the plan gives the library's answers."""
    methods: list[Method] = [m for m in ("predict", "predict_proba") if m in plan.heads]
    methods = methods or ["transform"]
    reference = read_without_engine(model, inputs.categories).after(inputs.first)
    with np.errstate(all="ignore"), parallel_config(backend="sequential"):
        try:
            rows = probe_rows(plan.body, inputs.dtypes, inputs.missing, inputs.categories)
            expected = prepare_methods(reference, methods)(rows)
        except Exception as error:
            what = "rows with NaN" if inputs.missing else "the rows that check the engine"
            raise _Refused(f"it refuses {what}") from error
        try:
            same = agree(
                prepare_methods(plan, methods)(rows), expected, classes_of(model) is not None
            )
        except Exception as error:
            raise Unsupported(f"running it failed with {error!r}") from error
    require(same, "the engine's answers differ from its own")


def _check_part(whole: Inputs, estimator: Any, categories: Categories, plan: Plan) -> None:
    dtype = np.result_type(np.float32, *(d for d in whole.dtypes if d.kind == "f"))
    inputs = Inputs((dtype,) * (feature_count(estimator) or 0), categories, whole.missing)
    try:
        _check(estimator, _simplified(plan), inputs)
    except _Refused:
        # A part left to its library may refuse made-up rows. The other parts have been checked.
        if whole.missing or not _calls_in(plan):
            raise


def _calls_in(plan: Plan) -> list[Call]:
    nodes = descend(chain(plan.body, *plan.heads.values()))
    return [node for node in nodes if isinstance(node, Call)]
