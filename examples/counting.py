"""Count seatings, Latin squares and a formula's solutions. Each count is the Z of hard constraints."""

import math

import numpy as np

import cumulant


def count(model):
    log_z = cumulant.infer(model, outputs=[]).log_z
    assert log_z.exact
    return round(math.exp(log_z.estimate))


COUPLES = 12
allowed = 1 - np.eye(COUPLES) - np.roll(np.eye(COUPLES), 1, axis=1)
print("Ways to seat 12 men, none beside his wife:", count(cumulant.matchings(weights=allowed)))

cells = np.array([[f"{row},{column}" for column in range(4)] for row in range(4)])
lines = [{"type": "all_different", "scope": line.tolist()} for line in [*cells, *cells.T]]
variables = [{"name": cell, "states": 4} for cell in cells.ravel()]
print("Latin squares of order 4:", count(cumulant.factor_graph(scale="potential", variables=variables, factors=lines)))

literals = " ".join(map(str, range(1, 31)))
formula = cumulant.read(f"p cnf 30 2\n{literals} 0\nx -{literals} 0\n".encode(), "cnf")
print("Sets of 30 things that are even and not empty:", count(formula))
