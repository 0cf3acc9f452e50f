"""A mixture of q's with disjoint supports, whose bounds on Z add. It grows by splitting one variable's states."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.methods.mean_field import structured
from cumulant.methods.naive_mean_field.ascent import MeanField
from cumulant.methods.naive_mean_field.fit import METHOD, Fit, Record
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged, rounding
from cumulant.numerics.kernels import Bools, Floats
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Certificate, Step, Steps, Task
from cumulant.structure import feasible

T = TypeVar("T")
_DISTINCT = 0.3  # a mode whose marginals all differ by less gains too little from a component of its own


@dataclass(frozen=True, eq=False)
class Component:
    allowed: Bools  # states
    fit: Fit

    def unary(self, graph: Graph) -> Floats:
        return np.where(self.allowed, graph.unary, -np.inf)


def solve(field: MeanField, modes: list[Fit], record: Record, is_structured: bool) -> Steps:
    """`modes` are local optima of naive mean field, best first."""
    task = field.task
    graph, count = task.graph, task.options.components
    each = 3 * len(graph.unary) + (2 * graph.entry_start[-1] if is_structured else 0)
    task.allowance.require(8 * (count + 8) * float(each), "the mixture")
    opposite = ragged.normalise(1.001 - modes[0].marginals, graph.state_start)
    others = [*modes[1:], (yield from _quietly(field.run(graph.unary, opposite, Record(task))))]
    others.sort(key=lambda fit: -fit.lower)
    mixture = [Component(graph.unary > -np.inf, modes[0])]
    while len(mixture) < count:
        candidates = []
        for parent, chosen, start in _splits(graph, mixture, others):
            children = yield from _quietly(_split(field, parent, chosen, start))
            candidates.append([component for component in mixture if component is not parent] + children)
        if not candidates:
            break
        mixture = max(candidates, key=_total)
        yield _step(task, mixture, record)
    for index, component in enumerate(mixture if is_structured else ()):
        own = Record(replace(task, graph=replace(graph, unary=component.unary(graph))))
        own.offer(component.fit)
        for step in structured.refine(own.task, component.fit, own):
            mixture[index] = Component(component.allowed, own.best)
            yield step if step.lower == -np.inf else _step(task, mixture, record)


def _splits(graph: Graph, mixture: list[Component], others: list[Fit]) -> list[tuple[Component, Bools, Floats]]:
    """A component, the states of one variable to split off from it, and marginals to start the new part from."""
    result = []
    variable_of = ragged.row_of(graph.state_start)
    for other in others:  # the best mode that its own component does not cover
        state = graph.state_start[:-1] + feasible.likeliest(graph, other.marginals)
        parent = next((component for component in mixture if component.allowed[state].all()), None)
        if parent is not None:
            excess = (other.marginals - parent.fit.marginals) * parent.allowed
            if excess.max(initial=0) > _DISTINCT:
                result.append((parent, (variable_of == variable_of[excess.argmax()]) & (excess > 0), other.marginals))
                break
    degree = np.diff(graph.incidence.start)[variable_of]
    for parent in sorted(mixture, key=lambda component: -component.fit.lower):  # the most uncertain busy variable
        is_open = ragged.reduce_rows(np.add, parent.allowed, graph.state_start)[variable_of] > 1
        q = parent.fit.marginals
        variance = (is_open & parent.allowed) * (q * (1 - q) + 1e-9) * (degree + 1e-3)
        if variance.any():
            result.append((parent, np.arange(len(q)) == variance.argmax(), q))
            break
    return result


def _split(field: MeanField, parent: Component, chosen: Bools, start: Floats) -> Generator[Step, None, list[Component]]:
    graph = field.task.graph
    same_variable = np.repeat(ragged.reduce_rows(np.logical_or, chosen, graph.state_start), graph.states)
    children = []
    for part, marginals in ((~chosen, parent.fit.marginals), (chosen | ~same_variable, start)):
        child = Component(parent.allowed & part, parent.fit)
        inside = ragged.normalise((marginals + 1e-9 * same_variable) * child.allowed, graph.state_start)
        with suppress(ZeroProbability):
            fit = yield from field.run(child.unary(graph), inside, Record(field.task))
            children.append(replace(child, fit=fit))
    return children


def _total(mixture: list[Component]) -> float:
    return float(np.logaddexp.reduce([component.fit.lower for component in mixture]))


def _step(task: Task, mixture: list[Component], record: Record) -> Step:
    fits, total = [component.fit for component in mixture], _total(mixture)
    weights = np.exp(np.array([fit.lower for fit in fits]) - total)
    weights /= weights.sum()
    record.iterations += 1

    def beliefs() -> Beliefs:
        variables, factors = np.zeros(len(task.graph.unary)), np.zeros(1)
        for weight, fit in zip(weights, fits, strict=True):
            own = fit.beliefs(task)
            variables += weight * own.variables
            factors = factors if own.factors is None else factors + weight * own.factors
        return Beliefs(variables, factors if task.wants == "factor_beliefs" else None)

    return Step(
        METHOD,
        lower=total - rounding.margin(1.0, total, 4 * len(fits)),
        beliefs=beliefs,
        certificate=lambda: Certificate("lower", weights, [fit.distribution(task.graph) for fit in fits]),
        iterations=record.iterations,
        residual=max(fit.residual or 0.0 for fit in fits),
        converged=all(fit.converged for fit in fits),
    )


def _quietly(work: Generator[Step, None, T]) -> Generator[Step, None, T]:
    """The bounds on one part of the states are no news."""
    return as_steps(cast(Pausing[T], work), METHOD)
