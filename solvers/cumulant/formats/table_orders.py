"""Tables that their writers order in their own ways.

| writer | from the slowest to the fastest |
|---|---|
| the UAI format, XMLBIF 0.3 | the scope as it is written, so the child is fastest |
| pyAgrum, in a BAYES file | the parents from the last to the first, then the child |
| pyAgrum, in a MARKOV file | from the last to the first of the variables in the table's comment |
| pgmpy, in a BAYES file | the child, then the parents from the last to the first |
| XMLBIF 0.2 | the child, then the parents as they are written |
"""

from dataclasses import replace

import numpy as np

from cumulant.model.model import Model
from cumulant.model.networks import row_sums, row_widths, wrong_row
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Ints, Longs

_MOST_MISS = 0.011  # pgmpy accepts a row that misses 1 by 0.01


def parents_reversed(scope_start: Longs, scopes: Ints) -> Ints:
    rows, slots = ragged.row_of(scope_start), np.arange(len(scopes))
    first, last = scope_start[rows], scope_start[rows + 1] - 1
    return scopes[np.where(slots == last, slots, first + last - 1 - slots)]


def child_slowest(model: Model) -> Model:
    """The network whose tables list the same numbers with the child slowest."""
    graph = model.graph
    assert model.table_potentials is not None
    table = ragged.row_of(graph.table_start)
    first, width = graph.table_start[table], row_widths(graph)[table]
    row, state = np.divmod(np.arange(len(table)) - first, width)
    where = np.asarray(first + state * (np.diff(graph.table_start)[table] // width) + row, np.int64)
    graph = replace(graph, tables=graph.tables[where])
    return replace(model, graph=graph, table_potentials=model.table_potentials[where])


def rows_favour(one: Model, other: Model) -> bool:
    """Whether the rows sum to 1 in `one` reading of a file, and not in the `other`."""
    miss, other_miss = (np.abs(row_sums(model) - 1).max(initial=0) for model in (one, other))
    return bool(miss <= _MOST_MISS and 2 * miss < other_miss and wrong_row(other))
