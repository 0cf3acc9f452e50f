"""Models too wide to sum, by family, size and seed.

    python -m benchmarks.families FOLDER [--match REGEX] [--seed 0] [--scale 1]

writes each as a file, with NAME.truth.json where a formula gives the answer, or an exact run does in --seconds.
"""

import argparse
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

import cumulant
from benchmarks import truths
from benchmarks.truths import Truth
from cumulant import formats
from cumulant.errors import BudgetTooSmall
from cumulant.model.model import Model


class Case(NamedTuple):
    model: Model
    formula: Callable[[], Truth] | None = None
    evidence: dict[str, int] | None = None

    def truth(self, seconds: float = 10) -> Truth | None:
        if self.formula is not None:
            return self.formula()
        with suppress(BudgetTooSmall):
            request = {"evidence": self.evidence, "outputs": ["belief_arrays"], "budget": cumulant.Budget(seconds)}
            answer = cumulant.infer(self.model, method="exact", **request)
            return Truth(answer.log_z.estimate, np.concatenate(answer.belief_arrays)) if answer.log_z.exact else None
        return None


def lattice(side: int, dimensions: int = 2, wraps: bool = False) -> np.ndarray:
    grid = np.arange(side**dimensions).reshape((side,) * dimensions)
    pairs = [np.moveaxis(np.stack([grid, np.roll(grid, -1, axis)], -1), axis, 0) for axis in range(dimensions)]
    return np.concatenate([pair[: None if wraps else -1].reshape(-1, 2) for pair in pairs])


def complete(size: int) -> np.ndarray:
    return np.transpose(np.triu_indices(size, 1))


def scopes(size: int, count: int, arity: int, random: Generator) -> np.ndarray:
    return np.array([random.choice(size, arity, replace=False) for _ in range(count)])


def spins(edges: np.ndarray, couplings: np.ndarray | float, fields: np.ndarray) -> Model:
    couplings = np.broadcast_to(couplings, len(edges))
    return cumulant.ising(scale="log", domain="spin", fields=fields, edges=edges, couplings=couplings)


def tables(states: int, size: int, *groups: tuple) -> Model:
    """From groups of scopes, each with one table of potentials or a table for each scope."""
    factors = []
    for members, values in groups:
        for index, scope in enumerate(members):
            own = values[index] if np.ndim(values) == 2 else values
            factors.append({"scope": [str(v) for v in scope], "values": own})
    return cumulant.factor_graph(scale="potential", variables=[{"states": states}] * size, factors=factors)


def _unary(logs: np.ndarray) -> tuple:
    return np.arange(len(logs))[:, None], np.exp(np.outer(logs, [-0.5, 0.5]))


def glass(dimensions: int, coupling: float, field: float, size: int, random: Generator) -> Case:
    side = round(size ** (1 / dimensions))
    edges = lattice(side, dimensions)
    couplings = random.normal(0, coupling, len(edges))
    places = (np.arange(side)[:, None] + 1j * np.arange(side)).ravel()
    formula = partial(truths.planar, places, edges, couplings) if dimensions == 2 and not field else None
    return Case(spins(edges, couplings, random.normal(0, field, side**dimensions)), formula)


def magnet(dimensions: int, coupling: float, field: float, size: int, random: Generator) -> Case:
    side = round(size ** (1 / dimensions))
    model = spins(lattice(side, dimensions, wraps=not field), coupling, random.normal(0, field, side**dimensions))
    return Case(model, partial(truths.torus, side, coupling) if dimensions == 2 and not field else None)


def dense_glass(beta: float, size: int, random: Generator) -> Case:
    edges = complete(size)
    return Case(spins(edges, random.normal(0, beta / math.sqrt(size), len(edges)), random.normal(0, 0.1, size)))


def sparse_glass(size: int, random: Generator) -> Case:
    edges = scopes(size, int(1.6 * size), 2, random)
    return Case(spins(edges, random.normal(0, 0.7, len(edges)), random.normal(0, 0.3, size)))


def hopfield(size: int, random: Generator) -> Case:
    beta, patterns, fields = 1.5, random.choice([-1.0, 1.0], (3, size)), random.normal(0, 0.04, size)
    couplings = (beta / size * patterns.T @ patterns)[np.triu_indices(size, 1)]
    return Case(spins(complete(size), couplings, fields), partial(truths.hopfield, patterns, beta, fields))


def boltzmann(size: int, random: Generator) -> Case:
    """Each hidden unit responds to a blend of a few prototypes, as in a trained machine, which gives it modes."""
    hidden = size // 3
    weights = random.normal(size=(hidden, 4)) @ random.choice([-1, 1], (4, size - hidden)) * 1.2 / size
    weights += random.normal(0, 1 / math.sqrt(size), weights.shape)
    edges = np.argwhere(weights) + np.array([0, hidden])
    return Case(spins(edges, weights.ravel(), random.normal(0, 0.2, size)))


def potts(size: int, random: Generator) -> Case:
    side = math.isqrt(size)
    unary, edges = random.normal(size=(side**2, 6)), lattice(side)
    weights = random.uniform(0.5, 1.5, len(edges))
    return Case(cumulant.pairwise(scale="log", unary=unary, edges=edges, pairwise=np.eye(6), weights=weights))


def complete_potts(size: int, random: Generator) -> Case:
    """Just below its first-order transition, where the ordered modes and the disordered one all matter."""
    coupling, field = 3.75 / size, random.normal(0, 1 / size, 5)
    fields = {"unary": np.tile(field, (size, 1)), "edges": complete(size), "pairwise": coupling * np.eye(5)}
    return Case(cumulant.pairwise(scale="log", **fields), partial(truths.complete_potts, size, coupling, field))


def protein(size: int, random: Generator) -> Case:
    edges = complete(size)
    strengths = np.where(random.random(len(edges)) < 3 / size, 1.0, 0.15)[:, None, None]
    fields = {"unary": random.normal(size=(size, 21)), "pairwise": strengths * random.normal(size=(len(edges), 21, 21))}
    return Case(cumulant.pairwise(scale="log", edges=edges, **fields))


def permanent(size: int, random: Generator) -> Case:
    matrix = random.exponential(size=(size, size)) * ((random.random((size, size)) < 0.6) | np.eye(size, dtype=bool))
    model = cumulant.pairwise(scale="potential", unary=matrix, edges=complete(size), pairwise=1 - np.eye(size))
    return Case(model, partial(truths.permanent, matrix))


def matchings(is_perfect: bool, size: int, random: Generator) -> Case:
    side = 2 * round(math.sqrt(size / 8))
    edges = lattice(side)
    logs = random.normal(0, 0.3, len(edges))
    around = [np.flatnonzero((edges == site).any(axis=1)) for site in range(side**2)]
    counts = [np.bitwise_count(np.arange(1 << len(own))) for own in around]
    groups = [([own], 1.0 * ((on == 1) if is_perfect else (on <= 1))) for own, on in zip(around, counts, strict=True)]
    formula = partial(truths.dimers, side, edges, np.exp(logs)) if is_perfect else None
    return Case(
        tables(2, len(edges), (np.arange(len(edges))[:, None], np.exp(np.outer(logs, [0, 1]))), *groups), formula
    )


def colouring(size: int, random: Generator) -> Case:
    return Case(tables(4, size, (scopes(size, 2 * size, 2, random), 1 - np.eye(4).ravel())))


def hard_core(size: int, random: Generator) -> Case:
    return Case(
        tables(2, size, _unary(random.normal(0.5, 0.3, size)), (scopes(size, 3 * size, 2, random), [1, 1, 1, 0]))
    )


def satisfiability(size: int, random: Generator) -> Case:
    count = int(2.5 * size)
    return Case(tables(2, size, (scopes(size, count, 3, random), 1 - np.eye(8)[random.integers(8, size=count)])))


def three_spin(size: int, random: Generator) -> Case:
    signs = 1 - 2.0 * (np.bitwise_count(np.arange(8)) % 2)
    values = np.exp(np.outer(random.normal(0, 0.5, 2 * size), signs))
    return Case(tables(2, size, _unary(random.normal(0, 0.5, size)), (scopes(size, 2 * size, 3, random), values)))


def parity_code(size: int, random: Generator) -> Case:
    """Gallager's code with three checks a bit, after a noisy channel."""
    size -= size % 6
    checks = np.concatenate([random.permutation(size).reshape(-1, 6) for _ in range(3)])
    is_even = 1.0 - np.bitwise_count(np.arange(64)) % 2
    return Case(tables(2, size, _unary(-2 * random.normal(1, 0.95, size) / 0.95**2), (checks, is_even)))


def noisy_or(size: int, random: Generator) -> Case:
    """Diseases given positive and negative findings."""
    count, bits = 3 * size // 2, np.arange(32)[:, None] >> np.arange(5) & 1
    absent = 0.97 * np.exp(np.log(random.uniform(0.2, 0.8, (count, 5))) @ bits.T)
    values = np.where(random.random((count, 1)) < 0.35, 1 - absent, absent)
    return Case(tables(2, size, _unary(random.normal(-2, 0.5, size)), (scopes(size, count, 5, random), values)))


def network(observed: int, size: int, random: Generator) -> Case:
    """Each variable has three states and three earlier parents. The evidence is from one draw of the later half."""
    groups, drawn = [], np.zeros(size, int)
    for child in range(size):
        parents = random.choice(child, min(child, 3), replace=False)
        rows = random.dirichlet([0.3] * 3, (3,) * len(parents))
        drawn[child] = random.choice(3, p=rows[tuple(drawn[parents])])
        groups.append(([[*parents, child]], rows.ravel()))
    seen = random.choice(np.arange(size // 2, size), min(observed, size // 2), replace=False)
    formula = None if observed else lambda: Truth(0.0)
    return Case(tables(3, size, *groups), formula, {str(v): int(drawn[v]) for v in seen})


# Each family, and its usual number of variables.
FAMILIES: dict[str, tuple[Callable[[int, Generator], Case], int]] = {
    "grid_mild": (partial(glass, 2, 0.6, 0.6), 4900),
    "grid_strong": (partial(glass, 2, 2.3, 0.6), 2500),
    "planar_glass": (partial(glass, 2, 2.0, 0.0), 2304),
    "cube_glass": (partial(glass, 3, 0.5, 0.2), 1000),
    "grid_critical": (partial(magnet, 2, 0.44, 0.05), 2304),
    "torus_critical": (partial(magnet, 2, 0.4407, 0.0), 4096),
    "torus_cold": (partial(magnet, 2, 0.5, 0.0), 4096),
    "cube_critical": (partial(magnet, 3, 0.2217, 0.0), 1728),
    "random_field": (partial(magnet, 3, 0.4, 0.6), 1000),
    "dense_glass": (partial(dense_glass, 1.3), 120),
    "sparse_glass": (sparse_glass, 1000),
    "hopfield": (hopfield, 300),
    "boltzmann": (boltzmann, 300),
    "potts": (potts, 900),
    "complete_potts": (complete_potts, 80),
    "protein": (protein, 60),
    "permanent": (permanent, 20),
    "dimers": (partial(matchings, True), 3120),
    "matchings": (partial(matchings, False), 3120),
    "colouring": (colouring, 250),
    "hard_core": (hard_core, 300),
    "satisfiability": (satisfiability, 200),
    "three_spin": (three_spin, 200),
    "parity_code": (parity_code, 300),
    "noisy_or": (noisy_or, 200),
    "network_prior": (partial(network, 0), 150),
    "network_evidence": (partial(network, 12), 200),
}


def generate(family: str, size: int | None = None, seed: int = 0) -> Case:
    make, usual = FAMILIES[family]
    return make(size or usual, np.random.default_rng(seed))


def matching(pattern: str, scale: float = 1.0, seed: int = 0) -> dict[str, Case]:
    """The families whose names match, at a multiple of their usual sizes."""
    names = [name for name in FAMILIES if re.search(pattern, name)]
    return {name: generate(name, max(round(scale * FAMILIES[name][1]), 12), seed) for name in names}


def write(folder: Path, name: str, case: Case, format: str = "uai") -> None:
    (folder / f"{name}.{format}").write_bytes(formats.export(case.model, format))
    if case.evidence:
        pairs = " ".join(f"{variable} {state}" for variable, state in case.evidence.items())
        (folder / f"{name}.uai.evid").write_text(f"{len(case.evidence)} {pairs}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--match", default="")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="of the number of variables")
    parser.add_argument("--seconds", type=float, default=10, help="for an exact run")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, case in matching(options.match, options.scale, options.seed).items():
        write(options.folder, name, case, "uai" if case.model.kind == "factor_graph" else "npz")
        if (truth := case.truth(options.seconds)) is not None:
            facts = {"log_z": float(truth.log_z), "evidence": case.evidence or {}}
            if truth.beliefs is not None:
                facts["beliefs"] = [own.tolist() for own in np.split(truth.beliefs, case.model.graph.state_start[1:-1])]
            (options.folder / f"{name}.truth.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
