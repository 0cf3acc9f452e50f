"""What more time buys with the same memory: the width of `auto`'s bracket in a long run, against a short one.

    python -m benchmarks.long_runs FOLDER ... [--seconds 10 120] [--memory-mb 2048] [--match REGEX]

A model that is exact in the short run is left out. A ratio counts as at least 1/100. The last column is the ratio of
the estimate's stated errors, where both runs have one.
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
    ratios, error_ratios = [], []
    print("| model | short | long | ratio | seconds used | errors |\n" + "|---" * 6 + "|")
    for name, path in (each for folder in options.folders for each in models(folder, options.match).items()):
        model, observed = cumulant.load(path), path.with_name(path.name.removesuffix(".gz") + ".evid")
        question = {"evidence": read_evidence(observed.read_bytes()) if observed.exists() else None, "outputs": []}
        before = cumulant.infer(model, budget=short, **question).log_z
        if not before.exact:
            after = cumulant.infer(model, budget=long, **question)
            ratios.append(max(after.log_z.width / before.width, 0.01))
            assert max(before.lower, after.log_z.lower) <= min(before.upper, after.log_z.upper), name
            errors = [after.log_z.error / before.error] if before.error and after.log_z.error else []
            error_ratios += [max(ratio, 0.01) for ratio in errors]
            cells = before.width, after.log_z.width, ratios[-1], after.diagnostics.seconds, *errors
            print("|", " | ".join([name, *(f"{cell:.3g}" for cell in cells)]), "|", flush=True)
    for what, each in ("widths", ratios), ("errors", error_ratios):
        if each:
            print(f"geometric mean of {len(each)} {what}: {statistics.geometric_mean(each):.3f}")


if __name__ == "__main__":
    main()
