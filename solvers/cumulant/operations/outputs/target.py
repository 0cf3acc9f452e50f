"""The outputs about one `target` variable T. Both come from the beliefs given each of its states t.

information:  I(X; T) = H(X) − Σ_t p(t) H(X | t)
sensitivity:  ∂p(t) / ∂ log ψ(entry) = p(t) (p(entry | t) − p(entry))
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import ZeroProbability
from cumulant.model import networks, scales
from cumulant.model.graph import Beliefs, Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Floats, Longs
from cumulant.operations.outputs.distribution import Distribution, Found
from cumulant.operations.outputs.results import factor_tables, mutual_information
from cumulant.operations.request.question import solve_question
from cumulant.operations.request.side_questions import has_time, observing, side_driver
from cumulant.solving.driver import Driver
from cumulant.solving.steps import Wants

# An entry of 0 has a derivative too, and shows it once it is this small a part of its table's largest.
_LOG_ALMOST_ZERO = -230.0
_NOISE = 1e-50  # a derivative below this is what that change made of 0
_HARMLESS = 1e-14  # the most probability that those entries may gain


class _Given(NamedTuple):
    """For each of the target's states that is possible."""

    states: list[int]
    chances: Floats
    beliefs: list[Beliefs]
    exact: bool
    source: str | None


def information(distribution: Distribution, driver: Driver) -> Found:
    asked = distribution.asked
    assert asked.target is not None
    needed = (
        None if asked.variables is None or not asked.method.may_eliminate else np.append(asked.variables, asked.target)
    )
    given = _given_target(distribution, distribution.graph, "beliefs", driver, needed)
    if given is None:
        return Found(None, None)
    marginals = np.array([beliefs.variables[asked.states] for beliefs in given.beliefs])
    values = mutual_information(given.chances[None], marginals[None], ragged.starts(asked.counts))[0]
    return Found(dict(zip(asked.labels, values.tolist(), strict=True)), given.source, given.exact)


def sensitivity(distribution: Distribution, driver: Driver) -> Found:
    asked, graph, beta = distribution.asked, distribution.graph.expanded(), distribution.beta
    model, logs = asked.model, graph.entries()
    assert asked.target is not None
    by_potential, is_zero = model.lists_factors and model.scale == "potential", logs == -np.inf
    if by_potential and beta == 1 and is_zero.any():
        logs = np.where(is_zero, np.repeat(graph.peaks, np.diff(graph.entry_start)) + _LOG_ALMOST_ZERO, logs)
        graph = graph.with_entries(graph.unary, logs)
    given = _given_target(distribution, graph, "factor_beliefs", driver)
    if given is None:
        return Found(None, None)
    entries = np.array([beliefs.factors for beliefs in given.beliefs])
    mean, labels = given.chances @ entries, model.names.states_of(asked.target)
    slopes = np.zeros((len(labels), len(logs)))
    slopes[given.states] = beta * scales.sign(model.scale) * given.chances[:, None] * (entries - mean)
    if by_potential:
        values = np.exp(logs if beta == 1 else model.graph.entries())
        np.divide(slopes, values, out=slopes, where=values > 0)
        if model.kind == "bayesian_network":
            slopes = np.array([_in_proportion(own, values, networks.row_start(graph)) for own in slopes])
            is_set = ragged.reduce_rows(np.minimum, graph.unary, graph.state_start) == -np.inf  # by an intervention
            slopes[:, np.repeat(is_set[networks.children(graph)], np.diff(graph.entry_start))] = 0.0
        slopes[np.abs(slopes * np.exp(np.repeat(graph.peaks, np.diff(graph.entry_start)))) < _NOISE] = 0.0
    tables = {label: factor_tables(graph, own) for label, own in zip(labels, slopes, strict=True)}
    return Found(tables, given.source, given.exact and mean[is_zero].sum() <= _HARMLESS)


def _in_proportion(slopes: Floats, values: Floats, start: Longs) -> Floats:
    """The derivatives when the rest of each entry's row gives way in proportion (Laskey, 1995)."""
    widths, largest = np.diff(start), np.zeros(len(values), np.bool_)
    largest[np.lexsort((values, ragged.row_of(start)))[start[1:] - 1]] = True

    def others(terms: Floats) -> Floats:
        """The largest is kept out of the row's sum, which it could swamp."""
        rest = np.repeat(np.add.reduceat(np.where(largest, 0.0, terms), start[:-1]), widths)
        return np.where(largest, rest, rest - terms + np.repeat(terms[largest], widths))

    mass = others(values)
    return np.where(mass > 0, slopes - others(values * slopes) / np.where(mass > 0, mass, 1.0), 0.0)


def _given_target(
    distribution: Distribution, graph: Graph, wants: Wants, driver: Driver, needed: NDArray | None = None
) -> _Given | None:
    """None if the time ends first."""
    asked, solved = distribution.asked, distribution.solved
    assert asked.target is not None
    own = slice(*graph.state_start[asked.target : asked.target + 2])
    states, log_z, beliefs, exact, source = [], [], [], True, None
    for state, side in _turns(distribution, graph, own, driver):
        if not has_time(driver, graph, once=True):
            return None
        evidence = observing(graph, distribution.evidence, [asked.target], [state])
        try:
            run = solve_question(graph, evidence, asked.method, wants, side, needed=needed)
        except ZeroProbability:
            continue
        step = run.solution.believed
        if step.beliefs is None:
            return None
        exact, source = exact and run.solution.exact_beliefs, step.belief_source or step.method or None
        states.append(state)
        log_z.append(run.solution.bracket.estimate)
        beliefs.append(run.beliefs)
        driver.warnings += side.warnings
    if not states:
        raise ZeroProbability
    chances = ragged.softmax(np.array(log_z), np.array([0, len(states)]))[0] if exact else None
    if chances is None:
        if not distribution.has_beliefs:
            return None
        chances = solved.beliefs.variables[own][states] + 1e-300
    return _Given(states, chances / chances.sum(), beliefs, exact, source)


def _turns(distribution: Distribution, graph: Graph, own: slice, driver: Driver) -> Iterator[tuple[int, Driver]]:
    """Each state that is not ruled out already, and a driver with its share of the time."""
    logs = graph.unary[own] + (0 if distribution.evidence is None else distribution.evidence[own])
    states = np.flatnonzero(logs > -np.inf).tolist()
    for index, state in enumerate(states):
        yield state, side_driver(driver, 1 / (len(states) - index))
