"""The member q of a family with the least KL(q ‖ p) = log Z − L(θ): mean field, with the family's own parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cumulant.duality.dual import Family
from cumulant.methods.mean_field.family import family as tractable_family
from cumulant.model.conditioning import condition
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Ints
from cumulant.solving import lbfgs
from cumulant.solving.bracket import Bracket
from cumulant.solving.lbfgs import Point, Work
from cumulant.solving.pausing import as_steps
from cumulant.solving.steps import Allowance, Step, Steps

_METHOD = "mean_field"
_TOLERANCE = 1e-8
_LEAST_GAIN = 1e-14  # of the model's magnitude
_ITERATIONS = 300  # from one start, so that the others get their turn


def joined(target: Graph, family: Graph) -> Graph:
    """The target, with the family's zeros, and with the family's factors after its own."""

    def zeros(logs: Floats) -> Floats:
        return np.where(logs > -np.inf, 0.0, -np.inf)

    return replace(
        target,
        unary=target.unary + zeros(family.unary),
        scope_start=np.concatenate([target.scope_start[:-1], len(target.scopes) + family.scope_start]),
        scopes=np.concatenate([target.scopes, family.scopes]),
        table_of=np.concatenate([target.table_of, family.table_of + np.int32(len(target.table_start) - 1)]),
        weights=np.concatenate([target.weights, np.ones(family.factor_count)]),
        table_start=np.concatenate([target.table_start[:-1], len(target.tables) + family.table_start]),
        tables=np.concatenate([target.tables, zeros(family.tables)]),
    )


def sharing_scopes(graph: Graph, first: int) -> Ints:
    """The factors from `first` on, and those before it that have the same variables as one of them."""
    in_order = np.lexsort((graph.scopes, ragged.row_of(graph.scope_start)))
    _, scope = ragged.distinct_rows(graph.scopes[in_order], graph.scope_start)
    return np.flatnonzero(np.isin(scope, scope[first:])).astype(np.int32)


@dataclass
class Climb:
    """`theta` has the largest `bound` so far, whenever `steps` is stopped."""

    target: Graph
    family: Family
    theta: Floats
    bound: Bracket = field(default_factory=Bracket)  # on L(θ)
    hopeless: bool = False  # every member gives weight to a state that the target makes impossible

    def steps(self, starts: Sequence[Floats], allowance: Allowance) -> Steps:
        family, own = self.family, self.family.conditioned
        both = condition(joined(self.target, own.source), keep_idle=True, memory=allowance.memory)
        if not np.array_equal(both.alive, own.alive):
            self.hopeless = True
            return
        kept = np.flatnonzero(both.factors >= self.target.factor_count).astype(np.int32)
        tractable = yield from as_steps(tractable_family(both.graph, kept, allowance.memory), _METHOD)
        squares, iterations = family.matrix.power(2), 0

        def evaluate(theta: Floats) -> Work[Point]:
            member = yield from as_steps(tractable.member(family.support + family.matrix @ theta), _METHOD)
            value, margin = (
                member.lower + member.margin,
                member.margin + both.margin(member.lower) + family.margin(theta),
            )
            if value - margin > self.bound.lower:
                self.theta, self.bound = theta, Bracket(value - margin, value + margin, value, exact=True)
                yield Step(_METHOD, lower=self.bound.lower, iterations=iterations)
            if value == -math.inf:
                return Point(theta, math.inf, 0.0, 0 * theta, 1 + 0 * theta)
            gradient = -(yield from as_steps(tractable.gradient(member), _METHOD)) @ family.matrix
            curvature = member.means[: len(family.support)] @ squares + np.abs(gradient) + _TOLERANCE
            return Point(theta, -value, margin, gradient, curvature)

        def is_level(point: Point) -> bool:
            """The gradient is a finite difference, whose error grows with the model. So does what is worth gaining."""
            return float(point.gradient**2 @ (1 / point.curvature)) <= _LEAST_GAIN * (self.target.magnitude + 1)

        def done(point: Point) -> bool:
            nonlocal iterations
            iterations += 1
            return is_level(point) or iterations % _ITERATIONS == 0

        ends = []
        for start in starts:
            ends.append((yield from lbfgs.minimise(evaluate, (yield from evaluate(start)), done, family.reach)))
        self.hopeless = self.bound.lower == -math.inf
        best = min(ends, key=lambda point: point.value)
        yield Step(_METHOD, lower=self.bound.lower, iterations=iterations, converged=is_level(best))
