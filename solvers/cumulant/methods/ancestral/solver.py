"""In a network the evidence is no likelier than any part of it, and a part needs only its own ancestors.

Give some factors a child each, with no cycle. If a set A holds all its members' parents, summing children first gives

    Z ≤ Z(A and the factors within it) · Π_{v ∉ A} (the largest sum over v, by its parents) · Π (other factors' peaks).

That is true of any tables. For normalised ones each sum is at most 1, so the empty set gives log Z ≤ 0.
"""

import math

import numpy as np
from scipy.sparse import csgraph

from cumulant.exact import solver as exact
from cumulant.exact.planning import orders
from cumulant.exact.planning.plan import make_plan
from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Bools
from cumulant.solving import costs
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step, Steps, Task
from cumulant.structure.ancestry import NORMALISED, Network, recognise

METHOD = "ancestral"
_LEAST_CONDITIONAL = 2 / 3  # of the factors, for a part of the evidence to be worth summing
_BATCHES = 16  # in which the evidence is tried: more find a larger part, at an elimination order each
_SEARCH_GAIN = 3  # bits that the search for a tree usually saves on a greedy order


def applies(task: Task) -> bool:
    graph, allowance = task.graph, task.allowance
    entries = float(graph.entry_start[-1])
    is_affordable = 100 * entries < allowance.memory and 20 * costs.NUMPY_ENTRY * entries < allowance.seconds_left()
    return not graph.is_pairwise and graph.factor_count < 2 * graph.variable_count and is_affordable


def free_bound(task: Task) -> Steps:
    network = yield from as_steps(recognise(task.graph), METHOD)
    yield _bound(task.graph, network, np.zeros(task.graph.variable_count, bool), 0.0)


def solve(task: Task) -> Steps:
    graph, allowance = task.graph, task.allowance
    network = yield from as_steps(recognise(graph), METHOD)
    inside = np.zeros(graph.variable_count, bool)
    yield _bound(graph, network, inside, 0.0)
    if np.mean(network.child >= 0) < _LEAST_CONDITIONAL:
        return
    bits, is_whole = math.log2(max(min(allowance.seconds_left(), 1e3), 1e-3) / costs.USUAL_UNIT) + _SEARCH_GAIN, True
    parts = [inside]
    for batch in _evidence(graph, network):
        distances = csgraph.dijkstra(network.parents, indices=batch, unweighted=True, min_only=True)
        part, _ = orders.subgraph(graph, larger := parts[-1] | np.isfinite(distances))
        order = yield from as_steps(orders.greedy_steps(part, bits, memory=allowance.memory), METHOD)
        if order is not None and make_plan(part, order).total_bits <= bits:
            parts.append(larger)
        else:
            is_whole = False
    for inside in () if is_whole else parts[:0:-1]:  # elimination sums the whole, and says that it is exact
        prepared = yield from exact.prepare(
            Task(orders.subgraph(graph, inside)[0], allowance=allowance, wants="log_z"), 0.3
        )
        if prepared.fits:
            for step in prepared.run():
                yield _bound(graph, network, inside, step.upper) if step.has_news else Step(METHOD)
            return


def _evidence(graph: Graph, network: Network) -> list[np.ndarray]:
    """Batches of the variables that evidence bears on, the most telling first."""
    likelihoods = graph.with_factors(np.flatnonzero(network.child < 0))
    weights = np.exp(likelihoods.entries() - np.repeat(likelihoods.peaks, np.diff(likelihoods.entry_start)))
    surprise = -np.log(ragged.reduce_rows(np.add, weights, likelihoods.entry_start) / np.diff(likelihoods.entry_start))
    informed = np.flatnonzero(network.most > network.least + NORMALISED)
    surprise = np.append(surprise, -np.log((1 + np.exp(network.least - network.most)[informed]) / 2))
    variables = np.append(likelihoods.scopes, informed)
    start = np.append(likelihoods.scope_start, len(likelihoods.scopes) + 1 + np.arange(len(informed)))
    batches = np.array_split(np.argsort(-surprise), _BATCHES)
    return [variables[ragged.positions(start, batch)] for batch in batches if len(batch)]


def _bound(graph: Graph, network: Network, inside: Bools, part: float) -> Step:
    is_left = (network.child < 0) & ~ragged.reduce_rows(np.logical_and, inside[graph.scopes], graph.scope_start)
    terms = np.concatenate([[graph.constant, part], network.most[~inside], graph.peaks[is_left]])
    magnitude = graph.magnitude + float(np.abs(terms).sum())
    return Step(METHOD, upper=math.fsum(terms) + rounding.margin(magnitude, 0.0, int(graph.states.max()) + 8))
