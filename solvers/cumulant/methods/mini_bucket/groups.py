"""The groups of variables into which one bucket's terms are packed. A set of groups is a mask, with a bit for each."""

from typing import NamedTuple

from cumulant.numerics.kernels import Floats, IntRows, Ints, Longs, i64, inlined


class Groups(NamedTuple):
    states: Ints  # by variable
    influence: Floats  # by variable, on the one being eliminated
    held: Longs  # by variable: the groups that hold it
    neighbours: Ints  # the variables that some group holds, the most influential first
    members: IntRows  # by group, in order
    arity: Longs
    size: Floats  # of its table
    covered: Floats  # the influence of its members
    region: Longs


class Limit(NamedTuple):
    variables: int
    entries: float


@inlined
def start(groups: Groups, group: int, variable: int) -> None:
    groups.arity[group], groups.size[group], groups.covered[group] = 0, 1.0, 0.0
    join(groups, group, variable)


@inlined
def join(groups: Groups, group: int, variable: int) -> None:
    """Add a variable that the group does not hold yet."""
    members, position = groups.members[group], groups.arity[group]
    while position > 0 and members[position - 1] > variable:
        members[position], position = members[position - 1], position - 1
    members[position] = variable
    groups.arity[group] += 1
    groups.size[group] *= groups.states[variable]
    groups.covered[group] += groups.influence[variable]
    groups.held[variable] |= 1 << group


@inlined
def first_fit(groups: Groups, count: int, scope: Ints, limit: Limit) -> int:
    """A group that already holds the scope, or else the first with room for it, or else `count`."""
    chosen = count
    for group in range(count):
        variables, size = groups.arity[group], groups.size[group]
        for variable in scope:
            if not groups.held[variable] >> group & 1:
                variables, size = variables + 1, size * groups.states[variable]
        fits = (variables <= limit.variables and size <= limit.entries) or variables == len(scope)
        if variables == groups.arity[group] or (fits and chosen == count):
            chosen = group
    return chosen


@inlined
def place(groups: Groups, group: int, scope: Ints, known: int) -> int:
    """Put a scope in a group. Returns how many neighbours are known now."""
    neighbours, influence = groups.neighbours, groups.influence
    for variable in scope:
        if groups.held[variable] == 0:
            rank, known = known, known + 1
            while rank > 0 and influence[neighbours[rank - 1]] < influence[variable]:
                neighbours[rank], rank = neighbours[rank - 1], rank - 1
            neighbours[rank] = variable
        if not groups.held[variable] >> group & 1:
            join(groups, group, i64(variable))
    return known


@inlined
def pad(groups: Groups, group: int, neighbours: Ints, least: float, limit: Limit) -> None:
    """Fill a group with the neighbours whose influence is at least `least`."""
    for variable in neighbours:
        if groups.influence[variable] < least or groups.arity[group] >= limit.variables:
            break
        if not groups.held[variable] >> group & 1 and groups.size[group] * groups.states[variable] <= limit.entries:
            join(groups, group, i64(variable))


@inlined
def compare(groups: Groups, group: int, others: int) -> tuple[int, float]:
    """The first of the others that holds all of this group, or -1, and the influence that none of them holds."""
    hosts, own, host = others, 0.0, 0
    for variable in groups.members[group, : groups.arity[group]]:
        hosts &= groups.held[variable]
        own += 0.0 if groups.held[variable] & others else groups.influence[variable]
    while hosts >> host and not hosts >> host & 1:
        host += 1
    return host if hosts else -1, own


@inlined
def closest(groups: Groups, group: int, others: int, linked: int, bonus: float) -> int:
    """Which of the others shares most influence with this group, beyond what the `linked` ones do. -1 if none."""
    best, most, other = -1, 0.0, 0
    while others >> other:
        shared = 0.0
        for variable in groups.members[group, 1 : groups.arity[group] * (others >> other & 1)]:
            if groups.held[variable] >> other & 1 and not groups.held[variable] & linked:
                shared += groups.influence[variable] + bonus
        if shared > most:
            best, most = other, shared
        other += 1
    return best
