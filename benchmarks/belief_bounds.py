"""The width of proved bounds on marginals: at the centre of a lattice, and averaged over all of it.

python -m benchmarks.belief_bounds
"""

import time

import numpy as np

import cumulant
from cumulant.belief_bounds.marginals import bound_marginals
from cumulant.model.conditioning import condition
from cumulant.solving.driver import Driver
from tests.enumeration import grid_edges

SEEDS = 5


def spin_glass(side, field, rng):
    edges = grid_edges(side, side)
    fields, couplings = rng.uniform(-field, field, side**2), rng.uniform(-0.7, 0.7, len(edges))
    return cumulant.ising(fields=fields, edges=edges, couplings=couplings, scale="log", domain="spin")


def potts(side, coupling, rng):
    unary = rng.normal(size=(side**2, 8))
    return cumulant.pairwise(unary=unary, edges=grid_edges(side, side), pairwise=coupling * np.eye(8), scale="log")


def mean_width(model, variables, seconds):
    """And the time taken, set-up included."""
    began, driver = time.perf_counter(), Driver(cumulant.Budget(seconds))
    graph = condition(model.graph).graph
    for lower, upper in bound_marginals(graph, np.array(variables, np.int32), driver.allowance()):  # noqa: B007
        if driver.interruption():
            break
    return (upper - lower).reshape(graph.variable_count, -1)[variables].max(axis=1).mean(), time.perf_counter() - began


def main():
    for build in (spin_glass, potts):  # loads the kernels
        mean_width(build(2, 1, np.random.default_rng(0)), [0], 60)
    families = [(f"60×60 spins, fields ±{field}", spin_glass, 60, field) for field in (1, 0.5, 0.1)]
    families += [
        ("60×60 Potts, 8 labels, coupling 1", potts, 60, 1),
        ("1000×1000 spins, fields ±1", spin_glass, 1000, 1),
    ]
    print(f"Couplings of spins are in ±0.7. The centre's figures are medians over {SEEDS} models.")
    print(f"{'model':36} {'centre':>8} {'seconds':>8} {'all':>8} {'seconds':>8}")
    for title, build, side, strength in families:
        models = [build(side, strength, np.random.default_rng(seed)) for seed in range(SEEDS)]
        seconds = 0.24 if side < 100 else 1
        centre = np.median([mean_width(model, [side * (side + 1) // 2], seconds) for model in models], axis=0)
        everywhere = mean_width(models[0], np.arange(side**2), 2 if side < 100 else 5)
        print(f"{title:36} {centre[0]:8.4f} {centre[1]:8.2f} {everywhere[0]:8.4f} {everywhere[1]:8.2f}")


if __name__ == "__main__":
    main()
