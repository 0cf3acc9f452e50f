"""All marginals of each Bayesian network in a folder: the library, planning included, against pyAgrum's faster engine.

python -m benchmarks.networks FOLDER PYTHON_WITH_PYAGRUM [--match REGEX] [--patience 60]
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import cumulant
from cumulant.exact.circuit import cache
from cumulant.exact.planning import search
from cumulant.numerics.kernels import compile_all


def ours(path: Path) -> tuple[float, dict[str, dict[str, float]]]:
    """The best of a few first questions: nothing is remembered from one to the next."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        model = cumulant.load(path)
        search.forget()
        cache._structures.clear()
        began = time.perf_counter()
        result = cumulant.infer(model)
        beliefs = {name: result.beliefs[name] for name in result.beliefs}
        times.append(time.perf_counter() - began)
        assert "beliefs" in result.diagnostics.exact_outputs
    return min(times), beliefs


def theirs(python: str, path: Path, patience: float) -> dict | None:
    """None if no engine reads the file and ends within its time and 8 GB."""
    answers = []
    for engine in ("LazyPropagation", "ShaferShenoyInference"):
        command = [python, Path(__file__).with_name("networks_pyagrum.py"), path, engine]
        with suppress(subprocess.SubprocessError):
            answers.append(
                json.loads(subprocess.run(command, capture_output=True, check=True, timeout=patience).stdout)
            )
    return min(answers, key=lambda answer: answer["seconds"], default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("peer_python")
    parser.add_argument("--match", default="")
    parser.add_argument("--patience", type=float, default=60, help="seconds for each of pyAgrum's engines")
    options = parser.parse_args()
    compile_all()
    ratios = []
    print("| network | pyAgrum, ms | Cumulant, ms | ratio | largest difference |\n" + "|---" * 5 + "|")
    for path in sorted(options.folder.glob("*.bif.gz")):
        if not re.search(options.match, name := path.name.removesuffix(".bif.gz")):
            continue
        (seconds, beliefs), peer = ours(path), theirs(options.peer_python, path, options.patience)
        peer_seconds = difference = math.nan
        if peer is not None:
            peer_seconds, pairs = peer["seconds"], peer["marginals"].items()
            difference = max(np.abs(np.subtract([*beliefs[variable].values()], row)).max() for variable, row in pairs)
        ratios += [peer_seconds / seconds] * (peer_seconds > 0.01)
        cells = f"{1000 * peer_seconds:.1f} | {1000 * seconds:.1f} | {peer_seconds / seconds:.1f} | {difference:.0e}"
        print(f"| {name} | {cells.replace('nan', '')} |", flush=True)
    if ratios:
        print(f"where pyAgrum takes over 10 ms: {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")


if __name__ == "__main__":
    main()
