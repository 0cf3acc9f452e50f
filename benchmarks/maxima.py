"""The most probable state: the library's `map` against toulbar2 with VAC, in one run.

    python -m benchmarks.maxima [FOLDER] [--peer PYTHON_WITH_PYTOULBAR2] [--match REGEX] [--seconds 10] [--seed 0]

FOLDER holds UAI files, each with any evidence in NAME.uai.evid. Without one, the models are generated at sizes that
need search. Without --peer, the figures for toulbar2 are those recorded in the folder's `peers.csv`, if any.
"""

import argparse
import json
import math
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cumulant
from benchmarks import families
from benchmarks.uai import models, table
from cumulant.formats.uai import read_evidence
from cumulant.model.conditioning import condition
from cumulant.model.evidence import log_likelihoods
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import compile_all

_SAME = 1e-3  # recorded figures have three decimals


def generated(seed: int) -> Iterator[tuple[str, cumulant.Model]]:
    random = np.random.default_rng(seed)

    def problem(states: int, size: int, count: int, arity: int, costs: np.ndarray) -> cumulant.Model:
        return families.tables(states, size, (families.scopes(size, count, arity, random), np.exp(-costs)))

    yield "max_csp", problem(10, 26, 85, 2, 1.0 * (random.random((85, 100)) < 0.8))
    yield "max_2sat", problem(2, 100, 650, 2, np.eye(4)[random.integers(4, size=650)])
    yield "max_3sat", problem(2, 45, 360, 3, np.eye(8)[random.integers(8, size=360)] * random.integers(1, 10, (360, 1)))
    yield "soft_colouring", problem(4, 32, 170, 2, np.eye(4).ravel())
    yield "random_tables", problem(5, 48, 160, 2, random.exponential(size=(160, 25)))
    edges, sizes = families.scopes(110, 700, 2, random), random.uniform(0.5, 1.5, 110)
    weights = np.arange(110)[:, None], np.exp(np.outer(sizes, [0, 1]))
    yield "independent_set", families.tables(2, 110, (edges, np.array([1.0, 1, 1, 0])), weights)
    yield "cube_glass", families.glass(3, 1.0, 0.3, 343, random).model
    yield "dense_glass", families.dense_glass(1.0, 34, random).model
    yield "sparse_glass", families.sparse_glass(300, random).model


def read(folder: Path, match: str) -> Iterator[tuple[str, cumulant.Model, dict | None]]:
    for name, path in models(folder, match).items():
        evidence = folder / f"{name}.uai.evid"
        yield name, cumulant.load(path), read_evidence(evidence.read_bytes()) if evidence.exists() else None


def as_uai(graph: Graph) -> str:
    """Each table with a peak of 1, so that none overflows."""
    unary = np.split(graph.unary, graph.state_start[1:-1])
    terms = [([variable], logs) for variable, logs in enumerate(unary)]
    terms += [(graph.scope(factor).tolist(), graph.table(factor).ravel()) for factor in range(graph.factor_count)]
    lines = [["MARKOV"], [graph.variable_count], graph.states.tolist(), [len(terms)]]
    lines += [[len(scope), *scope] for scope, _ in terms]
    lines += [[len(logs), *np.exp(logs - logs.max()).tolist()] for _, logs in terms]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def theirs(python: str, graph: Graph, seconds: int) -> tuple[float, float | None]:
    """The weight of toulbar2's state, and its seconds to a proof."""
    with tempfile.NamedTemporaryFile("w", suffix=".uai") as file:
        print(as_uai(graph), file=file, flush=True)
        command = [python, Path(__file__).with_name("maxima_toulbar2.py"), file.name, str(seconds)]
        answer = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
    weight = -math.inf if answer["state"] is None else float(graph.log_weights(np.array([answer["state"]]))[0])
    return weight, answer["seconds"] if answer["is_proved"] else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--peer")
    parser.add_argument("--match", default="")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    compile_all()
    recorded = table(options.folder / "peers.csv") if options.folder else {}
    made = ((name, model, None) for name, model in generated(options.seed) if re.search(options.match, name))
    proofs, worse = np.zeros(2, int), 0
    print("| model | our proof, s | toulbar2's, s | our state less theirs | our width |\n" + "|---" * 5 + "|")
    for name, model, evidence in read(options.folder, options.match) if options.folder else made:
        began = time.perf_counter()
        ours = cumulant.map(model, evidence=evidence, budget=cumulant.Budget(options.seconds)).log_weight
        seconds, row = time.perf_counter() - began, recorded.get(name, {})
        if options.peer:
            graph = condition(model.graph, log_likelihoods(model, evidence, None)).graph
            weight, proof = theirs(options.peer, graph, options.seconds)
        else:
            weight, proof = float(row.get("toulbar2_state") or -math.inf), float(row.get("toulbar2_proof_seconds") or 0)
        assert weight <= ours.upper + _SAME, f"{name}: toulbar2's state is above our upper bound"
        proofs, worse = proofs + np.array([ours.exact, bool(proof)]), worse + (ours.lower < weight - _SAME)
        times = [f"{value:.2f}" if value else "" for value in (seconds * ours.exact, proof)]
        print(f"| {name} | {' | '.join(times)} | {ours.lower - weight:+.3f} | {ours.width:.3g} |", flush=True)
    print(f"Proved by us: {proofs[0]}. By toulbar2: {proofs[1]}. States worse than toulbar2's: {worse}.")


if __name__ == "__main__":
    main()
