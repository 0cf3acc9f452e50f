"""Typed factors as small tables over hidden variables, with the same Z.

A factor with few living entries is one table. Any other is a chain of partial results,

    f(x) = Σ_a start(a_0) Π_i link(x_i, a_{i-1}, a_i) end(a_n),

and all chains read their variables in one order, so that eliminating in that order keeps one a for each open factor.
x fixes every a but a noisy factor's, so the other chains keep maxima and entropies too.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cumulant.errors import ZeroProbability
from cumulant.limits import MAX_EXPANDED_ENTRIES
from cumulant.model import tries
from cumulant.model.assembly import Assembly, Visible, hard
from cumulant.model.frontier import open_counts, reading_order
from cumulant.model.graph import Graph, table_sizes
from cumulant.model.typed import ALL_DIFFERENT, CLAUSE, COUNT, NOISY_OR, PARITY, SPARSE, TypedFactors
from cumulant.model.typed_graph import refusal
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs

SMALL_TABLE = 64  # entries: one table joins all its variables, but bounds and samplers do better without hidden ones
_SMALL_SPARSE = 4096  # the same for a sparse factor, whose other forms are built one at a time
_NARROW = 24  # open factors, up to which elimination will fit. Beyond, clauses are lowered for a search.
_BLOCK_BITS, _BLOCK_ENTRIES = 12, 2e7  # the most in one link of a clause, and about the most in all of them
_LONGEST_COUNTER = 4e6  # entries in all counters, beyond which the long ones count by several short moduli
_SHORT_COUNTER = 24  # states, which moduli would not make fewer
_MODULI = [(m, m + 1, m + 2) for m in range(5, 301, 2)]  # with no common factor


class Lowering(NamedTuple):
    graph: Graph  # the visible variables and the tables come first
    owners: Ints  # the posted position behind each of the other factors
    is_random: Bools  # for each variable: whether it is hidden and the visible ones do not fix it
    roundings: int


def lower(typed: TypedFactors, visible: Visible, memory: float, noisy_entries: float = 0) -> Lowering:
    """Noisy factors become tables while those have `noisy_entries` in all, the smallest first."""
    sizes = table_sizes(visible.counts, typed.scope_start, typed.scopes)
    is_table, parts = _are_tables(typed, visible, sizes, noisy_entries), Assembly(visible, memory)
    tabled, chained = typed.only(np.flatnonzero(is_table)), typed.only(np.flatnonzero(~is_table))
    parts.require(sizes[is_table].sum(), tabled)
    parts.add_whole(tabled, *tabled.tables(visible.alive))
    if len(chained):
        rank, width = _ranks(chained, visible)
        is_formula = width > _NARROW and visible.counts[chained.of_type(CLAUSE).scopes].max(initial=0) <= 2
        for kind in np.unique(chained.types).tolist():
            form = _clause_blocks if kind == CLAUSE and is_formula else _FORMS.get(kind, _noisy)
            form(parts, chained.of_type(kind), rank)
    noisy = np.flatnonzero(typed.is_noisy)
    terms = typed.states[typed.last[noisy]] + 2.0
    roundings = 4 * int((terms * np.where(is_table[noisy], typed.arity[noisy], 1)).max(initial=0))
    return Lowering(*parts.finish(), math.ceil(roundings * max(abs(typed.power), 1)))


def _table_costs(typed: TypedFactors, visible: Visible) -> Floats:
    """The entries up to which each factor is better as one table."""
    living = visible.counts[typed.scopes].astype(np.float64)
    states, squares = (ragged.reduce_rows(np.add, each, typed.scope_start) for each in (living, living**2))
    listed = np.diff(typed.number_start) / (typed.arity + 1)
    other = [9 * squares, np.maximum(states * listed * np.minimum(listed, typed.arity), _SMALL_SPARSE)]
    return np.maximum(np.select([typed.types == ALL_DIFFERENT, typed.types == SPARSE], other), SMALL_TABLE)


def _are_tables(typed: TypedFactors, visible: Visible, sizes: Floats, noisy_entries: float) -> Bools:
    is_table = sizes <= _table_costs(typed, visible)
    noisy = np.flatnonzero(typed.is_noisy & ~is_table)
    child = typed.last[noisy]
    noisy = noisy[(visible.counts[child] > 1) | ~visible.alive[visible.state_start[child]]]  # at 0, it is a product
    noisy = noisy[np.argsort(sizes[noisy], kind="stable")]
    with np.errstate(over="ignore"):
        is_table[noisy] = np.cumsum(sizes[noisy]) <= (noisy_entries if typed.power == 1 else MAX_EXPANDED_ENTRIES)
    if typed.power != 1 and not is_table[noisy].all():
        raise refusal(typed.only(noisy), sizes[noisy], "beta: a power of a noisy factor needs", "Leave beta at 1.")
    return is_table


def _ranks(chained: TypedFactors, visible: Visible) -> tuple[Longs, int]:
    """Each variable's place in the chains, and the most that are open at once. The decided ones come first."""
    graph, is_open = visible.graph, visible.counts[chained.scopes] > 1
    scope_start = np.append(graph.scope_start[:-1], len(graph.scopes) + ragged.starts(is_open)[chained.scope_start])
    scopes = np.concatenate([graph.scopes, visible.number[chained.scopes[is_open]]])
    rank = np.argsort(reading_order(scope_start, scopes, graph.variable_count))
    return np.append(rank, -1)[visible.number], int(open_counts(scope_start, scopes, rank).max(initial=0))


class _Counters(NamedTuple):
    """Chain c counts its variables that are in their marked states: up to `sizes[c] - 1`, or modulo `sizes[c]`."""

    chains: NDArray  # for each link
    variables: NDArray
    marked: NDArray
    sizes: NDArray  # for each chain
    owners: Ints


def _count(parts: Assembly, counters: _Counters, rank: Longs, typed: TypedFactors, is_cyclic: bool = False) -> Ints:
    """Returns the variables that hold the totals."""
    visible, order = parts.visible, np.lexsort((rank[counters.variables], counters.chains))
    chains, variables = counters.chains[order], counters.variables[order]
    marked = visible.position(variables, counters.marked[order])
    keys = np.stack([counters.sizes[chains], visible.counts[variables], marked], axis=1).astype(np.int64)
    parts.require((keys[:, 0] ** 2.0 * keys[:, 1]).sum(), typed)
    examples, table_of = ragged.distinct_rows(keys.ravel(), np.arange(0, keys.size + 1, 3))
    tables = []
    for size, states, state in keys[examples].tolist():
        after = np.arange(size) + (np.arange(states) == state)[:, None]
        tables.append(hard((after % size if is_cyclic else after.clip(0, size - 1))[..., None] == np.arange(size)))
    first, last = parts.add_chains(counters.owners, counters.sizes, chains, variables, tables, table_of)
    parts.add_unary(counters.owners, first, hard(ragged.spans(np.zeros_like(first), counters.sizes) == 0))
    return last


def _one_each(typed: TypedFactors, marked: NDArray, sizes: NDArray) -> _Counters:
    return _Counters(ragged.row_of(typed.scope_start), typed.scopes, marked, sizes, typed.positions)


def _parity(parts: Assembly, typed: TypedFactors, rank: Longs) -> None:
    totals = _count(parts, _one_each(typed, np.ones_like(typed.scopes), np.full(len(typed), 2)), rank, typed, True)
    parts.add_unary(typed.positions, totals, hard(typed.numbers[:, None] == [0, 1]))


def _clause(parts: Assembly, typed: TypedFactors, rank: Longs) -> None:
    totals = _count(parts, _one_each(typed, typed.numbers.astype(np.int64), np.full(len(typed), 2)), rank, typed)
    parts.add_unary(typed.positions, totals, np.tile([-np.inf, 0.0], len(typed)))


def _clause_blocks(parts: Assembly, typed: TypedFactors, rank: Longs) -> None:
    """Links that read many literals each, as a search wants: a satisfied link no longer joins its variables."""
    visible, clause_of = parts.visible, ragged.row_of(typed.scope_start)
    marked, counts = visible.position(typed.scopes, typed.numbers.astype(np.int64)), visible.counts[typed.scopes]
    is_met = ragged.reduce_rows(np.logical_or, (marked >= 0) & (counts == 1), typed.scope_start)
    slots = np.flatnonzero((marked >= 0) & ~is_met[clause_of])
    slots = slots[np.lexsort((rank[typed.scopes[slots]], clause_of[slots]))]
    lengths = np.bincount(clause_of[slots], minlength=len(typed))
    if not lengths[~is_met].all():
        raise ZeroProbability
    most = int(np.clip(math.log2(_BLOCK_ENTRIES / len(typed)), math.log2(SMALL_TABLE), _BLOCK_BITS))
    links = np.where(lengths <= most, lengths > 0, -(-lengths // (most - 2)))
    link_start, within = ragged.starts(links), ragged.spans(np.zeros(len(typed), np.int64), lengths)
    link_of = link_start[clause_of[slots]] + within * links[clause_of[slots]] // lengths[clause_of[slots]]
    slots = slots[np.lexsort((marked[slots], link_of))]  # by sign, so that few tables are distinct
    joins = np.delete(np.arange(link_start[-1]), link_start[1:][links > 0] - 1)  # the links that another follows
    hidden = parts.add_variables(np.full(len(joins), 2))
    # The hidden variable before a link is one more literal, and the one after it says whether any is met.
    members = np.concatenate([visible.number[typed.scopes[slots]], hidden, hidden])
    signs = np.concatenate([marked[slots], np.ones(len(joins), np.int64), np.full(len(joins), 2)])
    start, order = ragged.group_by(np.concatenate([link_of, joins + 1, joins]).astype(np.int32), link_start[-1])
    examples, table_of = ragged.distinct_rows(signs[order], start)
    parts.require(np.exp2(np.diff(start)).sum() / 4, typed)
    tables = []
    for link in examples.tolist():
        own = signs[order[start[link] : start[link + 1]]]
        is_true = np.ones([2] * int((own < 2).sum()), np.bool_)
        is_true[tuple(1 - own[own < 2])] = False
        tables.append(hard(is_true[..., None] == [False, True] if own[-1] == 2 else is_true))
    parts.add_ragged(np.repeat(typed.positions, links), np.diff(start), members[order], tables, table_of)


def _cardinality(parts: Assembly, typed: TypedFactors, rank: Longs) -> None:
    """Count those on, or those off, only as far as the values still change."""
    values, start = typed.numbers, typed.number_start
    factor_of, ons = ragged.row_of(start), ragged.spans(np.zeros(len(typed), np.int64), typed.arity + 1)
    upwards, downwards = (
        2 + ragged.reduce_rows(np.maximum, np.where(values != values[end][factor_of], counts, -1), start)
        for end, counts in ((start[1:] - 1, ons), (start[:-1], typed.arity[factor_of] - ons))
    )
    is_up, sizes = upwards <= downwards, np.minimum(upwards, downwards)
    is_long = sizes > _SHORT_COUNTER
    is_long &= (2.0 * typed.arity * sizes**2)[is_long].sum() > _LONGEST_COUNTER
    short = typed.only(np.flatnonzero(~is_long))
    is_up, sizes = is_up[~is_long], sizes[~is_long]
    totals = _count(parts, _one_each(short, np.repeat(is_up, short.arity).astype(np.int64), sizes), rank, typed)
    counts = ragged.spans(np.zeros(len(short), np.int64), sizes)
    ons = np.where(np.repeat(is_up, sizes), counts, np.repeat(short.arity, sizes) - counts)
    parts.add_unary(short.positions, totals, short.numbers[np.repeat(short.number_start[:-1], sizes) + ons])
    for k in np.flatnonzero(is_long).tolist():  # by the Chinese remainder theorem
        scope, owner = typed.scope(k), typed.positions[k : k + 1]
        moduli = np.array(next(each for each in _MODULI if math.prod(each) > len(scope)))
        chains, variables = np.repeat(np.arange(len(moduli)), len(scope)), np.tile(scope, len(moduli))
        counters = _Counters(chains, variables, np.ones_like(variables), moduli, owner.repeat(len(moduli)))
        totals, table = _count(parts, counters, rank, typed, True), np.full(moduli, -np.inf)
        table[tuple(np.arange(len(scope) + 1) % moduli[:, None])] = values[start[k] : start[k + 1]]
        parts.add(owner, totals[None], [table])


def _all_different(parts: Assembly, typed: TypedFactors, rank: Longs) -> None:
    """A chain for each position, which at most one variable takes. Where there are none to spare, exactly one does."""
    slots, marked = parts.visible.living(typed.scopes)
    width = int(marked.max()) + 1
    keys, chains = np.unique(
        ragged.row_of(typed.scope_start)[slots].astype(np.int64) * width + marked, return_inverse=True
    )
    spare = np.bincount(keys // width) - typed.arity
    if spare.min() < 0:
        raise ZeroProbability
    counters = _Counters(chains, typed.scopes[slots], marked, np.full(len(keys), 3), typed.positions[keys // width])
    ends = np.where(spare[keys // width, None] > 0, [0.0, 0.0, -np.inf], [-np.inf, 0.0, -np.inf])
    parts.add_unary(counters.owners, _count(parts, counters, rank, typed), ends)


def _powered(chances: NDArray, power: float) -> NDArray:
    with np.errstate(divide="ignore"):
        logs = np.log(chances)
    return logs if power == 1 else np.multiply(logs, power, out=logs, where=chances > 0)


def _noisy(parts: Assembly, every: TypedFactors, rank: Longs) -> None:
    """a_i is the highest draw so far. A parent that is decided and draws only 0 is left out."""
    visible = parts.visible
    for width in np.unique(every.states[every.last]).tolist():
        typed = every.only(np.flatnonzero(every.states[every.last] == width))
        slots, (rows, first_row, leaks) = (
            np.delete(np.arange(len(typed.scopes)), typed.scope_start[1:] - 1),
            draws(typed, width),
        )
        chains, parents, first_row = ragged.row_of(typed.scope_start)[slots], typed.scopes[slots], first_row[slots]
        lowest = rows[first_row + visible.lowest[parents], 1:]
        order = np.flatnonzero((visible.counts[parents] > 1) | lowest.any(axis=1))
        order = order[np.lexsort((rank[parents[order]], chains[order]))]
        parts.require(visible.counts[parents[order]].sum() * float(width) ** 2, typed)
        links, states = visible.living(parents[order])
        drawn = rows[first_row[order][links] + states]
        higher, same, start = (_powered(each, typed.power) for each in (drawn, drawn.cumsum(axis=1), rows[leaks]))
        moves = np.full((len(drawn), width, width), -np.inf)
        for level in range(width):
            moves[:, level, level], moves[:, level, level + 1 :] = same[:, level], higher[:, level + 1 :]
        sizes, owners = np.full(len(typed), width), typed.positions
        first, last = parts.add_chains(owners, sizes, chains[order], parents[order], [moves], None, is_random=True)
        parts.add_unary(owners, first, start)
        same = hard(visible.living(typed.last)[1][:, None] == np.arange(width))
        parts.add(owners, np.stack([visible.number[typed.last], last], axis=1), [same])


def draws(typed: TypedFactors, width: int) -> tuple[NDArray, Longs, Longs]:
    """Noisy factors of one type as the rows of `noisy_max`, with each parent's first row and each factor's leak."""
    sizes = typed.states[typed.scopes]
    sizes[typed.scope_start[1:] - 1] = 1  # for the next factor's leak
    first_row, rows = 1 + ragged.starts(sizes), typed.numbers
    if typed.types[0] == NOISY_OR:
        rows = np.stack([np.ones_like(rows), np.zeros_like(rows), 1 - typed.posted, typed.posted], axis=1)
        rows = np.delete(rows.reshape(-1, 2), 2 * typed.number_start[:-1], axis=0)
    return rows.reshape(-1, width), first_row[:-1], first_row[typed.scope_start[:-1]] - 1


_FORMS = {PARITY: _parity, CLAUSE: _clause, COUNT: _cardinality, ALL_DIFFERENT: _all_different, SPARSE: tries.lower}
