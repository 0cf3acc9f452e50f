"""What a SAT solver can tell: a joint state of positive weight, that there is none, or the states that are in none."""

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np
from pysat.solvers import Glucose42

from cumulant.errors import ZeroProbability
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, clock
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing
from cumulant.solving.steps import Allowance, Step

_CLAUSES_A_STEP = 20_000
_CONFLICTS_A_STEP = 1000
_BYTES_A_CLAUSE = 150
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

    literals = _literals(graph)
    waiting, clause_count = zero_counts(graph), len(literals)
    allowance.require(_BYTES_A_CLAUSE * clause_count, "the search for a possible state")
    with Glucose42() as solver, closing(_domain_clauses(graph, literals)) as domains:
        for clauses in domains:
            solver.append_formula(clauses)
            yield Step(method)
        while (broken := violated(graph, state)).any():
            # Broken factors go in, and others while that is cheap: most of a huge model may never be needed.
            spare = (waiting > 0) & (np.cumsum(waiting) <= 10 * _CLAUSES_A_STEP)
            factors = np.flatnonzero(broken | spare)
            clause_count += int(waiting[factors].sum())
            allowance.require(_BYTES_A_CLAUSE * clause_count, "the search for a possible state")
            batches = np.flatnonzero(np.diff(np.cumsum(waiting[factors]) // _CLAUSES_A_STEP)) + 1
            for batch in np.split(factors, batches):
                solver.append_formula(_nogoods(graph.with_factors(batch), literals))
                yield Step(method)
            waiting[factors] = 0
            solver.set_phases(np.where(indicator(graph, state) > 0, literals, -literals).tolist())
            while True:
                solver.conf_budget(_CONFLICTS_A_STEP)
                if (satisfiable := solver.solve_limited()) is not None:
                    break
                yield Step(method)
            if not satisfiable:
                raise ZeroProbability
            state = likeliest(graph, np.isin(literals, solver.get_model()).astype(np.float64))
    return state


def impossible_states(graph: Graph, allowance: Allowance, seconds: float) -> Pausing[Bools]:
    """States that no possible joint state has, as far as about `seconds` of search can prove."""
    literals, clause_count = _literals(graph), int(zero_counts(graph).sum()) + len(graph.unary)
    possible, impossible = np.zeros((2, len(literals)), np.bool_)
    if clause_count > min(10 * _CLAUSES_A_STEP, allowance.memory / _BYTES_A_CLAUSE, seconds / costs.PYTHON_ITEM):
        return impossible
    deadline = clock() + seconds
    with Glucose42() as solver:
        for clauses in (*_domain_clauses(graph, literals), _nogoods(graph, literals)):
            solver.append_formula(clauses)
        while clock() < deadline and len(undecided := np.flatnonzero(~possible & ~impossible)):
            yield
            state = undecided[0]
            solver.set_phases(literals[undecided].tolist())
            solver.conf_budget(_CONFLICTS_A_STEP)
            satisfiable = solver.solve_limited([int(literals[state])])
            if satisfiable:
                possible |= np.isin(literals, solver.get_model())
            elif satisfiable is None:
                possible[state] = True
            else:
                impossible[state] = True
                solver.add_clause([-int(literals[state])])
    return impossible


def _literals(graph: Graph) -> np.ndarray:
    """The literal that says "this state may be taken". The two states of a binary variable share a proposition."""
    literals = np.arange(1, len(graph.unary) + 1)
    first = graph.state_start[:-1][graph.states == 2]
    literals[first] = -literals[first + 1]
    return literals


def _domain_clauses(graph: Graph, literals: np.ndarray) -> Generator[list[list[int]], None, None]:
    """Each variable has a state. It may have several, since every other clause only forbids."""
    yield (-literals[graph.unary == -np.inf, None]).tolist()
    for size in np.unique(graph.states).tolist():
        first = graph.state_start[:-1][graph.states == size]
        for batch in np.array_split(first, 1 + len(first) * size // (4 * _CLAUSES_A_STEP)):
            yield literals[batch[:, None] + np.arange(size)].tolist()


def _nogoods(graph: Graph, literals: np.ndarray) -> Iterator[list[int]]:
    """A clause against each impossible entry."""
    for shape, factors, scopes in graph.shape_groups():
        tables = graph.tables[ragged.positions(graph.table_start, graph.table_of[factors])].reshape(-1, *shape)
        row, *states = np.nonzero(tables == -np.inf)
        yield from (-literals[graph.state_start[scopes[row]] + np.stack(states, axis=1)]).tolist()
