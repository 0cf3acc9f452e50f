"""Hold random cases against exact arithmetic: python -m benchmarks.proofs FIRST_SEED END_SEED [--sort NAME ...]"""

import argparse
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict
from pathlib import Path

from cumulant.errors import BudgetTooSmall
from cumulant.numerics.kernels import compile_all
from tests.proofs import cases, large


def check_large(sort: str, seed: int) -> str:
    methods = list(large.METHODS)
    try:
        large.check(sort, methods[seed // len(large.FAMILIES) % len(methods)], seed)
    except BudgetTooSmall as error:
        return error.code
    return "answered"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--sort", nargs="+", choices=cases.SORTS, help="every seed as each of these sorts of case")
    choice.add_argument("--large", action="store_true", help="large models whose answers are known, 0.3 s each")
    parser.add_argument("--show", action="store_true", help="print each fault's traceback, model and request")
    arguments = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    compile_all()

    outcomes, seconds, faults = defaultdict(Counter), Counter(), defaultdict(list)
    for seed in range(arguments.first, arguments.end):
        own = list(large.FAMILIES)[seed % len(large.FAMILIES)] if arguments.large else cases.sort_of(seed)
        for sort in arguments.sort or [own]:
            began = time.process_time()
            try:
                outcome = (check_large if arguments.large else cases.check)(sort, seed)
            except Exception as error:
                outcome, place = "FAULT", traceback.extract_tb(error.__traceback__)[-1]
                kind = sort, type(error).__name__, f"{Path(place.filename).name}:{place.lineno}", str(error)[:6]
                faults[kind].append((seed, str(error)[:120]))
                if arguments.show:
                    traceback.print_exception(error)
            outcomes[sort][outcome] += 1
            seconds[sort] += time.process_time() - began

    for sort, counts in outcomes.items():
        print(
            f"{sort:24} {counts.total():7} cases {1000 * seconds[sort] / counts.total():6.1f} ms each  {dict(counts)}"
        )
    for (sort, error, place, _), found in faults.items():
        print(f"{len(found)} x {sort}: {error} at {place}: {found[0][1]}; seeds {[seed for seed, _ in found[:5]]}")
    total = sum(outcomes.values(), Counter())
    print(f"{total.total()} cases in {seconds.total():.0f} s of CPU: {total['FAULT']} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
