"""Arc consistency (AC-3): rule out each state that some factor's zeros make impossible."""

from typing import NamedTuple

import numpy as np

from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, inner, strict_bare_kernel


class Domains(NamedTuple):
    start: Longs
    alive: Bools
    remaining: Ints  # each variable's living states
    supported: Bools  # scratch


class _Agenda(NamedTuple):
    queue: Ints
    queued: Bools
    hard: Bools  # the factors that have zeros
    harmless: Bools  # the tables that rule out no state of a whole domain, so that a shared one is read once
    digits: Longs  # scratch


def prune(graph: Graph, alive: Bools) -> bool:
    """Clear `alive`, laid out as `graph.unary`, at impossible states. False if a variable is left with none."""
    if not graph.has_zeros and alive.all():
        return True
    remaining = ragged.reduce_rows(np.add, alive, graph.state_start).astype(np.int32)
    if not remaining.all():
        return False
    if not graph.has_zeros:
        return True
    hard = (ragged.reduce_rows(np.minimum, graph.tables, graph.table_start) == -np.inf)[graph.table_of]
    domains = Domains(graph.state_start, alive, remaining, np.zeros(len(alive), np.bool_))
    harmless, digits = np.zeros(len(graph.table_start), np.bool_), np.zeros(graph.arity.max(initial=0), np.int64)
    agenda = _Agenda(np.flatnonzero(hard).astype(np.int32), hard.copy(), hard, harmless, digits)
    start, _, factors = graph.incidence
    return _propagate(
        graph.scope_start,
        graph.scopes,
        graph.table_of,
        graph.table_start,
        graph.tables,
        start,
        factors,
        domains,
        agenda,
    )


@inner
def _find_supports(scope: Ints, table: Floats, domains: Domains, digits: Longs) -> bool:
    """Mark the states of each possible entry whose states are all alive. False if there is none."""
    start, possible = domains.start, False
    for value in table:
        allowed, k = value > -np.inf, 0
        while allowed and k < len(scope):
            allowed, k = domains.alive[start[scope[k]] + digits[k]], k + 1
        for k in range(len(scope) * allowed):
            domains.supported[start[scope[k]] + digits[k]] = True
        possible |= allowed
        for k in range(len(scope) - 1, -1, -1):
            digits[k] += 1
            if digits[k] < start[scope[k] + 1] - start[scope[k]]:
                break
            digits[k] = 0
    return possible


@inner
def _revise(variable: int, domains: Domains) -> bool:
    """Rule out the states that have no support. Returns whether there were any."""
    before = domains.remaining[variable]
    for state in range(domains.start[variable], domains.start[variable + 1]):
        if domains.alive[state] and not domains.supported[state]:
            domains.alive[state] = False
            domains.remaining[variable] -= 1
        domains.supported[state] = False
    return domains.remaining[variable] < before


@strict_bare_kernel
def _propagate(
    scope_start: Longs, scopes: Ints, table_of: Ints, table_start: Longs, tables: Floats, incident_start: Longs,
    incident: Ints, domains: Domains, agenda: _Agenda,
) -> bool:  # fmt: skip
    queue, queued, hard, harmless, digits = agenda
    head, tail = 0, len(queue)
    while head < tail:
        factor, head = queue[head % len(queue)], head + 1
        scope, table, whole = scopes[scope_start[factor] : scope_start[factor + 1]], table_of[factor], True
        queued[factor] = False
        for variable in scope:
            whole &= domains.remaining[variable] == domains.start[variable + 1] - domains.start[variable]
        if whole and harmless[table]:
            continue
        if not _find_supports(scope, tables[table_start[table] : table_start[table + 1]], domains, digits):
            return False
        for variable in scope:
            if _revise(variable, domains):
                whole = False
                for other in incident[incident_start[variable] : incident_start[variable + 1]]:
                    if other != factor and hard[other] and not queued[other]:
                        queued[other], queue[tail % len(queue)], tail = True, other, tail + 1
        harmless[table] |= whole
    return True
