"""Turning a plan's nodes into functions from columns to columns."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias, assert_never

import numpy as np
import pandas as pd

from geoensemble.engine.calls import call
from geoensemble.engine.columns import as_matrix
from geoensemble.engine.combining import combine
from geoensemble.engine.links import LINKS
from geoensemble.engine.plan import (
    Arithmetic,
    Call,
    Chain,
    Columns,
    Combine,
    Encode,
    Linear,
    Link,
    Node,
    Select,
    SymmetricTrees,
    Trees,
    descend,
    is_link,
)

Function: TypeAlias = Callable[[Columns], Columns]


def run(node: Node, columns: Columns) -> Columns:
    """Apply a node once."""
    return prepare(node)(columns)


def prepare(node: Node, *, exact: bool = False) -> Function:
    """The node as a function, which any number of threads may call at once.

    `exact` forbids float32 short cuts, because the result will meet further thresholds.
    """
    match node:
        case Chain():
            return partial(_in_turn, list(_prepare_steps(node.steps, exact)))
        case Combine():
            members = [prepare(member, exact=exact) for member in node.members]
            return lambda columns: combine(node, (member(columns) for member in members))
        case Trees() | SymmetricTrees():
            return _prepare_trees(node, winners=False, exact=exact)
        case Linear():
            return lambda columns: node.weights @ as_matrix(columns) + node.bias[:, None]
        case Arithmetic():
            return partial(_calculate, node)
        case Link():
            return lambda columns: LINKS[node.name](as_matrix(columns))
        case Select():
            return lambda columns: [columns[position] for position in node.positions]
        case Encode():
            return partial(_encode, node)
        case Call():
            return partial(call, node)
    assert_never(node)


def _prepare_steps(steps: tuple[Node, ...], exact: bool) -> Iterator[Function]:
    while steps:
        step, steps = steps[0], steps[1:]
        if isinstance(step, Trees | SymmetricTrees) and steps and is_link(steps[0], "argmax"):
            steps = steps[1:]
            yield _prepare_trees(step, winners=True, exact=False)
        else:
            later = descend(Chain(steps))
            jumps = any(isinstance(node, Trees | SymmetricTrees | Call) for node in later)
            yield prepare(step, exact=exact or jumps)


def _prepare_trees(trees: Trees | SymmetricTrees, *, winners: bool, exact: bool) -> Function:
    from geoensemble.engine.kernels.trees import sum_trees  # small jobs need no numba

    return partial(sum_trees, trees, winners=winners, exact=exact)


def _in_turn(steps: list[Function], columns: Columns) -> Columns:
    for step in steps:
        columns = step(columns)
    return columns


def _calculate(node: Arithmetic, columns: Columns) -> Columns:
    matrix = as_matrix(columns)
    operand = np.reshape(node.operand, (-1, 1))
    if node.round_operand or node.operation in ("blank", "fill"):
        operand = operand.astype(matrix.dtype)
    if node.operation == "blank":
        return np.where(matrix == operand, np.nan, matrix)
    if node.operation == "fill":
        return np.where(np.isnan(matrix), operand, matrix)
    out = np.empty_like(matrix) if matrix is columns else matrix
    return getattr(np, node.operation)(matrix, operand, out=out, casting="unsafe")


def _encode(node: Encode, columns: Columns) -> Columns:
    encoded: list[np.ndarray] = []
    for position, column in enumerate(columns):
        if position not in node.categories:
            encoded.append(column)
            continue
        categories = node.categories[position]
        codes = pd.Index(categories).get_indexer(column)
        if node.one_hot:
            encoded.extend((codes == code).view(np.uint8) for code in range(len(categories)))
        else:
            encoded.append(np.where(codes < 0, node.unknown, codes).astype(np.float32))
    return encoded
