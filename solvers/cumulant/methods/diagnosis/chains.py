"""Noisy-OR findings that are written as chains of small tables, as competition files have them.

Each chain takes its causes in an order of its own, which makes the graph wide. The order does not change Z, so a
chain can be read back as one effect with all its causes.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cumulant.exact.trellis.trellis import Edges
from cumulant.methods.diagnosis import solver
from cumulant.methods.diagnosis.network import Effects, Network
from cumulant.model.graph import Graph
from cumulant.numerics import ragged
from cumulant.numerics.kernels import FloatRows, Floats, Ints
from cumulant.solving.steps import Step, Steps, Task

_MOST_PARENTS = 6  # of one table in a chain
_LONGEST_COPYING = 8  # gates in a row that evidence has left with one parent
_MOST_SLOTS = 1_000_000
_MISFIT = 1e-5  # of a log-weight, up to which a table counts as a noisy-OR written with few digits
_EXACT_MISFIT = 1e-8  # of them all, up to which the answer counts as exact


def applies(task: Task) -> bool:
    graph = task.graph
    is_small = 0 < len(graph.scopes) <= _MOST_SLOTS and graph.arity.max() <= _MOST_PARENTS + 1
    return bool(is_small and graph.is_binary and graph.has_zeros and not graph.is_pairwise)


def solve(task: Task) -> Steps:
    """Log Z alone, as the links' beliefs depend on the order."""
    if (found := read(task.graph)) is None:
        return
    (network, misfit), alone = found, replace(task, wants="log_z")
    for step in solver.exactly(network, alone):
        is_exact = step.exact and misfit <= _EXACT_MISFIT
        yield replace(
            step, lower=step.lower - misfit, upper=step.upper + misfit, exact=is_exact,
            error=misfit if step.exact else None, converged=is_exact and task.wants == "log_z",
        )  # fmt: skip
        if step.exact:
            return
    with closing(solver.bounded(network, alone)) as steps:
        for step in steps:
            yield Step(step.method, step.lower - misfit, step.upper + misfit, step.estimate, error=step.error)


def read(graph: Graph) -> tuple[Network, float] | None:
    """The network, if that is all there is to the graph, and how far its log Z may be from the graph's."""
    if (gates := _gates(graph)) is None:
        return None
    child_slots, drops, leaks, misfit = gates
    count, owner, has_child = graph.variable_count, ragged.row_of(graph.scope_start), child_slots >= 0
    children, gate_of = graph.scopes[child_slots[has_child]], np.full(count, -1)
    gate_of[children] = np.flatnonzero(has_child)
    is_parent = np.ones(len(graph.scopes), np.bool_)
    is_parent[child_slots[has_child]] = False
    is_link = is_parent & (gate_of[graph.scopes] >= 0)
    links, logs = graph.scopes[is_link], graph.unary.reshape(-1, 2)
    # Each gate has its own child, which at most one other reads, and passes on for certain.
    if (
        len(np.unique(children)) < len(children)
        or len(np.unique(links)) < len(links)
        or (drops[is_link] > -np.inf).any()
    ):
        return None
    if (logs[links, 0] != logs[links, 1]).any() or (logs[children, 0] > logs[children, 1]).any():
        return None
    if (last := _last_gates(gate_of[links], owner[is_link], len(leaks))) is None:
        return None
    ends, effect_of = np.unique(last, return_inverse=True)
    hints = np.full(len(leaks), -np.inf)  # the log-odds against each finding, from the evidence
    hints[has_child] = logs[children, 0] - logs[children, 1]
    leaks = np.bincount(effect_of, leaks, len(ends)) - _log_complement(hints[ends])
    is_present = leaks < np.inf  # the others are not observed
    causes, is_edge = np.flatnonzero(gate_of < 0), is_parent & ~is_link & is_present[effect_of[owner]] & (drops < 0)
    rows, columns = (
        (np.cumsum(is_present) - 1)[effect_of[owner[is_edge]]],
        np.searchsorted(causes, graph.scopes[is_edge]),
    )
    present = Effects(_edges(rows, columns, drops[is_edge], len(causes)), leaks[is_present])
    sums = np.logaddexp(logs[causes, 0], logs[causes, 1])
    terms, nobody = np.concatenate([[graph.constant], sums, logs[children, 1]]), np.empty(0, np.int32)
    unobserved = Effects(Edges(nobody, nobody, np.empty(0)), np.empty(0))
    network = Network(
        logs[causes] - sums[:, None], present, unobserved, float(terms.sum()), causes, nobody,
        graph.magnitude + float(np.abs(terms).sum()), 64 + int(np.bincount(effect_of[owner]).max()),
    )  # fmt: skip
    return network, misfit


def _log_complement(logs: Floats) -> Floats:
    """log(1 − p), to within a few roundings of its own size."""
    with np.errstate(divide="ignore"):
        return np.where(logs < -0.7, np.log1p(-np.exp(logs)), np.log(-np.expm1(logs)))


def _gates(graph: Graph) -> tuple[NDArray, Floats, Floats, float] | None:
    """Each factor's child's slot, or -1 if that was observed present; each slot's log(1 − strength); each factor's
    leak; and the sum of the misfits."""
    child_slots, drops, entries = np.full(graph.factor_count, -1), np.zeros(len(graph.scopes)), graph.entries()
    leaks, misfits = np.zeros(graph.factor_count), np.full(graph.factor_count, np.inf)
    for shape, factors, _ in graph.shape_groups():
        tables = entries[ragged.positions(graph.entry_start, factors)].reshape(len(factors), *shape)
        for axis in range(len(shape) + 1):
            if axis < len(shape):
                rows = np.moveaxis(tables, axis + 1, 1).reshape(len(factors), 2, -1)
                leak, own, misfit = _as_gate(rows[:, 0], rows)
            else:
                rows = tables.reshape(len(factors), 1, -1)
                leak, own, misfit = _as_gate(_log_complement(np.minimum(rows[:, 0], 0.0)), rows)
            fits = (misfit <= _MISFIT) & (misfits[factors] == np.inf)
            chosen, first = factors[fits], graph.scope_start[factors[fits]]
            child_slots[chosen] = first + axis if axis < len(shape) else -1
            leaks[chosen], misfits[chosen] = leak[fits], misfit[fits]
            drops[first[:, None] + np.flatnonzero(np.arange(len(shape)) != axis)] = own[fits]
    if misfits.max() == np.inf:
        return None
    _turn_copies(graph, child_slots, drops, leaks)
    return child_slots, drops, leaks, 1.01 * float(misfits.sum())


def _as_gate(absent: FloatRows, rows: NDArray) -> tuple[Floats, FloatRows, Floats]:
    """The noisy-OR that these chances of absence suggest, and its largest error in `rows`, which end with presence."""
    parents = rows.shape[2].bit_length() - 1
    is_on = (np.arange(2**parents)[:, None] >> np.arange(parents - 1, -1, -1) & 1).astype(np.bool_)
    with np.errstate(invalid="ignore"):
        quiet = np.minimum(absent[:, 0], 0.0)
        drops = np.minimum(absent[:, 1 << np.arange(parents - 1, -1, -1)] - quiet[:, None], 0.0)
        drops[quiet == -np.inf] = 0.0
        off = quiet[:, None] + np.where(is_on, drops[:, None, :], 0.0).sum(axis=2)
        ideal = np.stack([off, _log_complement(off)], axis=1)[:, -rows.shape[1] :]
        errors = np.abs(ideal - rows) + 16 * np.spacing(np.abs(ideal) + 1)
    return -quiet, drops, np.where((ideal == -np.inf) & (rows == -np.inf), 0.0, errors).max(axis=(1, 2))


def _turn_copies(graph: Graph, child_slots: NDArray, drops: Floats, leaks: Floats) -> None:
    """A gate that copies its one parent reads the same both ways. Its parent is a cause, or another gate's child."""
    first = graph.scope_start[:-1]
    is_copy = (graph.arity == 2) & (child_slots == first) & (leaks == 0) & (drops[first + 1] == -np.inf)
    is_settled = (graph.unary[::2] > graph.unary[1::2]) | (
        np.bincount(graph.scopes, minlength=graph.variable_count) > 2
    )
    is_settled[graph.scopes[child_slots[~is_copy & (child_slots >= 0)]]] = True
    waiting = np.flatnonzero(is_copy)
    for _ in range(_LONGEST_COPYING):
        ends = is_settled[graph.scopes[first[waiting, None] + np.arange(2)]]
        turned = waiting[ends[:, 0] & ~ends[:, 1]]
        child_slots[turned], drops[first[turned]] = first[turned] + 1, -np.inf
        is_settled[graph.scopes[child_slots[waiting[ends.any(axis=1)]]]] = True
        waiting = waiting[~ends.any(axis=1)]


def _last_gates(sources: NDArray, targets: NDArray, count: int) -> NDArray | None:
    """Where each gate's chain ends. None if one is a cycle."""
    following = np.arange(count)
    following[sources] = targets
    for _ in range(count.bit_length()):
        following = following[following]
    return None if np.isin(following, sources).any() else following


def _edges(rows: NDArray, columns: NDArray, drops: Floats, count: int) -> Edges:
    """A cause that comes twice in a chain has one edge."""
    pairs, pair_of = np.unique(rows * count + columns, return_inverse=True)
    ends: list[Ints] = [part.astype(np.int32) for part in np.divmod(pairs, max(count, 1))]
    return Edges(ends[0], ends[1], -np.expm1(np.bincount(pair_of, drops, len(pairs)).astype(np.float64)))
