"""Typed factors that sum to 1 over a variable in no other factor: a noisy one's child, or any bit of a parity."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.model.conditioning import Conditioned, condition
from cumulant.model.graph import Graph
from cumulant.model.typed import NOISY_MAX, PARITY, TypedArrays, TypedFactors, log_weight, scratch_for
from cumulant.model.typed_graph import with_typed
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, FloatRows, Floats, IntRows, Ints, Out, i64, kernel

MOST_LAYERS = 200  # a deeper network keeps its upper part, which is never wrong


class Layer(NamedTuple):
    factors: TypedFactors
    leaves: Ints


def uninformed(graph: Graph, evidence: Floats | None) -> Bools:
    """The variables with no unary term and no evidence."""
    informed = graph.unary != 0 if evidence is None else (graph.unary != 0) | (evidence != 0)
    return ~ragged.reduce_rows(np.logical_or, informed, graph.state_start)


def pinned(graph: Graph, variables: NDArray) -> Graph:
    """With these variables at their first states."""
    unary = graph.unary.copy()
    unary[ragged.spans(graph.state_start[variables] + 1, graph.states[variables] - 1)] = -np.inf
    return graph.with_unary(unary)


def strip(plain: Graph, typed: TypedFactors, is_free: Bools) -> tuple[Graph, TypedFactors, Layer]:
    """Take off the factors that have a free leaf, which is left with one state. Z stays the same."""
    is_leaf = is_free & (np.bincount(np.append(plain.scopes, typed.scopes), minlength=len(is_free)) == 1)
    slots = np.flatnonzero(is_leaf[typed.scopes])
    owner = np.searchsorted(typed.scope_start, slots, "right") - 1
    is_child = (typed.types[owner] <= NOISY_MAX) & (slots == typed.scope_start[owner + 1] - 1) & (typed.power == 1)
    sums_to_one = is_child | (typed.types[owner] == PARITY)
    factors, first = np.unique(owner[sums_to_one], return_index=True)
    layer = Layer(typed.only(factors), typed.scopes[slots[sums_to_one][first]])
    return pinned(plain, layer.leaves), typed.only(np.delete(np.arange(len(typed)), factors)), layer


@dataclass(frozen=True, eq=False)
class Ancestral(Conditioned):
    """`graph` lacks some layers of leaves, which `lift_rows` draws given the rest. It lifts nothing else."""

    core: Conditioned
    layers: list[Layer]
    random: np.random.Generator

    def lift_rows(self, rows: NDArray) -> NDArray[np.int32]:
        lifted = np.ascontiguousarray(self.core.lift_rows(rows))
        for factors, leaves in reversed(self.layers):
            _draw(factors.arrays, leaves, self.random.random((len(rows), len(leaves))), lifted)
        return lifted


def condition_to_sample(graph: Graph, evidence: Floats | None, seed: int, memory: float) -> Conditioned:
    plain, typed, layers = graph.plain, graph.typed, list[Layer]()
    while typed is not None and len(layers) < MOST_LAYERS and (not layers or len(layers[-1].leaves)):
        plain, typed, layer = strip(plain, typed, uninformed(plain, evidence))
        layers.append(layer)
    if typed is None:
        return condition(graph, evidence, memory=memory)
    core = condition(with_typed(plain, typed), evidence, memory=memory)
    shared = {field.name: getattr(core, field.name) for field in fields(Conditioned)}
    return Ancestral(**shared, core=core, layers=layers, random=np.random.default_rng([seed, 1]))


@kernel
def _draw(typed: TypedArrays, leaves: Ints, uniform: FloatRows, rows: Out[IntRows]) -> None:
    taken = scratch_for(typed)
    for row in range(len(rows)):
        for k, leaf in enumerate(leaves):
            left, chosen = uniform[row, k], 0
            for state in range(typed.states[leaf]):
                rows[row, leaf] = state
                chance = math.exp(log_weight(typed, i64(k), rows[row], taken))
                left, chosen = left - chance, state if chance > 0 else chosen
                if left < 0:
                    break
            rows[row, leaf] = chosen
