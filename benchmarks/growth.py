"""How time and peak memory grow with the number of variables, for each kind and format.

    python -m benchmarks.growth [--sizes 100000 1000000] [--only ising]

Each measurement is a fresh process that reads a grid's file and runs a fixed number of BP sweeps. Memory is the peak
above that of the same process after a tiny model. Each size is measured `--repeats` times and the quickest counts, as
fresh pages can cost a virtual machine ten times more in one run than in the next.
"""

import argparse
import math
import multiprocessing
import re
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cumulant
from benchmarks import generated

SWEEPS = 10


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write(path: Path, kind: str, side: int) -> None:
    path.write_bytes(generated.grid_file(kind, path.suffix[1:], side, side))


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(tiny: Path, path: Path, cpu: bool) -> tuple[float, float, int]:
    """Seconds to read, seconds to read and solve, and bytes."""
    from cumulant.numerics.kernels import compile_all

    clock = time.process_time if cpu else time.perf_counter
    method = {"name": "bethe", "max_iterations": SWEEPS, "tolerance": 0}
    fields = {"method": method, "outputs": ["belief_arrays"], "budget": cumulant.Budget(3600, 16384)}
    compile_all()
    cumulant.infer(cumulant.load(tiny), **fields)
    idle, started = peak_bytes(), clock()
    model = cumulant.load(path)
    read = clock() - started
    cumulant.infer(model, **fields)
    return read, clock() - started, peak_bytes() - idle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100_000, 1_000_000], help="numbers of variables")
    parser.add_argument("--only", default="", help="a regular expression for 'kind format'")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    sides = [math.isqrt(size) for size in options.sizes]
    print(
        f"From {sides[0] ** 2:,} to {sides[1] ** 2:,} variables"
        f" ({(sides[1] / sides[0]) ** 2:.1f}-fold), {SWEEPS} sweeps"
    )
    print(f"{'':26}{'time':>8}{'memory':>8}{'read s':>9}{'total s':>9}{'peak MB':>9}{'B/variable':>12}")
    for kind, format in generated.FILES:
        if not re.search(options.only, f"{kind} {format}"):
            continue
        with tempfile.TemporaryDirectory() as folder:
            tiny, *paths = (Path(folder, f"{side}.{format}") for side in (8, *sides))
            for path in (tiny, *paths):
                in_fresh_process(write, path, kind, int(path.stem))
            runs = [
                [in_fresh_process(measure, tiny, path, options.cpu) for _ in range(options.repeats)] for path in paths
            ]
        small, large = (min(each, key=lambda run: run[1]) for each in runs)
        print(
            f"{kind + ' ' + format:26}{large[1] / small[1]:7.1f}x{large[2] / max(small[2], 1):7.1f}x"
            f"{large[0]:9.2f}{large[1]:9.2f}{large[2] / 2**20:9.0f}{large[2] / sides[1] ** 2:12.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
