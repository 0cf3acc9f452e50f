"""The bracket that needs no solver: every factor at its smallest value, and at its largest."""

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.solving.steps import Step


def extremes(graph: Graph, method: str = "extremes") -> Step:
    free = graph.constant + float(ragged.softmax(graph.unary, graph.state_start)[1].sum())
    low, high = (ragged.reduce_rows(end, graph.tables, graph.table_start) for end in (np.minimum, np.maximum))
    troughs = graph.weights * np.where(graph.weights < 0, high[graph.table_of], low[graph.table_of])
    lower, upper = free + float(troughs.sum()), free + float(graph.peaks.sum())
    roundings = len(graph.unary) + graph.factor_count + 8
    return Step(
        method,
        lower - rounding.margin(graph.magnitude, lower, roundings),
        upper + rounding.margin(graph.magnitude, upper, roundings),
    )
