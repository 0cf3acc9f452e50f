"""Our search for a contraction against cotengra's, with the same time: log₂ of the multiplications that each finds.

    python -m benchmarks.contractions FILE.uai ...

It needs cotengra, cotengrust and kahypar.
"""

import argparse
import math
import time
from pathlib import Path

import cotengra

import cumulant
from cumulant.exact.planning import search
from cumulant.exact.planning.needs import goal_for
from cumulant.solving.pausing import finish
from cumulant.solving.steps import Allowance


def ours(graph, seconds):
    record, end = search.Record(), time.perf_counter() + seconds
    goal = goal_for("log_z", Allowance(seconds_left=lambda: 1e6), 1.0, matrices=False)
    goal = search.Goal(**vars(goal) | {"patient": lambda: time.perf_counter() < end})
    finish(search.start(graph, goal, record))
    finish(search.improve(graph, goal, record))
    return record.tree.work.sum()


def theirs(graph, optimiser):
    inputs = [[cotengra.get_symbol(v) for v in graph.scope(f).tolist()] for f in range(graph.factor_count)]
    sizes = {cotengra.get_symbol(v): states for v, states in enumerate(graph.states.tolist())}
    return optimiser.search(inputs, (), sizes).contraction_cost()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()
    for path in arguments.files:
        graph, seconds = cumulant.load(path).graph, arguments.seconds
        ours(graph, 0.05)  # loads the kernels
        greedy = cotengra.RandomGreedyOptimizer(max_repeats=128, accel=True, parallel=False)
        partition = cotengra.HyperOptimizer(["kahypar"], max_time=seconds, parallel=False, optlib="random")
        print(f"{path.name:24}", end="")
        for name, find, how in ("ours", ours, seconds), ("cotengrust", theirs, greedy), ("KaHyPar", theirs, partition):
            began = time.process_time()
            print(f"  {name} {math.log2(find(graph, how)):5.1f} in {time.process_time() - began:.2f} s", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
