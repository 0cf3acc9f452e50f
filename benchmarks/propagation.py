"""Belief propagation against PGMax and plain NumPy, in one run.

    python -m benchmarks.propagation PYTHON_WITH_PGMAX [--only REGEX] [--shrink 3]

"sweep" cases compare the time of one sweep. "residual" cases compare the time until no log-message would change by
more than 1e-4: ours includes set-up, and PGMax's leaves out building and compiling, and is the better of no damping
and its default. "numpy" is forty sweeps over a shuffled grid, set-up included on both sides.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import cumulant
from benchmarks import generated
from cumulant.methods.bethe import solver as bethe
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import in_parallel
from cumulant.propagation.choice import make_engine
from cumulant.solving import machine
from cumulant.solving.options import Options
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance, Task

RESIDUAL = 1e-4
THREADS = machine.cores()
SPIN_PRODUCT = np.array([[1.0, -1.0], [-1.0, 1.0]])


def lattice(side):
    sites = np.arange(side * side).reshape(side, side)
    return np.stack([np.append(sites[:, :-1], sites[:-1]), np.append(sites[:, 1:], sites[1:])], axis=1)


def random_scopes(random, variables, count, arity):
    gaps = random.integers(1, variables // arity, (count, arity))
    scopes = (random.integers(variables, size=(count, 1)) + gaps.cumsum(axis=1)) % variables
    return random.permutation(np.unique(np.sort(scopes, axis=1), axis=0))  # PGMax refuses a repeated scope


def spins(random, edges):
    fields = random.uniform(-1, 1, edges.max() + 1)
    return np.outer(fields, [-1, 1]), edges, SPIN_PRODUCT[None], random.uniform(-0.5, 0.5, len(edges))


def own_tables(random, scopes, states):
    tables = random.uniform(-1, 1, (len(scopes), *[states] * scopes.shape[1]))
    return random.uniform(-1, 1, (scopes.max() + 1, states)), scopes, tables, np.ones(len(scopes))


def potts(random, edges):
    return random.normal(size=(edges.max() + 1, 16)), edges, np.eye(16)[None], np.ones(len(edges))


# From a generator and a divisor of the side: unary terms, scopes, one table or one for each factor, and weights.
CASES = {
    "sweep: 300x300, 2 states": lambda random, k: spins(random, lattice(300 // k)),
    "sweep: 100x100, 16 states": lambda random, k: own_tables(random, lattice(100 // k), 16),
    "residual: 1000x1000 Ising": lambda random, k: spins(random, lattice(1000 // k)),
    "residual: 300x300 Potts": lambda random, k: potts(random, lattice(300 // k)),
    "residual: sparse graph": lambda random, k: spins(
        random, random_scopes(random, 200_000 // k**2, 400_000 // k**2, 2)
    ),
    "residual: triples": lambda random, k: own_tables(
        random, random_scopes(random, 10**5 // k**2, 10**5 // k**2, 3), 2
    ),
}


def as_graph(unary, scopes, tables, weights):
    return Graph(
        states=np.full(len(unary), unary.shape[1], np.int32),
        unary=unary.ravel(),
        scope_start=np.arange(len(scopes) + 1) * scopes.shape[1],
        scopes=scopes.astype(np.int32).ravel(),
        table_of=np.arange(len(scopes), dtype=np.int32) % len(tables),
        weights=weights,
        table_start=np.arange(len(tables) + 1) * tables[0].size,
        tables=tables.ravel(),
    )


def fastest(work, repeats=3):
    """The least time, and the result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result


def memory_bandwidth():
    """Bytes read and written in a second, by a copy on every core."""
    buffers = np.ones((THREADS, 2, 2**24))
    seconds, _ = fastest(lambda: in_parallel(lambda thread: np.copyto(*buffers[thread]), THREADS))
    return buffers.nbytes / seconds


def one_sweep(graph):
    """Its seconds, and the least that it can move: the messages and beliefs in and out, the scopes and tables in."""
    engine = make_engine(Task(graph, allowance=Allowance(threads=THREADS)))
    finish(engine.build(None))
    seconds, _ = fastest(lambda: finish(engine.sweep(1.0)), 10)
    changed = engine.messages.nbytes + engine.log_beliefs.nbytes
    return seconds, 2 * changed + graph.scopes.nbytes + max(graph.tables.nbytes, graph.weights.nbytes)


def converge(graph):
    *_, last = bethe.solve(Task(graph, Options(tolerance=RESIDUAL), Allowance(threads=THREADS)))
    return last.iterations, last.beliefs().variables


def run_pgmax(python, arrays):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "model.npz"), *arrays)
        command = [python, Path(__file__).with_name("propagation_pgmax.py"), folder, str(RESIDUAL)]
        figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return figures, np.load(Path(folder, "beliefs.npy")).ravel()


def against_pgmax(name, arrays, python, bandwidth):
    graph = as_graph(*arrays)
    peer, peer_beliefs = run_pgmax(python, arrays)
    sweep, traffic = one_sweep(graph)
    seconds, (sweeps, beliefs) = fastest(lambda: converge(graph))
    if name.startswith("sweep"):
        ratio, each = peer["sweep"] / sweep, 1e9 / len(graph.scopes)
        figures = f"{sweep * each:.1f} against {peer['sweep'] * each:.1f} ns a message"
    else:
        ratio = peer["seconds"] / seconds
        figures = f"{seconds:.3f} s ({sweeps} sweeps) against {peer['seconds']:.2f} s ({peer['sweeps']})"
    print(
        f"{name:28}{ratio:6.1f}x  {figures}; {traffic / sweep / bandwidth:.0%} of memory bandwidth;"
        f" beliefs differ by {np.abs(beliefs - peer_beliefs).max():.0e}",
        flush=True,
    )
    return ratio


def numpy_sweeps(fields, edges, couplings, sweeps):
    """One number a message, through tanh: the fastest plain form, though inaccurate at strong couplings."""
    ends, strength = np.ascontiguousarray(edges.T), np.tanh(couplings)
    messages, totals = np.zeros(ends.shape), fields
    for _ in range(sweeps):
        messages = np.arctanh(strength * np.tanh(totals[ends] - messages)[::-1])
        totals = fields + np.bincount(ends.ravel(), messages.ravel(), len(fields))
    return (1 + np.tanh(totals)) / 2


def against_numpy(side):
    random = np.random.default_rng(0)
    edges = random.permutation(generated.grid_edges(side, side, random))
    arrays = {"fields": random.uniform(-1, 1, side**2), "edges": edges, "couplings": random.uniform(-1, 1, len(edges))}
    method = {"name": "bethe", "max_iterations": 40, "tolerance": 0}

    def ours():
        model = cumulant.ising(scale="log", domain="spin", **arrays)
        return cumulant.infer(model, method=method, outputs=["belief_arrays"], budget=cumulant.Budget(seconds=100))

    seconds, _ = fastest(ours)
    plain, _ = fastest(lambda: numpy_sweeps(**arrays, sweeps=40))
    print(f"{f'numpy: {side}x{side} shuffled':28}{plain / seconds:6.1f}x  {seconds:.2f} s against {plain:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer_python")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--shrink", type=int, default=1, help="divide each side by this, for a quick look")
    options = parser.parse_args()
    bandwidth, ratios = memory_bandwidth(), {}
    print(f"{THREADS} threads, {bandwidth / 1e9:.0f} GB/s")
    for name, make in CASES.items():
        if re.search(options.only, name):
            arrays = make(np.random.default_rng(0), options.shrink)
            ratios[name] = against_pgmax(name, arrays, options.peer_python, bandwidth)
    if converged := [ratio for name, ratio in ratios.items() if name.startswith("residual")]:
        print(f"{'residual: geometric mean':28}{statistics.geometric_mean(converged):6.1f}x")
    if re.search(options.only, "numpy"):
        against_numpy(1000 // options.shrink)


if __name__ == "__main__":
    main()
