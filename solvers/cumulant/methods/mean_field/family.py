"""A tractable family q_λ ∝ exp(λ·T₁), and its bound L(λ) = Φ(λ, 0) + (θ₁ − λ)·E[T₁] + θ₂·E[T₂].

λ has a number for each state and then for each entry of each kept factor.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import BudgetTooSmall
from cumulant.exact.planning import orders
from cumulant.exact.planning.plan import Plan, make_plan
from cumulant.methods.directed import planning
from cumulant.methods.directed.network import Network
from cumulant.model import slots
from cumulant.model.graph import Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Floats, Ints, LongRows
from cumulant.solving.pausing import Pausing

# Stands for -inf. A bound far above it holds for the true model too, as all the states that it lets in weigh nothing.
IMPOSSIBLE = -1e200
_NUDGE = 1e-6  # of a finite difference: a smaller one has less bias and more rounding


class _LeftOut(NamedTuple):
    """Left-out factors of one shape, whose axes fall into q's independent components in one way."""

    factors: Ints
    tables: NDArray
    pieces: list[tuple[list[int], LongRows]]  # the axes in one component, and the slots of their joint marginal


@dataclass(frozen=True, eq=False)
class Member:
    """One q_λ. `means` and `fields` run over λ's slots and then those of the pieces with several variables."""

    parameters: Floats
    lower: float
    margin: float  # L is at most twice this above `lower`
    means: Floats
    fields: Floats  # the derivative of θ₂·E[T₂] by the means


class Family:
    """Make one with `family`. Several variables of a left-out factor in one component are a joint piece, whose
    marginal is carried through q's elimination."""

    def __init__(self, graph: Graph, kept: Ints, left_out: list[_LeftOut], network: Network) -> None:
        self.graph, self.kept, self._left_out, self._network = graph, kept, left_out, network
        self._part = graph.with_factors(kept)
        self.theta = np.maximum(slots.logs(self._part), IMPOSSIBLE)
        self.has_joint_pieces = slots.count(network.graph) > len(self.theta)

    def distribution(self, parameters: Floats) -> Graph:
        logs = np.where(parameters < IMPOSSIBLE * 1e-20, -np.inf, parameters)
        return replace(slots.graph_with(self._part, logs), constant=0.0)

    def member(self, parameters: Floats) -> Pausing[Member]:
        parameters = np.maximum(parameters, IMPOSSIBLE)
        log_partition, means = yield from self._calibrate(parameters)
        terms, fields = [log_partition, self.graph.constant], np.zeros(len(means))
        terms.append(float(((self.theta - parameters) * means[: len(parameters)]).sum()))
        for group in self._left_out:
            for index, (axes, where) in enumerate(group.pieces):
                operands = [x for other in group.pieces if other[1] is not where for x in _operand(means, *other)]
                field = np.einsum(group.tables, list(range(group.tables.ndim)), *operands, [0, *axes])
                np.add.at(fields, where, field)
                if index == 0:
                    terms.append(float((field * means[where]).sum()))
            yield
        value = math.fsum(terms)
        # Each mean is a product of conditionals summed over tables, so it is as accurate as the elimination.
        magnitude = self.graph.magnitude + slots.graph_with(self._part, parameters).magnitude
        roundings = (self._network.roundings + self._network.largest) * int(self.graph.arity.max(initial=1))
        roundings += len(self.graph.tables)
        margin = rounding.margin(magnitude, abs(value) + abs(log_partition), roundings)
        return Member(parameters, value - margin if value > IMPOSSIBLE * 1e-20 else -math.inf, margin, means, fields)

    def covariance(self, member: Member, values: Floats) -> Pausing[Floats]:
        """Cov(T₁, values·T), as the change in the means when q is tilted a little and kept tractable.

        `member` must be the last that was made. A circuit's exact products would need a clique for each joint piece,
        which makes q as wide as the whole model.
        """
        size, scale = len(member.parameters), _NUDGE / max(float(np.abs(values).max(initial=0)), 1e-100)
        tilted = scale * values
        tilted[:size] += member.parameters
        _, means = yield from self._calibrate(tilted)
        return (means[:size] - member.means[:size]) / scale

    def gradient(self, member: Member) -> Pausing[Floats]:
        """∇L = C(θ₁ − λ) + Dθ₂."""
        values = member.fields.copy()
        values[: len(self.theta)] += self.theta - member.parameters
        return self.covariance(member, np.where(member.means > 0, values, 0.0))

    def factor_marginals(self, member: Member) -> Floats:
        graph = self.graph
        result = np.empty(graph.entry_start[-1])
        result[ragged.positions(graph.entry_start, self.kept)] = member.means[len(graph.unary) : len(self.theta)]
        for group in self._left_out:
            operands = [x for piece in group.pieces for x in _operand(member.means, *piece)]
            joint = np.einsum(*operands, list(range(group.tables.ndim)))
            result[ragged.positions(graph.entry_start, group.factors)] = joint.ravel()
        return result

    def _calibrate(self, logs: Floats) -> Pausing[tuple[float, Floats]]:
        network, states = self._network, len(self.graph.unary)
        network.factor_entries[:] = 0.0
        network.factor_entries[: len(logs) - states] = logs[states:]
        value = yield from network.improve(logs[:states])
        marginals = yield from network.marginalise()
        return value, np.concatenate([marginals, network.factor_entries])


def _operand(means: Floats, axes: list[int], where: LongRows) -> tuple[NDArray, list[int]]:
    return means[where], [0, *axes]


def family(graph: Graph, kept: Ints, memory: float, order: Ints | None = None) -> Pausing[Family]:
    """The family of the `kept` factors. Raises `BudgetTooSmall` if its expectations take over `memory` bytes."""
    refusal = BudgetTooSmall(
        "budget.memory_mb: the tractable part, with the left-out factors that join its variables, is too wide for"
        " exact expectations. Keep fewer parts, or raise the budget."
    )
    memory -= 160 * slots.count(graph)
    if memory <= 0:
        raise BudgetTooSmall("budget.memory_mb: structured mean field needs 160 bytes a table entry. Raise the budget.")
    part = graph.with_factors(kept)
    if order is None:
        bits, order = orders.best_sweep(part)
        greedy = yield from orders.greedy_steps(part, min(bits, math.log2(memory)))
        if greedy is not None and make_plan(part, greedy).total_bits <= bits + 1:
            order = greedy
        elif bits > math.log2(memory) + 4:
            raise refusal
    plan = make_plan(part, order)
    component, depth = _roots_and_depths(plan)
    plan = make_plan(part, plan.order[np.argsort(-depth, kind="stable")])  # pieces that keep step can merge
    yield

    left_out, joint_scopes, next_slot = [], [], slots.count(part)
    for factors, scopes, tables, blocks in _split(graph, kept, component):
        pieces = []
        for axes in blocks:
            shape = [tables.shape[axis] for axis in axes]
            if len(axes) == 1:
                where = graph.state_start[scopes[:, axes[0] - 1], None] + np.arange(shape[0])
            else:
                where = next_slot + np.arange(len(factors) * math.prod(shape)).reshape(-1, *shape)
                joint_scopes.append(scopes[:, np.array(axes) - 1])
                next_slot += where.size
            pieces.append((axes, where))
        left_out.append(_LeftOut(factors, tables, pieces))
        yield
    carrier = slots.with_scopes(part, joint_scopes)
    layout = yield from planning.given(carrier, plan.order, plan.separator_start, plan.separators, memory)
    if layout is None or (network := Network(carrier, layout)).memory > memory:
        raise refusal
    yield from network.start(np.repeat(1 / graph.states, graph.states))
    yield from network.marginalise()
    return Family(graph, kept, left_out, network)


def _roots_and_depths(plan: Plan) -> tuple[NDArray, NDArray]:
    """The root of each variable's clique tree, and the depth of each clique."""
    root, depth = np.where(plan.parent < 0, np.arange(len(plan.parent)), plan.parent), 1 * (plan.parent >= 0)
    while (root[root] != root).any():
        root, depth = root[root], depth + depth[root]
    return root[np.argsort(plan.order)], depth


def _split(graph: Graph, kept: Ints, component: Ints) -> Iterator[tuple[Ints, NDArray, NDArray, list[list[int]]]]:
    """Groups of left-out factors with their scopes, their tables, and the tables' axes by component."""
    others = np.delete(np.arange(graph.factor_count, dtype=np.int32), kept)
    for shape, members, scopes in graph.with_factors(others).shape_groups():
        labels = component[scopes]
        patterns = (labels[:, :, None] == labels[:, None]).argmax(2)
        examples, pattern_of = ragged.distinct_rows(patterns.ravel(), np.arange(len(patterns) + 1) * len(shape))
        for index, pattern in enumerate(patterns[examples]):
            factors, own_scopes = others[members[pattern_of == index]], scopes[pattern_of == index]
            tables = np.maximum(graph.with_factors(factors).entries(), IMPOSSIBLE).reshape(-1, *shape)
            for axis, size in enumerate(shape):  # a state that is ruled out must not drive the others' fields
                ruled_out = graph.unary[graph.state_start[own_scopes[:, axis], None] + np.arange(size)] == -np.inf
                np.moveaxis(tables, axis + 1, 1)[ruled_out] = 0.0
            yield factors, own_scopes, tables, [(np.flatnonzero(pattern == x) + 1).tolist() for x in np.unique(pattern)]
