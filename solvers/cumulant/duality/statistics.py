"""Every kind of model as an exponential family, w(x) = exp(θ·T(x)).

A statistic is a weighted sum of the indicators of a graph's slots, so one sparse matrix takes θ to log-weights, and
its transpose takes beliefs to means. Here θ is always on the log scale, with -inf at an impossible entry.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cumulant.errors import TooLarge
from cumulant.model import scales, slots
from cumulant.model.conditioning import Conditioned, surviving_entries
from cumulant.model.graph import Beliefs
from cumulant.model.model import Model
from cumulant.numerics import ragged
from cumulant.numerics.kernels import Bools, Floats, Ints, Longs

BYTES_PER_SLOT = 80  # while the matrix is being made
_LARGEST_EXPONENT = 700
_VALUES = {"spin": np.array([-1.0, 1.0]), "binary": np.array([0.0, 1.0])}


def parameters(model: Model) -> Floats:
    """The model's own θ."""
    graph = model.graph
    if model.statistics is not None:
        return scales.sign(model.scale) * model.statistics.theta
    if model.kind == "ising":
        return np.concatenate([graph.unary[1::2], graph.weights])
    if model.lists_factors:
        return graph.entries()
    return np.concatenate([graph.unary, graph.tables[: slots.statistic_count(model) - len(graph.unary)]])


def on_scale(model: Model, theta: Floats) -> Floats:
    """θ as the model's scale writes it."""
    if model.scale != "potential":
        return scales.sign(model.scale) * theta + 0.0
    if np.abs(theta).max(initial=0, where=theta > -np.inf) > _LARGEST_EXPONENT:
        raise TooLarge(
            'model.scale: the parameters found do not fit in a potential. Send the model on the scale "log".'
        )
    return np.exp(theta)


def with_parameters(model: Model, theta: Floats) -> Model:
    """The member of the model's family with these parameters."""
    graph, statistics, written = model.graph, model.statistics, on_scale(model, theta)
    if statistics is not None:
        graph = replace(graph, weights=theta[statistics.of_factor])
        statistics = replace(statistics, theta=written)
    elif model.domain is not None:
        fields, couplings = np.split(theta, [graph.variable_count])
        graph = replace(graph, unary=np.outer(fields, _VALUES[model.domain]).ravel(), weights=couplings)
    elif model.lists_factors:
        graph = graph.with_entries(graph.unary, theta)
    else:
        unary, tables = np.split(theta, [len(graph.unary)])
        graph = replace(graph, unary=unary, tables=np.concatenate([tables, graph.tables[len(tables) :]]))
        if graph.has_zeros and not graph.weights.all():  # a weight of 0 removes its edge, zeros and all
            size = int(graph.states[0]) ** 2
            table_of = np.where(graph.weights == 0, np.int32(len(tables) // size), graph.table_of)
            tables = np.append(tables, np.zeros(size))
            graph = replace(graph, table_of=table_of, table_start=np.arange(0, len(tables) + 1, size), tables=tables)
    kind = "factor_graph" if model.lists_factors else model.kind  # a network's rows need no longer sum to 1
    result = replace(model, kind=kind, graph=graph, statistics=statistics, warnings=())
    if model.scale != "potential":
        return result
    unary, tables = np.split(written, [len(graph.unary) if model.kind == "pairwise" else 0])
    return replace(result, unary_potentials=unary if len(unary) else None, table_potentials=tables)


def keeping_zeros(model: Model, theta: Floats) -> Floats:
    """`theta`, with the model's impossible entries."""
    return np.where(parameters(model) > -np.inf, theta, -np.inf)


def matrix(model: Model) -> sparse.csr_array:
    """What each slot of the model's graph adds to each statistic."""
    graph, total = model.graph, slots.statistic_count(model)
    states, factor_of = len(graph.unary), ragged.row_of(graph.entry_start)
    rows = np.arange(slots.count(graph))
    statistic: np.ndarray
    if model.statistics is not None:
        rows, statistic = rows[states:], model.statistics.of_factor[factor_of]
        value = graph.tables[ragged.positions(graph.table_start, graph.table_of)]
    elif model.domain is not None:
        x = _VALUES[model.domain]
        statistic = np.concatenate([rows[:states] // 2, graph.variable_count + factor_of])
        value = np.concatenate([np.tile(x, graph.variable_count), np.tile(np.outer(x, x).ravel(), graph.factor_count)])
    elif model.lists_factors:
        rows, statistic, value = rows[states:], np.arange(total), np.ones(total)
    else:
        statistic = np.concatenate([rows[:states], states + (rows[states:] - states) % max(total - states, 1)])
        value = np.concatenate([np.ones(states), graph.weights[factor_of]])
    used = value != 0
    return sparse.csr_array((value[used], (rows[used], statistic[used])), shape=(slots.count(graph), total))


def means(model: Model, beliefs: Beliefs) -> Floats:
    """Without `matrix` where that can be done: it takes ten times the beliefs' memory, and cannot be paused."""
    assert beliefs.factors is not None
    if model.domain is not None:
        x = _VALUES[model.domain]
        products = beliefs.factors.reshape(-1, 4) @ np.outer(x, x).ravel()
        return np.concatenate([beliefs.variables.reshape(-1, 2) @ x, products])
    if model.statistics is not None:
        return np.concatenate([beliefs.variables, beliefs.factors]) @ matrix(model)
    if model.kind != "pairwise":
        return beliefs.factors
    tables, weights = beliefs.factors.reshape(-1, int(model.graph.states[0]) ** 2), model.graph.weights
    return np.append(beliefs.variables, weights @ tables if model.shared_table else weights[:, None] * tables)


def conditioned_matrix(model: Model, conditioned: Conditioned) -> tuple[sparse.csr_array, Floats]:
    """`matrix` for the slots of a graph conditioned with `keep_idle`, and what the decided variables add to T."""
    source, graph, alive = conditioned.source, conditioned.graph, conditioned.alive
    whole = matrix(model)
    if graph.states is source.states:
        return whole, np.zeros(whole.shape[1])
    constant = slots.count(graph)  # one more slot, which every joint state has
    state_target = np.full(len(alive), constant)
    state_target[conditioned.source_states()] = np.arange(len(graph.unary))

    # A factor's surviving entries become its own slots, or those of its one undecided variable, or the constant.
    counts = ragged.reduce_rows(np.add, alive, source.state_start).astype(np.int64)
    sizes = ragged.reduce_rows(np.multiply, counts[source.scopes], source.scope_start, 1)
    variable_target = np.full(source.variable_count, constant)
    variable_target[conditioned.variables] = graph.state_start[:-1]
    first = ragged.reduce_rows(np.minimum, variable_target[source.scopes], source.scope_start, constant)
    first[conditioned.factors] = len(graph.unary) + graph.entry_start[:-1]
    every = np.arange(source.factor_count, dtype=np.int32)
    entries = surviving_entries(source, alive, every, int(sizes.sum())) + np.repeat(source.entry_start[:-1], sizes)

    origins = np.concatenate([np.flatnonzero(alive), len(alive) + entries])
    targets = np.concatenate([state_target[alive], ragged.spans(first, sizes)])
    fold = sparse.csr_array((np.ones(len(origins)), (targets, origins)), shape=(constant + 1, whole.shape[0]))
    folded = fold @ whole
    return folded[:-1], folded[-1:].toarray()[0]


def terms(columns: sparse.csr_array, table_start: Longs) -> tuple[sparse.csr_array, Ints, Ints]:
    """Each row of `columns` cut into its parts in each table: the parts, their rows and their tables."""
    row, table = ragged.row_of(columns.indptr), ragged.row_of(table_start)[columns.indices]
    first = np.flatnonzero((np.diff(row, prepend=-1) != 0) | (np.diff(table, prepend=-1) != 0))
    parts = (columns.data, columns.indices, np.append(first, columns.nnz))
    return sparse.csr_array(parts, shape=(len(first), columns.shape[1])), row[first], table[first]


def unseen_slot(model: Model, columns: sparse.csr_array, seen: Bools) -> int | None:
    """A slot that no row takes, and whose absence puts the rows' means on the boundary if every state is possible.

    `columns` is the transpose of `matrix`. It looks only at single tables and single statistics.
    """
    if model.kind == "ising" and not seen.all():
        return int(seen.argmin())
    start = slots.table_start(model.graph)
    parts, statistic, table = terms(columns, start)
    sparse_part = np.diff(parts.indptr) < np.diff(start)[table]  # it is 0 at some of its table's slots
    seen_in_table = ragged.reduce_rows(np.add, seen, start)[table]
    seen_here = seen[parts.indices]
    seen_elsewhere = seen_in_table > ragged.reduce_rows(np.add, seen_here, parts.indptr)
    for values in (parts.data, -parts.data):
        highest = ragged.reduce_rows(np.maximum, values, parts.indptr)
        highest = np.where(sparse_part, np.maximum(highest, 0), highest)
        below = values < np.repeat(highest, np.diff(parts.indptr))
        falls_short = ragged.reduce_rows(np.logical_or, below & seen_here, parts.indptr) | seen_elsewhere & (
            highest > 0
        )
        varies = ragged.reduce_rows(np.logical_or, below, parts.indptr) | sparse_part & (highest > 0)
        for part in np.flatnonzero(varies & (np.bincount(statistic, falls_short)[statistic] == 0))[:1]:
            own = np.arange(start[table[part]], start[table[part] + 1])
            return int(own[~seen[own]][0])
    return None
