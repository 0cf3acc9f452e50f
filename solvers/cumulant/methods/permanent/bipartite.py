"""Rows that each take one column, and columns that are each taken once at most."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph

from cumulant.errors import ZeroProbability
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs
from cumulant.structure.matching_form import MatchingForm


class Bipartite(NamedTuple):
    """Its edges are in order of their rows, and each is in some matching of all the rows."""

    row_start: Longs
    row: Ints
    column: Ints
    logs: Floats
    columns: int

    @property
    def rows(self) -> int:
        return len(self.row_start) - 1


def bipartite(form: MatchingForm) -> Bipartite | None:
    """None unless the columns are all optional, or are as many as the rows."""
    if (is_column := form.sides()) is None:
        return None
    idle = np.flatnonzero(~is_column & ~form.required)  # each gets a column of its own
    rows, columns = int((~is_column).sum()), int(is_column.sum()) + len(idle)
    if form.required[is_column].any() and not (columns == rows and form.required.all()):
        return None
    number = np.where(is_column, np.cumsum(is_column), np.cumsum(~is_column)) - 1
    ends = number[np.where(is_column[form.ends[:, :1]], form.ends[:, ::-1], form.ends)]
    row, column = np.append(ends[:, 0], number[idle]), np.append(ends[:, 1], np.arange(columns - len(idle), columns))
    edge = np.flatnonzero(_is_usable(row, column, rows, columns))
    start, order = ragged.group_by(row[edge].astype(np.int32), rows)
    edge, logs = edge[order], np.append(form.logs, np.zeros(len(idle)))
    used, column = np.unique(column[edge], return_inverse=True)
    return Bipartite(start, ragged.row_of(start), column.astype(np.int32), logs[edge], len(used))


def _is_usable(row: Longs, column: Longs, rows: int, columns: int) -> Bools:
    """An edge is in some matching if it lies on an alternating cycle, or on an alternating path to a free column."""
    taken = csgraph.maximum_bipartite_matching(coo_array((np.ones(len(row)), (row, column)), (rows, columns)), "column")
    if (taken < 0).any():
        raise ZeroProbability
    owner = np.full(columns, rows)  # the free columns are one more row's, which can take any column
    owner[taken] = np.arange(rows)
    tails, heads = np.append(row, np.full(rows, rows)), np.append(owner[column], np.arange(rows))
    _, label = csgraph.connected_components(
        coo_array((np.ones(len(tails)), (tails, heads)), (rows + 1,) * 2), True, "strong"
    )
    return label[row] == label[owner[column]]
