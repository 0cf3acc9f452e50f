"""Pieces of bounded width that cover a graph, and plans to sum them."""

import math

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.planning.orders import greedy_steps, sweep_plans
from cumulant.exact.planning.plan import Plan, make_plan
from cumulant.model.graph import Graph
from cumulant.solving.lbfgs import Work
from cumulant.solving.options import Piece
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Step
from cumulant.structure.couplings import effective_couplings
from cumulant.structure.forests import greedy_forest
from cumulant.structure.subgraph import Layers, strongest

_METHOD = "decomposition"
_USUAL_ENTRIES = 2.0**20  # in the cliques of one piece
_WIDEST = 12  # treewidth: wider pieces are tighter, and leave time for fewer steps
FEW_FACTORS = 2000  # past this, searching for the strongest wide piece takes seconds
_WORTH_A_SWEEP = 7  # bits of a clique, on average, past which a lattice's order is tried


def find_plan(graph: Graph, memory: float, method: str, max_bits: float = 40.0) -> Work[Plan | None]:
    """None if a first order needs a table of over 2**max_bits entries."""
    order = yield from as_steps(greedy_steps(graph, max_bits, memory=memory), method)
    if order is None:
        return None
    plan = make_plan(graph, order)
    if plan.total_bits > math.log2(graph.variable_count + 1) + _WORTH_A_SWEEP:
        yield Step(method)
        plan = min([plan, *sweep_plans(graph, plan.total_bits)], key=lambda plan: plan.total_bits)
    return plan


def width_for(graph: Graph, entries: float = _USUAL_ENTRIES) -> int:
    """The treewidth at which a piece's cliques have about that many entries in all."""
    if not graph.variable_count:
        return 1
    bits = math.log2(max(entries, 1) / graph.variable_count) / float(np.log2(graph.states).mean())
    return min(max(int(bits) - 1, 1), _WIDEST)


def choose(graph: Graph, width: int) -> Work[list[Piece]]:
    """Pieces of equal weight and about that treewidth. Width 1 gives forests."""
    everything = np.arange(graph.factor_count, dtype=np.int32)
    if (yield from _is_narrow(graph, width)):
        return [Piece(everything, 1.0)]
    chosen = yield from _bands(graph, width)
    strength = (yield from as_steps(effective_couplings(graph), _METHOD)) + 1e-6
    uses = np.bincount(np.concatenate([np.empty(0, int), *chosen]), minlength=graph.factor_count)
    while not uses.all():
        # The factors that are in no piece yet, and then the strongest.
        priority = np.where(uses == 0, strength + strength.max(initial=0), strength / np.maximum(uses, 1))
        factors = np.empty(0, np.int32)
        if width > 1 and graph.factor_count <= FEW_FACTORS:
            factors, _ = yield from as_steps(strongest(graph, width, priority), _METHOD)
        if uses[factors].all():
            factors = yield from as_steps(greedy_forest(graph, np.argsort(-priority)), _METHOD)
        chosen.append(factors)
        uses[factors] += 1
    return [Piece(factors, 1 / len(chosen)) for factors in chosen]


def _bands(graph: Graph, width: int) -> Work[list[NDArray]]:
    """Two staggered sets of bands across a lattice. None on a denser graph."""
    layers = Layers(graph)
    for depth in [depth for depth in (2 * width, 3 * width // 2, width) if depth >= 4]:
        bands = [layers.bands(depth, shift) for shift in (0, depth // 2)]
        for factors in bands:
            if not (yield from _is_narrow(graph.with_factors(factors), width)):
                break
        else:
            return bands
    return []


def _is_narrow(graph: Graph, width: int) -> Work[bool]:
    """Whether its cliques are, on average, at most twice as large as those of that treewidth."""
    bits = 1 + (width + 1) * float(np.log2(graph.states).sum()) / max(graph.variable_count, 1)
    plan = yield from find_plan(graph, math.inf, _METHOD, bits + 8)
    return plan is not None and plan.total_bits <= math.log2(graph.variable_count + 1) + bits
