"""Which variables to branch on first: those of the cliques that halve a tree decomposition, then that halve the halves.

Korhonen and Järvisalo (2021) add such a term to the usual score. It helps even where the width is in the hundreds.
"""

import math
from collections.abc import Callable

import numpy as np

from cumulant.exact.planning.orders import greedy_steps
from cumulant.exact.planning.plan import make_plan
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints, Out, kernel
from cumulant.solving.pausing import Pausing, while_patient

_WEIGHT = 100.0  # of the first clique over the last, in open clauses: more follows the decomposition more strictly


def priorities(graph: Graph, memory: float, patient: Callable[[], bool]) -> Pausing[Floats]:
    """All 0 if the patience or the memory runs out before there is an order."""
    order = yield from while_patient(greedy_steps(graph, math.inf, memory=memory), patient)
    if order is None:
        return np.zeros(graph.variable_count)
    plan = make_plan(graph, order)
    rounds = np.zeros(len(order), np.int32)
    _halve(plan.parent, np.zeros(len(order), np.int32), np.zeros(len(order), np.int32), rounds)
    first = np.empty(len(order), np.int32)
    first[order] = rounds
    np.minimum.at(first, plan.separators, rounds[ragged.row_of(plan.separator_start)])
    return _WEIGHT * (1 - first / first.max(initial=1))


@kernel
def _halve(parent: Ints, below: Out[Ints], whole: Out[Ints], rounds: Out[Ints]) -> None:
    """The round, from 1, in which each node is the centroid of what is left of its tree. Parents follow children."""
    left, turn = len(parent), 0
    while left:
        turn += 1
        for node in range(len(parent)):
            below[node] = 0 if rounds[node] else 1
        for node in range(len(parent)):
            if parent[node] >= 0 and not rounds[parent[node]]:
                below[parent[node]] += below[node]
        for node in range(len(parent) - 1, -1, -1):
            whole[node] = whole[parent[node]] if parent[node] >= 0 and not rounds[parent[node]] else below[node]
        for node in range(len(parent)):  # the centroid is the lowest node with over half of its tree below it
            if not rounds[node] and 2 * below[node] > whole[node]:
                if whole[node]:
                    rounds[node], left = turn, left - 1
                if parent[node] >= 0:
                    whole[parent[node]] = 0
