"""What more time buys with the same memory: the width of `auto`'s bracket in a long run, against a short one.

    python -m benchmarks.long_runs FOLDER ... [--seconds 10 120] [--memory-mb 2048] [--match REGEX]

A model that is exact in the short run is left out. A ratio counts as at least 1/100.
"""

import argparse
import statistics
from pathlib import Path

import cumulant
from benchmarks.uai import models
from cumulant.formats.uai import read_evidence
from cumulant.numerics.kernels import compile_all


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, nargs=2, default=(10, 120))
    parser.add_argument("--memory-mb", type=float, default=2048)
    parser.add_argument("--match", default="")
    options = parser.parse_args()
    compile_all()
    short, long = (cumulant.Budget(seconds, options.memory_mb) for seconds in options.seconds)
    ratios = []
    print("| model | short | long | ratio | seconds used |\n" + "|---" * 5 + "|")
    for name, path in (each for folder in options.folders for each in models(folder, options.match).items()):
        model, observed = cumulant.load(path), path.with_name(path.name.removesuffix(".gz") + ".evid")
        question = {"evidence": read_evidence(observed.read_bytes()) if observed.exists() else None, "outputs": []}
        before = cumulant.infer(model, budget=short, **question).log_z
        if not before.exact:
            after = cumulant.infer(model, budget=long, **question)
            ratios.append(max(after.log_z.width / before.width, 0.01))
            cells = before.width, after.log_z.width, ratios[-1], after.diagnostics.seconds
            print("|", " | ".join([name, *(f"{cell:.3g}" for cell in cells)]), "|", flush=True)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
