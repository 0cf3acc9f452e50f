"""Choose each variable's parents, and lay out the tables that eliminating it makes."""

from typing import NamedTuple

import numpy as np

from cumulant.numerics.kernels import Bools, Floats, Ints, Longs, Singles, bare_kernel, i64, inner

_UNPICKED = 40  # more than any number of parents
_LEAST_LOSS = 1e-14  # for dropping a neighbour, so that at no price q is exact
_LARGEST_TABLE = 2.0**29
_WORK_A_CALL = 1_000_000


class Layout(NamedTuple):
    """The graph's factors, and then the tables made by each step. A step's parents end each of its tables' scopes."""

    order: Ints
    family_size: Longs  # the joint states of a step's variable and its parents
    made_start: Ints  # step s makes the tables made_start[s]:made_start[s + 1]
    scope_start: Longs
    scopes: Ints
    entry_start: Longs
    first_input: Ints  # a made table is the expectation of the sum of a linked list of tables
    next_input: Ints


class Frontier(NamedTuple):
    """The tables not yet used up, and their Gaussian stand-in, which says what dropping a neighbour loses."""

    first_slot: Ints  # a linked list, for each variable, of its places in `Layout.scopes`
    next_slot: Ints
    table_of_slot: Ints
    used: Bools
    coupling_start: Longs  # a square matrix for each table
    couplings: Singles
    precision: Floats
    scores: Floats  # NaN once a variable is eliminated
    stale: Bools
    steps: Longs  # one number: how many variables are eliminated


class Bucket(NamedTuple):
    """Room for one variable's tables and neighbours."""

    tables: Ints
    sizes: Floats  # of each table, without the variable and with the parents picked so far
    extra_count: Ints  # of each table: its neighbours that are not parents
    neighbours: Ints
    place: Ints  # for each variable of the graph, its place among the neighbours, or -1
    pull: Floats  # a neighbour's coupling to the variable
    shared: Floats  # the size of the tables that hold it
    rank: Ints  # when it was picked as a parent
    latest: Ints  # the last table made in which it is an extra
    axis: Ints


@inner
def _pick_parents(
    v: int, price: float, table_count: int, count: int, states: Ints, precision: float, layout: Layout, bucket: Bucket
) -> tuple[float, int]:
    """Rank neighbours by gain per entry added. Returns the least loss plus price of any prefix, and its length."""
    scope_start, scopes = layout.scope_start, layout.scopes
    tables, sizes, _, neighbours, place, pull, shared, rank, _, _ = bucket
    loss, held, family = 0.0, 0.0, 1.0
    for i in range(count):
        loss += pull[i] * pull[i] / (2 * precision) + _LEAST_LOSS
    for j in range(table_count):
        held += sizes[j]
    best, parents = np.inf, 0
    for picks in range(_UNPICKED):
        for i in range(count):
            shared[i] = 0.0
        cost = family
        for j in range(table_count):
            cost += sizes[j]
            for k in range(scope_start[tables[j]], scope_start[tables[j] + 1]):
                if scopes[k] != v:
                    shared[place[scopes[k]]] += sizes[j]
        spent = price * (cost - held) * states[v]
        if spent + loss < best:
            best, parents = spent + loss, picks
        pick, most_worth, pick_gain = -1, -1.0, 0.0
        for i in range(count):
            gain = pull[i] * pull[i] / (2 * precision) + _LEAST_LOSS
            worth = gain / ((cost - shared[i]) * (states[neighbours[i]] - 1))
            if rank[i] == _UNPICKED and worth > most_worth:
                pick, most_worth, pick_gain = i, worth, gain
        if pick < 0 or spent >= best:
            break
        rank[pick], u = picks, neighbours[pick]
        loss -= pick_gain
        family *= states[u]
        for j in range(table_count):
            growth = states[u]
            for k in range(scope_start[tables[j]], scope_start[tables[j] + 1]):
                if scopes[k] == u:
                    growth = 1
            sizes[j] *= growth
    return best, parents


@inner
def _pass_on_couplings(
    v: int, table: int, home: int, parents: int, layout: Layout, frontier: Frontier, bucket: Bucket
) -> None:
    """Add a table's share of the Schur complement, less the terms between two dropped neighbours, to its home's."""
    scope_start, scopes, place, pull, axis = layout.scope_start, layout.scopes, bucket.place, bucket.pull, bucket.axis
    coupling_start, couplings, precision = frontier.coupling_start, frontier.couplings, frontier.precision[v]
    begin, end = scope_start[table], scope_start[table + 1]
    origin, width, corner = scope_start[home], scope_start[home + 1] - scope_start[home], coupling_start[home]
    for k in range(width):
        axis[place[scopes[origin + k]]] = k
    for k in range(begin, end):
        if scopes[k] == v:
            continue
        own_axis, row = axis[place[scopes[k]]], coupling_start[table] + (k - begin) * (end - begin) - begin
        for m in range(begin, end):
            if scopes[m] != v:
                couplings[corner + own_axis * width + axis[place[scopes[m]]]] += couplings[row + m]
                continue
            for parent in range(width - parents, width):
                fill = couplings[row + m] * pull[place[scopes[origin + parent]]] / precision
                couplings[corner + own_axis * width + parent] += fill
                if own_axis < width - parents:
                    couplings[corner + parent * width + own_axis] += fill


@bare_kernel
def advance(
    variables: Ints, threshold: float, price: float, given_start: Longs, given: Ints, states: Ints, layout: Layout,
    frontier: Frontier, bucket: Bucket,
) -> int:  # fmt: skip
    """Score each variable, and eliminate it if its score is at most `threshold`.

    Parents may be `given`, by step. Returns how many variables it got through, or -1 if it is out of room.
    """
    order, family_size, made_start, scope_start, scopes, entry_start, first_input, next_input = layout
    first_slot, next_slot, table_of_slot, used, coupling_start, couplings, precision, scores, stale, steps = frontier
    tables, sizes, extra_count, neighbours, place, pull, _, rank, latest, _ = bucket
    work = 0
    for position in range(len(variables)):
        if work > _WORK_A_CALL:
            return position
        v, step = variables[position], steps[0]
        table_count, count, slot, previous = 0, 0, i64(first_slot[v]), -1
        while slot >= 0:
            table = table_of_slot[slot]
            if not used[table]:
                previous, tables[table_count] = slot, table
                sizes[table_count] = (entry_start[table + 1] - entry_start[table]) / states[v]
                table_count += 1
                begin, end = scope_start[table], scope_start[table + 1]
                row = coupling_start[table] + (slot - begin) * (end - begin) - begin
                work += end - begin + 4
                for k in range(begin, end):
                    u = scopes[k]
                    if u != v:
                        if place[u] < 0:
                            place[u], neighbours[count], pull[count], rank[count] = count, u, 0.0, _UNPICKED
                            count += 1
                        pull[place[u]] += couplings[row + k]
            elif previous < 0:
                first_slot[v] = next_slot[slot]
            else:
                next_slot[previous] = next_slot[slot]
            slot = next_slot[slot]

        if len(given_start):
            score, parents = -np.inf, given_start[step + 1] - given_start[step]
            for k in range(parents):
                rank[place[given[given_start[step] + k]]] = k
        else:
            score, parents = _pick_parents(v, price, table_count, count, states, precision[v], layout, bucket)
            work += count * parents
        scores[v], stale[v] = score, False

        if score <= threshold:
            made = first_made = i64(made_start[step])
            most_extras, family = 0, i64(states[v])
            for j in range(table_count):
                extra_count[j] = 0
                for k in range(scope_start[tables[j]], scope_start[tables[j] + 1]):
                    extra_count[j] += scopes[k] != v and rank[place[scopes[k]]] >= parents
                most_extras = max(most_extras, extra_count[j])
            total_pull = 0.0
            for i in range(count):
                total_pull += abs(pull[i]) if rank[i] < parents else 0.0
            precision[v] = max(precision[v], total_pull)  # or an ordered phase would make the couplings explode
            for i in range(count):
                u = neighbours[i]
                precision[u] = max(precision[u] - pull[i] * pull[i] / precision[v], 1.0)
                latest[i], stale[u] = -1, True
                family *= states[u] if rank[i] < parents else 1
            # A table whose extras all lie in a larger one's shares its home, so the largest go first.
            for extras in range(most_extras, -1, -1):
                for j in range(max(table_count, 1)):  # a lone variable still makes a table, for its entropy
                    begin = end = 0
                    if table_count:
                        if extra_count[j] != extras:
                            continue
                        begin, end = scope_start[tables[j]], scope_start[tables[j] + 1]
                    home = first_made if extras == 0 and made > first_made else -1
                    for k in range(begin, end):
                        if home < 0 and scopes[k] != v and latest[place[scopes[k]]] >= 0:
                            other, found = i64(latest[place[scopes[k]]]), 0
                            for m in range(scope_start[other], scope_start[other + 1] - parents):
                                for n in range(begin, end):
                                    found += scopes[m] == scopes[n]
                            home = other if found == extras else -1
                    if home < 0:
                        home, slot, width = made, scope_start[made], extras + parents
                        corner = coupling_start[home]
                        made += 1
                        if made >= len(used) or slot + width > len(scopes) or corner + width * width > len(couplings):
                            return -1
                        for k in range(begin, end):
                            if scopes[k] != v and rank[place[scopes[k]]] >= parents:
                                scopes[slot], latest[place[scopes[k]]] = scopes[k], home
                                slot += 1
                        for i in range(count if home == first_made else 0):
                            if rank[i] < parents:
                                scopes[slot] = neighbours[i]
                                slot += 1
                        for k in range(parents if home > first_made else 0):
                            scopes[slot] = scopes[scope_start[first_made + 1] - parents + k]
                            slot += 1
                        size = 1.0
                        for k in range(scope_start[home], slot):
                            u = scopes[k]
                            size *= states[u]
                            table_of_slot[k], next_slot[k], first_slot[u] = home, first_slot[u], k
                        if size * states[v] > _LARGEST_TABLE:
                            return -1
                        scope_start[made], entry_start[made] = slot, entry_start[home] + i64(size)
                        coupling_start[made], first_input[home] = corner + width * width, -1
                        work += width * width
                    if table_count:
                        table = tables[j]
                        used[table], next_input[table], first_input[home] = True, first_input[home], table
                        _pass_on_couplings(v, table, home, parents, layout, frontier, bucket)
            order[step], family_size[step], made_start[step + 1], scores[v] = v, family, made, np.nan
            steps[0] += 1
        for i in range(count):
            place[neighbours[i]] = -1
    return len(variables)
