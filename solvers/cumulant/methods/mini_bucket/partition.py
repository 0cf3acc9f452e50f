"""Which mini-buckets, or regions, each variable gets. They are chosen before any table is made.

Splitting a variable between two regions costs about 2 √(I₁ I₂), where each I is what the variables of that region alone
tell about it. So the strongest terms are merged first, and a region with room to spare takes in the variable's
strongest other neighbours: what both sides know costs nothing. An incomplete elimination of the strengths of pairs
estimates each neighbour's influence.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cumulant.methods.mini_bucket.groups import Groups, Limit, closest, compare, first_fit, pad, place, start
from cumulant.numerics.kernels import Floats, Ints, Longs, i64, inlined, kernel

GROUPS = 61  # open at once in one bucket, each a bit of a mask; two more are spare
SCOPES, VALUES = 0, 1  # in `Work.used`
FILL = 2.0  # eliminating a variable joins two neighbours by this times their influences, over (1 + the total)²
_RANKED = 256  # terms of a bucket that are sorted by strength, at a quadratic cost
_LEAST_SHARE = 0.01  # of the influence that a region is credited with, so that its first weight is not 0


class Style(NamedTuple):
    """How far regions overlap. More overlap is tighter at one size of region, and slower."""

    overlap: float = 0.004  # a region takes in the neighbours that have this share of all the influence
    lead: float = 2.0  # a region of just the strongest neighbours is added if the best other misses this times as much
    links: int = 2  # from a region to earlier ones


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
    uncertainty: Floats  # scales a variable's influence
    state_start: Longs  # into `Tables.values`
    factor_start: Longs  # by variable
    scope_start: Longs  # by factor
    source: Longs
    scale: Floats
    strength: Floats  # about the squared correlation that the factor gives two of its variables


class Fill(NamedTuple):
    """For each variable, a linked list of later variables and their influence on it. The last is the free list."""

    head: Ints
    next: Ints
    variable: Ints
    strength: Floats


class Work(NamedTuple):
    used: Longs
    waiting: Ints  # by variable: the first region whose message waits for it, or -1
    next_waiting: Ints  # by region
    queue: Longs  # the bucket's inputs, strongest first
    key: Floats
    fill: Fill
    groups: Groups


@inlined
def _set_input(regions: Regions, item: int, source: int, scale: float, begin: int, arity: int) -> None:
    regions.source[item], regions.scale[item] = source, scale
    regions.part_begin[item], regions.part_arity[item] = begin, arity


@inlined
def _add_fill(fill: Fill, variable: int, other: int, strength: float) -> None:
    cell = fill.head[-1]
    if cell >= 0 and strength > 1e-9:  # when the cells are used up, the estimate is only coarser
        fill.head[-1], fill.next[cell], fill.head[variable] = fill.next[cell], fill.head[variable], cell
        fill.variable[cell], fill.strength[cell] = other, strength


@inlined
def _has_room(terms: Terms, regions: Regions, work: Work, variable: int) -> bool:
    most, child = 2 + terms.factor_start[variable + 1] - terms.factor_start[variable], work.waiting[variable]
    while child >= 0:
        most, child = most + 1, work.next_waiting[child]
    return bool(
        regions.region_start[variable] + 2 * most < len(regions.arity)
        and regions.input_start[variable] + 16 * most < len(regions.taker)
        and work.used[SCOPES] + 8 * most * work.groups.members.shape[1] < len(regions.scopes)
    )


@inlined
def _gather(terms: Terms, regions: Regions, work: Work, variable: int) -> int:
    """List a variable's factors and messages, and find the influence of their variables. Returns the next input."""
    item, scopes, influence, fill = regions.input_start[variable] + 1, regions.scopes, work.groups.influence, work.fill
    for factor in range(terms.factor_start[variable], terms.factor_start[variable + 1]):
        begin, end = terms.scope_start[factor], terms.scope_start[factor + 1]
        _set_input(regions, item, terms.source[factor], terms.scale[factor], begin, end - begin)
        item += 1
        for one in scopes[begin:end]:
            strength = terms.strength[factor] * terms.uncertainty[one]
            influence[one] += strength * terms.uncertainty[variable]
            for other in scopes[begin:end]:
                if variable < one < other:
                    _add_fill(fill, i64(one), i64(other), strength * terms.uncertainty[other])
    child = work.waiting[variable]
    while child >= 0:
        _set_input(regions, item, regions.message[child], 1.0, regions.scope_begin[child] + 1, regions.arity[child] - 1)
        item, child = item + 1, work.next_waiting[child]
    while fill.head[variable] >= 0:
        cell = fill.head[variable]
        influence[fill.variable[cell]] += fill.strength[cell]
        fill.head[variable], fill.next[cell], fill.head[-1] = fill.next[cell], fill.head[-1], cell
    influence[variable] = 0.0
    return item


@inlined
def _rank(regions: Regions, work: Work, begin: int, end: int) -> None:
    """Queue these inputs by the influence of their variables."""
    for term in range(begin, end):
        position, key = term - begin, 0.0
        for variable in regions.scopes[regions.part_begin[term] :][: regions.part_arity[term]]:
            key += work.groups.influence[variable]
        while 0 < position < _RANKED and work.key[position - 1] < key:
            work.queue[position], work.key[position] = work.queue[position - 1], work.key[position - 1]
            position -= 1
        work.queue[position], work.key[position] = term, key


@inlined
def _pack(regions: Regions, groups: Groups, variable: int, queue: Longs, limit: Limit) -> tuple[int, int, int]:
    """Give terms their group as `taker` while groups last. Returns the counts of terms, groups and neighbours."""
    done, count, known = 0, i64(1), i64(0)
    start(groups, count - 1, variable)
    while done < len(queue) and count < GROUPS:
        scope = regions.scopes[regions.part_begin[queue[done]] :][: regions.part_arity[queue[done]]]
        group = first_fit(groups, count, scope, limit)
        if group == count:
            start(groups, group, variable)
            count += 1
        regions.taker[queue[done]], done, known = group, done + 1, place(groups, group, scope, known)
    return done, count, known


@inlined
def _choose_main(groups: Groups, count: int, near: Ints, total: float, style: Style, limit: Limit) -> int:
    """The group that covers most influence once it is padded. It may be a new one, numbered `count`."""
    main, least = i64(0), style.overlap * total
    for group in range(count):
        main = group if groups.covered[group] > groups.covered[main] else main
    if count == 1:
        return main
    pad(groups, main, near, least, limit)
    start(groups, count, i64(groups.members[0, 0]))
    pad(groups, count, near, least, limit)
    return count if total - groups.covered[main] > style.lead * (total - groups.covered[count]) + least else main


@inlined
def _make_region(regions: Regions, work: Work, group: int, region: int, earlier: int, total: float) -> None:
    """Make a region of a group, and pass its influence on to the pairs of its parents that no earlier one holds."""
    groups, begin = work.groups, work.used[SCOPES]
    members, size, fill = groups.members[group, : groups.arity[group]], i64(groups.size[group]), FILL / (1 + total) ** 2
    groups.region[group], regions.weights[region] = region, np.sqrt(groups.covered[group] / total + _LEAST_SHARE)
    regions.scope_begin[region], regions.arity[region], regions.message[region] = begin, len(members), work.used[VALUES]
    regions.table_start[region + 1] = regions.table_start[region] + size
    work.used[SCOPES] += len(members)
    work.used[VALUES] += size // groups.states[members[0]]
    if len(members) > 1:
        work.next_waiting[region], work.waiting[members[1]] = work.waiting[members[1]], region
    for slot in range(len(members)):
        one = regions.scopes[begin + slot] = members[slot]
        for other in members[slot + 1 :]:
            if not groups.held[one] & groups.held[other] & earlier:
                _add_fill(work.fill, i64(one), i64(other), fill * groups.influence[one] * groups.influence[other])


@inlined
def _link(regions: Regions, work: Work, item: int, group: int, region: int, mask: int) -> None:
    """Link a group to an earlier region, on its own variable and those that the groups of `mask` hold."""
    groups, begin, arity, size = work.groups, work.used[SCOPES], 0, 1
    for member in groups.members[group, : groups.arity[group]]:
        if arity == 0 or groups.held[member] & mask:
            regions.scopes[begin + arity], arity, size = member, arity + 1, size * groups.states[member]
    for side in range(2):
        _set_input(regions, item + side, work.used[VALUES], 1.0 - 2 * side, begin, arity)
    regions.taker[item], regions.taker[item + 1] = region, groups.region[group]
    work.used[SCOPES] += arity
    work.used[VALUES] += 2 * size  # the shift, and its last step


@inlined
def _split_some(regions: Regions, work: Work, variable: int, queue: Longs, style: Style, limit: Limit) -> int:
    """Add regions and links for the front of the queue. Returns how many of its terms they took."""
    groups, first, after, made, total = work.groups, regions.region_start[variable], variable + 1, i64(0), 1e-300
    done, count, known = _pack(regions, groups, variable, queue, limit)
    near = groups.neighbours[:known]
    for other in near:
        total += groups.influence[other]
    main = _choose_main(groups, count, near, total, style, limit)
    for turn in range(max(count, main + 1)):
        group = main if turn == 0 else turn - 1 if turn <= main else turn
        host, own = compare(groups, group, made)
        if host >= 0:
            groups.region[group] = groups.region[host]
            continue
        if turn > 0 and own >= style.overlap * total:
            pad(groups, group, near, style.overlap * total, limit)
        _make_region(regions, work, group, regions.region_start[after], made, total)
        linked = i64(0)
        for _ in range(style.links * (groups.region[group] > first)):
            partner = closest(groups, group, made, linked, 1e-6 * total)
            if partner < 0 and linked:
                break
            partner = main if partner < 0 else partner
            region = groups.region[partner] if turn else first
            _link(regions, work, regions.input_start[after], group, region, made & 1 << partner)
            linked |= 1 << partner
            regions.input_start[after] += 2
        made |= 1 << group
        regions.region_start[after] += 1
    for term in queue[:done]:
        regions.taker[term] = groups.region[regions.taker[term]]
    groups.held[variable] = 0
    for other in near:
        groups.held[other], groups.influence[other] = 0, 0.0
    return done


@partial(kernel, _nrt=False)
def split(
    terms: Terms, regions: Regions, work: Work, begin: int, end: int, style: Style, variables: int, entries: Floats
) -> int:
    """Make regions of at most so many `variables` and `entries`, while there is room. Returns the next variable."""
    for variable in range(begin, end):
        if not _has_room(terms, regions, work, variable):
            return variable
        first, unary = regions.region_start[variable], regions.input_start[variable]
        links = regions.link_start[variable] = _gather(terms, regions, work, variable)
        _rank(regions, work, unary + 1, links)
        _set_input(regions, unary, terms.state_start[variable], 1.0, work.used[SCOPES], i64(1))
        regions.taker[unary], regions.region_start[variable + 1], regions.input_start[variable + 1] = (
            first,
            first,
            links,
        )
        queue, limit = work.queue[: links - unary - 1], Limit(variables, entries[variable])
        while len(queue) or regions.region_start[variable + 1] == first:
            queue = queue[_split_some(regions, work, variable, queue, style, limit) :]
    return end
