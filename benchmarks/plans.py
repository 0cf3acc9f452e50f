"""`plan` against the exact run that it predicts, on a folder of UAI files. Each is measured in a new process.

python -m benchmarks.plans DATA_FOLDER
"""

import argparse
import multiprocessing
import re
from pathlib import Path

import cumulant
from cumulant.formats.uai import read_evidence
from cumulant.numerics.kernels import compile_all


def resident_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(operation, path, request):
    """The result or the refusal, and the most memory that was taken for it."""
    model = cumulant.load(path)
    evidence = read_evidence(path.with_suffix(".evid").read_bytes())
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_mb("VmRSS")
    try:
        result = getattr(cumulant, operation)(model, evidence=evidence, **request)
    except (cumulant.BudgetTooSmall, cumulant.ZeroProbability) as error:
        return error.code, 0.0
    return result if operation == "plan" else result.diagnostics, resident_mb("VmHWM") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--outputs", nargs="*", default=["beliefs"])
    parser.add_argument("--match", default="*")
    arguments = parser.parse_args()
    request = {"outputs": arguments.outputs, "budget": cumulant.Budget()}

    compile_all()
    close, over, refused = [], 0, 0
    print(f"{'model':32} {'width':>5} {'plan MB':>8} {'run MB':>8} {'plan s':>7} {'run s':>7}")
    for path in sorted((arguments.data / "uai2014").glob(f"{arguments.match}.uai.gz")):
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            plan, _ = pool.apply(measure, ("plan", path, request))
            if isinstance(plan, str) or not plan.exact_fits:
                continue
            run, memory = pool.apply(measure, ("infer", path, request | {"method": "exact"}))
        if isinstance(run, str) or run.stop != "exact":
            print(f"{path.name:32} was planned to fit, and was not solved")
            refused += 1
        elif run.seconds > 0.1:
            print(
                f"{path.name:32} {plan.width:5} {plan.memory_mb:8.0f} {memory:8.0f}"
                f" {plan.seconds:7.2f} {run.seconds:7.2f}",
                flush=True,
            )
            close.append(
                (memory / 2 <= plan.memory_mb <= 2 * memory, run.seconds / 3 <= plan.seconds <= 3 * run.seconds)
            )
            over += memory > request["budget"].memory_mb
    memories, times = (sum(column) for column in zip(*close, strict=True))
    print(f"Of {len(close)} runs over 0.1 s: {memories} within 2× on memory, {times} within 3× on time, ", end="")
    print(f"{sum(map(all, close))} within both, {over} over their memory budget. {refused} more were not solved.")


if __name__ == "__main__":
    main()
