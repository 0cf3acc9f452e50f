"""Sums of tables over one of their variables, which show whether a table is a conditional distribution."""

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Longs


def row_sums(graph: Graph, factors: Longs, slots: Longs, with_unary: bool = False) -> tuple[Floats, Floats]:
    """The least and greatest log-sum of each factor over the variable at its slot, and its unary term if asked."""
    chosen = graph.with_factors(factors)
    start, states = chosen.entry_start, graph.states[graph.scopes[slots]]
    later = graph.scope_start[factors + 1] - slots - 1
    later_states = graph.states[graph.scopes[ragged.spans(slots + 1, later)]].astype(np.int64)
    strides = ragged.reduce_rows(np.multiply, later_states, ragged.starts(later), 1)
    owner, row_start = ragged.row_of(start), ragged.starts(np.diff(start) // states)
    within, stride = np.arange(start[-1]) - start[owner], strides[owner]
    rows = row_start[owner] + within // (stride * states[owner]) * stride + within % stride
    logs = chosen.entries()
    if with_unary:
        logs += graph.unary[graph.state_start[graph.scopes[slots]][owner] + within // stride % states[owner]]
    peaks = np.nan_to_num(ragged.reduce_rows(np.maximum, logs, start), neginf=0.0)
    sums = np.bincount(rows, np.exp(logs - peaks[owner]), row_start[-1])
    with np.errstate(divide="ignore"):
        low, high = (np.log(ragged.reduce_rows(end, sums, row_start)) + peaks for end in (np.minimum, np.maximum))
    return low, high
