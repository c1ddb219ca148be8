"""Turning a plan's nodes into functions from columns to columns."""

from collections.abc import Callable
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
)

Function: TypeAlias = Callable[[Columns], Columns]


def run(node: Node, columns: Columns) -> Columns:
    """Apply a node once."""
    return prepare(node)(columns)


def prepare(node: Node) -> Function:
    """The node as a function, which any number of threads may call at once."""
    match node:
        case Chain():
            return partial(_in_turn, [prepare(step) for step in node.steps])
        case Combine():
            members = [prepare(member) for member in node.members]
            return lambda columns: combine(node, (member(columns) for member in members))
        case Trees() | SymmetricTrees():
            raise NotImplementedError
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


def _in_turn(steps: list[Function], columns: Columns) -> Columns:
    for step in steps:
        columns = step(columns)
    return columns


def _calculate(node: Arithmetic, columns: Columns) -> Columns:
    matrix = as_matrix(columns)
    operand = np.reshape(node.operand, (-1, 1)).astype(matrix.dtype)
    return getattr(np, node.operation)(matrix, operand)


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
