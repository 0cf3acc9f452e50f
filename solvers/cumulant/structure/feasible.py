"""What a SAT solver can tell: a joint state of positive weight, that there is none, or the states that are in none."""

from collections.abc import Generator
from contextlib import suppress

import numpy as np

from cumulant.errors import BudgetTooSmall, ZeroProbability
from cumulant.model.conditioning import Conditioned, condition
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps, while_patient
from cumulant.solving.steps import Allowance, Step
from cumulant.structure.sat.clauses import BYTES_A_LITERAL, BYTES_A_STATE, encode
from cumulant.structure.sat.solver import SatSolver

_CHEAP_LITERALS = 1_000_000  # a formula this long is made whole: more saves rounds, and may be wasted
_PROBE_CONFLICTS = 1000  # for one state: more settles harder ones, and leaves less time for the rest
_PROBING_SHARE = 0.05  # of the time, for ruling out states, which can make a model narrow
PENALTY = -100.0  # an entry below this is searched around as if it were impossible


def is_constrained(graph: Graph) -> bool:
    return bool(graph.tables.min(initial=0.0) < PENALTY)


def likeliest(graph: Graph, scores: Floats) -> Ints:
    """Each variable's state of highest score."""
    best = np.repeat(ragged.reduce_rows(np.maximum, scores, graph.state_start), graph.states)
    hits = np.flatnonzero(scores == best)
    return (hits[np.searchsorted(hits, graph.state_start[:-1])] - graph.state_start[:-1]).astype(np.int32)


def indicator(graph: Graph, state: Ints) -> Floats:
    """The marginals of the q that is sure of one joint state."""
    marginals = np.zeros(len(graph.unary))
    marginals[graph.state_start[:-1] + state] = 1.0
    return marginals


def zero_counts(graph: Graph) -> np.ndarray:
    """How many impossible entries each factor has."""
    return ragged.reduce_rows(np.add, graph.tables == -np.inf, graph.table_start)[graph.table_of]


def violated(graph: Graph, state: Ints) -> Bools:
    """Which factors give this joint state no weight."""
    entry = np.zeros(graph.factor_count, np.int64)
    for axis in range(graph.arity.max(initial=0)):
        factors = np.flatnonzero(graph.arity > axis)
        variables = graph.scopes[graph.scope_start[factors] + axis]
        entry[factors] = entry[factors] * graph.states[variables] + state[variables]
    return graph.tables[graph.table_start[graph.table_of] + entry] == -np.inf


def search(
    graph: Graph, allowance: Allowance, prefer: Floats | None = None, method: str = "mean_field"
) -> Generator[Step, None, Ints]:
    """Use as `state = yield from search(...)`. It yields bare steps, and raises `ZeroProbability` if Z = 0.

    States with a high score in `prefer`, which is laid out as `graph.unary`, are tried first.
    """
    allowed = graph.unary > -np.inf
    state = likeliest(graph, np.where(allowed, graph.unary if prefer is None else prefer, -np.inf))
    if not allowed[graph.state_start[:-1] + state].all():
        raise ZeroProbability
    if not graph.has_zeros or not violated(graph, state).any():
        return state

    waiting, included = zero_counts(graph) * np.maximum(graph.arity, 2), np.zeros(graph.factor_count, np.bool_)
    while (broken := violated(graph, state)).any():
        # Broken factors go in, and others while that is cheap: most of a huge model may never be needed.
        spare = max(_CHEAP_LITERALS, waiting[included].sum())
        included |= broken | ((waiting > 0) & (np.cumsum(waiting * ~included) <= spare))
        solver = yield from as_steps(_solver(graph.with_factors(np.flatnonzero(included)), allowance), method)
        solver.prefer(indicator(graph, state) > 0)
        if not (yield from as_steps(solver.solve(), method)):
            raise ZeroProbability
        state = likeliest(graph, solver.chosen().astype(np.float64))
    return state


def without_impossible_states(graph: Graph, allowance: Allowance) -> Pausing[Conditioned | None]:
    """None if a short search rules out no state."""
    impossible = yield from impossible_states(graph, allowance, _PROBING_SHARE * allowance.seconds_left())
    return condition(graph, np.where(impossible, -np.inf, 0.0), keep_idle=True) if impossible.any() else None


def impossible_states(graph: Graph, allowance: Allowance, seconds: float) -> Pausing[Bools]:
    """States that no possible joint state has, as far as about `seconds` of search can prove."""
    if _size(graph) > min(allowance.memory, BYTES_A_LITERAL * min(_CHEAP_LITERALS, seconds / costs.SORTED_ITEM)):
        return np.zeros(len(graph.unary), np.bool_)

    def patient() -> bool:
        return solver.seconds < seconds

    solver = yield from _solver(graph, allowance)
    with suppress(BudgetTooSmall):
        if (is_satisfiable := (yield from while_patient(solver.solve(), patient))) is False:
            return np.ones(len(graph.unary), np.bool_)
        settled = solver.chosen()
        while is_satisfiable and patient() and not (settled := settled | solver.ruled_out()).all():
            state = int(settled.argmin())
            solver.prefer(~settled)
            if (yield from solver.solve(int(solver.formula.literal_of[state]), _PROBE_CONFLICTS)):
                settled |= solver.chosen()
            settled[state] = True
    return solver.ruled_out()


def _size(graph: Graph) -> float:
    """The most bytes that a solver for the graph starts with."""
    return BYTES_A_LITERAL * float(zero_counts(graph) @ (graph.arity + 1.0)) + BYTES_A_STATE * len(graph.unary)


def _solver(graph: Graph, allowance: Allowance) -> Pausing[SatSolver]:
    allowance.require(_size(graph), "the search for a possible state")
    return SatSolver((yield from encode(graph, soft=False)), allowance)
