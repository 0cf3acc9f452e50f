"""Which mini-buckets, or regions, each variable gets. They are chosen before any table is made.

Splitting a variable between two regions costs about 2 √(I₁ I₂), where each I is what the variables of that region alone
tell about it. So the strongest terms are merged first, and a region with room to spare takes in the variable's
strongest other neighbours: what both sides know costs nothing. An incomplete elimination of the strengths of pairs
estimates each neighbour's influence.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import Floats, IntRows, Ints, Longs, i64, inner, kernel

GROUPS = 61  # open at once in one bucket, each a bit of a mask; two more are spare
RANKED = 256  # terms of a bucket that are sorted by strength
LINKS = 3  # from a region to earlier ones
SCOPES, VALUES = 0, 1  # in `Work.used`


class Regions(NamedTuple):
    """Variables are numbered in the order of elimination. A region's table is the sum of its inputs.

    A variable's inputs are its unary term, its factors and messages, and then the two ends of each link: a shift over
    the variables that two of its regions share, added to one and taken from the other.
    """

    region_start: Longs  # by variable
    input_start: Longs
    link_start: Longs  # into the inputs
    scopes: Ints
    scope_begin: Longs  # by region: its variable, and then its parents in order
    arity: Ints
    table_start: Longs
    message: Longs  # into `Tables.values`
    weights: Floats
    taker: Ints  # by input: its region
    source: Longs  # into `Tables.values`
    scale: Floats
    part_begin: Longs  # into `scopes`
    part_arity: Ints


class Terms(NamedTuple):
    """A graph whose factors are ordered by their first variable. Their scopes are the front of `Regions.scopes`."""

    states: Ints
    doubt: Floats
    state_start: Longs  # into `Tables.values`
    factor_start: Longs  # by variable
    scope_start: Longs  # by factor
    source: Longs
    scale: Floats
    strength: Floats  # about the squared correlation that the factor gives two of its variables


class Work(NamedTuple):
    used: Longs
    waiting: Ints  # by variable: the first region whose message waits for it, or -1
    next_waiting: Ints  # by region
    fill_head: Ints  # by variable: a list of later variables and their influence on it; the last is the free list
    fill_next: Ints
    fill_variable: Ints
    fill_strength: Floats
    influence: Floats  # by variable, on the one being eliminated
    held: Longs  # by variable: a bit for each group that holds it
    near: Ints  # the variables that some group holds, strongest first
    queue: Longs  # the bucket's inputs, strongest first
    key: Floats
    members: IntRows  # by group, in order
    member_count: Longs
    size: Floats
    covered: Floats  # the influence of the group's members
    region_of: Longs


@inner
def _join(group: int, variable: int, states: Ints, work: Work) -> None:
    """Add a variable to a group, which must not hold it yet."""
    position = work.member_count[group]
    while position > 0 and work.members[group, position - 1] > variable:
        work.members[group, position] = work.members[group, position - 1]
        position -= 1
    work.members[group, position] = variable
    work.member_count[group] += 1
    work.size[group] *= states[variable]
    work.covered[group] += work.influence[variable]
    work.held[variable] |= 1 << group


@inner
def _open(group: int, variable: int, states: Ints, work: Work) -> None:
    work.members[group, 0], work.member_count[group] = variable, 1
    work.size[group], work.covered[group] = states[variable], 0
    work.held[variable] |= 1 << group


@inner
def _pad(
    group: int, near: Ints, least: float, max_variables: int, max_entries: float, states: Ints, work: Work
) -> None:
    for rank in range(len(near)):
        other = i64(near[rank])
        if work.influence[other] < least or work.member_count[group] >= max_variables:
            break
        if not work.held[other] >> group & 1 and work.size[group] * states[other] <= max_entries:
            _join(group, other, states, work)


@inner
def _input(item: int, source: int, scale: float, begin: int, arity: int, regions: Regions) -> None:
    regions.source[item], regions.scale[item] = source, scale
    regions.part_begin[item], regions.part_arity[item] = begin, arity


@inner
def _spread(variable: int, other: int, strength: float, work: Work) -> None:
    cell = work.fill_head[-1]
    if cell >= 0 and strength > 1e-9:  # when the cells are used up, the estimate is only coarser
        work.fill_head[-1] = work.fill_next[cell]
        work.fill_next[cell], work.fill_head[variable] = work.fill_head[variable], cell
        work.fill_variable[cell], work.fill_strength[cell] = other, strength


@inner
def _gather(variable: int, terms: Terms, regions: Regions, work: Work) -> int:
    """List a variable's factors and messages, and find the influence of their variables. Returns the next input."""
    first = item = regions.input_start[variable] + 1
    scopes, influence = regions.scopes, work.influence
    for factor in range(terms.factor_start[variable], terms.factor_start[variable + 1]):
        begin, end = terms.scope_start[factor], terms.scope_start[factor + 1]
        _input(item, terms.source[factor], terms.scale[factor], begin, end - begin, regions)
        item += 1
        for slot in range(begin, end):
            strength = terms.strength[factor] * terms.doubt[scopes[slot]]
            influence[scopes[slot]] += strength * terms.doubt[variable]
            for other in range(begin, end):
                if variable < scopes[slot] < scopes[other]:
                    _spread(i64(scopes[slot]), i64(scopes[other]), strength * terms.doubt[scopes[other]], work)
    region = work.waiting[variable]
    while region >= 0:
        _input(item, regions.message[region], 1.0, regions.scope_begin[region] + 1, regions.arity[region] - 1, regions)
        item, region = item + 1, work.next_waiting[region]
    while work.fill_head[variable] >= 0:
        cell = work.fill_head[variable]
        influence[work.fill_variable[cell]] += work.fill_strength[cell]
        work.fill_head[variable] = work.fill_next[cell]
        work.fill_next[cell], work.fill_head[-1] = work.fill_head[-1], cell
    influence[variable] = 0.0
    for term in range(first, item):
        position, key = term - first, 0.0
        for slot in range(regions.part_begin[term], regions.part_begin[term] + regions.part_arity[term]):
            key += influence[scopes[slot]]
        while 0 < position < RANKED and work.key[position - 1] < key:
            work.queue[position], work.key[position] = work.queue[position - 1], work.key[position - 1]
            position -= 1
        work.queue[position], work.key[position] = term, key
    return item


@inner
def _emit(group: int, region: int, emitted: int, fill: float, states: Ints, regions: Regions, work: Work) -> None:
    """Make a region of a group, and pass its influence on to the pairs of its parents that no earlier one holds."""
    members, count, begin = work.members[group], work.member_count[group], work.used[SCOPES]
    work.region_of[group] = region
    regions.scope_begin[region], regions.arity[region], regions.message[region] = begin, count, work.used[VALUES]
    regions.table_start[region + 1] = regions.table_start[region] + i64(work.size[group])
    work.used[SCOPES] += count
    work.used[VALUES] += i64(work.size[group]) // states[members[0]]
    if count > 1:
        work.next_waiting[region], work.waiting[members[1]] = work.waiting[members[1]], region
    for slot in range(count):
        one = regions.scopes[begin + slot] = i64(members[slot])
        for later in range(slot + 1, count):
            other = i64(members[later])
            if not work.held[one] & work.held[other] & emitted:
                _spread(one, other, fill * work.influence[one] * work.influence[other], work)


@inner
def _link(item: int, region: int, mask: int, group: int, states: Ints, regions: Regions, work: Work) -> None:
    """Link a group to an earlier region, on its own variable and those that the groups of `mask` hold."""
    begin, arity, size = work.used[SCOPES], 0, 1
    for slot in range(work.member_count[group]):
        member = work.members[group, slot]
        if slot == 0 or work.held[member] & mask:
            regions.scopes[begin + arity] = member
            arity, size = arity + 1, size * states[member]
    for side in range(2):
        _input(item + side, work.used[VALUES], 1.0 - 2 * side, begin, arity, regions)
    regions.taker[item], regions.taker[item + 1] = region, work.region_of[group]
    work.used[SCOPES] += arity
    work.used[VALUES] += 2 * size  # the shift, and its last step


@partial(kernel, _nrt=False)
def split(
    terms: Terms, regions: Regions, work: Work, begin: int, end: int, max_variables: int, max_entries: Floats,
    overlap: float, lead: float, fill: float, links: int, power: float,
) -> int:  # fmt: skip
    """Make the regions of the variables from `begin` on, while there is room. Returns the variable that is next.

    A region takes in neighbours that have the share `overlap` of all the influence on its variable. A new region of
    just the strongest neighbours is added where the best other misses `lead` times as much.
    """
    states, influence, held, members = terms.states, work.influence, work.held, work.members
    for variable in range(begin, end):
        first = region = regions.region_start[variable]
        most, child = 2 + terms.factor_start[variable + 1] - terms.factor_start[variable], work.waiting[variable]
        while child >= 0:
            most, child = most + 1, work.next_waiting[child]
        unary, limit = regions.input_start[variable], max_entries[variable]
        if (
            region + 2 * most >= len(regions.arity)
            or unary + 16 * most >= len(regions.taker)
            or work.used[SCOPES] + 8 * most * members.shape[1] >= len(regions.scopes)
        ):
            return variable
        item = regions.link_start[variable] = _gather(variable, terms, regions, work)
        _input(unary, terms.state_start[variable], 1.0, work.used[SCOPES], i64(1), regions)
        regions.taker[unary], done, term_count = first, 0, item - unary - 1

        while done < term_count or region == first:
            # Each term goes to a group that already holds it, or else to the first that has room.
            batch, groups, near, total = done, i64(1), i64(0), 1e-300
            _open(groups - 1, variable, states, work)
            while done < term_count and groups < GROUPS:
                term, chosen = work.queue[done], i64(-1)
                scope = regions.scopes[regions.part_begin[term] :][: regions.part_arity[term]]
                for group in range(groups):
                    count, size = work.member_count[group], work.size[group]
                    for slot in range(len(scope)):
                        if not held[scope[slot]] >> group & 1:
                            count, size = count + 1, size * states[scope[slot]]
                    fits = (count <= max_variables and size <= limit) or count == len(scope)
                    if count == work.member_count[group] or (fits and chosen < 0):
                        chosen = group
                if chosen < 0:
                    chosen, groups = groups, groups + 1
                    _open(chosen, variable, states, work)
                for slot in range(len(scope)):
                    other = i64(scope[slot])
                    if held[other] == 0:
                        rank, near, total = near, near + 1, total + influence[other]
                        while rank > 0 and influence[work.near[rank - 1]] < influence[other]:
                            work.near[rank] = work.near[rank - 1]
                            rank -= 1
                        work.near[rank] = other
                    if not held[other] >> chosen & 1:
                        _join(chosen, other, states, work)
                regions.taker[term], done = chosen, done + 1

            main, least, ranked = i64(0), overlap * total**power, work.near[:near]
            for group in range(groups):
                main = group if work.covered[group] > work.covered[main] else main
            if groups > 1:
                _pad(main, ranked, least, max_variables, limit, states, work)
                _open(groups, variable, states, work)
                _pad(groups, ranked, least, max_variables, limit, states, work)
                if total - work.covered[main] > lead * (total - work.covered[groups]) + least:
                    main, groups = groups, groups + 1

            emitted = i64(0)
            for turn in range(groups):
                group = main if turn == 0 else turn - 1 if turn <= main else turn
                hosts, own, host = emitted, 0.0, 0
                for slot in range(work.member_count[group]):
                    hosts &= held[members[group, slot]]
                    own += 0.0 if held[members[group, slot]] & emitted else influence[members[group, slot]]
                if hosts:
                    while not hosts >> host & 1:
                        host += 1
                    work.region_of[group] = work.region_of[host]
                    continue
                if turn > 0 and own >= least:
                    _pad(group, ranked, least, max_variables, limit, states, work)
                _emit(group, region, emitted, fill / (1 + total) ** 2, states, regions, work)
                regions.weights[region] = np.sqrt(work.covered[group] / total + 0.01)

                # Link to the earlier group that shares most, and then to others for what is still unshared.
                linked = 0
                for attempt in range(links * (region > first)):
                    best, most_shared = main, 0.0
                    for earlier in range(groups):
                        shared = 0.0
                        for slot in range(1, work.member_count[group] * (emitted >> earlier & 1)):
                            if held[members[group, slot]] >> earlier & 1 and not held[members[group, slot]] & linked:
                                shared += influence[members[group, slot]] + 1e-6 * total
                        if shared > most_shared:
                            best, most_shared = earlier, shared
                    if attempt > 0 and most_shared == 0:
                        break
                    _link(
                        item, work.region_of[best] if turn else first, emitted & 1 << best, group, states, regions, work
                    )
                    linked, item = linked | 1 << best, item + 2
                emitted, region = emitted | 1 << group, region + 1

            for position in range(batch, done):
                regions.taker[work.queue[position]] = work.region_of[regions.taker[work.queue[position]]]
            held[variable] = 0
            for rank in range(near):
                held[ranked[rank]], influence[ranked[rank]] = 0, 0.0
        regions.region_start[variable + 1], regions.input_start[variable + 1] = region, item
    return end
