"""Annealed importance sampling as it is usually written: uniform starts, evenly spaced β, a Gibbs sweep at each."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from cumulant.model.graph import Graph
from cumulant.solving.incumbent import scope_strides

CHAINS = 32
PENALTY = 15.0  # stands in for a zero until the last sweep is done


@numba.njit(nogil=True, fastmath=True)
def _spins(fields, start, neighbours, couplings, sweeps, random):
    x, heat = random.integers(0, 2, len(fields)), 0.0
    for sweep in range(1, sweeps + 1):
        for v in range(len(x)):
            field = fields[v]
            for k in range(start[v], start[v + 1]):
                field += couplings[k] * x[neighbours[k]]
            new = random.random() * (1 + math.exp(-field * sweep / sweeps)) < 1
            heat += (new - x[v]) * field * sweep / sweeps
            x[v] = new
    return x, heat


@numba.njit(nogil=True, fastmath=True)
def _tables(state_start, unary, start, factors, strides, first_entries, weights, tables, sweeps, random):
    """The sweep at β = 0 draws the start."""
    x, entries, heat = np.zeros(len(start) - 1, np.int64), first_entries.copy(), 0.0
    scores, running = np.empty((2, np.diff(state_start).max()))
    for sweep in range(sweeps + 1):
        for v in range(len(x)):
            count, beta, total, new = state_start[v + 1] - state_start[v], sweep / sweeps, 0.0, 0
            for a in range(count):
                scores[a] = unary[state_start[v] + a]
            for k in range(start[v], start[v + 1]):
                entry, weight = entries[factors[k]] - x[v] * strides[k], weights[factors[k]]
                for a in range(count):
                    scores[a] += weight * tables[entry + a * strides[k]]
            peak = scores[:count].max()
            for a in range(count):
                total += math.exp(beta * (scores[a] - peak))
                running[a] = total
            target = random.random() * total
            while running[new] < target:
                new += 1
            heat += beta * (scores[new] - scores[x[v]])
            for k in range(start[v], start[v + 1] * (new != x[v])):
                entries[factors[k]] += (new - x[v]) * strides[k]
            x[v] = new
    return x, heat


def log_z(graph: Graph, seconds: float, threads: int, seed: int) -> float:
    """Of a conditioned graph. Setting up, and timing a sweep, are free."""
    start, slots, factors = graph.incidence
    if graph.is_binary and graph.is_pairwise and not graph.has_zeros:
        entries, fields = graph.entries().reshape(-1, 4), graph.unary[1::2] - graph.unary[::2]
        fields += np.bincount(graph.scopes, (entries[:, [2, 1]] - entries[:, :1]).ravel(), len(fields))
        anneal, arrays = _spins, (fields, start, graph.scopes[slots ^ 1], (entries @ [1, -1, -1, 1])[factors])
    else:
        soft, strides = np.where(graph.tables > -np.inf, graph.tables, -PENALTY), scope_strides(graph)[slots]
        first = graph.table_start[graph.table_of]
        anneal, arrays = _tables, (graph.state_start, graph.unary, start, factors, strides, first, graph.weights, soft)
    anneal(*arrays, 1, random := np.random.default_rng(seed))
    began = time.thread_time()
    anneal(*arrays, 50, random)
    sweeps = math.ceil(seconds * threads / CHAINS / ((time.thread_time() - began) / 50))
    with ThreadPoolExecutor(threads) as pool:
        rows, heats = zip(*pool.map(lambda own: anneal(*arrays, sweeps, own), random.spawn(CHAINS)), strict=True)
    # Summing by parts, Σ Δβ · log w is the last log w less Σ β · Δ log w.
    return float(
        np.logaddexp.reduce(graph.log_weights(np.array(rows)) - heats) + np.log(graph.states).sum() - np.log(CHAINS)
    )
