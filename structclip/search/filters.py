"""Select rows by the catalog's columns. A filter is evaluated in Python, so its values never reach a query language."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np

from structclip.errors import StructclipError

Filter = Mapping[str, Any]
"""Maps a column to a value, a list of alternatives, or {operator: operand}. All conditions must be true."""

_COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
OPERATORS = ("eq", "ne", "in", "contains", *_COMPARISONS)


class InvalidQueryError(StructclipError):
    """A search has an invalid argument."""


def apply_filter(conditions: Filter, ids: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return whether each of `rows` meets all `conditions`. `ids` are the column `id` of rows that have none."""
    if not isinstance(conditions, Mapping):
        raise InvalidQueryError('filter must be an object, such as {"color": "red", "price": {"lt": 20}}')
    names, mask = {"id"}.union(*rows), np.ones(len(rows), bool)
    for name, condition in conditions.items():
        if name not in names:
            raise InvalidQueryError(f"filter: there is no column {name!r:.60}; the index has {sorted(names)}")
        if not isinstance(condition, Mapping):
            condition = {"in" if isinstance(condition, list | tuple) else "eq": condition}
        cells = [row.get(name, row_id if name == "id" else None) for row_id, row in zip(ids, rows, strict=True)]
        for operator_name, operand in condition.items():
            test = _build_test(operator_name, operand)
            is_met = np.array([any(map(test, cell)) if isinstance(cell, list) else test(cell) for cell in cells], bool)
            mask &= ~is_met if operator_name == "ne" else is_met
    return mask


def _build_test(name: str, operand: Any) -> Callable[[Any], bool]:
    """A cell is compared as the type of `operand`, because all cells of a CSV file are text."""
    if name not in OPERATORS:
        raise InvalidQueryError(f"filter: {name!r:.60} is not one of the operators {', '.join(OPERATORS)}")
    operands = operand if name == "in" else [operand]
    if not isinstance(operands, list | tuple) or not all(isinstance(v, str | int | float | None) for v in operands):
        raise InvalidQueryError(f"filter: {name} takes {'a list of values' if name == 'in' else 'one value'}")
    if name == "contains":
        return lambda cell: cell is not None and str(operand).casefold() in _convert_cell(cell, str).casefold()
    if name in ("in", "eq", "ne"):
        groups = {kind: {v for v in operands if type(v) is kind} for kind in set(map(type, operands)) - {NoneType}}
        return lambda cell: (
            None in operands if cell is None else any(_convert_cell(cell, k) in group for k, group in groups.items())
        )
    kind = type(operand)
    return lambda cell: (value := _convert_cell(cell, kind)) is not None and _COMPARISONS[name](value, operand)


def _convert_cell(cell: Any, kind: type) -> Any:
    """Return `cell` as a value that is comparable with one of the type `kind`, or else None."""
    text = cell if isinstance(cell, str) else json.dumps(cell)
    if cell is None or kind is NoneType:
        return None
    if kind is bool:
        return {"true": True, "false": False}.get(text.lower())
    try:
        return text if issubclass(kind, str) else int(text) if text.isdigit() else float(text)
    except ValueError:
        return None
